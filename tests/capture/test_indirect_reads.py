"""State that Python reaches on the function's behalf, with no attribute or call that names it."""

import builtins
import contextlib
import copy
import dataclasses
import enum
import inspect
import itertools
import math
import statistics
import sys
import types
import typing

import numpy as np
import pytest
from agreement import assert_follows
from scipy import sparse

import jitgrad
from jitgrad.frontend import untraced

pytestmark = [
    pytest.mark.usefixtures("interpreted"),
    pytest.mark.filterwarnings("ignore::jitgrad.PerformanceWarning"),
]
SETTINGS = types.SimpleNamespace(w=2.0)


@pytest.fixture
def state():
    return types.SimpleNamespace(w=2.0)


def change(state):
    return lambda: setattr(state, "w", state.w + 1)


def test_an_attribute_of_a_method_is_its_functions(state):
    class Model:
        def term(self):
            self.term.seen.append(state.w)
            return self.term.state.w

        term.state, term.seen = state, []

    model = Model()
    assert_follows(lambda: model.term(), change(state))
    assert Model.term.seen == [2, 2, 2, 3, 3]


class Named(property):
    pass


@pytest.mark.parametrize(
    "kind",
    [
        Named,
        pytest.param(
            lambda f: classmethod(property(f)),
            marks=pytest.mark.skipif(sys.version_info >= (3, 13), reason="Python no longer chains them"),
        ),
    ],
)
def test_kinds_of_property(state, kind):
    class Model:
        w = kind(lambda self: state.w)

    model = Model()
    assert_follows(lambda: model.w, change(state))


@pytest.mark.parametrize("base", [list, typing.Generic[typing.AnyStr]])
def test_an_attribute_of_a_generic_alias_is_its_origins(base):
    class Model(base):
        w = 2.0

    assert_follows(lambda: Model[str].w, change(Model))


def test_a_name_that_is_added_to_the_builtins(monkeypatch):
    monkeypatch.setattr(builtins, "w", 2.0, raising=False)
    assert_follows(lambda: w, change(builtins))  # noqa: F821


def test_the_globals_of_a_function_that_the_call_defines():
    assert_follows(lambda: (lambda: 0).__globals__["SETTINGS"].w, change(SETTINGS))


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.Options().w,
        lambda x: inspect.signature(x.helper).parameters["w"].default,
        lambda x: dataclasses.fields(x.Fields)[0].metadata["w"],
        lambda x: x.Fields.__annotations__["a"],
    ],
)
def test_an_array_in_a_definition(read):
    weights = np.ones(2)

    class Options(typing.NamedTuple):
        w: np.ndarray = weights

    @dataclasses.dataclass
    class Fields:
        a: weights = dataclasses.field(metadata={"w": weights})

    definitions = types.SimpleNamespace(Options=Options, Fields=Fields, helper=lambda w=weights: w)
    assert_follows(lambda: read(definitions)[0], lambda: weights.fill(3))


def test_the_subclasses_of_a_class():
    class Term:
        pass

    kept = [type("First", (Term,), {})]
    assert_follows(lambda: len(Term.__subclasses__()), lambda: kept.append(type("Second", (Term,), {})))


def test_the_fallback_of_an_enum(state):
    class Level(enum.Enum):
        LOW, HIGH = 2.0, 3.0

        @classmethod
        def _missing_(cls, value):
            return cls(state.w)

    assert_follows(lambda: Level("default").value, change(state))


def test_the_time_as_numpy_tells_it(monkeypatch):
    steps, begin = [], untraced.steps.begin_step
    monkeypatch.setattr(untraced.steps, "begin_step", lambda *args: steps.append(1) or begin(*args))
    assert jitgrad.jit(lambda x: x * (np.datetime64("now") > np.datetime64("2020")))(2.0) == 2
    assert len(steps) == 1


def chained_assignment(x):
    _both = (a, b) = x
    return a * b


def unpacking_with(x):
    with contextlib.nullcontext(x) as (a, b):
        return a * b


def raising_a_class(x):
    try:
        raise x.Stop
    except x.Stop as error:
        return error.w


def subclass(x):
    class Local(type(x)):
        pass

    return Local.w


def named_member(x):
    class Local:
        member = x

    return Local.w


def metaclass(x):
    class Local(metaclass=x.Meta):
        pass

    return Local.w


@pytest.mark.parametrize(
    "read",
    [
        chained_assignment,
        unpacking_with,
        raising_a_class,
        subclass,
        named_member,
        metaclass,
        lambda x: type("Local", (type(x),), {}).w,
        lambda x: 1.0 if 0 < (k := 2.5) < x else k,
        lambda x: isinstance(x, float),
        lambda x: float("{x.w}".format_map({"x": x})),
        lambda x: len(list(itertools.groupby([x, type(x)()]))),
        lambda x: list(itertools.accumulate([x, x]))[-1],
        lambda x: len(list(itertools.compress([1], [x]))),
        lambda x: len(list(itertools.takewhile(lambda a: a, [x]))),
        lambda x: len(list(filter(lambda a: a, [x]))),
    ],
)
def test_special_methods_that_a_statement_or_a_builtin_calls(state, read):
    def mark(cls, *args):
        cls.w = state.w

    class Thing:
        Stop = type("Stop", (Exception,), {"__init__": mark})
        Meta = type("Meta", (type,), {"__init__": mark})
        w = property(lambda self: state.w)
        __class__ = property(lambda self: float if state.w > 2 else Thing)
        __init_subclass__ = mark
        __hash__ = object.__hash__

        def __set_name__(self, owner, name):
            mark(owner)

        def __iter__(self):
            return iter((state.w, 1.0))

        def __add__(self, other):
            return state.w

        def __bool__(self, other=None):
            return state.w > 2

        __gt__ = __eq__ = __bool__

    thing = Thing()
    assert_follows(lambda: 1.0 * read(thing), change(state))


@pytest.mark.parametrize(
    "read",
    [
        lambda x: math.prod([x, x]),
        lambda x: math.fsum([x, x]),
        lambda x: math.isclose(x, 2),
        lambda x: statistics.fmean([x, x]),
        lambda x: complex(x).real,
        lambda x: complex(0, x).imag,
        lambda x: round(1.23456, x),
        lambda x: len(list(itertools.islice(range(9), x))),
        lambda x: len(list(itertools.repeat(1, times=x))),
        lambda x: next(enumerate("a", x))[0],
    ],
)
def test_an_object_that_stands_for_a_number(state, read):
    class Number:
        def __float__(self):
            return state.w

        def __index__(self):
            return int(state.w)

        def __mul__(self, other):
            return state.w

        __rmul__ = __mul__

    number = Number()
    assert_follows(lambda: 1.0 * read(number), change(state))


@pytest.mark.parametrize("key", ["w", slice(None, None, -1)])
def test_each_read_of_records_gives_a_new_view(key):
    records, kept = np.zeros(2, [("w", float), ("n", int)]), []
    function = jitgrad.jit(lambda x: kept.extend([records[key], records[key]]) or x)
    function(1.0), function(1.0)
    assert len(set(map(id, kept))) == 4 and all(np.shares_memory(x, records) for x in kept)


@pytest.mark.parametrize("place", ["variable", "item"])
def test_an_object_from_outside_as_the_start_of_a_rolled_loop(state, place):
    def in_variable():
        now = state
        for _ in range(20):
            now = types.SimpleNamespace(w=now.w + 1)
        return now.w

    def in_item():
        held = [state]
        for _ in range(20):
            held[0] = copy.copy(held[0])
        return held[0].w

    assert_follows(in_variable if place == "variable" else in_item, change(state))


def test_a_sparse_matrix_that_each_step_replaces():
    held = [sparse.csr_array(np.eye(3))]

    def f(x):
        for _ in range(11):
            held[0] = sparse.csr_array((np.sin(x), ([0, 1, 2], [1, 2, 0])), shape=(3, 3))
        return held[0].sum()

    assert jitgrad.jit(f)(np.ones(3)) == held[0].sum() == pytest.approx(3 * np.sin(1))
