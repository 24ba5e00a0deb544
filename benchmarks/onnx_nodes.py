"""Runs ONNX's own node tests, from the installed package. Exits with 1 if any gives a wrong value."""

from __future__ import annotations

import argparse
import sys
import warnings
from collections import Counter, defaultdict
from fnmatch import fnmatchcase

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import lazy

PLAIN = {helper.np_dtype_to_tensor_dtype(np.dtype(code)) for code in "?bhilBHILefdFD"} | {TensorProto.BFLOAT16}
PASSED, REFUSED, RANDOM, FAILED, WRONG = "passed", "refused", "random", "raised an error", "wrong value"
#: Outside ONNX's tolerance, but by no more than `ROUNDING_ERROR` times the largest expected value.
ROUNDED, ROUNDING_ERROR = "rounding", 1e-6


def is_plain(case) -> bool:
    """Whether all inputs and outputs are tensors of NumPy's numeric types or of bfloat16."""
    return all(
        value.type.tensor_type.elem_type in PLAIN for value in [*case.model.graph.input, *case.model.graph.output]
    )


def _array(value):
    if isinstance(value, lazy.Tensor):
        return np.array(value.tolist(), value.dtype.numpy).reshape(value.shape)
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else value


def _check(actual, expected, case, slack: float) -> None:
    if isinstance(expected, list | tuple):
        assert len(actual) == len(expected), f"{len(actual)} values for {len(expected)}"
        for ours, theirs in zip(actual, expected):
            _check(ours, theirs, case, slack)
        return
    ours, theirs = np.asarray(_array(actual)), np.asarray(_array(expected))
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), (
        ours.shape,
        ours.dtype,
        theirs.shape,
        theirs.dtype,
    )
    if theirs.dtype.kind in "biuO":
        np.testing.assert_array_equal(ours, theirs)
    else:
        # ONNX's own runner allows bfloat16 two steps of its last place.
        rtol = max(case.rtol, 2**-6 * (theirs.dtype.name == "bfloat16"))
        ours, theirs = (x.astype(complex if x.dtype.kind == "c" else float) for x in (ours, theirs))
        largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol, case.atol + slack * largest)


def _with_constants(model, inputs):
    """The model with its inputs as initializers, which sends small ones through the host's arithmetic."""
    model = onnx.load_model_from_string(model.SerializeToString())
    model.graph.initializer.extend(numpy_helper.from_array(x, v.name) for v, x in zip(model.graph.input, inputs))
    return model


def judge(case, constants: bool = False, slack: float = 0.0) -> tuple[str, str]:
    """The verdict on one test, and its reason."""
    try:
        for inputs, expected in case.data_sets:
            inputs = [_array(x) for x in inputs]
            model = lazy.onnx.load(_with_constants(case.model, inputs) if constants else case.model)
            results = model() if constants else model(*inputs)
            lazy.sync()
            _check(results if isinstance(results, tuple) else [results], expected, case, slack)
    except NotImplementedError as error:
        return REFUSED, str(error)
    except AssertionError as error:
        if not slack and judge(case, constants, ROUNDING_ERROR)[0] == PASSED:
            return ROUNDED, str(error)
        # These expect the very numbers that NumPy's generator draws.
        return RANDOM if any(word in case.name for word in ("bernoulli", "training_dropout")) else WRONG, str(error)
    except Exception as error:
        return FAILED, " ".join([repr(error), *getattr(error, "__notes__", ())])
    return PASSED, ""


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.onnx_nodes", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=["*"], help="patterns, such as 'test_resize*'")
    add("--expanded", action="store_true", help="run the tests in which a function is replaced by its body")
    add("--others", action="store_true", help="run the tests over sequences, optionals, strings and narrow types")
    add("--constants", action="store_true", help="give the inputs as initializers")
    add("--device", default="cpu")
    add("--verbose", action="store_true", help="show the reason for each test that does not pass")
    options = parser.parse_args()
    lazy.set_default_device(options.device)
    warnings.simplefilter("ignore")
    verdicts = defaultdict(list)
    for case in collect_testcases(None):
        is_chosen = ("_expanded" in case.name) == options.expanded and is_plain(case) != options.others
        if is_chosen and any(fnmatchcase(case.name, pattern) for pattern in options.names):
            verdict, reason = judge(case, options.constants)
            verdicts[verdict].append("element types" if "element type" in reason else case.model.graph.node[0].op_type)
            if verdict in (FAILED, WRONG) or (options.verbose and reason):
                print(f"{case.name}: {verdict}: {' '.join(reason.split())[:400]}", flush=True)
    total = sum(map(len, verdicts.values()))
    print(f"onnx {onnx.__version__}: {len(verdicts[PASSED])} of {total} pass")
    for verdict in (REFUSED, RANDOM, ROUNDED, FAILED, WRONG):
        listed = ", ".join(f"{name} {count}" for name, count in Counter(verdicts[verdict]).most_common())
        print(f"{verdict}: {len(verdicts[verdict])}" + f" ({listed})" * bool(listed))
    return int(bool(verdicts[WRONG]))


if __name__ == "__main__":
    sys.exit(main())
