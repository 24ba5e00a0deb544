"""Loops whose shapes keep changing compile once a bucket, and give PyTorch's numbers."""

import numpy as np
import pytest
import torch

import lazy
from lowering import runtime
from tests.compare import DEVICE, assert_same, counting, normal

VOCABULARY, WIDTH = 50, 16


@pytest.fixture(autouse=True)
def _nothing_compiled():
    runtime.reset()


def model_of(T):
    nn, F = T.nn, T.nn.functional

    class GPT(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens, self.places = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(128, WIDTH)
            self.norm, self.qkv = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH, bias=False)
            self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)

        def forward(self, ids, past=None):
            (rows, length), start = ids.shape, 0 if past is None else past[0].shape[2]
            x = self.tokens(ids) + self.places(T.arange(start, start + length, device=ids.device))
            q, k, v = (z.view(rows, length, 2, -1).transpose(1, 2) for z in self.qkv(self.norm(x)).chunk(3, 2))
            if past is not None:
                k, v = T.cat([past[0], k], 2), T.cat([past[1], v], 2)
            y = F.scaled_dot_product_attention(q, k, v, is_causal=past is None)
            return self.head(x + y.transpose(1, 2).flatten(2)), (k, v)

    model = GPT()
    model.load_state_dict({name: T.tensor(normal(*x.shape) / 2) for name, x in model.state_dict().items()})
    if T is lazy:
        model.to(DEVICE)
        lazy.sync()
    return model


def generated(T, model, keeps_cache, reads, samples):
    ids = token = T.tensor([[1, 2, 3, 4, 5]]).to(model.tokens.weight.device)
    past = None
    with T.no_grad():
        for _ in range(100):
            logits, past = model(token, past) if keeps_cache else model(ids)
            logits = logits[:, -1]
            if samples:
                # With one candidate left, the draw does not depend on whose generator it is.
                logits[logits < T.topk(logits, 3).values[:, [0]]] = -float("inf")
            token = T.multinomial(logits.softmax(-1), 1) if samples else logits.argmax(-1, keepdim=True)
            if reads:
                token.item()
            ids = T.cat([ids, token], 1)
    return ids, logits


@pytest.mark.parametrize(
    ("keeps_cache", "reads", "samples", "compiles"),
    [(False, False, True, False), (False, True, False, False), (True, False, False, False), (True, True, True, True)],
)
@pytest.mark.filterwarnings("error")
def test_a_hundred_tokens_take_few_compilations(keeps_cache, reads, samples, compiles):
    model = lazy.compile(model_of(lazy), disable=not compiles)
    with counting() as work:
        result = generated(lazy, model, keeps_cache, reads, samples)
        lazy.sync()
    assert work.compilations <= 15
    assert_same(result, generated(torch, model_of(torch), keeps_cache, reads, samples), 1e-3)


def trained(T, model, selects, compiles):
    optimizer, random = T.optim.AdamW(model.parameters(), 0.01), np.random.default_rng(0)

    def step(batch):
        targets = batch[:, 1:].reshape(-1)
        losses = T.nn.functional.cross_entropy(model(batch[:, :-1])[0].view(-1, VOCABULARY), targets, reduction="none")
        loss = (losses[targets > 20] if selects else losses).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    step = lazy.compile(step) if compiles else step
    batches = (random.integers(0, VOCABULARY, (3, length + 1)) for length in random.integers(9, 128, 100))
    return [step(T.tensor(batch).to(model.tokens.weight.device)).item() for batch in batches], model.state_dict()


@pytest.mark.parametrize(("selects", "compiles"), [(True, False), (False, True)])
@pytest.mark.filterwarnings("error")
def test_a_hundred_steps_on_random_lengths_take_few_compilations(selects, compiles):
    model = model_of(lazy)
    with counting() as work:
        result = trained(lazy, model, selects, compiles)
    assert work.compilations <= 15
    assert 0 < work.padding_waste < work.padded_elements / 2
    assert_same(result, trained(torch, model_of(torch), selects, False), 2e-3)


@pytest.mark.parametrize("kind", ["causal", "cross", "masked"])
def test_half_precision_attention_sees_only_true_lengths(kind):
    def attended(T, length, device):
        sources = length if kind == "causal" else 2 * length + 3
        arrays = (normal(2, 2, size, 32, seed=seed) for seed, size in enumerate((length, sources, sources)))
        operands = [T.tensor(array).to(device, T.bfloat16).requires_grad_() for array in arrays]
        mask = T.tensor(normal(2, 1, length, sources) > -1).to(device) if kind == "masked" else None
        # A host array is padded with zeros, which this division turns into NaN.
        q, k, v = (x * (x / x) for x in operands)
        out = T.nn.functional.scaled_dot_product_attention(q, k, v, mask, is_causal=kind == "causal")
        return out, T.autograd.grad(out, (q, k, v), q.detach().cos() / 4)

    for length in (18, 19, 21):
        with counting() as work:
            assert_same(attended(lazy, length, DEVICE), attended(torch, length, "cpu"), 0.15)
    assert work.padded_executions == 1
