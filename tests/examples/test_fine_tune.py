"""The fine-tuning example, on a tiny encoder in the published layout."""

import re

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import lazy
from examples import fine_tune
from tests.compare import DEVICE, normal, planned
from tests.onnx.models import parsed

pytestmark = planned

GRAPH = """g (int64[b, n] input_ids, int64[b, n] attention_mask) => (float[b, n, 32] states) {
    rows = Gather(table, input_ids)  states = Tanh(rows)
}"""


def test_the_archive_holds_the_trained_encoder_and_sorts_the_messages(tmp_path, capsys):
    words = sorted({word for topic in fine_tune.MESSAGES.values() for text in topic for word in text.split()})
    tokenizer = Tokenizer(models.WordLevel({word: place for place, word in enumerate(words)}, words[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    table, archive = normal(len(words), 32), tmp_path / "out.lazy"
    (tmp_path / "onnx").mkdir()
    (tmp_path / "onnx/model.onnx").write_bytes(parsed(GRAPH, initializers={"table": table}).SerializeToString())

    fine_tune.main([f"--model={tmp_path}", f"--output={archive}", f"--device={DEVICE}", "--steps=60"])
    losses = list(map(float, re.findall(r"loss (\S+)", capsys.readouterr().out)))
    assert losses[-1] < losses[0] / 2
    program = lazy.export.load(archive)
    assert not np.allclose(program.state_dict["encoder.table"].cpu().numpy(), table)
    for label, topic in enumerate(fine_tune.MESSAGES.values()):
        ids = lazy.tensor([[words.index(word) for word in topic[0].split()[:4]]], device=DEVICE)
        assert program.module()(ids, lazy.ones_like(ids)).argmax().item() == label


def test_a_folder_with_no_model_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        fine_tune.main([f"--model={tmp_path}"])
    assert "has no onnx/model.onnx" in capsys.readouterr().err
