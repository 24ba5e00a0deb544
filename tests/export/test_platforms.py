"""Operators export as plain StableHLO for all platforms at once. It needs no PyTorch, and so runs on the newest JAX."""

import io
import json
import zipfile

import numpy as np
import pytest

import lazy
from lazy.export import Dim, export
from tests.compare import normal

PLATFORMS = "cpu", "cuda", "tpu"
F = lazy.nn.functional


class Function(lazy.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def gram(x):
    return x @ x.swapaxes(-1, -2).conj() + (np.eye(3) if isinstance(x, np.ndarray) else lazy.eye(3))


def with_gradient(x):
    with lazy.enable_grad():
        x = x.detach().requires_grad_()
        return lazy.autograd.grad(x.cumsum(1).sum() + lazy.linalg.slogdet(x)[1].sum(), x)[0]


def masked(x):
    return x.masked_scatter(x > 0, lazy.ones_like(x))


#: Ours and NumPy's, of a batch of matrices.
PORTABLE = {
    "cumsum": (lambda x: x.cumsum(0), lambda x: x.cumsum(0)),
    "cumprod": (lambda x: x.cumprod(1), lambda x: x.cumprod(1)),
    "cummax": (lambda x: x.cummax(2)[0], lambda x: np.maximum.accumulate(x, 2)),
    "logcumsumexp": (lambda x: x.logcumsumexp(2), lambda x: np.logaddexp.accumulate(x, 2)),
    "masked_scatter": (masked, lambda x: np.where(x > 0, 1, x)),
    "topk": (lambda x: x.topk(2)[0], lambda x: np.sort(x)[..., :0:-1]),
    "fft": (lambda x: lazy.fft.rfft(x).abs(), lambda x: abs(np.fft.rfft(x))),
    "softmax": (lambda x: x.softmax(-1), lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True)),
    "pooling": (lambda x: F.max_pool1d(x, 3), lambda x: x.max(-1, keepdims=True)),
    "asinh": (lazy.asinh, np.arcsinh),
    "inv": (lazy.linalg.inv, np.linalg.inv),
    "det": (lazy.linalg.det, np.linalg.det),
    "solve": (lambda x: lazy.linalg.solve(x, x.mT), lambda x: np.linalg.solve(x, x.swapaxes(1, 2))),
    "complex inv": (lambda x: lazy.linalg.inv(x + 1j * x.mT), lambda x: np.linalg.inv(x + 1j * x.swapaxes(1, 2))),
    "cholesky": (lambda x: lazy.linalg.cholesky(gram(x)), lambda x: np.linalg.cholesky(gram(x))),
    "gradients": (with_gradient, lambda x: np.arange(3, 0, -1)[:, None] + np.linalg.inv(x).swapaxes(1, 2)),
}


@pytest.mark.parametrize("batch", [None, Dim("batch")], ids=["fixed", "dynamic"])
def test_one_program_serves_all_platforms_with_no_custom_call(batch):
    module = Function(lambda x: {name: ours(x) for name, (ours, _) in PORTABLE.items()})
    program = export(module, (lazy.ones(2, 3, 3),), dynamic_shapes=[{0: batch}], platforms=PLATFORMS)
    text = program.stablehlo(sizes={"batch": 2} if batch else None)
    assert "custom_call" not in text and "= chlo." not in text and "custom calls" not in str(program)
    x = normal(4 if batch else 2, 3, 3)
    results = program.module()(lazy.tensor(x))
    lazy.sync()
    for name, result in results.items():
        np.testing.assert_allclose(result.numpy(), PORTABLE[name][1](x), 2e-3, 1e-4, err_msg=name)


def test_a_singular_matrix_still_raises():
    module = export(Function(lazy.linalg.inv), (lazy.eye(2),)).module()
    with pytest.raises(RuntimeError, match="singular"):
        module(lazy.ones(2, 2)).tolist()


def test_the_archive_names_the_custom_calls_that_are_left():
    def spectra(x):
        return lazy.linalg.svdvals(x), lazy.linalg.eigvalsh(gram(x)), lazy.linalg.qr(x)[1].abs()

    program, file, x = export(Function(spectra), (lazy.ones(3, 3),), platforms=PLATFORMS), io.BytesIO(), normal(3, 3)
    lazy.export.save(program, file)
    calls = json.loads(zipfile.ZipFile(file).read("signature.json"))["custom_calls"]
    assert {"lapack_ssyevd_ffi", "cusolver_syevd_ffi", "Eigh"} <= set(calls) and "Eigh" in str(program)
    expected = np.linalg.svdvals(x), np.linalg.eigvalsh(gram(x)), abs(np.linalg.qr(x)[1])
    for ours, theirs in zip(program.module()(lazy.tensor(x)), expected):
        np.testing.assert_allclose(ours.numpy(), theirs, 1e-3, 1e-4)


def test_an_operator_that_a_platform_lacks_is_named():
    with pytest.raises(NotImplementedError, match="eig: a TPU"):
        export(Function(lazy.linalg.eigvals), (lazy.ones(3, 3),), platforms=PLATFORMS)
