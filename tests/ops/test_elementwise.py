"""Elementwise operators where XLA and PyTorch differ: ties, zeros, infinities, integers and in-place writes."""

import itertools
import math
import operator

import numpy as np
import pytest

import lazy
from tests.compare import compare, compare_errors, counting, deferred, normal, since_2_13

INF, NAN = np.inf, np.nan
EDGES = np.array([0, -0.0, 1, -1, 0.5, -0.5, 2.5, -2.5, 3.5, 1e-3, 20, -100, 1e30, INF, -INF, NAN], np.float32)
FLOATS = ["float16", "bfloat16", "float32", "float64"]


def pairs(left, right=None, dtype=np.float32):
    return [np.array(column, dtype) for column in zip(*itertools.product(left, left if right is None else right))]


def test_infinity_times_false_is_nan():
    def products(T, x, mask):
        return (
            x * mask,
            mask * x,
            x * False,
            x * (x < 0),
            x * (x < 0).float(),
            x * (x < 0).long(),
            x[:, None] * mask,
            x.clone().mul_(mask),
        )

    compare(products, np.array([INF, NAN, 2], np.float32), np.zeros(3, bool))


@pytest.mark.parametrize("dtype", FLOATS)
def test_ties_round_to_even_and_the_sign_of_nan_is_zero(dtype):
    def rounded(T, x):
        x = x.to(getattr(T, dtype))
        return x.round(), x.sign(), x.floor(), x.ceil(), x.trunc(), x.frac(), x.round().signbit()[:-1], x.nan_to_num()

    compare(rounded, EDGES, tolerance=0)


def test_whole_quotients_are_exact():
    def quotients(T, x):
        divisor = T.tensor(41.0)
        return (x / 41).floor(), (x / divisor).floor(), x // 41, x.div(41, rounding_mode="trunc"), x % 41, x // 0.1

    compare(quotients, 41 * np.arange(-50, 50, dtype=np.float32), tolerance=0)


def test_logarithms_and_powers_are_exact_at_whole_exponents():
    k = lazy.arange(-30.0, 31.0)
    assert k.exp2().tolist() == [2.0**n for n in range(-30, 31)]
    assert k.exp2().log2().tolist() == k.tolist()
    assert lazy.tensor([10.0**n for n in range(11)]).log10().tolist() == list(range(11))


def test_integers_become_the_default_float_and_a_scalar_tensor_does_not_widen():
    def mixed(T, n, x):
        return n * 1.5, n / 2, n.sin(), n**0.5, n.clamp(0.5), x + T.tensor(1, dtype=T.float64), n**2, n.floor()

    compare(mixed, np.arange(4), normal(4))


def test_half_precision_rounds_after_every_op():
    compare(lambda T, x: (x.bfloat16() + 1).float(), np.array([256], np.float32), tolerance=0)


@pytest.mark.parametrize("dtype", [np.int64, np.int8])
def test_integer_arithmetic_wraps_and_rounds_as_in_pytorch(dtype):
    def results(T, a, b):
        return a**b, 2**b, a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a << b, a >> b, a.gcd(b)

    compare(results, *pairs([0, 1, -1, 2, 7, -7], [1, -1, -2, 3, 64, 65], dtype))


@since_2_13
def test_ldexp_keeps_zeros_and_infinities_at_any_exponent():
    x, exponents = np.array([0, -INF, 1, 1], np.float32), np.array([1000, -1000, 1000, -1000])
    compare(lambda T, x, exponents: x.ldexp(exponents), x, exponents)


@pytest.mark.parametrize("dtype", [np.int64, np.int8])
def test_gcd_and_lcm_take_the_least_integer_and_wrap_as_in_pytorch(dtype):
    compare(lambda T, a, b: (a.gcd(b), a.lcm(b)), *pairs([np.iinfo(dtype).min, 0, -8, 7], [0, 6, -50, 64], dtype))


@pytest.mark.parametrize(
    "divide", [operator.floordiv, operator.mod, lazy.fmod, lambda a, b: a.div(b, rounding_mode="trunc"), operator.imod]
)
@deferred
def test_integer_division_by_zero_raises(divide):
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        divide(lazy.tensor([7]), 0)
    with counting() as work:
        result = divide(lazy.tensor([7, 7]), lazy.tensor([1, 2]) - 1)
    assert work.executions == 0
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        result.tolist()


def test_nan_survives_bounds_in_a_large_tensor():
    x = normal(128, 128)
    x[::7] = NAN
    compare(lambda T, x: (x.relu(), x.clamp(-1, 1), x.maximum(x.T), x.minimum(x.T), x.fmax(x.T)), x)


@since_2_13
def test_a_bound_of_nan_gives_nan():
    compare(lambda T, x: x.clamp(NAN), normal(3))


AT_EDGES = {
    "abs": lambda T, x: x.abs(),
    "power 0": lambda T, x: x**0.0,
    "power 0.5": lambda T, x: x**0.5,
    "power -2": lambda T, x: x**-2,
    "0 to a power": lambda T, x: 0**x,
    "clamp": lambda T, x: x.clamp(-1, 0.5),
    "an infinite gradient cut off by clamp": lambda T, x: x[2:].clamp(min=0).sqrt(),
    "an infinite gradient cut off by relu": lambda T, x: x.relu().sqrt(),
    "reflected division": lambda T, x: 3 / x,
    "logit": lambda T, x: x[:-1].logit(0.1),
    "nan_to_num": lambda T, x: x.nan_to_num(1, 2, 3),
    "sinc": lambda T, x: x[:9].sinc(),
    "frexp": lambda T, x: x.frexp(),
    "entr": lambda T, x: T.special.entr(x),
}


@pytest.mark.parametrize("name", AT_EDGES)
def test_values_and_gradients_at_edges(name):
    compare(AT_EDGES[name], EDGES, grad=True)


@pytest.mark.parametrize(
    "name", ["maximum", "minimum", "fmax", "clamp_min", "clamp_max", "pow", "xlogy", "atan2", "copysign", "remainder"]
)
def test_gradients_of_two_operands_at_ties_and_zeros(name):
    compare(lambda T, a, b: getattr(T, name)(a, b), *pairs([0, 1, -1, 2.5, NAN]), grad=True)


def test_gradients_of_clamp_with_bounds_that_touch_or_cross():
    triples = np.array(list(itertools.product([0, 1, 2], repeat=3)), np.float32).T
    compare(lambda T, x, low, high: x.clamp(low, high), *triples, grad=True)


def test_second_derivatives_at_zero():
    def curvatures(T, x):
        inputs = [x.clone().requires_grad_() for _ in range(6)]
        functions = (lambda x: x**1 * x, lambda x: x**3, T.sigmoid, T.tanh, lambda x: x.abs() * x, T.nn.functional.elu)
        slopes = T.autograd.grad(sum(f(x).sum() for f, x in zip(functions, inputs)), inputs, create_graph=True)
        return T.autograd.grad(sum(slope.sum() for slope in slopes), inputs)

    compare(curvatures, np.array([0, 1, -2, 50, -200], np.float32))


def test_special_functions_far_from_the_origin():
    def tails(T, x):
        special = T.special
        return special.erfcx(x), special.log_ndtr(x), x.polygamma(2), T.igamma(x.abs() * 1e3, x.abs() * 1e3 + 50)

    compare(tails, np.array([-100.25, -20.25, -3.25, 4.9, 5.1, 30, 1e3], np.float32))


def test_complex_gradients():
    def functions(T, z):
        return z.abs(), z.angle(), z.sgn(), (z - 2).acosh(), T.polar(z.real.abs(), z.imag), z.conj_physical() ** 2

    compare(functions, np.array([0.5j, -3 - 2j, 0.5 + 0.3j], np.complex64), grad=True)


def test_resolving_copies_only_a_conjugate_view():
    def resolved(T, z):
        view = z.conj()
        copy, same = view.resolve_conj(), z.resolve_conj()
        z.mul_(2)
        return view.is_conj(), copy.is_conj(), view.conj().is_conj(), view, copy, same

    compare(resolved, np.array([1 + 2j], np.complex64))


def test_python_operators_with_their_reflected_and_in_place_forms():
    def forms(T, n):
        target = n.clone()
        for update in (operator.ipow, operator.ilshift, operator.ifloordiv, operator.irshift, operator.imod):
            update(target[1:], 3)
        return target, abs(-n), +n, 7 // n, -7 % n, 2**n, 1 << n, 64 >> n, 1.5 // n

    compare(forms, np.array([1, 5, 7]))


def test_changing_a_number_compiles_nothing():
    x = lazy.tensor(normal(3))

    def run(k):
        functional = lazy.nn.functional
        y = x.clamp(-k, k).lerp(x, k).addcmul(x, x, value=k) % k + k**x
        return functional.softplus(functional.leaky_relu(y, k), k).tolist()

    run(0.5)
    with counting() as work:
        run(1.0)
    assert work.compilations == 0


def written_after_use(function, target):
    def run(T, x):
        hidden = x.requires_grad_() * 2
        result = function(hidden)
        (hidden if target == "input" else result).add_(1)
        return T.autograd.grad(result.sum(), x)

    return run


SAVES = {
    "exp": (lambda x: x.exp(), "result"),
    "relu": (lambda x: x.relu(), "result"),
    "sigmoid": (lambda x: x.sigmoid(), "result"),
    "sin": (lambda x: x.sin(), "input"),
    "square": (lambda x: x**2, "input"),
    "clamp": (lambda x: x.clamp(0), "input"),
    "divisor": (lambda x: x.new_ones(()) / x, "input"),
    "dividend": (lambda x: x / 3, None),
    "reflected division": (lambda x: 3 / x, None),
}


@pytest.mark.parametrize("name", SAVES)
def test_only_overwriting_what_the_gradient_needs_is_refused(name):
    function, needed = SAVES[name]
    for target in ("input", "result"):
        if target == needed:
            assert "modified by an inplace" in compare_errors(written_after_use(function, target), normal(3))
        else:
            compare(written_after_use(function, target), normal(3))


REFUSED = {
    "a negative power of integers": lambda T, n: n**-1,
    "a fraction written into integers": lambda T, n: n.sqrt_(),
    "an unknown rounding mode": lambda T, n: n.div(2, rounding_mode="up"),
    "clamp with no bound": lambda T, n: n.clamp(),
    "a bound beyond the dtype": lambda T, n: n.byte().clamp(max=300),
    "a number where only tensors go": lambda T, n: T.maximum(n, 0),
    "two numbers": lambda T, n: T.pow(2, 3),
    "a shift of floats": lambda T, n: n.float() << 1,
    "addcdiv of integers": lambda T, n: n.addcdiv(n, n),
    "lerp between dtypes": lambda T, n: n.float().lerp(n.double(), 0.5),
    "isclose between dtypes": lambda T, n: n.isclose(n.float()),
    "float_power into float32": lambda T, n: n.float().float_power_(2),
    "a gradient of floor_divide": lambda T, n: (n.float().requires_grad_() // 2).sum().backward(),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_pytorch_refuses_is_refused(name):
    assert compare_errors(REFUSED[name], np.arange(1, 4))


def test_the_errors_of_lgamma_do_not_add_up():
    values = np.linspace(1, 2, 1000, dtype=np.float32)
    assert lazy.tensor(values).lgamma().double().sum().item() == pytest.approx(sum(map(math.lgamma, values)), abs=1e-5)


@pytest.mark.parametrize(("name", "end"), [("exp", -math.inf), ("exp2", -math.inf), ("sigmoid", math.inf)])
def test_a_complex_exponential_reaches_its_limit_at_any_angle(name, end):
    values = np.array([complex(end, angle) for angle in (0, 2, math.inf, math.nan)] + [1 + 2j], np.complex64)
    compare(lambda T, x: getattr(x, name)(), values, grad=True)


def test_the_origin_has_an_angle_where_the_compiler_can_see_it():
    def angles(T, x):
        zero = T.logical_xor(x < x, x < x).float()
        origin = T.complex(zero, zero)
        return T.atan2(zero, zero), T.atan2(-zero, -zero), origin.angle(), origin.log().imag, origin.log2().imag

    compare(angles, np.ones(2, np.float32))


def test_atan2_has_pytorchs_first_and_second_gradients_at_the_origin():
    def slopes(T, a, b):
        return T.autograd.grad(T.atan2(a, b).sum(), (a, b), create_graph=True)

    compare(slopes, np.float32([0, 1]), np.float32([0, 2]), grad=True)
