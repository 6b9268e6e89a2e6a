"""Attributes and special methods are found as CPython finds them, and whatever they lead to is guarded."""

import abc
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import inspect
import operator
import types
import typing

import numpy as np
import pytest
from agreement import X, assert_agrees, assert_follows
from scipy import special

import jitgrad

pytestmark = [pytest.mark.usefixtures("interpreted"), pytest.mark.filterwarnings("error")]


@dataclasses.dataclass(eq=False)
class Spring:
    k: float


@dataclasses.dataclass(order=True)
class Offer:
    price: float
    amount: float

    def __str__(self):
        return "dear" if self.price > 2 else "reasonable"


class Bag(dict):
    pass


class Row(list):
    pass


def objects(*items):
    return np.fromiter(items, object)


HOLDERS = {
    "set": (lambda s: {s}, lambda h: next(iter(h))),
    "frozenset": (lambda s: frozenset([s]), lambda h: next(iter(h))),
    "key": (lambda s: {s: 1}, lambda h: next(iter(h))),
    "key in a tuple": (lambda s: {(s, 1): 1}, lambda h: next(iter(h))[0]),
    "subclass of dict": (lambda s: Bag(a=s), lambda h: h["a"]),
    "subclass of list": (lambda s: Row([s]), lambda h: h[-1]),
    "UserDict": (lambda s: collections.UserDict(a=s), lambda h: h.get("a")),
    "ChainMap": (lambda s: collections.ChainMap({}, {"a": s}), lambda h: h["a"]),
    "array of objects": (objects, lambda h: h[0]),
    "enum": (lambda s: enum.Enum("Part", {"A": [s]}, module=__name__).A, lambda h: h.value[0]),
    "attrgetter": (lambda s: types.SimpleNamespace(a=s), operator.attrgetter("a")),
    "copy": (lambda s: [s], lambda h: copy.deepcopy(h)[0]),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_an_object_is_guarded_whatever_leads_to_it(name):
    spring, (hold, find) = Spring(1.0), HOLDERS[name]
    holder = hold(spring)
    assert_follows(lambda: find(holder).k, lambda: setattr(spring, "k", 2.0))


@pytest.mark.parametrize(
    "read",
    [
        lambda offers: min(offers).amount,
        lambda offers: sorted(offers)[0].amount,
        lambda offers: max((offer, 0) for offer in offers)[0].amount,
        lambda offers: 1.0 * (Offer(1.0, 1.0) in offers),
        lambda offers: 1.0 * offers.count(Offer(1.0, 1.0)),
        lambda offers: 1.0 * (offers[:1] < offers[1:]),
        lambda offers: 1.0 * len(f"{offers[0]}"),
        lambda offers: 1.0 * len("%s" % offers[0]),  # noqa: UP031
        lambda offers: 1.0 * len("{0}!".format(offers[0])),  # noqa: UP030, UP032
    ],
)
def test_builtins_that_call_special_methods_see_changes(read):
    offers = [Offer(1.0, 1.0), Offer(2.0, 7.0)]
    assert_follows(lambda: read(offers), lambda: setattr(offers[0], "price", 3.25))


def family():
    class Base:
        rate = 1.0

        def weight(self):
            return self.rate

        @property
        def mass(self):
            return 1.0

    class Model(Base):
        def weight(self):
            return super().weight() * super().mass * getattr(self, "extra", 1.0)

    return Base, Model


@pytest.mark.parametrize(
    "change",
    [
        lambda base, model: setattr(base, "weight", lambda self: 2.0),
        lambda base, model: setattr(base, "mass", property(lambda self: 2.0)),
        lambda base, model: setattr(base, "rate", 2.0),
        lambda base, model: setattr(model, "rate", 2.0),
        lambda base, model: setattr(base, "__getattr__", lambda self, name: 2.0),
    ],
)
def test_a_change_to_a_class_is_seen(change):
    classes = family()
    assert_follows(classes[1]().weight, lambda: change(*classes))


def test_later_registrations_are_seen(monkeypatch):
    weight, kind = functools.singledispatch(lambda x: 1.0), type("Kind", (abc.ABC,), {})
    spring = Spring(1.0)
    assert_follows(lambda: weight("text"), lambda: weight.register(str, lambda x: 2.0))
    assert_follows(lambda: 1.0 + isinstance(spring, kind), lambda: kind.register(Spring))
    assert_follows(lambda: np.cbrt(1.0), lambda: monkeypatch.setattr(np, "cbrt", lambda x: 2.0))


class SetsOnly:
    def __set__(self, instance, value):
        vars(instance)["stored"] = value


class Halved:
    def __get__(self, instance, owner):
        return instance.whole / 2

    def __set__(self, instance, value):
        instance.whole = 2 * value


class Described:
    stored, half, shared = SetsOnly(), Halved(), 2.0
    __setitem__ = property(lambda self: self.array.__setitem__)

    def __init__(self):
        self.array = np.zeros(3)


class Slotted:
    __slots__ = ("w",)

    def __getattr__(self, name):
        return 5.0


class Intercepted:
    def __getattribute__(self, name):
        found = object.__getattribute__(self, name)
        return 3 * found if name == "w" else found


def through_descriptors(new, x):
    thing = new(Described)
    thing.stored, thing.half, thing.shared = x[0], x[1], x
    thing[:] = x
    del thing.shared
    return thing.stored * thing.whole * thing.half * thing.shared * thing.array[2]


def through_slots(new, x):
    thing = new(Slotted)
    thing.w = x[0]
    before = thing.w
    del thing.w
    with contextlib.suppress(AttributeError):
        thing.other = 1.0
    return before * thing.w * thing.other


def through_getattribute(new, x):
    thing = new(Intercepted)
    thing.w = x[0]
    return thing.w


@pytest.mark.parametrize("use", [through_descriptors, through_slots, through_getattribute])
@pytest.mark.parametrize("is_outside", [False, True])
def test_attributes_are_found_as_python_finds_them(use, is_outside):
    made = {cls: cls() for cls in (Described, Slotted, Intercepted)}
    assert_agrees(lambda x: use(made.get if is_outside else operator.call, x))


class Weights(collections.abc.Mapping):
    def __getitem__(self, key):
        return {"w0": 3.0}[key]

    def __iter__(self):
        return iter(["w0"])

    def __len__(self):
        return 1


@typing.runtime_checkable
class Shaped(typing.Protocol):
    shape: tuple


def scaled(x, scale=1.0):
    return scale * x.sum()


def named_if_possible(x):
    try:
        x.name = "x"
    except AttributeError:
        return x[0]
    return x[1]


def refused_only_where_it_never_goes(x):
    total = 0.0
    for z in np.linspace(0, 1, 25):
        total += special.itairy(x[0])[0] if z > 5 else z * x @ x
    return total


def with_a_message(x):
    message = "not positive: " + str(x[0]) + f" ({x[2]:.2f})"
    assert x[0] > 0, message
    return x @ x


def by_pattern(x):
    total = 0.0
    for thing in [Offer(x[0], 2.0), {"a": x[1], "b": 3}, (x[2], 1, 2), x[0], None, "text", Spring(x[1])]:
        match thing:
            case Offer(price, amount=2.0) if price > 0:
                total += price
            case {"a": a, **rest}:
                total += a * rest["b"]
            case [first, *others]:
                total += first * len(others)
            case float(number) | Spring(k=number):
                total += number**2
            case None | "text":
                total *= 2
    return total


class Private:
    def scaled(self, x, *, __factor=2.0):
        return __factor * x.sum()


IDIOMS = {
    "private parameter": lambda x: Private().scaled(x),
    "match": by_pattern,
    "text that is never shown": with_a_message,
    "dict of a mapping": lambda x: dict(Weights()).get("w0", 1.0) * x.sum(),
    "keywords from a mapping": lambda x: (lambda w0: w0 * x[0])(**Weights()),
    "protocol": lambda x: x @ x if isinstance(x, Shaped) else 0.0,
    "argument names": lambda x: len(inspect.getfullargspec(scaled).args) * x[0],
    "bound arguments": lambda x: scaled(**inspect.signature(scaled).bind(x, 2.0).arguments),
    "attribute of an array": named_if_possible,
    "subclass of dict": lambda x: Bag(a=x[0])["a"] ** 2,
    "dataclass as a dict": lambda x: dataclasses.asdict(Spring(x[0]))["k"],
    "factory": lambda x: collections.defaultdict(lambda: x[1])["new"],
    "eval": lambda x: eval("scaled(x, 3) + Spring(x[0]).k"),
    "unexplored refusal": refused_only_where_it_never_goes,
}


@pytest.mark.parametrize("name", IDIOMS)
def test_idiom_is_right_and_compiled(name):
    assert_agrees(IDIOMS[name])


@pytest.mark.parametrize("sentinel", [np.inf, np.nan])
def test_a_float_argument_may_be_a_sentinel(sentinel):
    gradient = jitgrad.grad(lambda x, limit: x if limit is sentinel else 2 * x)
    assert [gradient(1.0, limit) for limit in (sentinel, 1.0, sentinel)] == [1, 2, 1]


@pytest.mark.parametrize(
    "use",
    [len, str.upper, lambda s: s, lambda s: s[-2:], lambda s: s == "is 0.25", lambda s: {"is 0.5": 1}.get(s)],
)
def test_text_that_is_used_is_never_stale(use):
    compiled = jitgrad.jit(lambda x: use("is " + str(x)))
    with pytest.warns(jitgrad.PerformanceWarning):
        assert [compiled(x) for x in (0.5, 0.25)] == [use("is 0.5"), use("is 0.25")]


def test_what_is_kept_is_what_python_would_keep():
    state = types.SimpleNamespace(buffer=np.ones(2))

    @jitgrad.grad
    def f(x):
        state.argument, state.bag, state.times = x, Bag(a=x[0]), lambda v: v * x[1]
        state.bag.owner, state.curve = state.bag, np.polynomial.Polynomial(x)
        state.kept = np.zeros(2)
        if x[0] > 0:
            state.kept = state.buffer
        return x @ x + (1 if x[1] > 0 else 0) + (1 if x[2] > 0 else 0)

    for x in np.random.default_rng(0).normal(size=(20, 3)):
        f(x)
        assert state.argument is x and state.bag.owner is state.bag and state.bag == {"a": x[0]}
        assert state.times(2) == 2 * x[1] and state.curve == np.polynomial.Polynomial(x)
        assert (state.kept is state.buffer) == (x[0] > 0)


def test_an_error_carries_plain_values():
    def f(x):
        raise ValueError(x[0])

    with pytest.raises(ValueError) as caught:
        jitgrad.jit(f)(X)
    assert caught.value.args == (X[0],) and type(caught.value.args[0]) is np.float64
