"""Python as people write it gives Python's answer, and the right gradient."""

import __future__

import ast
import cmath
import contextlib
import copy
import dataclasses
import functools
import itertools
import linecache
import math
import numbers
import operator
import runpy
import statistics
import struct
import subprocess
import sys
import types
import typing
import warnings

import numpy as np
import pandas as pd
import pytest

import jitgrad
from jitgrad import grad, value_and_grad

pytestmark = [pytest.mark.usefixtures("interpreted"), pytest.mark.filterwarnings("error")]
POINTS = [np.array([0.7, 1.3, 2.1, 0.4]), np.array([1.9, 0.2, 0.6, 1.5]), np.array([0.8, 1.2, 2.2, 0.3])]
DATA = np.array([[1.0, 2.0, 0.5, 3.0], [0.0, 1.0, 4.0, 2.0]])
FRAME = pd.DataFrame(
    {"t": [1.0, 2.0, 3.0, 4.0], "y": [2.0, np.nan, 1.0, 5.0], "g": [0, 1, 1, 0]}, index=[3, 2, 1, 0]
)
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def assert_right(f):
    compiled = value_and_grad(f)
    for x in POINTS:
        value, gradient = compiled(x.copy())
        slopes = [(f(x + step) - f(x - step)) / 2e-6 for step in 1e-6 * np.eye(4)]
        np.testing.assert_allclose(value, f(x.copy()), rtol=1e-12)
        np.testing.assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-7)


class Point(typing.NamedTuple):
    u: float
    v: float

    def norm(self):
        return math.hypot(self.u, self.v)


@dataclasses.dataclass(frozen=True)
class Vector:
    parts: np.ndarray
    notes: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        object.__setattr__(self, "parts", np.asarray(self.parts, dtype=float))

    def __add__(self, other):
        return Vector([a + b for a, b in zip(self.parts, other.parts, strict=True)])

    def __neg__(self):
        return Vector(np.array([-self.parts[0], self.parts[1]]))

    def __array__(self, dtype=None, copy=None):
        return self.parts


class Base:
    __slots__ = ("_gain",)

    def __init__(self, gain):
        self.gain = gain

    @property
    def gain(self):
        return self._gain

    @gain.setter
    def gain(self, value):
        self._gain = math.exp(value)

    @staticmethod
    def square(v):
        return float(v) ** 2


class Derived(Base):
    def __init__(self, gain):
        super().__init__(2 * gain)

    @property
    def gain_squared(self):
        return super().square(super().gain)


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


@case
def filled_later(x):
    m, e = np.eye(2), np.empty(3)
    m[0, 1], m[1] = x[0], x[2:]
    e[:] = x[1]
    e[0] **= 2
    grid = np.linspace(0, 1, 3)
    grid[1] = x[3]
    return (m @ m).sum() + e @ grid


@case
def views(x):
    a = np.zeros((2, 2))
    flat, column, copied = a.ravel(), a[:, 1], a.T.reshape(-1)
    flat += x
    column *= x[0]
    for row in a:
        row[0] += row[1]
    return np.sum(a**2) + copied.sum()


@case
def scalars_are_not_views(x):
    y = x.copy()
    first = alias = y[0]
    y[0] = 5
    alias += 1
    return first * alias * y.sum()


@case
def masks(x):
    y = x.copy()
    y[y > 1] = np.log(y[y > 1])
    y[y < 0.5] *= 3
    y[x > 2] = 0
    return np.sum(y**2)


@case
def builders(x):
    return (
        np.r_[x[0], 1.0, x[1:]].prod() + np.c_[x, x**2].sum() + np.sum([x[0], x[1] ** 2]) + np.float64(x[3])
    )


@case
def constants_meet_tracers(x):
    return DATA.dot(x).sum() + DATA[0][np.argmax(x)] * x[0] + [1.0, 2.0, 3.0][int(x[0])] * x[1]


@case
def maths(x):
    a, b, c, d = x
    logs = math.log(a, b + 2) + math.log1p(c) + math.atan2(a, b) + math.erf(d) + math.pow(a, b) + math.sqrt(2)
    sums = math.fsum(v * v for v in x) + math.prod(x) + math.dist(x[:2], x[2:]) + math.floor(c) * a
    return logs + sums + abs(cmath.exp(complex(a, b)) + 1) + sum(map(math.sin, x)) + math.pi * math.isnan(a)


@case
def builtins(x):
    order = sorted(x, key=lambda v: -math.exp(v))
    whole, rest = divmod(x[2], 0.5)
    extremes = max(x) * min(x[0], x[1], 1) + max(x, key=abs) + round(x[0]) * pow(x[1], 2) + round(x[3], 1)
    tests = any(v > 2 for v in x) + all(x > 0.25)
    return order[0] - 2 * order[1] + whole * rest + extremes + tests * sum(map(float, reversed(x)))


@case
def types_are_numpys(x):
    assert isinstance(x, np.ndarray) and type(x) is np.ndarray and not np.isscalar(x)
    assert isinstance(x[0], float | int) and isinstance(x[0], numbers.Real) and not hasattr(x[0], "__len__")
    assert type(float(x[0])) is float and type(int(x[0])) is int
    return x.sum()


@case
def syntax(x):
    first, *middle, last = x
    table: dict = {name: v**2 for name, v in zip("abcd", x, strict=True) if name != "b"}
    total = sum(y for v in middle if (y := v * first) > 0.5)
    match len(middle), "k":
        case 2, word if word == "k":
            total += last
    return total + sum(table.values()) + (0.5 < first < 1 <= 2) * last + ((first > 1 and last) or 2.0)


@case
def loops(x):
    root, steps = x[0] + 1, 0
    while abs(root * root - x[0]) > 1e-13:
        root, steps = (root + x[0] / root) / 2, steps + 1
    for i, v in enumerate(x):
        if v > 2:
            break
        elif i % 2:
            continue
        root = root * v
    return root


@case
def inner_functions(x):
    total = 0.0

    @doubled
    def add(v, power=2):
        nonlocal total
        total += math.pow(v, power)
        return total

    def pairs():
        yield from itertools.combinations(x, 2)

    def factorial(n):
        return x[0] if n == 0 else n * factorial(n - 1)

    cubed = functools.partial(add, power=3)
    products = functools.reduce(operator.add, (math.sin(a * b) for a, b in pairs()))
    return add(x[0]) + cubed(x[1]) + products + factorial(3)


@case
def classes(x):
    class Local:
        weight = x[3]

        def __init__(self, v):
            self.__v = v

        def value(self):
            return math.exp(self.__v) * self.weight

    vector = -(Vector([x[0], x[1]]) + Vector(x[2:]))
    point = Point(x[0], v=x[1])._replace(u=x[2])
    return np.sum(np.square(vector)) + point.norm() + Derived(x[0]).gain_squared + Local(x[1]).value()


@case
def exceptions(x):
    try:
        value = math.sqrt(x[0] - 1)
    except ValueError:
        value = x[1]
    try:
        return value + np.linalg.cholesky(np.diag(x - 0.25)).sum()
    except np.linalg.LinAlgError:
        return 10 * value
    finally:
        x = None


@case
def contexts(x):
    with np.errstate(all="ignore"):
        y = copy.deepcopy({"x": x})["x"]
        y[0] = 1
    return np.sum(x * y)


@case
def library_code_on_plain_data(x):
    from scipy import optimize

    nodes, weights = np.polynomial.legendre.leggauss(4)
    root = optimize.brentq(lambda v: v * v - DATA[0, 1], 0, 2)
    return np.sum(weights * np.exp(x * nodes)) * root * math.comb(4, 2)


@case
def columns(x):
    residual = FRAME["y"] - x[0] * np.exp(-x[1] * FRAME.t) - x[FRAME["g"]]
    chosen = residual[FRAME.g == 0] * FRAME.t[FRAME.g == 0]
    matrix = FRAME[["t", "g"]].to_numpy() @ x[:2] + FRAME.values[:, 0] * FRAME.t.values
    by_label = FRAME.t[0] * x[2] + FRAME.t.iloc[0] * x[3] + len(FRAME) * FRAME.t.std()
    return np.sum(residual**2) + residual.mean() + np.std(residual) + chosen.sum() + matrix.sum() + by_label


@case
def frames_and_missing_values(x):
    scaled = x * FRAME.y
    product = FRAME[["t", "g"]] @ x[:2] + np.asarray(FRAME)[:, 0]
    return (
        scaled.dropna().sum() + (scaled.fillna(x[0]).diff() ** 2).sum() + (product * scaled.shift(-1)).sum()
    )


@functools.singledispatch
def total(value):
    return 0.0


total.register(np.ndarray, lambda value: math.fsum(value))


@case
def standard_library(x):
    with warnings.catch_warnings(), contextlib.suppress(KeyError):
        warnings.simplefilter("ignore")
        return total(x) + statistics.stdev(x.tolist()) + statistics.fmean(x) + (0 < (y := x[0]) < 1) * y


@np.errstate(divide="ignore")
def quiet_log(x):
    return np.log(x)


@case
def decorated_helpers(x):
    return quiet_log(x).sum()


@case
def seeded_draws(x):
    rng = np.random.default_rng(0)
    return (
        rng.multivariate_normal(x[:2], np.eye(2), 3).prod() + rng.laplace(x[2], x[3]) + rng.lognormal(*x[:2])
    )


@pytest.mark.parametrize("name", CASES)
def test_idiom(name):
    assert_right(CASES[name])


@pytest.mark.parametrize("name", sorted(set(CASES) - {"library_code_on_plain_data"}))
def test_idiom_without_source(name):
    assert_right(types.FunctionType(CASES[name].__code__.replace(co_filename="<gone>"), globals()))


def test_foreign_code_on_plain_data_just_runs():
    @contextlib.contextmanager
    def scaled():
        yield DATA[0] * 2

    def f(x):
        with scaled() as weights:
            return np.sum(
                x * weights * FRAME.groupby("g")["t"].transform("mean") * FRAME.t.shift(1).fillna(0)
            )

    with warnings.catch_warnings(action="error"):
        assert_right(f)


def test_a_helper_compiled_by_numba_is_traced_from_its_source():
    import numba

    helper = numba.njit(lambda x: math.sin(x))
    assert grad(lambda x: helper(x))(0.0) == 1


def test_an_edited_column_is_read_again():
    frame = FRAME.copy()
    f = grad(lambda a: np.sum(a * frame["t"]))
    assert f(1.0) == 10
    frame.loc[0, "t"] = 14.0
    assert f(1.0) == 20


def test_lambdas_on_one_line_are_told_apart():
    double, triple, nested = lambda x: 2 * float(x), lambda x: 3 * float(x), lambda a: lambda x: a * float(x)
    assert [grad(f)(1.0) for f in (double, triple, nested(4))] == [2, 3, 4]


def test_a_file_edited_after_its_import_does_not_change_the_function(tmp_path):
    file = tmp_path / "model.py"
    file.write_text("def f(x):\n    return 2 * x\n")
    f = runpy.run_path(str(file))["f"]
    file.write_text("def f(x):\n    return 2 + x\n")
    assert grad(f)(1.0) == 2


def test_a_notebook_cell_is_rewritten(monkeypatch):
    cell = (
        "from __future__ import annotations\nimport math\nhelpers = [lambda v: math.exp(v)]\n"
        "def f(x: Later):\n    class Local:\n        v: Later = x\n    return helpers[0](Local.v)\n"
    )
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(cell), None, cell.splitlines(True), "<cell 1>"))
    namespace, flags = {}, __future__.annotations.compiler_flag
    for statement in ast.parse(cell).body:  # as IPython runs them
        exec(compile(ast.Module([statement], []), "<cell 1>", "exec", flags), namespace)
    assert grad(namespace["f"])(0.0) == 1


def test_a_very_long_expression(tmp_path):
    file = tmp_path / "model.py"
    file.write_text("def f(x):\n    return " + " + ".join(f"{k} * x" for k in range(600)))
    assert grad(runpy.run_path(str(file))["f"])(1.0) == sum(range(600))


@pytest.mark.parametrize("how", ["-c", "-"])
def test_programs_without_a_file(how):
    program = (
        "import math, numpy as np, jitgrad\nk = 2.0\n@jitgrad.grad\ndef f(x):\n"
        "    return k * np.array([math.exp(x), x]).sum()\na = f(0.0); k = 3.0; print(a, f(0.0))"
    )
    command = [sys.executable, "-Werror", how, *[program] * (how == "-c")]
    assert (
        subprocess.run(command, input=program, text=True, capture_output=True, check=True).stdout
        == "4.0 6.0\n"
    )


def swallows_the_error(x):
    try:
        return np.frombuffer(x.tobytes())[0]
    except Exception:
        return 1e10


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.frombuffer(x.tobytes())[0],
        swallows_the_error,
        lambda x: float(str(x[0])),
        lambda x: x.view(np.int64).sum(),
        lambda x: struct.unpack("d", struct.pack("d", x[0]))[0],
        lambda x: math.nextafter(x[0], 1),
        lambda x: {x[0]: 1.0}[x[0]],
        lambda x: np.sum(x, unknown=1),
    ],
)
def test_what_cannot_be_traced_names_the_line(f):
    line = f.__code__.co_firstlineno + 2 * (f is swallows_the_error)
    with pytest.raises(jitgrad.TraceError, match=rf"test_python.py:{line}: .*stop_gradient"):
        grad(f)(POINTS[0])


def test_an_array_of_objects_that_is_made_of_a_traced_one():
    np.testing.assert_array_equal(
        grad(lambda x: np.array(x * x, dtype=object).sum())(POINTS[0]), 2 * POINTS[0]
    )


def test_the_autocorrelation_of_a_series():
    x, step = np.sin(np.arange(7.0)), 1e-6 * np.eye(7)
    wanted = [(pd.Series(x + h).autocorr() - pd.Series(x - h).autocorr()) / 2e-6 for h in step]
    np.testing.assert_allclose(grad(lambda x: pd.Series(x).autocorr())(x), wanted, atol=1e-8)


@pytest.mark.parametrize("f", [lambda x: x**0.5, lambda x: round(x, 1), lambda x: len(f"p{int(10 * x)}")])
def test_python_numbers_keep_pythons_rules(f):
    compiled = jitgrad.jit(f)
    for x in (4.0, -4.0, 0.15, 0.27):
        assert compiled(x) == pytest.approx(f(x))


def test_stop_gradient_is_the_way_out():
    f = grad(lambda x: x[0] * np.frombuffer(jitgrad.stop_gradient(x).tobytes())[1])
    assert [f(x)[0] for x in POINTS] == [x[1] for x in POINTS]


@pytest.mark.parametrize(
    ("f", "bad", "error"),
    [
        (lambda x: math.log(x), 0.0, ValueError),
        (lambda x: math.exp(x), 1e3, OverflowError),
        (lambda x: int(x) * x, np.nan, ValueError),
        (lambda x: 1 / x, 0.0, ZeroDivisionError),
        (lambda x: x**-2, 0.0, ZeroDivisionError),
        (lambda x: x * (np.uint8(1) + int(x)), 300.0, OverflowError),
        (lambda x: DATA[int(x), 0] * x, 2.5, IndexError),
    ],
)
def test_pythons_errors_are_raised_on_a_cached_call(f, bad, error):
    compiled = value_and_grad(f)
    compiled(1.0)
    with pytest.raises(error, match=f"test_python.py:{f.__code__.co_firstlineno}"):
        compiled(bad)
    assert compiled(1.5)[0] == pytest.approx(f(1.5))
