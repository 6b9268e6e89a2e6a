"""Habits of installed packages, which must neither be refused nor have the function traced on every call."""

import ctypes
import datetime
import functools
import inspect
import json
import os
import pathlib
import re
import runpy
import threading
import time
import types
import uuid
import weakref

import numba
import numpy as np
import pandas as pd
import pytest
from agreement import X, assert_agrees, assert_follows
from scipy import interpolate, sparse, special, stats

import jitgrad

pytestmark = [pytest.mark.usefixtures("interpreted"), pytest.mark.filterwarnings("error")]


class Unit:
    def __init__(self, name):
        self.name, self.known_hash, self.uses = name, None, 0

    def __hash__(self):
        if self.known_hash is None:
            self.known_hash = hash(self.name)
        self.uses += 1
        return self.known_hash

    def __eq__(self, other):
        return self.name == other.name


def test_a_key_that_remembers_its_hash():
    def f(x):
        metre = Unit("m")
        return {Unit("m"): 2.0, Unit("s"): 3.0}.get(metre) * (x @ x) * metre.uses

    assert_agrees(f)


def test_a_signature_that_a_decorator_has_kept():
    signature = inspect.signature(lambda x, power=3: None)
    assert_agrees(lambda x: sum(x ** [p.default for p in signature.parameters.values()][1]))


def test_a_read_only_view_follows_its_dict():
    view = types.MappingProxyType(table := {"a": 2.0})
    assert_follows(lambda: sum(view.values()), lambda: table.update(b=3.0))

    def f(x):
        table["a"] = x @ x
        return view["a"]

    assert_agrees(f)


def test_the_id_of_captured_data():
    arrays = [np.ones(2), np.ones(2)]
    weights = {id(arrays[0]): 2.0, id(arrays[1]): 3.0}
    assert_follows(lambda: weights[id(arrays[0])], arrays.reverse)


def test_options_that_are_passed_on_at_their_defaults():
    def f(x):
        prices = pd.DataFrame({"a": x + 2, "b": x[::-1] + 3})
        return prices.pct_change(fill_method=None).dropna(how="all").to_numpy().prod()

    assert_agrees(f)


def test_scipy_may_ask_whether_an_array_is_masked():
    assert_agrees(lambda x: x @ special.roots_legendre(3)[1])


class Named(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, values, name):
        self.values, self.name = values, name

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.values, dtype)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return Named(getattr(ufunc, method)(*(getattr(x, "values", x) for x in inputs), **options), self.name)


def test_the_gradient_of_an_object_around_an_array_is_such_an_object():
    slope = jitgrad.grad(lambda x: np.add.reduce(x * x))
    for x in (Named(X, "mass"), Named(2 * X, "speed")):
        assert slope(x).name == x.name and slope(x) is not x
        np.testing.assert_allclose(slope(x).values, 2 * x.values)


def test_an_object_around_two_arrays_is_refused():
    x = Named(X, "mass")
    x.doubled = 2 * X
    with pytest.raises(TypeError, match="cannot differentiate with respect to argument 0"):
        jitgrad.grad(lambda x: x.doubled.sum())(x)


def test_lambdas_of_one_line_that_are_kept_work_outside_the_call():
    table = {}

    def f(x):
        if not table:
            table.update(up=(lambda a: lambda y: a + y)(1.0), down=lambda y: -y, twice=lambda y: 2 * y)
        return table["up"](x) @ table["down"](x) + table["twice"](x[0])

    assert_agrees(f)
    assert [g(3.0) for g in table.values()] == [4, -3, 6]


def test_an_array_has_not_the_attributes_of_its_class():
    names = ("__call__", "__name__", "mro", "shape", "__len__")
    assert jitgrad.jit(lambda x: [hasattr(x, name) for name in names])(X) == [hasattr(X, x) for x in names]


def test_whole_comparisons_give_pythons_own_truth():
    compare = jitgrad.jit(lambda x: (np.allclose(x, 1), np.array_equal(x, x + 0), np.array_equiv(x, 1)))
    assert list(map(type, compare(X))) == [bool] * 3


def larger(x):
    return x[0] * x[1] if x[0] > x[1] else x[1]


def test_a_signature_is_asked_for_after_a_branch():
    assert_agrees(lambda x: larger(x) * len(inspect.signature(larger).parameters))


def test_the_clock_is_read_again_after_a_branch():
    timed = jitgrad.jit(lambda x: (larger(x), time.perf_counter()))
    for _ in range(3):
        before = time.perf_counter()
        assert before <= timed(X)[1] <= time.perf_counter()


def test_a_loop_that_waits_for_the_clock_does_wait():
    def f(x):
        start = time.perf_counter()
        while time.perf_counter() < start + 0.02:
            x = x * 1
        return x

    waiting = jitgrad.jit(f)
    with pytest.warns(jitgrad.PerformanceWarning):
        for _ in range(3):
            before = time.perf_counter()
            waiting(X)
            assert time.perf_counter() > before + 0.02


def test_a_file_is_looked_for_again_after_a_branch(tmp_path):
    path = tmp_path / "settings"
    gradient = jitgrad.grad(lambda x: larger(x) * (1 + os.path.exists(path)))
    before = gradient(X)
    path.touch()
    np.testing.assert_array_equal(gradient(X), 2 * before)


def test_dates_are_worked_out_after_a_branch():
    def f(x):
        y, start = larger(x), datetime.datetime.strptime("2020-03-01", "%Y-%m-%d")
        noon = start.replace(tzinfo=datetime.UTC) + datetime.timedelta(hours=12)
        return y * noon.timetuple().tm_yday * noon.timestamp() * 1e-9 * pd.Timestamp("2020-01-03").day

    assert_agrees(f)


def test_one_instant_in_another_zone_has_another_hour():
    times = [datetime.datetime(2020, 1, 1, 12, tzinfo=datetime.UTC)]
    east = datetime.timezone(datetime.timedelta(hours=2))
    assert_follows(lambda: times[0].hour, lambda: times.append(times.pop().astimezone(east)))


def test_a_name_that_is_made_of_the_numbers():
    def f(x):
        name = "%5.*f%% of %s in %d" % (2, x[0], x, 3) + "%(x)g" % {"x": x[1]}  # noqa: UP031
        return types.SimpleNamespace(name=name, size=x @ x)

    assert_agrees(lambda x: f(x).size)
    with pytest.warns(jitgrad.PerformanceWarning):
        named = jitgrad.jit(lambda x: f(x).name)
        assert [named(X), named(2 * X)] == [f(X).name, f(2 * X).name]


def test_options_of_a_vectorised_function():
    powers = np.vectorize(
        lambda x, kind, unit, default: x**2 if kind == "square" and default is None else unit.name
    )
    assert_agrees(lambda x: powers(x, "square", Unit("m"), None).sum())


def test_numbas_ufuncs():
    @numba.vectorize(["f8(f8, f8)"])
    def ramp(x, power):
        return x**power if x > 0 else 0

    @numba.guvectorize(["(f8[:], f8, f8[:], f8[:])"], "(n),()->(n),()")
    def decay(x, rate, levels, last):
        last[0] = 0
        for k in range(len(x)):
            levels[k] = last[0] = rate * last[0] + x[k]

    def f(x):
        levels, last = decay(np.outer([1, 2], x), x[0])
        return np.sum(ramp(-levels[:, ::-1] + 1, 2) * last[:, None]) + ramp(x[0], 3)

    assert_agrees(f)


def test_numpys_iterator():
    def f(x):
        with np.nditer([np.outer(x, x + 1).T, x, None], ["multi_index"]) as walk:
            for step, (a, b, out) in enumerate(walk):
                out[...] = a * b * step + walk.multi_index[0]
            return np.sum(walk.operands[2] @ x)

    assert_agrees(f)


def test_an_array_of_objects_is_made_from_traced_ones():
    def f(x):
        ragged, square = np.array([x, x[:2], None], object), np.array([x, x * x], dtype=object)
        return ragged[1].sum() * square.astype(float).sum() * (1 + x[0].is_integer()) + np.finfo(x[0]).eps

    assert_agrees(f)


def test_a_structured_array_is_filled_in():
    def f(x):
        table = np.zeros(4, [("mass", float), ("place", float, 2), ("kind", int)])
        table["mass"][:3], table[3] = x, (x[0] * x[1], x[1:], 2)
        table[1]["place"] = x[:2] ** 2
        table[0] = table[1]
        return table, sum(row["mass"] * (row[2] + 1) for row in table[1:]) * table["place"].sum()

    assert_agrees(lambda x: f(x)[1])
    np.testing.assert_array_equal(
        jitgrad.grad(lambda x: f(x)[::-1], has_aux=True)(X)[1], f(X)[0], strict=True
    )


def test_an_array_of_the_users_objects():
    units = [Unit("m"), Unit("km")]

    def f(x):
        sizes, chosen = np.ones_like(units, dtype=float) * larger(x), np.array(units)[[1, 0]]
        return sizes[0] * len(chosen[0].name)

    assert_agrees(f)
    assert_follows(lambda: f([1.0, 0.0]) + len(np.array(units)[1].name), units.reverse)


def test_a_distribution_draws_from_a_seed_after_a_branch():
    def f(x):
        y, generator = larger(x), np.random.RandomState(1)
        noise = sum(stats.norm.rvs(size=3, random_state=generator) for _ in range(2))
        return y * noise @ stats.gamma.rvs(2, size=3, random_state=5)

    assert_agrees(f)
    drawn = jitgrad.jit(lambda x: larger(x) * stats.norm.rvs())
    np.random.seed(0)
    found = [drawn(X) for _ in range(3)]
    np.testing.assert_allclose(found, larger(X) * np.random.RandomState(0).normal(size=3))


class Run:
    def __init__(self, loss):
        self.loss, self.name, self.started = loss, uuid.uuid4(), datetime.datetime.now(datetime.UTC)


def test_stamps_cost_nothing_until_they_are_used():
    assert_agrees(lambda x: Run(larger(x)).loss)
    for use in (lambda run: run.name.hex, lambda run: str(run.started), lambda run: run):
        stamped = jitgrad.jit(lambda x, use=use: use(Run(larger(x))))
        with pytest.warns(jitgrad.PerformanceWarning):
            found = [stamped(X) for _ in range(3)]
        assert len({getattr(x, "name", x) for x in found}) == 3


def test_a_method_of_pandas_is_called_through_its_class():
    assert_agrees(lambda x: pd.Series.cumsum(pd.Series(x))[pd.Series.idxmax(pd.Series(x))])


def test_compiled_code_writes_through_a_pointer():
    def f(x):
        source, target = np.zeros(3), np.zeros((2, 3))
        ends = target[1].ctypes.data_as(ctypes.c_void_p), source.ctypes.data
        source += [1, 2, 3]
        ctypes.memmove(*ends, source.nbytes)
        return np.sum(target @ x)

    with pytest.warns(jitgrad.PerformanceWarning):
        assert_agrees(f)
    with pytest.raises(jitgrad.TraceError, match="pointer"):
        jitgrad.grad(lambda x: x.ctypes.data * x[0])(X)


def test_a_ragged_array_of_objects_is_squeezed():
    assert_agrees(lambda x: np.squeeze(np.asarray([x, x[:2], 1.0], dtype=object))[1] @ x[1:])


def test_the_keys_of_a_dict_follow_it():
    names = (table := {"a": 2.0}).keys()
    assert_follows(lambda: 1.0 + ("b" in names), lambda: table.update(b=3.0))


def test_a_replay_holds_a_lock():
    lock, state = threading.Lock(), types.SimpleNamespace(low=1.0, high=-1.0)

    @jitgrad.grad
    def gradient(x):
        with lock, threading.RLock():
            return larger(x) * (state.low + state.high + 1)

    def change():
        state.high = -2.0
        lock.release()

    before = gradient(X)
    lock.acquire()
    state.low = 2.0  # half of another thread's change
    (timer := threading.Timer(0.02, change)).start()
    np.testing.assert_array_equal(gradient(X), before)
    timer.join()


def test_a_lock_is_not_held_around_untraced_code():
    lock = threading.Lock()

    def square(x):
        with lock:
            return x * x

    differenced = jitgrad.finite_differences(square)

    def f(x):
        with lock:
            y = 2 * x
        return np.sum(differenced(y))

    with pytest.warns(jitgrad.PerformanceWarning, match="other threads"):
        np.testing.assert_allclose(jitgrad.grad(f)(X), 8 * X, rtol=1e-6)


class Band:
    width = 2.0

    def __call__(self):
        return self.width

    def __mul__(self, other):
        return self.width * other

    def __eq__(self, other):
        return self.width == other.width


BAND = Band()


def as_number(value):
    try:
        return np.float64(value)
    except TypeError:
        return value.width


@pytest.mark.parametrize(
    "use",
    [
        lambda x: as_number(BAND) * x,
        lambda x: np.broadcast_arrays(x, BAND)[1][2].width * x,
        lambda x: np.atleast_1d(BAND)[0]() * np.size([BAND, BAND]) * x,
        lambda x: np.equal(np.array([BAND, Band()]), Band()).sum() * x,
        lambda x: np.multiply(np.array([BAND]), float(x[0]))[0],
        lambda x: np.array(np.vectorize(lambda y: (y, BAND * y), [object])(x).tolist()),
    ],
)
def test_objects_that_numpy_only_arranges(use, monkeypatch):
    assert_agrees(lambda x: larger(x) * np.sum(use(x)))
    gradient = jitgrad.grad(lambda x: np.sum(use(x)))
    gradient(X)
    monkeypatch.setattr(BAND, "width", 3.0)
    assert gradient(X) @ X == pytest.approx(np.sum(use(X)))


def test_what_is_kept_or_made_and_never_used():
    lexer = types.SimpleNamespace()

    def f(x):
        y = larger(x)
        lexer.match = re.match("a+", "aab")
        model = types.SimpleNamespace(date=time.strftime("%Y"), size=y)
        model.rng = np.random.default_rng()
        return model.size * lexer.match.end() * weakref.ref(Band)().width

    assert_agrees(f)


def test_an_unseeded_generator_that_is_used_is_new_in_each_call():
    noise = jitgrad.jit(lambda x: x + np.random.default_rng().normal())
    with pytest.warns(jitgrad.PerformanceWarning):
        assert len({noise(0.0) for _ in range(4)}) == 4


def test_dates_are_parsed_and_signatures_read():
    cached = functools.cache(lambda x, power=2: None)

    def f(x):
        y, day = larger(x), datetime.datetime.fromisoformat("2020-01-03").day
        is_known = "sum" in pd.date_range("2020-01-01", periods=3) or inspect.ismodule(cached)
        return y * (day + is_known + len(inspect.signature(cached).parameters))

    assert_agrees(f)


def test_generated_code_imports_and_hands_on_a_list_of_objects():
    exec("def bands(get):\n    import math\n    return get(), math.sin", names := {})
    wrapper = names["bands"]

    def f(x):
        (band,), sin = wrapper(lambda: [BAND])
        return band * sin(x[0])

    assert_agrees(f)


PACKAGE = """
import functools

tokens = iter(range(100))

@functools.cache
def parse(text):
    next(tokens)
    return float(text)

class Soil:
    def __init__(self, name):
        self.name = name

def renamed(count):
    soils = [Soil("a") for _ in range(count)]
    for soil in soils:
        soil.name += "b"
    return sum(len(soil.name) for soil in soils)

def scaled(x, names, first):
    count = 0
    while count < 12:
        count += 1
    for place, name in enumerate(names):
        if name == "stop":
            break
        count += len(name)
        if place >= first:
            x = x + 0.01 * x[::-1] ** 2
    return x * count
"""


@pytest.fixture
def package(tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "package.py").write_text(PACKAGE)
    return types.SimpleNamespace(**runpy.run_path(str(folder / "package.py")))


@pytest.mark.parametrize("first", [0, 5, 19, 40])
@pytest.mark.parametrize("names", [["ab"] * 20, ["ab"] * 11 + ["stop", "c"]])
def test_a_loop_of_a_package_that_comes_to_compute(package, names, first):
    assert_agrees(lambda x: np.sum(package.scaled(x, names, first)))


def test_a_package_fills_its_cache_after_a_loop(package):
    def f(x):
        for _ in range(20):
            x = np.sin(x)
        return np.sum(x) * package.parse("2.5")

    assert_agrees(f)


class Point:
    def __init__(self, *coordinates):
        self.coordinates = np.array(coordinates, float)

    def __hash__(self):
        return hash(str(self.coordinates[0]))


class Tagged(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return 2 * getattr(ufunc, method)(*map(np.asarray, inputs), **options)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x * len({Point(1, 2), Point(3, 4)}),
        lambda x: x * json.loads(json.dumps({"a": [2.5]}))["a"][0] * len(pathlib.Path("a", "bc").name),
        lambda x: np.outer(x, x).view(Tagged).trace() + np.outer(x, x).view(Tagged).cumsum(),
        lambda x: np.asarray(x, object).astype(float) * np.array([x[0], None])[0],
        lambda x: np.multiply(np.array([BAND, BAND, BAND]), x).tolist(),
        lambda x: sparse.csr_array((x, [1, 0, 0], [0, 1, 2]), (2, 2)).data ** 2,
        lambda x: (sparse.random(3, 3, 0.8, "csr", rng=0) * sparse.diags(x)).toarray(),
        lambda x: np.abs(np.conj(sparse.diags(x + 1j * x**2)) + sparse.eye(3)).toarray(),
        lambda x: (sparse.diags(x + 1j * x**2).real @ sparse.diags(1j * x).tocsr().imag).toarray(),
        lambda x: (f"for {x[0]:.1f}", interpolate.interp1d([0, 1, 2], x, "linear"))[1](0.3),
    ],
)
def test_small_habits(use):
    assert_agrees(lambda x: larger(x) * np.sum(use(x)))


def test_a_package_keeps_a_name_that_shows_a_value(package):
    assert_agrees(lambda x: (package.Soil(f"clay {x[0]:.2f}"), larger(x))[1])


def first_line(path):
    with open(path) as file:
        return float(file.readline())


@pytest.mark.parametrize(
    "read",
    [
        first_line,
        lambda path: float(path.read_text().split()[0]),
        lambda path: np.loadtxt(path, dtype=float)[0],
        lambda path: pd.read_csv(path, header=None)[0].iloc[0],
    ],
)
def test_a_file_is_read_after_a_branch(read, tmp_path):
    (path := tmp_path / "table").write_text("2\n5\n")
    gradient = jitgrad.grad(lambda x: larger(x) * read(path))
    before = [gradient(X) for _ in range(3)][-1]
    path.write_text("4\n5\n")
    with pytest.warns(jitgrad.PerformanceWarning):
        np.testing.assert_array_equal([gradient(X) for _ in range(3)], [2 * before] * 3)


def test_lengths_are_found_to_agree_by_a_set():
    def f(a, y, z):
        lengths = [len(y), len(z)]
        return a * np.sum(y) * len(set(lengths))

    gradient = jitgrad.grad(f)
    assert [gradient(1.0, np.ones(n), np.ones(n)) for n in range(20, 26)] == list(range(20, 26))
    assert len(gradient.dispatcher.variants) == 2
    assert gradient(1.0, np.ones(30), np.ones(31)) == 60
    member = jitgrad.grad(lambda a, y: a * (21 in set([len(y)])))  # noqa: C405
    assert [member(1.0, np.ones(n)) for n in (20, 21, 22)] == [0, 1, 0]


def test_a_table_is_queried():
    assert_agrees(lambda x: larger(x) * pd.DataFrame({"a": [1, 2], "b": [3, 4]}).query("a > 1").b.sum())


def test_the_first_step_of_a_plain_loop_is_taken_once(package):
    assert_agrees(lambda x: larger(x) * package.renamed(12))


def test_a_weak_reference_is_kept_with_its_object():
    model = types.SimpleNamespace()

    @jitgrad.grad
    def gradient(x):
        model.band = Band()
        model.reference = weakref.ref(model.band)
        return larger(x)

    for _ in range(3):
        gradient(X)
        assert model.reference() is model.band
