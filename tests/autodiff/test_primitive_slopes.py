"""Every primitive's derivative: elementwise ones against mpmath, the rest against complex steps."""

import mpmath as mp
import numpy as np
import pytest
from graphs import gradients, run, run_on

from jitgrad import ir
from jitgrad.ir.arithmetic import add, cast, maximum, minimum, multiply, select
from jitgrad.ir.indexing import gather, scatter
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import ELEMENTWISE
from jitgrad.ir.reductions import matmul, reduce, swap_last
from jitgrad.ir.routines.linalg import inverse, slogdet, solve
from jitgrad.ir.views import Walk, positions, reshape, slab, slice_axis, spread, update, view

ANY = [-30, -2.5, -1e-5, 0.3, 1.7, 20]
POSITIVE = [1e-12, 0.3, 0.9, 1.7, 40, 1e12]
INSIDE = [-0.999999, -0.5, 1e-8, 0.3, 0.9, 0.999999]
WIDE = [-1e15, -2.5, 1e-15, 0.3, 1.7, 1e15]
OTHER = [0.7, -1.1, 3, -0.2, 1.3, 0.9]

# name: the function in mpmath, and the values of each operand.
FUNCTIONS = {
    "add": (lambda a, b: a + b, ANY, OTHER),
    "subtract": (lambda a, b: a - b, ANY, OTHER),
    "gap": (lambda a, b: a - b, ANY, OTHER),
    "multiply": (lambda a, b: a * b, ANY, OTHER),
    "multiply_or_zero": (lambda a, b: a * b, ANY, OTHER),
    "divide": (lambda a, b: a / b, ANY, OTHER),
    "divide_or_zero": (lambda a, b: a / b, ANY, OTHER),
    "over": (lambda x: 1 / x, ANY),
    "negative": (lambda x: -x, ANY),
    "absolute": (abs, ANY),
    "copysign": (lambda a, b: abs(a) * mp.sign(b), ANY, OTHER),
    "nextafter": (lambda a, b: a, ANY, OTHER),
    "fmod": (lambda a, b: a - b * int(a / b), ANY, OTHER),
    "remainder": (lambda a, b: a - b * mp.floor(a / b), ANY, OTHER),
    "maximum": (max, ANY, OTHER),
    "minimum": (min, ANY, OTHER),
    "sqrt": (mp.sqrt, POSITIVE),
    "norm_root": (mp.sqrt, POSITIVE),
    "cbrt": (lambda x: mp.sign(x) * mp.cbrt(abs(x)), ANY),
    "power": (mp.power, POSITIVE, OTHER),
    "norm_power": (mp.power, POSITIVE, OTHER),
    "hypot": (mp.hypot, WIDE, OTHER),
    "exp": (mp.exp, ANY),
    "exp2": (lambda x: 2**x, ANY),
    "expm1": (mp.expm1, ANY),
    "log": (mp.log, POSITIVE),
    "log2": (lambda x: mp.log(x, 2), POSITIVE),
    "log10": (mp.log10, POSITIVE),
    "log1p": (mp.log1p, INSIDE),
    "sin": (mp.sin, ANY),
    "cos": (mp.cos, ANY),
    "tan": (mp.tan, ANY),
    "arcsin": (mp.asin, INSIDE),
    "arccos": (mp.acos, INSIDE),
    "arctan": (mp.atan, WIDE),
    "arctan2": (mp.atan2, WIDE, OTHER),
    "sinh": (mp.sinh, ANY),
    "cosh": (mp.cosh, ANY),
    "tanh": (mp.tanh, ANY),
    "sech_squared": (lambda x: mp.sech(x) ** 2, ANY),
    "arcsinh": (mp.asinh, WIDE),
    "arccosh": (mp.acosh, [1.000001, 1.1, 2, 40, 1e10, 1e30]),
    "arctanh": (mp.atanh, INSIDE),
    "erf": (mp.erf, [-7, -2.5, -1e-5, 0.3, 1.7, 6]),
    "erfc": (mp.erfc, [-7, -2.5, -1e-5, 0.3, 1.7, 6]),
    "sigmoid": (lambda x: 1 / (1 + mp.exp(-x)), ANY),
    "logaddexp": (lambda a, b: mp.log(mp.exp(a) + mp.exp(b)), ANY, OTHER),
    "logaddexp2": (lambda a, b: mp.log(2**a + 2**b, 2), ANY, OTHER),
}
EXPONENTS = [-7, -2, -1, -0.5, 0.5, 1.5, 2, 3]


def exact_slopes(function, columns, orders):
    with mp.workdps(60):
        points = [[mp.mpf(float(x)) for x in point] for point in zip(*columns, strict=True)]
        return [float(mp.diff(function, point, orders)) for point in points]


def test_the_table_covers_every_primitive_with_a_slope():
    homes = {"arithmetic", "division", "edges", "powers", "transcendental"}
    ours = {
        op.name
        for home in homes
        for op in vars(getattr(ir, home)).values()
        if op in list(ELEMENTWISE.values())
    }
    tested_elsewhere = {"select", "cast", "small_power", "real", "imag"}
    assert {name for name in ours if any(ELEMENTWISE[name].partials)} == set(FUNCTIONS) | tested_elsewhere


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 2e-14), (np.float32, 1e-5)])
def test_elementwise_slopes(device, dtype, rtol):
    cases = [(name, ELEMENTWISE[name], *row) for name, row in FUNCTIONS.items()]
    cases += [
        (f"x**{n}", lambda x, n=n: ELEMENTWISE["power"](x, n), lambda x, n=n: x**n, np.abs(OTHER))
        for n in EXPONENTS
    ]
    operands = [[np.array(column, dtype) for column in columns] for _, _, _, *columns in cases]

    def slopes(*nodes):
        remaining, found = iter(nodes), []
        for _, op, _, *columns in cases:
            xs = [next(remaining) for _ in columns]
            found += gradients(op(*xs), *xs)
        return found

    results = iter(run_on(device, slopes, *(x for columns in operands for x in columns)))
    for (name, _, function, *_), columns in zip(cases, operands, strict=True):
        for orders in np.eye(len(columns), dtype=int).tolist():
            wanted = exact_slopes(function, columns, orders)
            np.testing.assert_allclose(next(results), wanted, rtol=rtol, atol=1e-44, err_msg=name)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("order", [2, 3])
def test_higher_elementwise_slopes(name, order):
    function, *columns = FUNCTIONS[name]
    columns = [np.array(column[1:4], float) for column in columns]

    def derivative(*xs):
        y = gradients(ELEMENTWISE[name](*xs), *xs)[-1]
        for _ in range(order - 1):
            y = gradients(y, *xs)[0]
        return [y]

    orders = [order] if len(columns) == 1 else [order - 1, 1]
    np.testing.assert_allclose(
        run(derivative, *columns)[0], exact_slopes(function, columns, orders), 1e-11, 1e-14
    )


N = 5
ROWS, MASK = np.array([3, 0, 3, 1, 1, 4, 3]), np.tri(N, dtype=bool)
LABELS = ROWS[:N]


def scattered(ufunc, x, start):
    table = np.full(N, start, x.dtype)
    ufunc.at(table, LABELS, x[0])
    return table[[0, 1, 3]]


def scattered_nodes(combine, x):
    return gather(
        scatter(combine, view(x, [Walk(None), Walk(0)], (N,)), [constant(LABELS)], (N,)),
        [constant([0, 1, 3])],
    )


# name: the same function in nodes and in NumPy.
STRUCTURES = {
    "slice": (lambda x: slice_axis(x, 1, slice(4, 0, -2)), lambda x: x[:, 4:0:-2]),
    "diagonal": (lambda x: view(x, [Walk(0), Walk(0)], (N,)), np.diagonal),
    "broadcast": (lambda x: spread(x, [2, 0], (N, 3, N)), lambda x: x.T[:, None].repeat(3, 1)),
    "update": (
        lambda x: update(x, slice_axis(x * x, 0, slice(2)), slab(2, 0, 3)),
        lambda x: np.concatenate([x[:3], x[:2] ** 2]),
    ),
    "reshape": (lambda x: reshape(swap_last(x), (N * N,)), lambda x: x.T.ravel()),
    "select": (lambda x: select(constant(MASK), x * x, -x), lambda x: np.where(MASK, x * x, -x)),
    "cast": (lambda x: cast(cast(x, complex), float), lambda x: x),
    "sum": (lambda x: reduce(add, x, [0]), lambda x: x.sum(0)),
    "product": (lambda x: reduce(multiply, x, [1]), lambda x: x.prod(1)),
    "max": (lambda x: reduce(maximum, x, [0]), lambda x: x.max(0)),
    "min": (lambda x: reduce(minimum, x), np.min),
    "matmul": (lambda x: matmul(x, swap_last(x * x)), lambda x: x @ (x * x).T),
    "masked_matmul": (lambda x: select(constant(MASK), matmul(x, x), 0), lambda x: MASK * (x @ x)),
    "gather": (lambda x: gather(x, [constant(ROWS[:, None]), positions((1, N), 1)]), lambda x: x[ROWS]),
    "labels": (
        lambda x: gather(x * x, [positions((N,), 0), constant(LABELS)]),
        lambda x: (x * x)[range(N), LABELS],
    ),
    "scatter_add": (lambda x: scattered_nodes(add, x), lambda x: scattered(np.add, x, 0)),
    "scatter_multiply": (lambda x: scattered_nodes(multiply, x), lambda x: scattered(np.multiply, x, 1)),
    "scatter_max": (lambda x: scattered_nodes(maximum, x), lambda x: scattered(np.maximum, x, -np.inf)),
    "solve": (lambda x: solve(x, x * x)[0], lambda x: np.linalg.solve(x, x * x)),
    "inverse": (lambda x: inverse(x)[0], np.linalg.inv),
    "slogdet": (lambda x: slogdet(matmul(x, swap_last(x)))[1], lambda x: np.log(np.linalg.det(x @ x.T))),
}


def test_structural_slopes(device):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(N, N)) + 3 * np.eye(N)
    weights = {name: rng.normal(size=np.shape(plain(x))) for name, (_, plain) in STRUCTURES.items()}

    def slopes(node):
        return [
            gradients(build(node) * constant(weights[name]), node)[0]
            for name, (build, _) in STRUCTURES.items()
        ]

    steps = 1e-30j * np.eye(N * N).reshape(-1, N, N)
    for got, (name, (_, plain)) in zip(run_on(device, slopes, x), STRUCTURES.items(), strict=True):
        wanted = [np.sum(plain(x + step) * weights[name]).imag * 1e30 for step in steps]
        np.testing.assert_allclose(got.ravel(), wanted, rtol=1e-10, atol=1e-13, err_msg=name)
