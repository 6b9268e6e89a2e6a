"""Stand-ins for `numpy`, `math` and `jitgrad`, under which a generated program runs on dual numbers."""

import functools
import itertools
import math
import operator
import re
from types import SimpleNamespace

import numpy as np
from duals import (
    DIRECTIONS,
    SLOPE_FIELDS,
    Dual,
    Undecided,
    are_close,
    extreme,
    lifted,
    plain,
    rounding,
    smooth,
    stepped,
    summed,
)

SLOPES = {
    "sin": [np.cos],
    "cos": [lambda x: -np.sin(x)],
    "tanh": [lambda x: np.cosh(x) ** -2.0],
    "arctan": [lambda x: 1 / (1 + x * x)],
    "exp": [np.exp],
    "expm1": [np.exp],
    "log": [lambda x: 1 / x],
    "log1p": [lambda x: 1 / (1 + x)],
    "sqrt": [lambda x: 0.5 / np.sqrt(x)],
    "hypot": [lambda a, b: a / np.hypot(a, b), lambda a, b: b / np.hypot(a, b)],
    "power": [lambda a, b: b * a ** (b - 1), lambda a, b: np.log(a) * a**b],
}
MOVERS = [
    "roll", "flip", "take_along_axis", "moveaxis", "broadcast_to", "repeat", "tile", "diagonal",
    "tril", "triu", "pad", "expand_dims", "squeeze", "asfortranarray", "ascontiguousarray",
]  # fmt: skip


def _with_out(function):
    def ufunc(*operands, out=None, where=True):
        if out is None:
            return function(*operands)
        out[...] = _where(where, function(*operands), out)
        return out

    return ufunc


def _rearranged(function, parts):
    """For a function that picks from several arrays."""
    real = function([plain(x) for x in parts])
    if real.dtype.kind != "f":
        return real
    result = Dual.holding(real)
    result.records[...] = function([lifted(x).stored_as(real.dtype) for x in parts])
    return result


def _joiner(function):
    return lambda parts, *args: _rearranged(lambda xs: function(xs, *args), list(parts))


def _where(condition, a, b):
    return _rearranged(lambda xs: np.where(condition, *xs), [a, b])


def _pair_extreme(ufunc, fold):
    def function(a, b):
        result = Dual.holding(ufunc(plain(a), plain(b)))
        pair = np.stack(np.broadcast_arrays(*(lifted(x).stored_as(result.dtype) for x in (a, b))))
        result.records[...] = extreme(Dual(pair, result.dtype), (0,), fold).records
        return result

    return function


def _reduction(function):
    def reduce(x, axis=None, keepdims=False, initial=None):
        x = lifted(x)
        if initial is not None:
            flat = x.moved(np.ravel)
            assert axis is None
            x = _joiner(np.concatenate)([flat, Dual.holding(np.full(1, initial, x.dtype))], 0)
        axes = np.lib.array_utils.normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
        result = function(x, axes, math.prod(x.shape[a] for a in axes))
        return result.moved(lambda records: np.expand_dims(records, axes)) if keepdims else result

    return reduce


def _sum(x, axes, count):
    return summed(x, lambda field: np.sum(field, axes), count)


def _mean(x, axes, count):
    return _sum(x, axes, count) / x.dtype.type(count)


def _var(x, axes, count):
    deviation = x - _mean(x, axes, count).moved(lambda records: np.expand_dims(records, axes))
    return _mean(deviation * deviation, axes, count)


def _prod(x, axes, count):
    kept = [n for axis, n in enumerate(x.shape) if axis not in axes]
    rows = x.moved(lambda records: np.moveaxis(records, axes, range(len(axes))).reshape(count, *kept))
    product = functools.reduce(operator.mul, rows, Dual.holding(np.ones(kept, x.dtype)))
    return _sum(product[None], (0,), count)  # for the bound of a fold in any order


def _cumsum(x, axis):
    return summed(x, lambda field: np.cumsum(field, axis % x.ndim), x.shape[axis])


def _running(fold):
    """`fold` reduces the first axis."""

    def running(x, axis):
        rows = x.moved(lambda records: np.moveaxis(records, axis, 0))
        return _joiner(np.stack)([fold(rows[: k + 1]) for k in range(len(rows))], axis)

    return running


def _cumprod(x, axis):
    rows = x.moved(lambda records: np.moveaxis(records, axis, 0))
    products = _joiner(np.stack)(list(itertools.accumulate(rows, operator.mul)), axis)
    return _sum(products[None], (0,), len(rows))  # for the bound of a fold in any order


def _take(x, indices, axis):
    taken, picks = x.moved(lambda records: np.take(records, indices, axis)), indices.astype(float)
    if np.any((picks < -x.shape[axis]) | (picks >= x.shape[axis])):
        raise Undecided  # NumPy skips its check if the result is empty, and jitgrad does not
    return taken


def _diff(x, order, axis):
    leading = (slice(None),) * axis
    return x[*leading, 1:] - x[*leading, :-1]


def _windows(x, *args):
    return x.moved(lambda records: np.lib.stride_tricks.sliding_window_view(records, *args))


def _einsum(formula, *operands):
    if not all(np.isfinite(x.value).all() for x in operands):
        raise Undecided  # a contraction may sum a factor first, which changes what infinities make
    *given, kept = re.split(",|->", formula)
    letters = list(dict.fromkeys(kept + "".join(given)))

    def aligned(own, x):
        missing = [axis for axis, letter in enumerate(letters) if letter not in own]
        order = [own.index(letter) for letter in letters if letter in own]
        return x.moved(lambda records: np.expand_dims(records.transpose(order), missing))

    terms = operator.mul(*map(aligned, given, operands))
    return _reduction(_sum)(terms, tuple(range(len(kept), len(letters))))


def _scattered(shape, key, values):
    def fold(field):
        table = np.zeros(shape + field.shape[values.ndim :])
        np.add.at(table, key, field)
        return table

    return summed(values, fold, values.size)


def _add_at(table, key, values):
    shape = table[key].shape
    values = Dual(np.broadcast_to(lifted(values).stored_as(table.dtype), shape), table.dtype)
    both = _joiner(np.stack)([table, _scattered(table.shape, key, values)])
    magnitudes = _scattered(table.shape, key, abs(values)) + abs(table)
    table[...] = _sum(both, (0,), values.size)
    table.records["error"] += np.where(np.isfinite(table.value), magnitudes.error, 0)


def _bincount(keys, weights, minlength):
    return _scattered(np.bincount(keys, minlength=minlength).shape, keys, weights.astype(float))


def _matmul(a, b):
    a, b = lifted(a), lifted(b)
    if a.ndim > 1 and b.ndim > 1:
        a, b = a[..., None], b[..., None, :, :]
    terms = a[:, None] * b if a.ndim == 1 < b.ndim else a * b
    axis = terms.ndim - (1 if b.ndim == 1 else 2)
    return _sum(terms, (axis,), terms.shape[axis]).copy()


def _argsort(x, axis, kind="stable"):
    order = np.argsort(x.plain(), axis, kind)
    rows = np.moveaxis(np.take_along_axis(x.records, order, axis), axis, 0)
    if are_close(rows[1:], rows[:-1]).any():
        raise Undecided
    return order


def _sort(x, axis):
    """Equal elements share their slopes."""
    result = x.moved(lambda records: np.take_along_axis(records, _argsort(x, axis), axis))
    rows = np.moveaxis(result.records, axis, -1)
    starts = np.ones(rows.shape, bool)
    starts[..., 1:] = rows["value"][..., 1:] != rows["value"][..., :-1]
    ties = starts.cumsum().reshape(rows.shape) - 1
    sizes = np.bincount(ties.ravel())[ties][..., None]
    for name in SLOPE_FIELDS:
        totals = np.zeros((rows.size, DIRECTIONS))
        np.add.at(totals, ties, rows[name])
        rows[name] = totals[ties] / sizes
    rows["tangent_error"] += rounding(x.dtype) * (1 + sizes / 16) * rows["mass"]
    return result


def _position_of(function):
    def position(x, axis):
        found = function(x.plain(), axis, keepdims=True)
        if are_close(x.records, np.take_along_axis(x.records, found, axis)).any():
            raise Undecided
        return function(x.plain(), axis)

    return position


def _scan(step, carry, xs, reverse=False):
    rows = []
    for x in xs[::-1] if reverse else xs:
        carry, y = step(carry, x)
        rows.append(y.copy())
    return carry, _joiner(np.stack)(rows[::-1] if reverse else rows)


def _while_loop(test, body, value):
    while test(value):
        value = body(value)
    return value


def _stop_gradient(x):
    result = lifted(x).copy("K")
    result.weak = lifted(x).weak
    for name in SLOPE_FIELDS:
        result.records[name] = 0
    return result


def _numpy():
    def smoothly(name):
        return lambda *operands: smooth(getattr(np, name), SLOPES[name], operands)

    def moving(name):
        return lambda x, *args: lifted(x).moved(lambda records: getattr(np, name)(records, *args))

    def making(function):
        return lambda *args: Dual.holding(function(*map(plain, args)))

    def testing(function):
        return lambda x: stepped(function, lifted(x))

    ufuncs = {name: smoothly(name) for name in SLOPES} | {
        "add": lambda a, b: _strong(lifted(a) + b),
        "subtract": lambda a, b: _strong(lifted(a) - b),
        "multiply": lambda a, b: _strong(lifted(a) * b),
        "abs": lambda x: _strong(abs(lifted(x))),
        "maximum": _pair_extreme(np.maximum, np.max),
        "minimum": _pair_extreme(np.minimum, np.min),
    }
    reductions = {
        "sum": _sum,
        "mean": _mean,
        "var": _var,
        "prod": _prod,
        "nansum": lambda x, *rest: _sum(_where(stepped(np.isnan, x), 0.0, x), *rest),
        "max": lambda x, axes, _: extreme(x, axes, np.max),
        "min": lambda x, axes, _: extreme(x, axes, np.min),
    }
    module = SimpleNamespace(
        **{name: getattr(np, name) for name in dir(np) if name.startswith(("int", "uint", "float"))},
        **{name: _with_out(function) for name, function in ufuncs.items()},
        **{name: _reduction(function) for name, function in reductions.items()},
        **{name: moving(name) for name in MOVERS},
        **{name: making(getattr(np, name)) for name in ("zeros", "ones", "zeros_like")},
        **{name: _joiner(getattr(np, name)) for name in ("concatenate", "stack", "array")},
        **{name: testing(getattr(np, name)) for name in ("isfinite", "isnan")},
        **{name: _position_of(getattr(np, name)) for name in ("argmax", "argmin")},
        arange=np.arange,
        nonzero=np.nonzero,
        inf=np.inf,
        nan=np.nan,
        floor=lambda x: Dual.holding(stepped(np.floor, lifted(x))),
        where=_where,
        clip=lambda x, low, high: ufuncs["minimum"](ufuncs["maximum"](x, low), high),
        cumsum=_cumsum,
        cumprod=_cumprod,
        diff=_diff,
        take=_take,
        einsum=_einsum,
        lib=SimpleNamespace(stride_tricks=SimpleNamespace(sliding_window_view=_windows)),
        argsort=_argsort,
        sort=_sort,
        bincount=_bincount,
        dot=_matmul,
        outer=lambda a, b: a[:, None] * b,
    )
    module.add.at = _add_at
    module.maximum.accumulate = _running(lambda rows: extreme(rows, (0,), np.max))
    module.minimum.accumulate = _running(lambda rows: extreme(rows, (0,), np.min))
    return module


def _strong(x):
    return Dual(x.records, x.dtype)


def _on_python_floats(name):
    return lambda x: Dual(getattr(MODULES["np"], name)(lifted(x).astype(float)).records, float, weak=True)


Dual.__matmul__ = _matmul
MODULES = {
    "np": _numpy(),
    "math": SimpleNamespace(tanh=_on_python_floats("tanh"), atan=_on_python_floats("arctan")),
    "jitgrad": SimpleNamespace(
        scan=_scan,
        while_loop=_while_loop,
        cond=lambda test, first, second, *operands: (first if test else second)(*operands),
        vmap=lambda function: lambda xs: _joiner(np.stack)([function(x) for x in xs]),
        checkpoint=lambda function: function,
        stop_gradient=_stop_gradient,
    ),
}
