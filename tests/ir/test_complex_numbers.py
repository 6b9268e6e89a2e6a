import itertools

import numpy as np
import pytest
from graphs import assert_slopes_match_differences, expanded, gradients, graph_of, run, run_on

from jitgrad.ir.arithmetic import absolute, add, cast, maximum, minimum, multiply, select
from jitgrad.ir.complex import COMPLEX, IMAG, REAL, conjugate, imag, make_complex, real
from jitgrad.ir.complex_lowering import lower_complex
from jitgrad.ir.graph import ordered
from jitgrad.ir.indexing import gather, scatter
from jitgrad.ir.leaves import CONSTANT, VARIABLE, constant
from jitgrad.ir.library import CALL, RESULT
from jitgrad.ir.node import ELEMENTWISE
from jitgrad.ir.powers import power
from jitgrad.ir.reductions import matmul, reduce, swap_last
from jitgrad.ir.routines.linalg import solve
from jitgrad.ir.transcendental import erf, exp
from jitgrad.ir.views import concatenate, reshape, spread

UNARY = [
    "negative",
    "sqrt",
    "absolute",
    "sign",
    "rint",
    "exp",
    "exp2",
    "expm1",
    "log",
    "log2",
    "log10",
    "log1p",
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
    "arcsin",
    "arccos",
    "arctan",
    "arcsinh",
    "arccosh",
    "arctanh",
]
BINARY = ["add", "subtract", "multiply", "divide", "power", "maximum", "minimum"]
COMPARISONS = ["equal", "not_equal", "less", "less_equal"]

# Both sides of every branch cut.
PARTS = [-2.5, -0.4, -0.0, 0.0, 1e-9, 0.7, 3.0]
GRID = np.array([complex(x, y) for x, y in itertools.product(PARTS, PARTS) if x or y])
A, B = np.random.default_rng(0).normal(size=(2, 3, 3, 2)) @ [1, 1j]
INDEX = constant([[0, 2, 2]] * 3)

COMPOSITIONS = {
    "conjugate": lambda a, b: conjugate(a) * b,
    "parts": lambda a, b: make_complex(imag(a) * real(b), absolute(b)),
    "phase": lambda a, b: exp(1j * cast(real(a), complex)) * b,
    "broadcast": lambda a, b: spread(reduce(add, a, [0]), [0], (3, 3)) / b,
    "real_divisor": lambda a, b: a / cast(imag(b), complex),
    "small_powers": lambda a, b: power(a, -3) + power(b, 1.5),
    "select": lambda a, b: select(real(a) > 0, a, 2j * b),
    "moves": lambda a, b: reshape(concatenate([a, swap_last(b)], 0), (2, 9)),
    "product": lambda a, b: reduce(multiply, a, [1]),
    "extremes": lambda a, b: reduce(maximum, a, [1]) + reduce(minimum, b, [0]),
    "indexing": lambda a, b: scatter(add, gather(a, [INDEX, swap_last(INDEX)]) * b, [INDEX], (3,)),
    "masked_product": lambda a, b: select(real(a) > 0, matmul(a, b), 0),
    "solve": lambda a, b: solve(swap_last(a), b * b)[0],
}


def lowered(function):
    return lambda *nodes: expanded(lower_complex(function(*nodes)))


@pytest.mark.parametrize("name", UNARY + BINARY + COMPARISONS)
def test_lowered_functions_are_numpys(name):
    operands = [GRID] if name in UNARY else np.broadcast_arrays(GRID[:, None], GRID)
    (got,) = run(lowered(lambda *z: [ELEMENTWISE[name](*z)]), *operands)
    np.testing.assert_allclose(got, getattr(np, name)(*operands), rtol=1e-13, strict=True)


@pytest.mark.parametrize("name", UNARY + BINARY)
def test_slopes_of_functions(name):
    assert_slopes_match_differences(ELEMENTWISE[name], *([A] if name in UNARY else [A, B]))


@pytest.mark.parametrize("name", COMPOSITIONS)
def test_slopes_of_compositions(name):
    assert_slopes_match_differences(COMPOSITIONS[name], A, B)


@pytest.mark.parametrize("name", [*COMPOSITIONS, *UNARY])
def test_lowering_keeps_values_and_leaves_complex_numbers_only_in_memory(name):
    def with_gradients(a, b):
        y = COMPOSITIONS[name](a, b) if name in COMPOSITIONS else ELEMENTWISE[name](a)
        return [y, *gradients(y, a, b)]

    for got, wanted in zip(run(lowered(with_gradients), A, B), run(with_gradients, A, B), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-12, strict=True)
    for node in ordered(graph_of(lowered(with_gradients), A, B).roots):
        assert node.dtype.kind != "c" or node.op in (VARIABLE, CONSTANT, RESULT, COMPLEX)
        for x in (x for x in node.args if x.dtype.kind == "c"):
            assert node.op is CALL or (node.op in (REAL, IMAG) and x.op is not COMPLEX)


def test_compiled(device):
    def everything(a, b):
        values = [function(a, b) for function in COMPOSITIONS.values()]
        return [*values, *(g for y in values for g in gradients(y, a, b))]

    for got, wanted in zip(run_on(device, everything, A, B), run(everything, A, B), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-11, atol=1e-14, strict=True)


def test_the_gradient_is_the_conjugate_of_the_steepest_ascent():
    (g,) = run(lambda z: gradients(power(absolute(z), 2), z), np.array([3 + 4j, 0]))
    np.testing.assert_allclose(g, [6 - 8j, 0], rtol=1e-15)


def test_a_function_without_a_complex_form_is_refused():
    with pytest.raises(TypeError, match="erf does not take complex"):
        run(lowered(lambda z: [erf(z)]), A)
