"""The example, with a tiny model in place of the published one."""

import pytest
import tokenizers
import torch
import transformers

import lazy
from examples import lora


@pytest.mark.tiers("interpreter")
@pytest.mark.filterwarnings("ignore")
def test_the_archive_gives_the_logits_of_the_model_with_its_adapter(tmp_path, capsys):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"end": 0, "other": 1, "Q": 2, "A": 3}, "other"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end").save_pretrained(tmp_path)
    config = transformers.GPT2Config(vocab_size=4, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    (base := transformers.GPT2LMHeadModel(config).eval()).save_pretrained(tmp_path)

    lora.main(["--model", str(tmp_path), "--steps", "3", "--output", str(tmp_path / "out")])

    tokens = torch.tensor([[2, 1, 3]])
    before, expected = base(tokens).logits, lora.peft.PeftModel.from_pretrained(base, tmp_path / "out/adapter")(tokens)
    program = lazy.export.load(tmp_path / "out/model.lazy")
    actual = torch.tensor(program.module()(lazy.tensor(tokens.numpy(), device=program.platforms[0])).tolist())
    torch.testing.assert_close(actual, expected.logits.detach())
    assert not actual.allclose(before, atol=1e-3) and "?x?x4xf32" in (tmp_path / "out/model.mlir").read_text()
