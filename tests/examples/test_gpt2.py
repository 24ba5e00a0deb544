"""The GPT-2 example, on a tiny random checkpoint in the published layout."""

import json

import pytest
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.nn import functional as F

from examples import gpt2
from tests.compare import DEVICE, counting

WIDTH, HEADS, WORDS, PROMPT = 16, 2, 50, [7, 3, 9]
CONFIG = {
    "n_embd": WIDTH, "n_head": HEADS, "n_layer": 2, "n_positions": 24, "vocab_size": WORDS, "layer_norm_epsilon": 1e-5,
    "bos_token_id": 0, "eos_token_id": WORDS,
}  # fmt: skip
LAYERS = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}


def random_weights():
    shapes = {"wte.weight": (WORDS, WIDTH), "wpe.weight": (24, WIDTH), "ln_f.weight": (WIDTH,), "ln_f.bias": (WIDTH,)}
    for block in ("h.0", "h.1"):
        shapes |= {f"{block}.{norm}.{part}": (WIDTH,) for norm in ("ln_1", "ln_2") for part in ("weight", "bias")}
        shapes[f"{block}.attn.bias"] = (1, 1, 24, 24)
        for name, (inputs, outputs) in LAYERS.items():
            shapes[f"{block}.{name}.weight"] = (inputs * WIDTH, outputs * WIDTH)
            shapes[f"{block}.{name}.bias"] = (outputs * WIDTH,)
    return {name: torch.randn(shape) * (0.1 if name.endswith("bias") else 0.5) for name, shape in shapes.items()}


def greedy(weights, ids, count):
    """GPT-2 in PyTorch, with no cache."""

    def dense(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(x, name):
        return F.layer_norm(x, [WIDTH], weights[f"{name}.weight"], weights[f"{name}.bias"])

    for _ in range(count):
        x = weights["wte.weight"][ids] + weights["wpe.weight"][: len(ids)]
        for block in ("h.0", "h.1"):
            parts = dense(norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn").chunk(3, -1)
            heads = [part.unflatten(-1, (HEADS, -1)).transpose(0, 1) for part in parts]
            attended = F.scaled_dot_product_attention(*heads, is_causal=True)
            x = x + dense(attended.transpose(0, 1).flatten(1), f"{block}.attn.c_proj")
            hidden = F.gelu(dense(norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc"), approximate="tanh")
            x = x + dense(hidden, f"{block}.mlp.c_proj")
        ids = [*ids, (weights["wte.weight"] @ norm(x[-1], "ln_f")).argmax().item()]
    return ids


def save(folder, weights, prefix="", **config):
    save_file({prefix + name: x for name, x in weights.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    tokenizer = Tokenizer(models.WordLevel({f"w{word}": word for word in range(WORDS)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return [words(PROMPT), f"--model={folder}", f"--device={DEVICE}"]


def words(ids):
    return " ".join(f"w{word}" for word in ids)


@pytest.mark.parametrize("prefix", ["", "transformer."])
def test_greedy_tokens_are_those_of_pytorch(tmp_path, capsys, prefix):
    weights = random_weights()
    gpt2.main([*save(tmp_path, weights, prefix), "--tokens=21"])
    expected = greedy(weights, PROMPT, 21)
    assert capsys.readouterr().out == words(expected) + "\n"
    assert len(set(expected)) > 6


def test_each_later_token_is_one_run_of_the_same_program(tmp_path):
    save(tmp_path, random_weights())
    tokens = gpt2.generate(gpt2.load(tmp_path, CONFIG, DEVICE), PROMPT, 21)
    for _ in range(3):
        next(tokens)
    with counting() as work:
        assert len(list(tokens)) == 18
    assert (work.compilations, work.executions) == (0, 18)


def test_what_it_cannot_run_is_refused_with_the_cause(tmp_path):
    with pytest.raises(SystemExit, match=r"has no config\.json"):
        gpt2.main([f"--model={tmp_path}"])
    with pytest.raises(SystemExit, match="3 tokens and 22 more exceed the model's 24"):
        gpt2.main([*save(tmp_path, random_weights()), "--tokens=22"])
    with pytest.raises(SystemExit, match="activation_function = 'relu'"):
        gpt2.main(save(tmp_path, random_weights(), activation_function="relu"))
