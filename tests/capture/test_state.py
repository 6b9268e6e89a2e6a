"""Whatever a function reads is read again on each call, and whatever it writes is written once."""

import array
import collections
import copy
import dataclasses
import enum
import functools
import itertools
import logging
import operator
import pickle
import random
import sys
import time
import types
import warnings

import numpy as np
import pytest

import jitgrad
from jitgrad import grad, jit

pytestmark = [pytest.mark.usefixtures("interpreted"), pytest.mark.filterwarnings("error")]
X = np.array([1.0, 2.0, 3.0])
SCALE = 2.0
COUNT = 0


class Mode(enum.Enum):
    LOW, HIGH = 1, 2


@dataclasses.dataclass
class Settings:
    rate: float = 2.0
    weights: np.ndarray = dataclasses.field(default_factory=lambda: np.ones(3))


class Holder:
    shared = 2.0

    def __init__(self):
        self.a, self.n, self.mode, self.name = np.array([1.0, 2.0, 4.0]), 2, Mode.LOW, "sin"
        self.items, self.table = [1.0, np.ones(3)], {"k": 2.0, "deep": {"v": np.ones(3)}}
        self.long, self.tags, self.pair = [1.0] * 100, {"a"}, (1.0, [2.0])
        self.settings, self.space = Settings(), types.SimpleNamespace(v=2.0)
        self.function, self.bound = np.sin, functools.partial(np.multiply, self.a)
        self.words, self.zero, self.optional = np.array(["a", "b", "a"]), 0.0, None
        self.polynomial, self.queue = np.poly1d([1.0, 2.0]), collections.deque([1.0], maxlen=2)
        self.records = np.array([(1.0, 2)] * 3, dtype=[("u", float), ("v", int)])
        self.__hidden = 2.0

    @property
    def doubled(self):
        return 2 * self.a

    def private(self):
        return self.__hidden

    @classmethod
    def of_class(cls):
        return cls.shared

    def __call__(self, x):
        return x * self.a

    __mul__ = __rmul__ = __call__

    def __getitem__(self, i):
        return self.a[i]

    def __len__(self):
        return self.n

    def __enter__(self):
        return self.a

    def __exit__(self, *error):
        pass


def edit(h):
    h.a[0] += 1


def assign(name, value):
    return lambda h: setattr(h, name, value)


READS = {
    "array edited": (lambda h, x: x * h.a, edit),
    "array replaced": (lambda h, x: x * h.a, assign("a", np.arange(3.0))),
    "array's dtype": (lambda h, x: h.a / 2, assign("a", np.ones(3, np.float32))),
    "array's shape": (lambda h, x: x * h.a, assign("a", np.ones((2, 3)))),
    "array's strides": (lambda h, x: x * h.a, assign("a", np.arange(6.0)[::-2])),
    "array becomes a number": (lambda h, x: x * h.a, assign("a", 3.0)),
    "only the shape": (lambda h, x: x * len(h.a), assign("a", np.ones(5))),
    "untraced function": (
        lambda h, x: x * np.sum(np.unique(h.a, return_counts=True)[1] ** 2),
        assign("a", np.ones(3)),
    ),
    "int as a count": (lambda h, x: sum(x**k for k in range(h.n)), assign("n", 4)),
    "int as a size": (lambda h, x: np.zeros((h.n, 3)) + x, assign("n", 4)),
    "int becomes float": (lambda h, x: np.arange(3) * h.n, assign("n", 2.0)),
    "signed zero": (lambda h, x: np.copysign(x, h.zero), assign("zero", -0.0)),
    "none": (lambda h, x: x if h.optional is None else x * h.optional, assign("optional", 3.0)),
    "enum": (lambda h, x: x if h.mode is Mode.LOW else -x, assign("mode", Mode.HIGH)),
    "string": (lambda h, x: getattr(np, h.name)(x), assign("name", "cos")),
    "function": (lambda h, x: h.function(x), assign("function", np.cos)),
    "partial": (lambda h, x: h.bound(x), edit),
    "property": (lambda h, x: x * h.doubled, edit),
    "private name": (lambda h, x: x * h.private(), assign("_Holder__hidden", 5.0)),
    "class attribute": (lambda h, x: x * h.shared, lambda h: setattr(type(h), "shared", 7.0)),
    "class method": (lambda h, x: x * h.of_class(), lambda h: setattr(type(h), "shared", 7.0)),
    "class attribute of a new object": (
        lambda h, x: x * type(h)().shared,
        lambda h: setattr(type(h), "shared", 7.0),
    ),
    "shadowed class attribute": (lambda h, x: x * h.shared, assign("shared", 7.0)),
    "replaced method": (lambda h, x: x * h.private(), assign("private", lambda: 9.0)),
    "replaced property": (lambda h, x: x * h.doubled, lambda h: setattr(type(h), "doubled", property(len))),
    "replaced operator": (lambda h, x: h * x, lambda h: setattr(type(h), "__mul__", lambda self, x: -x)),
    "new attribute": (lambda h, x: x * getattr(h, "extra", 1.0), assign("extra", 4.0)),
    "hasattr": (lambda h, x: x * hasattr(h, "extra"), assign("extra", 4.0)),
    "call": (lambda h, x: h(x), edit),
    "operator": (lambda h, x: h * x + 2.0 * h, edit),
    "getitem": (lambda h, x: x * h[0], edit),
    "iteration": (lambda h, x: x * sum(v for v in h), edit),
    "len": (lambda h, x: x * len(h), assign("n", 5)),
    "truth": (lambda h, x: x if h else -x, assign("n", 0)),
    "list item": (lambda h, x: x * h.items[0], lambda h: h.items.insert(0, 5.0)),
    "last list item": (lambda h, x: x * h.items[-1], lambda h: h.items.append(5.0)),
    "list": (lambda h, x: x * sum(h.items), lambda h: h.items.append(5.0)),
    "array in a list": (lambda h, x: x * sum(h.items), lambda h: h.items[1].fill(3)),
    "long list": (lambda h, x: x * np.sum(h.long), lambda h: h.long.__setitem__(70, 5.0)),
    "list in a tuple": (lambda h, x: x * h.pair[1][0], lambda h: h.pair[1].insert(0, 5.0)),
    "deque": (lambda h, x: x * sum(h.queue), lambda h: h.queue.append(5.0)),
    "dict item": (lambda h, x: x * h.table["k"], lambda h: h.table.update(k=5.0)),
    "nested dict": (lambda h, x: x * h.table["deep"]["v"], lambda h: h.table["deep"]["v"].fill(2)),
    "dict get": (lambda h, x: x * h.table.get("new", 1.0), lambda h: h.table.update(new=5.0)),
    "keywords": (lambda h, x: (lambda k, **_: k * x)(**h.table), lambda h: h.table.update(k=5.0)),
    "set": (lambda h, x: x * ("b" in h.tags), lambda h: h.tags.add("b")),
    "dataclass": (lambda h, x: x * h.settings.rate, lambda h: setattr(h.settings, "rate", 3.0)),
    "replace": (
        lambda h, x: dataclasses.replace(h.settings, rate=x).weights,
        lambda h: h.settings.weights.fill(2),
    ),
    "copy": (lambda h, x: x * copy.copy(h.settings).rate, lambda h: setattr(h.settings, "rate", 3.0)),
    "namespace": (lambda h, x: x * h.space.v, lambda h: setattr(h.space, "v", 3.0)),
    "strings": (lambda h, x: x * (h.words == "a"), lambda h: h.words.__setitem__(0, "b")),
    "records": (lambda h, x: x * h.records["u"], lambda h: h.records["u"].fill(3)),
    "library object": (lambda h, x: h.polynomial(x), lambda h: h.polynomial.coeffs.fill(3)),
    "callback": (lambda h, x: np.apply_along_axis(lambda row: row * h.a, 0, x), edit),
    "map": (lambda h, x: sum(map(h, [x, x])), edit),
    "vectorize": (lambda h, x: np.vectorize(h.__call__, signature="()->(n)")(x), edit),
    "instance dict": (lambda h, x: x * h.__dict__["n"], assign("n", 5)),
}


@pytest.mark.parametrize("name", READS)
@pytest.mark.parametrize("route", ["closure", "argument", "no source"])
def test_reads_are_never_stale(name, route, traces, monkeypatch):
    read, change = READS[name]
    holder = type("Fresh", (Holder,), {"__module__": __name__})()
    if route == "no source":
        read = types.FunctionType(read.__code__.replace(co_filename="<gone>"), globals())
    compiled = functools.partial(jit(read), holder) if route == "argument" else jit(lambda x: read(holder, x))
    with warnings.catch_warnings(action="ignore" if route == "no source" else "error"):
        for step in range(2):
            for _ in range(2):
                np.testing.assert_allclose(compiled(X), read(holder, X), strict=True)
            if step == 0:
                change(holder)
    assert len(traces) <= 2 or route == "no source"


def test_globals_defaults_and_imports(monkeypatch):
    weights = np.ones(3)

    def helper(x, w=weights, *, k=[1.0]):  # noqa: B006
        from test_state import SCALE as scale

        with holder as entered:
            return x * w * k[0] * scale * SCALE * entered

    holder, compiled = Holder(), jit(lambda x: helper(x))
    for change in (lambda: None, lambda: weights.fill(2), lambda: helper.__kwdefaults__["k"].insert(0, 3.0),
                   lambda: monkeypatch.setitem(globals(), "SCALE", 5.0), lambda: edit(holder)):  # fmt: skip
        change()
        np.testing.assert_array_equal(compiled(X), helper(X))


def test_a_number_that_varies_becomes_an_input(traces):
    holder = Holder()
    compiled = grad(lambda x, n: np.sum(x * holder.zero * x[n]))
    for step in range(30):
        holder.zero = step / 7
        np.testing.assert_allclose(
            compiled(X, step % 3), holder.zero * (X[step % 3] + 6 * np.eye(3)[step % 3])
        )
    assert len(traces) == 2


def test_writes_happen_once_per_call(traces, monkeypatch):
    monkeypatch.setitem(globals(), "COUNT", 0)
    holder, history, state, calls = Holder(), [], {"best": np.inf}, 0

    @jitgrad.value_and_grad
    def loss(x):
        global COUNT
        nonlocal calls
        COUNT, calls = COUNT + 1, calls + 2
        holder.n += 1
        holder.a[1:] += x[1:]
        holder.last = {"x": x.copy()}
        value = np.sum(x * x) if x[0] > 0 else np.sum(x)
        history.append((float(value), holder.n))
        state["best"] = min(state["best"], value)
        return value

    for step in range(1, 21):
        x = X * (-1) ** step
        value, _ = loss(x)
        assert (COUNT, calls, holder.n, len(history)) == (step, 2 * step, step + 2, step)
        assert history[-1] == (value, step + 2) and list(map(type, history[-1])) == [float, int]
        np.testing.assert_array_equal(holder.a, [1, 2, 4] - step % 2 * X * [0, 1, 1])
        np.testing.assert_array_equal(holder.last["x"], x, strict=True)
    assert state == {"best": -6.0} and len(traces) <= 6


def test_writes_into_arguments_and_containers():
    def f(x, out, items, table):
        x *= 2
        np.multiply(x, x, out=out[::-1])
        items[0], table["new"] = items.pop(), x[0]
        del table["old"]
        return out.sum()

    compiled = grad(f)
    for _ in range(2):
        ours, theirs = ((X.copy(), np.zeros(3), [1.0, 2.0], {"old": 1}) for _ in range(2))
        np.testing.assert_array_equal(compiled(*ours), 8 * X)
        f(*theirs)
        np.testing.assert_equal(ours, theirs)


def test_a_write_shows_in_every_input_that_shares_its_memory():
    def f(a, b):
        a += 1
        return b * 1

    compiled = jit(f)
    picks = [lambda m: (m[:2], m[2:]), lambda m: (m[:2], m[1:3]), lambda m: (m, m), lambda m: (m, m[::-1])]
    for pick in picks * 2:
        ours, theirs = np.arange(4.0), np.arange(4.0)
        np.testing.assert_array_equal(compiled(*pick(ours)), f(*pick(theirs)))
        np.testing.assert_array_equal(ours, theirs)


def test_two_objects_may_turn_out_to_be_one():
    @jit
    def f(a, b):
        a.rate = 5.0
        return b.rate

    one = Settings()
    assert (f(Settings(), Settings()), f(one, one), f(Settings(), Settings())) == (2.0, 5.0, 2.0)


def test_writes_before_an_error_are_kept_and_later_ones_are_not():
    seen = []

    @jit
    def f(x, i):
        seen.append("before")
        picked = x[i]
        seen.append("after")
        return picked

    f(X, np.array([0]))
    with pytest.raises(IndexError):
        f(X, np.array([3]))
    assert seen == ["before", "after", "before"]


def test_cached_properties_and_caches_keep_no_tracer():
    class Model:
        @functools.cached_property
        def basis(self):
            return np.arange(3.0) * SCALE

    @functools.cache
    def table(n):
        return np.ones(n)

    model = Model()
    compiled = jit(lambda x: x * model.basis * table(3))
    for _ in range(3):
        np.testing.assert_array_equal(compiled(X), [0, 4, 12])
    assert type(model.basis) is type(table(3)) is np.ndarray


DRAWS = {
    "normal": lambda rng, x: x + rng.normal(size=3),
    "traced parameters": lambda rng, x: rng.normal(x, x[0]) + rng.uniform(0, x) + rng.exponential(x[1]),
    "listed parameters": lambda rng, x: rng.normal(x, [1, 2, 3]) + rng.uniform([0] * 3, list(x)),
    "scalar": lambda rng, x: x * rng.random(),
    "batch": lambda rng, x: x[rng.choice(3, 2, replace=False)],
    "choice": lambda rng, x: rng.choice(x, 5, p=[0.2, 0.3, 0.5]),
    "permutation": lambda rng, x: rng.permutation(x),
    "shuffle": lambda rng, x: (rng.shuffle(y := x.copy()), y)[1],
    "branch": lambda rng, x: x * rng.random() if rng.random() < 0.5 else x + rng.random(3),
    "data as parameter": lambda rng, x: x * rng.poisson(X),
}


@pytest.mark.parametrize("name", DRAWS)
@pytest.mark.parametrize(
    "make", [np.random.default_rng, np.random.RandomState, lambda s: np.random.seed(s) or np.random]
)
def test_draws_follow_the_stream(name, make):
    rng = make(3)
    expected, after = [DRAWS[name](rng, X) for _ in range(8)], rng.random()
    rng = make(3)
    compiled = jit(lambda x: DRAWS[name](rng, x))
    np.testing.assert_allclose([compiled(X) for _ in range(8)], expected)
    assert rng.random() == after


def test_seeds_and_pythons_generator():
    def f(x):
        np.random.seed(1)
        return x * np.random.rand() * np.random.default_rng(2).random() * random.gauss(0, 1)

    random.seed(0)
    expected = [f(X) for _ in range(3)]
    random.seed(0)
    compiled = jit(f)
    np.testing.assert_allclose([compiled(X) for _ in range(3)], expected)


counter = itertools.count(1)
stream = (float(n) for n in itertools.count(1))


@pytest.mark.parametrize(
    "changing", [lambda: time.perf_counter(), lambda: next(counter), lambda: eval("next(counter)")]
)
def test_a_call_that_is_not_pure_is_made_again_with_no_new_trace(changing, traces):
    compiled = grad(lambda x: x * changing())
    assert len({compiled(1.0) for _ in range(8)}) == 8 and len(traces) <= 2


@pytest.mark.parametrize("changing", [lambda: next(stream), lambda: np.random.default_rng().random()])
def test_what_cannot_be_guarded_is_traced_each_time_with_one_warning(changing):
    compiled = grad(lambda x: x * changing())
    with pytest.warns(jitgrad.PerformanceWarning, match="every call") as caught:
        assert len({compiled(1.0) for _ in range(4)}) == 4
    assert [warning.filename for warning in caught] == [__file__]


def test_variants_that_keep_multiplying_are_interpreted():
    compiled = grad(lambda x: np.sum(x[-len([*x[x > 0]]) :].clip(0) ** 2))
    with pytest.warns(jitgrad.PerformanceWarning, match="keeps") as caught:
        for cut in range(30):
            x = np.arange(30.0) - cut
            np.testing.assert_array_equal(compiled(x), 2 * np.maximum(x, 0))
    assert [warning.filename for warning in caught] == [__file__]


def test_printing_shows_values_and_costs_no_guard(capsys, traces):
    @grad
    def f(x):
        print(f"{x[0]:.1f}", x)
        logging.getLogger(__name__).debug("%s", x)
        return x.sum()

    f(X), f(2 * X)
    assert capsys.readouterr().out == "1.0 [1. 2. 3.]\n" and len(traces) == 1


def test_captured_data_on_each_device(monkeypatch, device, put):
    monkeypatch.undo()
    host, there, total = np.ones(3), put(np.ones(3)), np.zeros(1)

    @grad
    def f(x):
        total[0] += x[0]
        return np.sum(x * host * there)

    for step in range(1, 4):
        host[0], there[1] = step, 2 * step
        assert f(put(X)).tolist() == [step, 2 * step, 1] and total[0] == step


def test_a_write_is_seen_by_every_route_to_the_same_place(monkeypatch):
    monkeypatch.setitem(globals(), "COUNT", 0)
    module = sys.modules[__name__]

    class Counted:
        total = 0

    def f(x):
        module.COUNT += 1
        Counted.total += 1
        one.a = 1.0
        vars(one).update(a=one.__dict__["a"] + x, b=3.0)
        one.b += 1
        return COUNT, one.total, one.a, one.__dict__["b"]

    one, compiled = Counted(), jit(f)
    assert [compiled(float(n)) for n in (1, 2, 3)] == [(n, n, 1.0 + n, 4.0) for n in (1, 2, 3)]
    assert vars(one) == {"a": 4.0, "b": 4.0}


def test_a_cached_function_gives_what_its_cache_holds():
    rng = np.random.default_rng(0)
    noise = functools.cache(lambda n: rng.normal(size=n))
    compiled = grad(lambda x: x @ noise(len(x)))
    for _ in range(2):
        np.testing.assert_array_equal([compiled(X), compiled(X)], [noise(3)] * 2)
        noise.cache_clear()


class Table(dict):
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]


@pytest.mark.parametrize(
    ("data", "read", "change"),
    [
        (array.array("l", [0, 1]), lambda d, x: x[d], lambda d: d.reverse()),
        (bytearray(b"ab"), lambda d, x: x * d[0], lambda d: d.reverse()),
        (np.ma.array([1.0, 2.0], mask=[0, 1]), lambda d, x: x * (2 * d).sum(), lambda d: d.fill(4)),
        (np.ones(2, [("u", float)]), lambda d, x: x * d[0]["u"], lambda d: d["u"].fill(4)),
        (np.ones(2, [("u", float)]), lambda d, x: x * sum(r["u"] for r in d), lambda d: d["u"].fill(4)),
        (Table(k=np.ones(3)), lambda d, x: x * d.k * d["k"], lambda d: d.k.fill(4)),
        (Holder(), lambda d, x: x * operator.attrgetter("a")(d), edit),
        (Holder(), lambda d, x: x * copy.deepcopy(d).a, edit),
        (Settings(), lambda d, x: x * dataclasses.asdict(d)["weights"], lambda d: d.weights.fill(4)),
        (Holder(), lambda d, x: (d or X)[0] * x, assign("n", 0)),
        (Holder(), lambda d, x: x * len(f"{d.table['k']}"), lambda d: d.table.update(k=2.25)),
        (
            [Settings(1.0, None), Settings(2.0, None)],
            lambda d, x: x * (d[0] == d[1]),
            lambda d: setattr(d[0], "rate", 2.0),
        ),
        (collections.ChainMap({"k": 1.0}), lambda d, x: x * d["k"], lambda d: d.update(k=4.0)),
        (
            types.MappingProxyType({"k": np.ones(3)}),
            lambda d, x: x * dict(**d)["k"],
            lambda d: d["k"].fill(4),
        ),
    ],
)
def test_unusual_reads_are_slow_but_never_stale(data, read, change):
    warnings.simplefilter("ignore", jitgrad.PerformanceWarning)
    compiled = jit(lambda x: read(data, x))
    np.testing.assert_array_equal(compiled(X), read(data, X))
    change(data)
    np.testing.assert_array_equal(compiled(X), read(data, X))


@pytest.mark.parametrize("start", [None, np.zeros(3)])
def test_a_view_that_is_kept_stays_a_view(start):
    model = types.SimpleNamespace(flat=start, tail=None)

    @grad
    def f(x):
        if model.tail is None:
            model.flat = np.zeros(3) if model.flat is None else model.flat
            model.tail = model.flat[1:].reshape(2, 1)
        model.flat[:] = x
        return np.sum(model.tail**2)

    for x in (X, 2 * X, 3 * X):
        np.testing.assert_array_equal(f(x), 2 * x * [0, 1, 1])
        np.testing.assert_array_equal(model.tail[:, 0], x[1:])


def test_copies_see_earlier_writes_and_library_code_is_never_left_blind_to_them():
    settings = Settings()

    def f(x, read):
        settings.weights[0] = x
        return read(settings)

    assert grad(f)(3.0, lambda s: copy.deepcopy([s])[0].weights[0]) == 1
    assert grad(f)(3.0, lambda s: dataclasses.astuple(s)[1][0]) == 1
    with pytest.raises(jitgrad.TraceError, match="would not see"):
        grad(f)(3.0, lambda s: len(pickle.dumps(s)) * 1.0)
