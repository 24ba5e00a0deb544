"""`lazy convert` writes only what agrees with its source, and `lazy inspect` describes the result."""

import numpy as np
import pytest
import torch

import lazy
from lazy.__main__ import main
from lazy.export._program import _ExportedModule
from tests.compare import planned
from tests.onnx.models import parsed
from tests.stablehlo import run_stablehlo

pytestmark = planned

WEIGHT = np.arange(6, dtype=np.float32).reshape(2, 3)
GRAPH = """g (float[n, 2] x, int64[n] ids) => (float[n, 3] y) {
    product = MatMul(x, w)  rows = Gather(w, ids)  y = Add(product, rows)
}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(parsed(GRAPH, initializers={"w": WEIGHT}).SerializeToString())
    return tmp_path


def test_an_onnx_file_becomes_an_archive_with_its_dynamic_sizes(capsys):
    main(["convert", "model.onnx", "model.lazy", "--bounds", "n=:64", "--platforms", "cpu,tpu"])
    assert capsys.readouterr().err.count("relative error") == 2
    module = lazy.export.load("model.lazy").module()
    assert module(lazy.ones(1, 2), ids=lazy.tensor([1])).tolist() == [[6, 9, 12]]
    main(["inspect", "model.lazy"])
    lines = [line.strip() for line in capsys.readouterr().out.splitlines()]
    expected = {"cpu, tpu", "n from 1 to 64", "input.ids: int64[n]", "w: float32[2, 3]"}
    assert expected <= set(lines)
    assert any(line.startswith("dot_general: ") for line in lines)


def test_a_shape_fixes_a_size_in_every_input_and_text_holds_the_weights(folder):
    main(["convert", "model.onnx", "model.mlir", "--shape", "x=1,2"])
    (result,) = run_stablehlo((folder / "model.mlir").read_text(), np.ones((1, 2), np.float32), np.array([0]))
    assert result.tolist() == [[3, 6, 9]]


def test_nothing_is_written_if_the_result_differs_from_the_source(folder, monkeypatch):
    monkeypatch.setattr(_ExportedModule, "forward", lambda self, x, ids: x.new_zeros(len(x), 3))
    with pytest.raises(SystemExit, match="output 0 differs"):
        main(["convert", "model.onnx", "model.lazy"])
    assert not (folder / "model.lazy").exists()


def test_a_pt2_file_keeps_its_keywords_and_its_bounds():
    class Scaled(torch.nn.Linear):
        def forward(self, x, *, scale):
            return {"y": super().forward(x) * scale}

    model, shapes = Scaled(2, 3), {"x": {0: torch.export.Dim("rows", max=9)}, "scale": None}
    program = torch.export.export(model, (torch.ones(4, 2),), {"scale": torch.ones(3)}, dynamic_shapes=shapes)
    torch.export.save(program, "model.pt2")
    main(["convert", "model.pt2", "model.lazy"])
    module = lazy.export.load("model.lazy").module()
    expected = model(torch.ones(1, 2), scale=2)["y"].detach()
    np.testing.assert_allclose(module(lazy.ones(1, 2), scale=lazy.full((3,), 2.0))["y"].numpy(), expected, 1e-5, 1e-6)
    with pytest.raises(RuntimeError, match="from 1 to 9"):
        module(lazy.ones(10, 2), scale=lazy.ones(3))


def test_a_pt2_file_keeps_its_conditions_and_its_sums_of_sizes():
    class Evened(torch.nn.Module):
        def forward(self, x, y, both):
            return torch.cat([x if x.shape[0] % 2 else -x, y]) + both

    examples, shapes = (torch.ones(4), torch.ones(3), torch.ones(7)), [{0: torch.export.Dim.AUTO}] * 3
    torch.export.save(torch.export.export(Evened(), examples, dynamic_shapes=shapes), "model.pt2")
    main(["convert", "model.pt2", "model.lazy"])
    module = lazy.export.load("model.lazy").module()
    assert module(lazy.ones(2), lazy.ones(2), lazy.zeros(4)).tolist() == [-1, -1, 1, 1]
    for sizes in (3, 2, 5), (2, 2, 5):
        with pytest.raises(RuntimeError, match="expected the input"):
            module(*map(lazy.ones, sizes))
    with pytest.raises(SystemExit, match=r"% 2\) == 0"):
        main(["convert", "model.pt2", "model.lazy", "--shape", "x=5"])


def test_bounds_that_the_model_needs_are_found_unless_the_user_gave_others(folder, capsys):
    graph = """g (float[1, 1, n] x) => (float[1, 1, m] y) <int64[1] zero = {0}> {
        length = Shape<start = 2>(x)  places = Slice(table, zero, length)  placed = Add(x, places)
        y = MaxPool<kernel_shape = [3]>(placed)
    }"""
    (folder / "model.onnx").write_bytes(parsed(graph, initializers={"table": WEIGHT.ravel()}).SerializeToString())
    np.savez("sample.npz", x=np.ones((1, 1, 4)))
    main(["convert", "model.onnx", "model.LAZY", "--sample", "sample.npz"])
    # At 2 the window has no place, and the result is empty.
    assert "n from 2 to 6" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="--bounds"):
        main(["convert", "model.onnx", "model.lazy", "--bounds", "n=1:9"])


def test_a_pt2_file_with_damaged_weights_is_refused(folder):
    model = torch.nn.Linear(2, 3)
    torch.export.save(torch.export.export(model, (torch.ones(2),)), "model.pt2")
    contents = (folder / "model.pt2").read_bytes()
    (folder / "model.pt2").write_bytes(contents.replace(model.bias.detach().numpy().tobytes(), bytes(12)))
    with pytest.raises(SystemExit, match=r"weights.* is damaged"):
        main(["convert", "model.pt2", "model.lazy"])


LFS = b"version https://git-lfs.github.com/spec/v1\n"


@pytest.mark.parametrize(
    ("command", "contents", "cause"),
    [
        ("convert bad.onnx out", b"", "it is empty"),
        ("convert bad.onnx out", LFS, "Git LFS pointer"),
        ("convert bad.pt2 out", b"", "it is empty"),
        ("convert bad.pt2 out", LFS, "Git LFS pointer"),
        ("convert bad.pt2 out", b"PK\x03\x04 and no more", "cut off"),
        ("convert bad.h5 out", b"\x89HDF", "expected an .onnx file or a .pt2 file"),
        ("convert absent.onnx out", None, "cannot open 'absent.onnx': No such file"),
        ("convert model.onnx model.onnx", None, "cannot write"),
        ("convert model.onnx out --shape y=1", None, "no input 'y'. The model takes x, ids"),
        ("convert model.onnx out --shape x=1,5", None, r"'x' as \['n', 2\], so it cannot be \[1, 5\]"),
        ("convert model.onnx out --sample model.onnx", None, "not a whole .npz file"),
        ("convert model.onnx out --bounds m=1:5", None, "no dynamic size 'm'"),
        ("convert model.onnx out --platforms rocm", None, "cpu, cuda, tpu"),
        ("inspect model.onnx", None, "not an archive"),
    ],
)
def test_bad_input_ends_the_command_with_one_line(folder, command, contents, cause):
    if contents is not None:
        (folder / command.split()[1]).write_bytes(contents)
    with pytest.raises(SystemExit, match=rf"^lazy \w+: .*{cause}.*$"):
        main(command.split())
    assert not (folder / "out").exists()
