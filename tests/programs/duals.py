"""Arrays of dual numbers with running error bounds. They share no code with jitgrad.

Each element is one record, so NumPy's own indexing gives views and writes their meaning. The bounds say how
far two right answers can be apart: zero for exact work, and infinite where nothing is known.
"""

import functools
import operator

import numpy as np

DIRECTIONS = 3
# `mass` sums the magnitudes of the chain rule's paths, so it bounds the rounding of either mode.
# `live` is positive where some path is not masked.
SLOPE_FIELDS = ("tangent", "tangent_error", "mass", "live")
RECORD = np.dtype([("value", float), ("error", float), *((x, float, DIRECTIONS) for x in SLOPE_FIELDS)])
ULPS = 8  # that one operation may be off by


class Undecided(Exception):
    """A discrete choice hangs on rounding, so the program has no one right answer on this data."""


def rounding(dtype):
    return ULPS * float(np.finfo(dtype).eps)


def is_round(values):
    """Whether sums and products of these are exact in any order, even in float32."""
    return (np.abs(values) < 1 << 12) & (np.rint(values * 64) == values * 64)


def distance(a, b):
    gap = np.abs(a - b)
    return np.where((a == b) | ((a != a) & (b != b)), 0, np.where(gap != gap, np.inf, gap))


class Dual:
    """A float array or scalar. A `weak` one stands for a Python float."""

    __array_ufunc__ = None

    def __init__(self, records, dtype, weak=False):
        self.records, self.dtype, self.weak = np.asarray(records), np.dtype(dtype), weak
        self.shape, self.ndim, self.size = self.records.shape, self.records.ndim, self.records.size

    @classmethod
    def holding(cls, plain):
        """An exact constant, in the layout of `plain`."""
        dtype = np.asarray(plain).dtype
        records = np.zeros_like(plain, RECORD)
        records["value"] = plain
        return cls(records, dtype, type(plain) is float)

    def plain(self):
        return float(self.value) if self.weak else self.value.astype(self.dtype)[()]

    value = property(lambda self: self.records["value"])
    error = property(lambda self: self.records["error"])
    T = property(lambda self: self.transpose())

    def moved(self, move):
        records = np.asarray(move(self.records))
        return Dual(records if records.ndim else records.copy(), self.dtype)

    def astype(self, dtype):
        if np.dtype(dtype).kind != "f":
            if not np.all(np.abs(self.value) < 1e9):
                raise Undecided
            return stepped(np.trunc, self).astype(dtype)
        return smooth(lambda x: np.asarray(x).astype(dtype), [lambda x: 1.0], [self], exact=True)

    def stored_as(self, dtype):
        return (self if self.dtype == dtype else self.astype(dtype)).records

    def __getitem__(self, key):
        return self.moved(lambda records: records[key])

    def __setitem__(self, key, value):
        self.records[key] = lifted(value).stored_as(self.dtype).copy()

    def __len__(self):
        return len(self.records)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __neg__(self):
        return smooth(operator.neg, [lambda x: -1.0], [self], exact=True)

    def __abs__(self):
        return smooth(abs, [np.sign], [self], exact=True)

    def __pow__(self, n):
        return smooth(lambda x: x**n, [lambda x: n * x ** (n - 1)], [self])


def lifted(x):
    """Plain floats may come from one rounded operation, such as `0.1 * i`."""
    if isinstance(x, Dual):
        return x
    result = Dual.holding(x)
    if result.dtype.kind == "f":
        is_exact = is_round(result.value) | ~np.isfinite(result.value)
        result.records["error"] = np.where(is_exact, 0, rounding(result.dtype) * np.abs(result.value))
    return result


def plain(x):
    return x.plain() if isinstance(x, Dual) else x


def _set_error(result, inherited, rounded):
    """Adds the operation's own rounding, where the result is finite and not near overflow."""
    size = np.abs(result.value)
    error = inherited + np.where(np.isfinite(size), rounded, 0)
    is_lost = np.isfinite(size) & ((size > 1e18) | (error > 0.05 * (1 + size)))
    result.records["error"] = np.where(is_lost | (error != error), np.inf, error)


def smooth(function, slopes, operands, exact=False):
    """Applies an elementwise function. Errors are carried by evaluating it at both ends of each bound."""
    result = Dual.holding(function(*map(plain, operands)))
    operands = [lifted(x) for x in operands]
    values, unit = [x.value for x in operands], rounding(result.dtype)
    nudged = [
        [*values[:place], x.value + sign * x.error, *values[place + 1 :]]
        for place, x in enumerate(operands)
        if x.error.any()
        for sign in (-1, 1)
    ]

    def spread(f):
        middle = f(*values)
        return middle, sum(distance(f(*others), middle) for others in nudged)

    inherited = spread(function)[1] + sum(np.where(np.isinf(x.error), np.inf, 0) for x in operands)
    rounded = unit * np.abs(result.value) + np.finfo(result.dtype).tiny
    if exact:
        are_round = (is_round(x.value) & (x.error == 0) for x in (*operands, result))
        rounded = np.where(functools.reduce(operator.and_, are_round), 0, rounded)
    if function is operator.mul:  # all that there is, if both factors are zero
        inherited = inherited + operands[0].error * operands[1].error
    if function is operator.truediv:  # a zero's sign may depend on the order of a sum
        inherited = np.where(np.abs(values[1]) <= 2 * operands[1].error, np.inf, inherited)
    _set_error(result, inherited, rounded)

    is_finite = functools.reduce(operator.and_, (np.isfinite(x.value) for x in (*operands, result)))
    for x, slope in zip(operands, slopes, strict=True):
        if x.records["live"].any():
            middle, error = spread(slope)
            error = error + unit * np.abs(middle) + 1e-30
            if function not in (operator.add, operator.sub):
                error = np.where(is_finite & np.isfinite(result.error), error, np.inf)
            _chain(result, x, middle, error)
    return result


def _chain(result, x, slope, slope_error):
    slope, slope_error = np.asarray(slope)[..., None], np.asarray(slope_error)[..., None]
    tangent, error, mass, live = (x.records[name] for name in SLOPE_FIELDS)
    mass_now = np.abs(slope) * mass
    error = np.where(mass_now < 1e18, (np.abs(slope) + slope_error) * error + slope_error * mass, np.inf)
    for name, term in zip(SLOPE_FIELDS, (slope * tangent, error, mass_now, 1.0), strict=True):
        result.records[name] += np.where(live > 0, term, 0)


_JITTER = np.random.default_rng(0)


def summed(x, fold, terms):
    """Applies `fold`, which adds up to `terms` elements along leading axes, in any order."""
    result = Dual.holding(fold(np.asarray(x.plain())).astype(x.dtype))
    unit, magnitude = rounding(x.dtype) * (1 + terms / 16), fold(np.abs(x.value))
    is_exact = (fold(1.0 - is_round(x.value) + x.error) == 0) & (magnitude < 1 << 16)
    # No two sums get equal bounds, so that `are_close` never takes them for one computation.
    rounded = unit * magnitude * (1 + 1e-3 * _JITTER.random(result.shape))
    _set_error(result, fold(x.error), np.where(is_exact, 0, rounded))
    for name in SLOPE_FIELDS:
        result.records[name] = fold(x.records[name])
    result.records["tangent_error"] += unit * result.records["mass"]
    return result


def are_close(a, b):
    """Where rounding could change the order of two record arrays. Equal bounds mean equal computations."""
    slack = a["error"] + b["error"]
    same = (a["value"] == b["value"]) & (a["error"] == b["error"])
    return np.isinf(slack) | ((np.abs(a["value"] - b["value"]) <= slack) & ~same)


def compared(relation, a, b):
    if np.any(are_close(lifted(a).records, lifted(b).records)):
        raise Undecided
    return relation(plain(a), plain(b))


def stepped(function, x):
    """The plain result of a function that is constant between its jumps."""
    if (
        np.isinf(x.error).any()
        or distance(function(x.value - x.error) * 1.0, function(x.value + x.error) * 1.0).any()
    ):
        raise Undecided
    return function(x.plain())


def extreme(x, axes, fold):
    """`fold` is `np.max` or `np.min`. Ties share the slope, and what is beaten is masked."""
    result = Dual.holding(fold(x.plain(), axes))
    best = fold(x.value, axes, keepdims=True)
    chosen = x.value == best
    leader = np.zeros(best.shape, RECORD)
    leader["value"], leader["error"] = best, np.where(chosen, x.error, 0).max(axes, keepdims=True)
    rivals = are_close(x.records, leader)
    result.records["error"] = np.where(chosen | rivals, x.error, 0).max(axes)
    share = 1 / np.maximum(chosen.sum(axes, keepdims=True), 1)
    is_unclear = rivals.any(axes, keepdims=True) | np.isnan(best)
    terms = Dual(np.zeros(x.shape, RECORD), x.dtype)
    _chain(terms, x, share, np.where(is_unclear, np.inf, rounding(x.dtype) * share))
    for name in SLOPE_FIELDS:
        result.records[name] = np.where((chosen | is_unclear)[..., None], terms.records[name], 0).sum(axes)
    return result


ARITHMETIC = {
    "add": [lambda a, b: 1.0, lambda a, b: 1.0],
    "sub": [lambda a, b: 1.0, lambda a, b: -1.0],
    "mul": [lambda a, b: b, lambda a, b: a],
    "truediv": [lambda a, b: 1 / b, lambda a, b: -a / b / b],
}


def _define_arithmetic(name, slopes):
    def forward(a, b):
        return smooth(getattr(operator, name), slopes, [a, b], exact=name != "truediv")

    def in_place(a, b):
        if not a.ndim:
            return forward(a, b)
        a[...] = forward(a, b)
        return a

    setattr(Dual, f"__{name}__", forward)
    setattr(Dual, f"__r{name}__", lambda a, b: forward(b, a))
    setattr(Dual, f"__i{name}__", in_place)


def _mover(name):
    return lambda x, *args: x.moved(operator.methodcaller(name, *args))


for _name, _slopes in ARITHMETIC.items():
    _define_arithmetic(_name, _slopes)
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Dual, f"__{_name}__", lambda a, b, name=_name: compared(getattr(operator, name), a, b))
for _name in ("copy", "ravel", "flatten", "reshape", "transpose", "swapaxes"):
    setattr(Dual, _name, _mover(_name))
