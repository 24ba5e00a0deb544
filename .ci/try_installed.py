"""Uses an installed lazy as a newcomer would. Run it in an empty folder, with a Python that has no PyTorch."""

import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import lazy

SCRIPT = """
import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(100):
    x = torch.randn(32, 4)
    loss = torch.nn.functional.mse_loss(model(x), x.sum(1, keepdim=True) + 3)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
batch = {0: torch.export.Dim("batch")}
torch.export.save(torch.export.export(model, (x,), dynamic_shapes=(batch,)), "model.lazy")
"""


def printed(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


assert find_spec("torch") is None, "this environment has PyTorch"
assert Path(lazy.__file__).is_relative_to(sys.prefix), f"{lazy.__file__} is not an installed copy"
assert Path(lazy.__file__).with_name("py.typed").is_file()

program = Path(sys.executable).with_name("lazy")
assert printed(sys.executable, "-m", "lazy", "--version") == f"lazy {version('lazy-tensor')}\n"
Path("train.py").write_text(SCRIPT)
printed(program, "run", "train.py")
assert "weight: float32[1, 4]" in printed(program, "inspect", "model.lazy")

exported = lazy.export.load("model.lazy")
assert "stablehlo.dot_general" in exported.stablehlo()
lazy.testing.assert_close(exported.module()(lazy.ones(3, 4)), lazy.full((3, 1), 7.0), atol=1e-2, rtol=0)
print(f"lazy trains and exports on Python {sys.version.split()[0]} with JAX {version('jax')}")
