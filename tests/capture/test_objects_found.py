"""Faults that the search over objects has found, each cut down to a few lines."""

import abc
import array
import collections
import contextlib
import contextvars
import copy
import dataclasses
import decimal
import fractions
import functools
import gc
import inspect
import io
import json
import logging
import math
import os
import pprint
import sys
import threading
import types
import typing
import weakref

import numpy as np
import pandas as pd
import pytest
from agreement import assert_follows
from scipy import integrate, interpolate, ndimage, optimize, sparse, stats

import jitgrad
from jitgrad.frontend.control import branches, loops, rolling
from jitgrad.guards import lru
from jitgrad.guards.epilogue import Epilogue
from jitgrad.runtime import recording
from jitgrad.tracer.trace import current_trace

pytestmark = [
    pytest.mark.usefixtures("interpreted"),
    pytest.mark.filterwarnings("ignore::jitgrad.PerformanceWarning"),
]
POINT = np.array([0.3, -0.7, 0.9])
CASES = []


def case(make):
    """`make` gives a function, and one that runs after each call to report or change what is outside it."""
    CASES.append(make)
    return make


class Box:
    def __init__(self, w):
        self.w = w


def nothing():
    return 0


@case
def keywords_of_a_partial():
    get = functools.partial(lambda w: w, w=1.0)
    kept = Box(None)

    def f(x):
        get.keywords["w"] = get.keywords["w"] * x[0]
        kept.w = get
        return get()

    return f, lambda: (get(), kept.w is get)


@case
def callback_of_compiled_code_after_a_write():
    table = {"w": np.ones(3)}

    def f(x):
        first = table["w"][0]
        table["w"] = first + np.arange(3.0)
        return x[0] * json.loads("0.5", parse_float=lambda _: table["w"].sum())

    return f, lambda: table["w"].sum()


def driver(state, values):
    """It runs untraced, and writes between the calls of what it is sent."""
    total = 0.0
    while True:
        callback, given = yield total
        for k in range(2):
            state.w, values[k], given[k] = state.w + 1, values[2], 3.0
            total = callback() + state.w + values.sum() + sum(given)


def driven(make_given, as_callback):
    state, values = Box(0.0), np.ones(3)
    next(running := driver(state, values))

    def f(x):
        given = make_given()

        def step():
            state.w *= 1.5
            values[2] += state.w
            given[2] += given[0]
            return float(state.w + values.sum() + sum(given))

        state.w += 0.25
        return x[0] * running.send((as_callback(step), given)) + sum(given)

    return f, lambda: state.w + values.sum()


@case
def untraced_code_and_its_callback_take_turns_to_write():
    return driven(lambda: np.ones(3), lambda step: step)


@case
def untraced_code_resumes_a_traced_generator():
    return driven(lambda: list(np.ones(3)), lambda step: (step() for _ in range(2)).__next__)


@case
def iterator_that_looks_at_the_container_that_it_fills():
    items, ranks = [1.0], {}

    def f(x):
        items.extend(k for k in (2.0, 2.0, len(items)) if k not in items)
        ranks.update((key, len(ranks)) for key in "abc")
        return x[0] * sum(items) + ranks["c"]

    return f, lambda: sum(items) + sum(ranks.values())


def test_a_cached_helper_that_writes_to_what_the_call_has_stored():
    box = Box(None)

    @functools.cache
    def helper(v):
        box.w[0] = 5.0
        return v

    def f(x):
        box.w = np.zeros(2)
        return helper(float(x))

    gradient = jitgrad.grad(f)
    assert gradient(1.0) == 1 and box.w[0] == 5
    with pytest.raises(jitgrad.TraceError, match="in its cache"):
        gradient(1.0)


def test_a_file_that_is_read_and_then_written(tmp_path):
    (path := tmp_path / "setting").write_text("1")

    def f(x):
        before = float(path.read_text())
        np.savetxt(path, [3.0])
        return before * x

    compiled = jitgrad.jit(f)
    assert [compiled(2.0), compiled(2.0), compiled(2.0)] == [2, 6, 6]


def test_untraced_code_cannot_read_a_gradient_that_its_callback_stores():
    state = Box(0.0)
    next(running := driver(state, np.ones(3)))
    with pytest.raises(jitgrad.TraceError, match="would not see the gradient"):
        jitgrad.grad(lambda x: running.send((lambda: setattr(state, "w", x) or 0, [0, 0])))(1.0)


def counting(use):
    """`use` gives a library a function that counts its calls."""
    calls = Box(0)

    def square(v):
        calls.w += 1
        return v * v

    return lambda x: x[0] * use(square) + calls.w, lambda: calls.w


@case
def calls_of_an_integrand_are_counted():
    return counting(lambda square: integrate.quad(square, 0, 1)[0])


@case
def calls_of_a_vectorized_function_are_counted():
    return counting(lambda square: np.vectorize(square)(np.arange(3.0)).sum())


@case
def ufunc_that_hides_a_function():
    scale = Box(1.0)
    scaled = np.frompyfunc(lambda v: scale.w * v, 1, 1)
    return lambda x: x[0] * scaled(np.ones(2)).sum(), lambda: setattr(scale, "w", scale.w + 1) or 0


@case
def callback_that_fills_a_librarys_buffer():
    def double(line, out):
        out[:] = 2 * line[1:-1]

    return lambda x: x @ ndimage.generic_filter1d(np.arange(3.0), double, 3), nothing


@case
def list_that_untraced_code_keeps():
    def keeper():
        kept = yield
        while True:
            kept = (yield sum(kept)) or kept

    next(running := keeper())

    def f(x):
        running.send(items := [np.ones(2).sum()])
        items.append(3.0)
        return x[0] * running.send(None)

    return f, nothing


def stored_and_given(make):
    variable, box = contextvars.ContextVar("variable"), Box(None)

    def f(x):
        for k in range(11):
            box.w = make(k)
            variable.set(box.w)
        return x[0]

    return f, lambda: variable.get() is box.w


@case
def object_that_is_stored_and_then_given_to_untraced_code():
    return stored_and_given(lambda k: Box([0.5 * k]))


@case
def view_that_is_stored_and_then_given_to_untraced_code():
    return stored_and_given(lambda k: np.full(4, k)[::2])


@case
def cache_that_a_finally_clause_fills():
    variable, box = contextvars.ContextVar("variable"), Box(1.0)
    cached = functools.cache(lambda: box.w)

    def f(x):
        try:
            for k in range(11):
                if k == 7:
                    variable.set(k)
                    box.w = 2.0
        finally:
            scale = cached()
        return scale * x[0]

    return f, cached


def kept_and_given_back(make):
    def keeper():
        kept = None
        while True:
            new = yield kept
            kept = kept if new is None else new

    next(running := keeper())

    def f(x):
        running.send(mine := make(np.ones(2)))
        next(running)[0] += 1
        mine[1] += 2
        return x[0] * (sum(next(running)) + 10 * sum(mine))

    return f, lambda: sum(next(running))


@case
def list_that_untraced_code_keeps_and_gives_back():
    return kept_and_given_back(list)


@case
def array_that_untraced_code_keeps_and_gives_back():
    return kept_and_given_back(np.array)


@case
def attribute_of_a_stored_array_that_is_set_after_a_barrier():
    tagged, box, lock = type("Tagged", (np.ndarray,), {}), Box(None), threading.Lock()

    def f(x):
        box.w = np.ones(2).view(tagged)
        os.getppid()
        with lock:
            box.w.unit = 2.0
        return x[0] * len([*vars(box).values()])

    return f, lambda: box.w.unit


@case
def cached_property_that_is_deleted_before_a_barrier():
    class Lazy:
        w = functools.cached_property(lambda self: 2.0)

    lazy = Lazy()

    def f(x):
        scale = lazy.w
        del lazy.w
        os.getppid()
        return scale * x[0]

    return f, lambda: len(vars(lazy))


@case
def argument_that_is_stored_for_untraced_code_to_write_to():
    box = Box(None)

    def doubling():
        while True:
            box.w *= 2
            yield

    running, values = doubling(), np.ones(3)

    def f(x):
        box.w, before = values, x @ values
        next(running)
        return before + 10 * (x @ values)

    return f, lambda: values[0]


@case
def write_to_an_array_in_a_solvers_result():
    def f(x):
        made, found = optimize.OptimizeResult(w=2 * x), optimize.linprog([1.0], bounds=(1, 2))
        np.add.at(made.w, [0, 0], x[1])
        found.x[0] += 1
        return made.w @ x + found.x[0]

    return f, nothing


@case
def none_that_is_stored_beside_a_tuple_of_records():
    records, box = tuple({"w": float(k)} for k in range(100)), Box(0)

    def f(x):
        box.w = None
        return sum(record["w"] * x[0] for record in records)

    return f, lambda: box.w is None


def test_the_copy_that_an_undone_branch_made_keeps_its_address(monkeypatch):
    """Or a new object could take that address, and be mistaken for the dict."""
    table, counts = {"w": 1.0, "unusual": []}, []

    def f(x):
        if x[0] > 0:
            table["w"] = x[1]
        else:
            table.get("w")
        if x[1] > 0:
            x = 2 * x
        if x[2] > 0:
            x = 3 * x
        return x[0]

    def checked(guards, result):
        gc.collect()
        copies = {key for key, external in guards.stand_ins.items() if external.value is table}
        assert copies <= {id(x) for x in gc.get_objects() if type(x) is dict and "unusual" in x}
        counts.append(len(copies))
        return Epilogue(guards, result)

    monkeypatch.setattr(recording, "Epilogue", checked)
    compiled = jitgrad.jit(f)
    for point in np.random.default_rng(0).normal(size=(20, 3)):
        compiled(point)
    assert any(counts)


@case
def array_that_becomes_writable():
    values = np.ones(3)
    values.flags.writeable = False

    def f(x):
        with contextlib.suppress(ValueError):
            values[0] += 1
        return x @ values

    return f, lambda: values.setflags(write=not values.flags.writeable) or values[0]


@case
def flag_of_an_array():
    values = np.ones(3)
    return lambda x: x[0] * values.flags.writeable, lambda: values.setflags(write=False) or 0


@case
def write_to_an_array_of_text():
    labels = np.array(["a", "b", "a"])

    def f(x):
        labels[0] = "b" if labels[0] == "a" else "a"
        return x[labels == "a"].sum()

    return f, lambda: ord(labels[0])


@pytest.mark.parametrize("values", [np.array(["b", "a"]), np.ones(2)])
def test_a_change_in_place_that_cannot_be_followed_is_refused(values):
    change = values.sort if values.dtype.kind == "U" else lambda: values.resize((2, 1))
    with pytest.raises(jitgrad.TraceError, match="cannot trace"):
        jitgrad.jit(lambda x: change() or x)(POINT)


@case
def key_that_is_set_again_comes_last():
    table, box = {"a": 1.0, "b": 2.0}, types.SimpleNamespace(a=1.0, b=2.0)

    def f(x):
        del table["a"], box.a
        table["a"] = box.a = x[0]
        return x[1]

    def after():
        firsts = next(iter(table.values())), next(iter(vars(box).values()))
        table["b"], box.b = table.pop("b"), vars(box).pop("b")
        return firsts

    return f, after


@case
def order_of_keys_within_the_call():
    table, box = {"a": 1.0, "b": 2.0}, types.SimpleNamespace(a=1.0, b=2.0)

    def f(x):
        del table["a"], box.a
        table["a"] = box.a = x[0]
        return next(iter(table.values())) * next(iter(vars(box).values())) * x[1]

    return f, nothing


class Bunch(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


@case
def new_objects_that_share_their_dicts():
    kept, common = Box(None), {"w": 0.0}

    def f(x):
        first, second, third, member = Box(x[0]), Box(None), Box(x[1]), Box(None)
        second.__dict__, member.__dict__ = vars(first), common
        kept.w = Bunch(w=x[0]), first, second, vars(first), vars(third), third, member
        return x[1]

    def after():
        bunch, first, second, of_first, of_third, third, member = kept.w
        for attributes in bunch, of_first, of_third, common:
            attributes["w"] += 1
        return bunch.w, first.w, second.w, third.w, member.w

    return f, after


@case
def level_of_a_logger():
    logger, levels = logging.Logger("quiet"), iter(range(1, 50))

    def f(x):
        return x[0] * logger.getEffectiveLevel()

    return f, lambda: logger.setLevel(next(levels)) or 0


@case
def default_that_is_inspected():
    def helper(scale=1.0):
        pass

    def f(x):
        return x[0] * inspect.signature(helper).parameters["scale"].default

    return f, lambda: setattr(helper, "__defaults__", (helper.__defaults__[0] + 1,)) or 0


@case
def write_in_the_arguments_of_print():
    box = Box("")

    def note(x):
        box.w = f"{x[0]:.3f}"
        return ""

    def f(x):
        print(note(x), end="")
        return x[1]

    return f, lambda: float(box.w)


@case
def error_in_the_arguments_of_print():
    box = Box("")

    def f(x):
        with contextlib.suppress(KeyError):
            print({}["absent"])
        box.w = f"{x[0]:.3f}"
        return x[1]

    return f, lambda: float(box.w)


@case
def redirected_output():
    def f(x):
        with contextlib.redirect_stdout(io.StringIO()) as text:
            print("four")
        return x[0] * len(text.getvalue())

    return f, nothing


@case
def finaliser():
    box = Box(0)

    class Counted:
        def __del__(self):
            box.w += 1

    def f(x):
        Counted()
        return x[0] * box.w

    return f, lambda: box.w


@case
def subclass_that_gains_a_method():
    class Plain(np.ndarray):
        pass

    weights = np.arange(3.0).view(Plain)

    def f(x):
        return float(np.sum(weights * x))

    def after():
        Plain.sum = lambda self, *args, **options: 2 * np.asarray(self).sum()
        return 0

    return f, after


@case
def name_given_in_the_arguments_of_print():
    box = Box("")

    def f(x):
        print(text := f"{x[0]:.3f}")
        box.w = text
        return x[1]

    return f, lambda: float(box.w)


@case
def container_from_getattribute():
    box = Box({1, 5})

    def f(x):
        box.w.clear()
        return x[0] if 1 in object.__getattribute__(box, "w") else x[1]

    return f, nothing


@case
def views_of_a_mapping():
    table, rows = collections.UserDict(w=1.0), collections.UserList([Box(2.0)])

    def f(x):
        table["w"] = x[0]
        return next(iter(table.items()))[1] * (type(next(iter(rows))) is Box)

    return f, nothing


@case
def exact_sum_of_a_sequence():
    class Doubled(Box):
        def __getitem__(self, k):
            return 2 * self.w[k]

    numbers = Doubled([1.0])

    def f(x):
        numbers.w.append(x[0])
        return math.fsum(numbers)

    return f, nothing


@case
def fraction_made_in_a_loop():
    box = Box(None)

    def f(x):
        n = 0
        while n < 10 + x[0]:
            n += 1
            box.w = fractions.Fraction(2, 7)
        return x[0]

    return f, lambda: float(box.w)


@case
def buffer_under_an_array():
    memory = array.array("d", [1.0, 2.0, 3.0])
    view = np.frombuffer(memory)

    def f(x):
        before = view @ x
        memory[1] += 1.0
        return before

    return f, nothing


@case
def records():
    table = np.rec.fromarrays([[1.0, 2.0], [1, 2]], names="w,n")
    plain = np.array([(1.0, 1)], [("w", float), ("n", int)])

    def f(x):
        table["n"] += 1
        before = plain["w"][0]
        plain[0]["w"] = 5.0
        made = np.rec.fromarrays([[1.0, 2.0], [1, 2]], names="w,n")
        made["w"][0] = 7.0
        return x[0] * before * made["w"][0]

    return f, lambda: table["n"][0]


@case
def pretty_text():
    box = Box([1])
    return (lambda x: x[0] * len(pprint.pformat(box.w))), lambda: box.w.append(1) or 0


@case
def new_bases():
    first, second = (type("Base", (Box,), {"gain": k}) for k in (2.0, 3.0))
    thing = type("Thing", (first,), {})(0)
    return (lambda x: thing.gain * x[0]), lambda: setattr(type(thing), "__bases__", (second,)) or 0


@case
def slot_through_its_descriptor():
    cls = type("Slotted", (), {"__slots__": ("w",), "__module__": __name__})
    thing = cls()
    thing.w = 1.0

    def f(x):
        cls.w.__set__(thing, thing.w * x[0])
        return cls.w.__get__(thing)

    return f, lambda: thing.w


@case
def object_changed_after_untraced_code():
    table, stream = {}, io.StringIO()

    def f(x):
        table["w"] = Box(2.0)
        stream.write("a")
        for box in {**table}.values():
            box.w *= x[0]
        return x[0]

    return f, lambda: table["w"].w


@case
def interpolant_that_is_kept():
    box, knots = Box(None), np.arange(3.0)

    def f(x):
        box.w = interpolate.interp1d(knots, x)
        return x[0]

    return f, lambda: (box.w(0.5), type(box.w) is interpolate.interp1d)


@case
def weak_proxy():
    box = Box(2.0)
    proxy = weakref.proxy(box)

    def f(x):
        proxy.w *= x[0]
        return box.w

    return f, lambda: box.w


@case
def protocol_met_by_a_new_attribute():
    @typing.runtime_checkable
    class Weighted(typing.Protocol):
        weight: float

    box = Box(0)

    def f(x):
        box.weight = 1.0
        return x[0] if isinstance(box, Weighted) else x[1]

    return f, nothing


@case
def comparison_replaced_in_the_call():
    cls = type("Offer", (Box,), {"__lt__": lambda a, b: a.w < b.w})
    low, high = [cls(1.0)], [cls(2.0)]

    def f(x):
        cls.__lt__ = lambda a, b: a.w > b.w
        return x[0] * (low < high)

    return f, nothing


@case
def frame_read_and_then_changed():
    frame = pd.DataFrame({"u": [1.0, 2.0]})

    def f(x):
        total = frame.shift().u.sum()
        frame["u"] = [total + 1, 0.0]
        return x[0] * total

    return f, lambda: frame.u[0]


@case
def new_dict_and_then_an_attribute():
    box = Box(0.0)

    def f(x):
        box.__dict__ = {"w": 1.0}
        box.w = x[0]
        return x[0]

    return f, lambda: box.w


@case
def defaults_set_in_the_call():
    def get(w=1.0):
        return w

    def f(x):
        before = get()
        get.__defaults__ = (before * x[0],)
        return get()

    return f, get


@case
def copy_of_a_generator():
    rng = np.random.default_rng(0)
    return (lambda x: x[0] * copy.deepcopy(rng).random()), rng.random


@case
def attribute_of_a_result():
    result = optimize.OptimizeResult(w=1.0)

    def f(x):
        result.w = x[0]
        return result.w

    return f, lambda: result["w"]


@case
def view_kept_by_a_thread_or_a_context():
    data, local, variable = np.ones(3), threading.local(), contextvars.ContextVar("variable")

    def f(x):
        local.w = data[::-1]
        variable.set(data[1:])
        return x[0]

    return f, lambda: [np.shares_memory(data, view) for view in (local.w, variable.get())]


@case
def array_written_after_it_is_given_away():
    variable = contextvars.ContextVar("variable")

    def f(x):
        variable.set(made := np.zeros(3))
        made[0] = x[0]
        return x[0]

    return f, lambda: variable.get()[0]


@case
def number_in_an_array_of_objects():
    cells = np.array([2.0], object)

    def f(x):
        cells[0] *= 3.0
        return x[0] * cells[0]

    return f, lambda: cells[0]


@case
def cache_whose_misses_have_effects():
    box, data, variable = Box(1.0), np.ones(3), contextvars.ContextVar("variable", default=1.0)

    @functools.cache
    def fill(n):
        box.w += n
        data[0] += n
        variable.set(variable.get() + n)

    def f(x):
        before = box.w * data[0]
        fill(1)
        return x[0] * before * box.w * data[0] * variable.get()

    return f, lambda: fill.cache_clear() or box.w


@case
def cache_hit_within_a_call():
    rng = np.random.default_rng(0)
    noisy = functools.cache(lambda v: v * rng.random())
    return (lambda x: noisy(float(x[0])) + noisy(float(x[0]))), lambda: noisy.cache_clear() or 0


@case
def cache_cleared_after_a_change():
    box = Box(1.0)
    scaled = functools.cache(lambda v: v * box.w)

    def change():
        box.w += 1
        return scaled.cache_clear() or 0

    return (lambda x: scaled(float(x[0]))), change


@case
def array_from_an_iterable():
    class Backward(Box):
        def __iter__(self):
            yield from self.w[::-1]

    numbers = Backward([1.0])

    def f(x):
        numbers.w.append(x[0] * len(numbers.w))
        return np.fromiter(numbers, float)[0]

    return f, nothing


@case
def cell_of_a_function_made_in_the_call():
    def f(x):
        w = Box(1.0)

        def get():
            return w.w

        get.__closure__[0].cell_contents.w = x[0]
        return get()

    return f, nothing


@case
def class_registered_between_calls():
    abstract, cls = abc.ABCMeta("Abstract", (), {}), type("Thing", (), {})
    return (lambda x: x[0] if isinstance(cls(), abstract) else x[1]), lambda: abstract.register(cls) is cls


@case
def container_that_untraced_code_gives_back():
    cells, stream = np.array([{}], object), io.StringIO()

    def f(x):
        cells.flat[0][len(cells[0])] = 1.0
        stream.write("a")
        return x[0]

    return f, lambda: len(cells[0])


@case
def append_of_what_the_list_gives():
    totals = [1.0]

    def f(x):
        totals.append(x[0] + sum(totals))
        return totals[-1]

    return f, lambda: len(totals)


@case
def container_changed_and_changed_back():
    cls, stream = type("Percent", (float,), {}), io.StringIO()
    window = collections.deque([cls(1), cls(2)])

    def f(x):
        window.rotate()
        stream.write("a")
        window.rotate()
        return x[0] * sys.flags.optimize

    return f, lambda: float(window[0])


@case
def mask_changed_after_it_is_read():
    data = np.ma.array([1.0, 2.0, 3.0], mask=[False, True, False])

    def f(x):
        before = np.mean(x + data)
        data.mask = False
        return before * np.mean(x + data)

    return f, nothing


@case
def cache_that_reads_an_array_of_objects():
    cells = np.array([Box(1.0)], object)
    first = functools.cache(lambda: cells[0].w)

    def f(x):
        cells[0] = Box(2.0)
        return x[0] * first()

    return f, nothing


@case
def special_method_added_between_calls():
    thing = type("Thing", (), {"__repr__": lambda self: "r"})()

    def change():
        type(thing).__str__ = lambda self: "longer"
        return 0

    return (lambda x: x[0] * len("%s %r" % (thing, thing))), change  # noqa: UP031


@case
def spline_that_untraced_code_keeps():
    variable = contextvars.ContextVar("variable")

    def f(x):
        variable.set(interpolate.CubicSpline(np.arange(3.0), np.ones(3)))
        return x[0]

    return f, lambda: type(variable.get()) is interpolate.CubicSpline


@case
def finally_clause_of_a_trace_that_is_given_up():
    key, table = Box(0), weakref.WeakKeyDictionary()
    table[key] = 1.0

    def f(x):
        try:
            before = table[key]
        finally:
            table[key] += 1.0
        return x[0] * before

    return f, lambda: table[key]


@case
def own_object_that_untraced_code_gives_back():
    cells = np.array([None], object)

    def f(x):
        cells[0] = Box(2 * x)
        return cells.flat[0].w[0]

    return f, lambda: cells[0].w


@case
def property_made_in_the_call():
    thing = type("Thing", (Box,), {})(2.0)

    def f(x):
        type(thing).doubled = property(lambda self: 2 * self.w)
        return x[0]

    return f, lambda: thing.doubled


@case
def dict_of_attributes_first_used_in_a_branch():
    box = Box(1.0)

    def f(x):
        box.w = 2.0
        for k in range(11):
            if k * x[0] > 9:
                box.__dict__["w"] = 5.0
        box.w = 3.0
        return x[0] * box.w

    return f, lambda: box.w


@case
def spline_kept_after_a_write_to_its_values():
    box, values = Box(None), np.ones(3)

    def f(x):
        box.w = interpolate.CubicSpline(np.arange(3.0), values)
        values[:] = x
        return x[0]

    return f, lambda: (box.w(0.5), type(box.w) is interpolate.CubicSpline)


@case
def methods_of_distributions_that_are_kept():
    cdf, box = stats.norm(1.0, 2.0).cdf, Box(None)

    def f(x):
        box.w = cdf, stats.norm(x[0], 2.0).cdf
        return cdf(x[0])

    return f, lambda: (box.w[0] == cdf, box.w[1](0.5), box.w[1].__name__ == "cdf")


@case
def table_kept_after_a_write_to_its_values():
    box, values = Box(None), np.ones(3)

    def f(x):
        box.w = interpolate.interp1d(np.arange(3.0), values, copy=False, assume_sorted=True)
        values[:] += x
        return x[0]

    return f, lambda: (box.w(0.5), type(box.w) is interpolate.interp1d)


@case
def cache_that_reads_an_array_subclass():
    cls = type("Scaled", (np.ndarray,), {"unit": 1.0, "__neg__": lambda self: self.unit})
    data = np.ones(3).view(cls)
    unit = functools.cache(lambda: -data)

    def f(x):
        data.unit = 2.0
        return x[0] * unit()

    return f, nothing


def test_an_argument_with_a_gradient_pushes_another_out_of_a_cache():
    box = Box(1.0)
    scaled = functools.lru_cache(maxsize=1)(lambda v: v * box.w)
    both = jitgrad.value_and_grad(lambda x: scaled(0.5) + scaled(x))
    assert both(2.0) == (2.5, 1.0)
    box.w = 2.0
    assert both(3.0) == (7.0, 2.0)


@case
def member_added_in_a_branch_that_is_not_taken():
    seen = {2}

    def f(x):
        best = int(np.argmax(x))
        for k in range(11):
            if k * x[0] > 9:
                seen.add(best)
        return x[0] * len(seen)

    return f, lambda: len(seen)


@case
def trace_given_up_under_compiled_code():
    data = np.array([2.0])

    def level(window):
        return float(json.loads(json.dumps(data.tolist()))[0])

    return (lambda x: x[0] * ndimage.generic_filter(np.ones(2), level, 1)[0]), nothing


@case
def cache_in_an_arm_that_is_first_taken_later():
    box, limit = Box(np.ones(3)), Box(20.0)
    term = functools.cache(lambda n: box.w[n])

    def f(x):
        total = x[0]
        for k in range(11):
            if k * x[2] > limit.w:
                total = total + term(1)
        return total

    def change():
        box.w[1] += 1
        limit.w = 5.0
        return 0

    return f, change


@case
def cache_that_is_filled_after_the_call_has_cleared_it():
    box = Box(np.ones(3))
    term = functools.lru_cache(2)(lambda n, scale=1: scale * box.w[n])

    def f(x):
        box.w = x * box.w[2]
        term.cache_clear()
        return term(0) + term(1, scale=2) + term(2)

    def change():
        box.w = box.w + 1
        return term(2), term(1, scale=2), term(0)

    return f, change


@case
def cached_method_of_an_object_that_the_call_keeps():
    class Model(Box):
        term = functools.cache(lambda self: self.w[0])

    kept = Box(None)

    def f(x):
        kept.w = Model(2 * x)
        return kept.w.term() + Model(3 * x).term()

    def change():
        kept.w.w = np.zeros(3)
        return kept.w.term()

    return f, change


@case
def local_cache_whose_misses_have_effects():
    calls = Box(0)

    def f(x):
        @functools.lru_cache(1)
        def counted(v):
            calls.w += 1
            return v * calls.w

        first, second = float(x[0]), float(x[1])
        return counted(first) + counted(first) + counted(second) + counted(first)

    return f, lambda: calls.w


@case
def cache_with_effects_that_is_cleared_after_a_replay():
    box = Box(1.0)
    step = functools.cache(lambda: setattr(box, "w", box.w + 1))
    step()
    turns = iter([False, True, False])

    def f(x):
        before = box.w
        step()
        return x[0] * before + box.w

    return f, lambda: (next(turns) and step.cache_clear()) or box.w


@case
def cache_that_reads_through_a_class_of_the_library():
    table = collections.ChainMap({"w": Box(1.0)})
    read = functools.cache(lambda: table["w"].w)

    def f(x):
        table["w"].w += 1
        return x[0] * read()

    return f, lambda: read.cache_clear() or 0


@case
def array_that_untraced_code_moves():
    box, other = Box(None), Box(None)
    move = functools.partial(ndimage.generic_filter, np.ones(1), lambda _: setattr(other, "w", box.w) or 0, 1)

    def f(x):
        box.w = np.ones(3)
        with threading.Lock():
            move()
        box.w[0] = 5.0
        return x[0] * other.w[0]

    return f, lambda: box.w is other.w


@case
def array_in_a_tuple_that_untraced_code_keeps():
    variable = contextvars.ContextVar("variable")

    def f(x):
        values = np.ones(3)
        variable.set((values, 1))
        values[0] = 4.0
        return x[0] * variable.get()[0][0]

    return f, lambda: variable.get()[0][0]


@case
def method_of_a_number_in_two_places():
    box, other = Box(np.float64(2).__mul__), Box(None)

    def f(x):
        other.w = box.w
        return x[0]

    return f, lambda: other.w is box.w


@case
def weak_key_that_the_call_has_made():
    table, model = weakref.WeakKeyDictionary(), Point(np.ones(3))

    def f(x):
        total = sum([model.bent[0] for _ in range(11)])
        table[Box(1.0)] = 1
        return x[0] * total

    return f, lambda: len(table)


@case
def class_assigned_in_an_arm_that_is_not_taken():
    doubled = type("Doubled", (Box,), {"scale": 2.0})

    def f(x):
        made = Box(1.0)
        for k in range(11):
            if k * x[0] > 9:
                made.__class__ = doubled
        return x[0] * getattr(made, "scale", 1.0)

    return f, nothing


@case
def cache_whose_miss_goes_through_a_metaclass():
    class Counting(type):
        def __call__(cls):
            cls.made += 1

    kind = Counting("Kind", (), {"made": 0})
    make = functools.cache(lambda: kind())

    def f(x):
        kind()
        make()
        return x[0]

    return f, lambda: make.cache_clear() or kind.made


@case
def dispatch_in_an_arm_that_is_not_taken():
    weight = functools.singledispatch(lambda thing: 1.0)

    def f(x):
        return sum(weight(x[0]) if k * x[0] > 9 else x[1] for k in range(11))

    return f, lambda: len(weight._clear_cache.__self__)


@case
def kept_closure_whose_variable_equals_an_outer_one():
    kept, scale = [], 2.0

    def f(x):
        shift = 2.0
        kept.append(lambda: scale + shift)
        return x[0]

    return f, lambda: kept[-1]()


@case
def exec_that_asks_for_a_type():
    weight = functools.singledispatch(lambda thing: 1.0)
    weight.register(float, lambda thing: thing)

    def f(x):
        names = {"weight": weight, "u": float(x[0])}
        exec("y = z = weight(u)\ny = y + z * isinstance(u, float)", names)
        return names["y"]

    return f, nothing


@case
def exec_of_a_loop():
    def f(x):
        names = {"x": x, "y": 0.0}
        exec("for k in range(2): y += x[k] ** 2", names)
        return names["y"]

    return f, nothing


@case
def error_that_holds_a_traced_value_in_an_arm_that_is_not_taken():
    def f(x):
        total = x[0]
        for k in range(11):
            if k * x[0] > 9:
                raise ValueError(total)
            total = total + x[1]
        return total

    return f, nothing


@case
def attribute_deleted_after_untraced_code_has_seen_the_object():
    items = {}
    view = types.MappingProxyType(items)

    def f(x):
        items["box"] = Box(1.0)
        del view["box"].w
        return x[0]

    return f, lambda: len(vars(items["box"]))


@case
def plain_number_beside_a_subclass_of_float():
    class Percent(float):
        def __mul__(self, other):
            return float(self) * other / 100

        __rmul__ = __mul__

    rate = Percent(5)
    return lambda x: x[0] * (2.0 * rate) + rate * np.float64(3), nothing


def history(make, transform):
    f, between = make()
    f = transform(f)
    return [np.hstack([f(POINT.copy()), between()]) for _ in range(3)]


def value_under_grad(f):
    both = jitgrad.value_and_grad(f)
    return lambda x: both(x)[0]


@pytest.mark.parametrize("transform", [jitgrad.jit, value_under_grad])
@pytest.mark.parametrize("make", CASES)
def test_it_does_what_python_does(make, transform):
    np.testing.assert_allclose(history(make, transform), history(make, lambda f: f), rtol=1e-12)


@pytest.mark.parametrize(
    "make",
    [
        lambda values: functools.partial(np.dot, values),
        lambda values: (values, pd.Series(values, copy=False)),
        lambda values: (values, pd.DataFrame(values[:, None], copy=False)),
    ],
)
def test_untraced_code_cannot_keep_what_would_lose_its_array(make):
    variable = contextvars.ContextVar("variable")
    with pytest.raises(jitgrad.TraceError, match="keeps"):
        jitgrad.jit(lambda x: variable.set(make(2 * x)) and x[0])(POINT)


@pytest.mark.parametrize(
    "make", [lambda t: functools.partial(np.dot, t), lambda t: t.dot, lambda t: Box(t).__init__]
)
def test_untraced_code_cannot_keep_a_callable_that_holds_a_gradient(make):
    variable = contextvars.ContextVar("variable")
    with pytest.raises(jitgrad.TraceError):
        jitgrad.grad(lambda x: variable.set(make(2 * x)) and x[0])(POINT)


@dataclasses.dataclass
class Aliasing:
    w: np.ndarray

    def __post_init__(self):
        self.same, self.parts = self.w, [self.w[::-1]]


@pytest.mark.parametrize("read", [lambda p: p.same, lambda p: p.parts[0]])
def test_an_alias_of_a_field_that_is_now_a_copy(read):
    def f(p):
        value = np.sum(read(p) ** 2)
        read(p)[0] = 7.0
        return value

    def detached():
        point = Aliasing(POINT.copy())
        point.w = point.w.copy()
        return point

    both = jitgrad.value_and_grad(f)
    for make in detached, lambda: Aliasing(POINT.copy()), detached:
        got, wanted = make(), make()
        value, gradient = both(got)
        np.testing.assert_allclose([value, *gradient.w], [f(wanted), *2 * POINT])
        np.testing.assert_array_equal([got.w, read(got)], [wanted.w, read(wanted)])
    stale = detached()
    stale.w += 1
    with pytest.raises(jitgrad.TraceError, match="comes of a field"):
        both(stale)


@pytest.mark.filterwarnings("error::jitgrad.PerformanceWarning")
@pytest.mark.parametrize("reads_data", [False, True])
def test_a_cached_helper_in_an_arm_leaves_its_loop_rolled(reads_data, traces):
    nodes = np.arange(3.0)
    table = functools.lru_cache((lambda n: n * nodes) if reads_data else (lambda n: n * np.arange(3.0)))

    @jitgrad.grad
    def f(x):
        total = 0.0
        for value in x:
            if value > 0:
                total = total + value * table(2)[1] + table(3)[1]
        return total

    for x in (-np.ones(5000), np.arange(5000) - 99.5, np.arange(5000) - 9.5):
        traces.clear()
        np.testing.assert_array_equal(f(x), 2 * (x > 0))
    assert not traces and len(jitgrad.explain(f, x).ir.splitlines()) < 200


@pytest.mark.parametrize("size", [None, 4])
@pytest.mark.parametrize("typed", [False, True])
def test_the_keys_and_entries_of_a_cache_are_found_as_it_finds_them(size, typed):
    cache = functools.lru_cache(size, typed)(lambda *args, **kwargs: {"of": args})
    for args, kwargs in [((), {}), ((1,), {}), ((2.0,), {}), (("a",), {}), ((1, 2), {"k": 3})]:
        key, result = lru.key_of(cache, args, kwargs), object()
        assert key not in lru.table_of(cache)
        assert lru.offer(cache, result, args, kwargs) is result is cache(*args, **kwargs)
        assert key in lru.table_of(cache) and lru.offer(cache, None, args, kwargs) is result
    assert cache(7) == {"of": (7,)}


def test_a_generator_that_is_kept_outlasts_an_error():
    box = Box(None)

    def f(x):
        if box.w is None:
            box.w = count_from(2.0)
            raise ValueError
        return x * next(box.w)

    def count_from(n):
        yield n

    f = jitgrad.jit(f)
    with pytest.raises(ValueError):
        f(1.0)
    assert f(1.0) == 2.0


def test_the_identity_of_a_float_that_a_branch_has_chosen_is_refused():
    def f(x):
        bound = 1.0
        for k in range(11):
            if k > x:
                bound = np.inf
        return x * (bound is np.inf)

    assert jitgrad.jit(f)(20.0) == 0
    with pytest.raises(jitgrad.TraceError, match="Use `==`"):
        jitgrad.jit(f)(2.0)


def test_a_differentiated_argument_shares_memory_with_itself():
    data = POINT.copy()
    assert jitgrad.grad(lambda x: x[0] * np.shares_memory(x, data))(data)[0] == 1


def test_an_iterator_over_a_traced_array_is_not_given_away():
    variable = contextvars.ContextVar("variable")
    with pytest.raises(jitgrad.TraceError, match="keeps an iterator"):
        jitgrad.jit(lambda x: variable.set(iter(2 * x)) and x)(POINT)


def test_a_callable_object_with_a_gradient_is_not_given_away():
    variable, cls = (
        contextvars.ContextVar("variable"),
        type("Term", (Box,), {"__call__": lambda self: self.w}),
    )
    with pytest.raises(jitgrad.TraceError, match="holds a traced array"):
        jitgrad.grad(lambda x: variable.set(cls(x)) and x)(1.0)


def test_a_differentiated_argument_is_the_callers_array():
    data = POINT.copy()
    assert jitgrad.grad(lambda x: x[0] * (x is data))(data)[0] == 1


def test_a_field_read_again_after_untraced_code_does_not_lose_its_gradient():
    table, stream = np.zeros(2, [("w", float)]), io.StringIO()

    def f(x):
        table["w"][0] = x
        stream.write("a")
        return table["w"].sum()

    with pytest.raises(jitgrad.TraceError, match="shares memory with one"):
        jitgrad.grad(f)(1.0)


def test_a_traced_value_that_exec_lets_escape_is_refused():
    box = Box(None)

    def keep(v):
        box.w = v

    def run(x, text):
        exec(text, {"keep": keep, "box": box, "v": 2 * x})

    for text in "if v.size: keep(v)", "box.w = v", "if type(v) is float: pass":
        with pytest.raises(jitgrad.TraceError, match=r"(has kept|would show) a traced value"):
            jitgrad.jit(run)(POINT, text)
    box.w = None
    jitgrad.jit(run)(POINT, "keep(v)")
    assert type(box.w) is np.ndarray and np.array_equal(box.w, 2 * POINT)


def test_a_stale_hit_for_an_argument_with_a_gradient_is_refused():
    box = Box(1.0)
    scaled = functools.cache(lambda v: v * box.w)
    slope = jitgrad.grad(lambda x: scaled(x) if x > 0 else x)
    assert (slope(2.0), slope(2.0)) == (1.0, 1.0)
    box.w = 3.0
    assert slope(5.0) == 3.0
    with pytest.raises(jitgrad.TraceError, match="cache_clear"):
        slope(2.0)


def test_a_write_to_the_pattern_of_a_sparse_matrix_is_refused():
    matrix = sparse.csr_array(np.eye(3))

    def f(x):
        matrix.indices[:] = [2, 0, 1]
        return matrix @ x

    with pytest.raises(jitgrad.TraceError, match="indices of a sparse matrix"):
        jitgrad.jit(f)(POINT)


@dataclasses.dataclass
class Point:
    w: np.ndarray

    def __post_init__(self):
        self.doubled = 2 * self.w

    @functools.cached_property
    def bent(self):
        return np.sin(self.w)


def test_a_write_to_a_derived_attribute_reaches_the_argument():
    point, kept = Point(POINT.copy()), types.SimpleNamespace()

    def f(p):
        kept.doubled = p.doubled
        p.doubled[0] = 5.0
        return p.doubled.sum()

    np.testing.assert_array_equal(jitgrad.grad(f)(point).w, [0, 2, 2])
    assert point.doubled[0] == 5.0 and kept.doubled is point.doubled


def test_a_stale_cached_property_is_refused():
    point, slope = Point(POINT.copy()), jitgrad.grad(lambda p: p.bent.sum())
    for _ in range(2):
        np.testing.assert_allclose(slope(point).w, np.cos(POINT))
    point.bent[0] = 5.0
    with pytest.raises(jitgrad.TraceError, match="`bent` of this Point"):
        slope(point)


def test_an_argument_of_a_subclass_that_a_loop_keeps_is_the_callers():
    point, box = POINT.copy().view(type("Tagged", (np.ndarray,), {})), Box(np.ones(3))

    def f(p):
        x, n = np.asarray(p), 0
        while n < 12:
            n, box.w = n + 1, x
        return x[0]

    jitgrad.grad(f)(point)
    assert np.shares_memory(box.w, point)


def test_a_class_is_registered_only_by_an_arm_that_is_taken():
    kind, member = abc.ABCMeta("Kind", (), {}), type("Member", (), {})

    @jitgrad.grad
    def f(x):
        total = 0.0
        for value in x:
            if value > 2:
                kind.register(member)
            total = total + value
        return total * (3 if issubclass(member, kind) else 1)

    assert (f(np.ones(40)) == 1).all() and not issubclass(member, kind)
    assert (f(np.arange(40.0)) == 3).all() and issubclass(member, kind)


def test_a_function_that_reads_its_frame_cannot_swallow_a_refusal():
    box = Box(pd.Series([1.0, 2.0], ["a", "b"]))

    def f(x):
        try:
            box.w.loc["b"] += 1.0
        except Exception:
            x = 2 * x
        return (vars(box)["w"] * x).sum()

    with pytest.raises(jitgrad.TraceError, match="pandas column"):
        jitgrad.grad(f)(1.0)


def test_the_dict_of_a_class_shows_writes_from_inside_and_outside():
    kind = type("Kind", (), {"old": 1.0})

    @jitgrad.grad
    def f(x):
        kind.new = 2.0
        del kind.old
        names = [name for name in vars(kind) if not name.startswith("_")]
        del kind.new
        kind.old = 1.0
        return x * sum(vars(kind).get(name, 2.0) for name in names)

    assert f(1.0) == f(1.0) == 2
    kind.other = 5.0
    assert f(1.0) == 7 and not hasattr(kind, "new")


def test_a_loop_with_too_many_ways_through_it_is_given_up_once(monkeypatch):
    box, runs = Box(set()), []

    def f(t):
        for i in range(11):
            if i == 7:
                box.w = {0, 5}
                for k in range(11):
                    if np.sin(3 * k) > 0.7 * np.sin(t):
                        box.w.clear()
                        t = 0.7 * t + len(box.w)
            t = 0.9 * t - 0.6
        return t

    def counted(*args, explore=rolling.explore, **options):
        outcomes, flow = explore(*args, **options), current_trace().flow
        runs.append(0 if flow.path else flow.runs)
        return outcomes

    monkeypatch.setattr(rolling, "explore", counted)
    for module in branches, loops:
        monkeypatch.setattr(module, "MOST_RUNS", 200)
    assert jitgrad.jit(f)(0.1) == pytest.approx(f(0.1))
    assert sum(count > 200 for count in runs) == 1


@pytest.mark.parametrize(
    ("function", "bad", "error"),
    [
        *((lambda x, f=f: f(x), -math.inf, ValueError) for f in (math.sqrt, math.log, math.acos)),
        (lambda x: math.fmod(x, 2), math.inf, ValueError),
        (lambda x: math.log(2, x), 1.0, ZeroDivisionError),
        (lambda x: math.pow(x, -2), 0.0, ValueError),
        (lambda x: math.pow(x, -2), 1e-200, OverflowError),
        (lambda x: math.lgamma(x), -1.0, ValueError),
        (lambda x: math.ldexp(x, 1000), 1e100, OverflowError),
    ],
)
def test_math_raises_what_python_does(function, bad, error):
    compiled = jitgrad.jit(function)
    assert compiled(0.5) == pytest.approx(function(0.5))
    for version in function, compiled:
        with pytest.raises(error):
            version(bad)


def test_a_cached_helper_does_not_draw_again_where_python_would_hit():
    generator, lock = np.random.RandomState(), threading.Lock()

    @functools.cache
    def noisy(v):
        return v + generator.choice([1.0, 2.0])

    @jitgrad.grad
    def f(x):
        with lock:
            generator.seed(2)
        return noisy(float(x))

    assert f(1.0) == 1
    with pytest.raises(jitgrad.TraceError, match="cache"):
        f(1.0)


@pytest.mark.parametrize("make", [pd.Series, pd.DataFrame])
def test_a_table_that_borrows_a_gradients_memory_does_not_part_from_it(make):
    box = Box(None)

    def f(x, then):
        values = 2 * x
        table = make(values, copy=False)
        then(values, table)
        return table.to_numpy().sum()

    np.testing.assert_array_equal(jitgrad.grad(f)(POINT, lambda *both: None), 2)
    for then in lambda *both: setattr(box, "w", both), lambda values, _: values.fill(0):
        with pytest.raises(jitgrad.TraceError, match="copy=False"):
            jitgrad.grad(f)(POINT, then)


def by_iterator(values):
    for value in np.nditer(values, op_flags=["readwrite"]):
        value[...] = 5.0


def by_buffer(values):
    values.data[0] = 5.0


def test_a_write_through_lent_memory_is_not_lost():
    values = np.ones(3)
    with pytest.raises(jitgrad.TraceError, match="a write through"):
        jitgrad.grad(lambda x: by_buffer(values) or x @ values)(POINT)
    slopes = jitgrad.grad(lambda x: by_iterator(values) or x @ values)(POINT)
    assert slopes.tolist() == values.tolist() == [5, 5, 5]


def test_the_precision_of_decimals_is_followed():
    third = decimal.Decimal(1) / 3
    for read in lambda: float(+third), lambda: float(decimal.Decimal(2) / 3):
        with decimal.localcontext() as context:
            assert_follows(read, lambda: setattr(context, "prec", 2))


def test_a_logger_that_is_found_by_name_is_followed(monkeypatch):
    logger = logging.getLogger(__name__)
    assert_follows(lambda: logging.getLogger(__name__).level, lambda: monkeypatch.setattr(logger, "level", 7))


def test_a_module_that_is_imported_afresh_is_followed(monkeypatch):
    def put(scale):
        monkeypatch.setitem(
            sys.modules, "settings_of_a_test", module := types.ModuleType("settings_of_a_test")
        )
        module.scale = scale

    def whole():
        import settings_of_a_test

        return settings_of_a_test.scale

    def part():
        from settings_of_a_test import scale

        return scale

    for read in whole, part:
        put(1.0)
        assert_follows(read, lambda: put(2.0))


def test_a_grid_that_moves_in_a_loop_is_traced_once():
    def f(centres):
        total = 0.0
        for centre in centres:
            row = round(centre)
            rows, columns = np.ogrid[row - 2 : row + 3, :4]
            total += np.sum(rows * columns * centre)
        return total

    compiled = jitgrad.jit(f)
    for point in np.arange(40.0).reshape(2, 20):
        assert compiled(point) == f(point)
    assert len(compiled.dispatcher.variants) == 1
