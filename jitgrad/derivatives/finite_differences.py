"""Derivatives of one step that cannot be traced, such as a C extension or a simulator, by differences."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, overload

import numpy as np
import optree
from numpy.typing import NDArray

from jitgrad.derivatives.custom import custom_jvp
from jitgrad.frontend.functions import unhooked
from jitgrad.frontend.hosting import hosted
from jitgrad.frontend.trees import leaves_of, map_leaves, with_leaves
from jitgrad.tracer import Tracer
from jitgrad.tracer.convert import tracer_behind
from jitgrad.tracer.trace import current_trace, is_tracing

P = ParamSpec("P")
T = TypeVar("T")
Array = NDArray[Any]

_FACTOR, _TRIES = 16, 7  # by which the step is changed, and how often


def _stencil(at: Callable[[Array], Array], middle: Array, step: Array) -> tuple[Array, Array]:
    """A slope and its error of truncation: central, or to the one side on which the function is defined."""
    near, far = ((at(k * step), at(-k * step)) for k in (1, 2))
    short, long = (near[0] - near[1]) / (2 * step), (far[0] - far[1]) / (4 * step)
    slope, error = short + (short - long) / 3, abs(short - long) / 3
    for side, sign in enumerate((1, -1)):
        short, long = (near[side] - middle) / (sign * step), (far[side] - middle) / (2 * sign * step)
        is_open = ~np.isfinite(slope)
        slope, error = np.where(is_open, 2 * short - long, slope), np.where(is_open, abs(short - long), error)
    return slope, error


def _slope(at: Callable[[Array], Array], middle: Array, x: Array) -> Array:
    """That of `at(0)`, which is `middle`. The step follows the size of `x`, and then the errors seen."""
    eps = max(np.finfo(np.result_type(y, np.float16)).eps for y in (x, middle))
    step = np.asarray(eps**0.25 * np.where(x == 0, 1, abs(x)), x.dtype)
    best, least = np.full(middle.shape, np.nan, np.result_type(middle, x)), np.full(middle.shape, np.inf)
    last = step
    for _ in range(_TRIES):
        step = (x + step) - x  # one that is exact
        slope, truncation = _stencil(at, middle, step)
        rounding = 4 * eps * abs(middle) / step
        error = truncation + rounding
        # A long step can span whole features of the function, and then misjudges its own error.
        is_better = (error < least) | ((step < last) & (abs(slope - best) > 4 * (error + least)))
        last = step
        best, least = np.where(is_better, slope, best), np.where(is_better, error, least)
        is_done = least <= 16 * eps**0.5 * (abs(best) if x.shape else np.nanmax(abs(best), initial=0))
        if is_done.all() or (not is_better.any() and np.all(least <= 1e-3 * abs(best))):
            break
        is_too_short = rounding >= truncation if x.shape else np.max(rounding) >= np.max(truncation)
        # A number that is nearly zero by chance says nothing of the scale on which the function changes.
        is_lost = rounding >= abs(slope)
        longer = np.maximum(_FACTOR * step, eps**0.5 * (is_lost if x.shape else is_lost.all()))
        step = np.where(is_too_short, longer, step / _FACTOR).astype(x.dtype)
    return best


class _Differenced:
    """A function of flat arguments that gives a tree of arrays."""

    def __init__(self, function: Callable[..., Any], is_elementwise: bool) -> None:
        self.function, self.is_elementwise = function, is_elementwise

    def slopes(self, place: int, *args: Any) -> list[Array]:
        """In one argument, for each leaf of the result: its shape, then unless elementwise the argument's."""
        x, results = np.asarray(args[place]), [*map(np.asarray, optree.tree_leaves(self.function(*args)))]
        if x.dtype.kind == "c":
            raise TypeError(
                "finite_differences needs real arguments. Pass the real and imaginary parts apart"
            )

        def leaves_at(moved: Array) -> list[Array]:
            given = moved if isinstance(args[place], np.ndarray) else type(args[place])(moved)
            copies = [np.array(y) if isinstance(y, np.ndarray) else y for y in args]
            with (
                np.errstate(all="ignore"),
                contextlib.suppress(ArithmeticError, ValueError),
            ):  # outside its domain
                found = self.function(*copies[:place], given, *copies[place + 1 :])
                return [np.asarray(y) for y in optree.tree_leaves(found)]
            return [np.full(y.shape, np.nan) for y in results]

        with np.errstate(all="ignore"):
            if self.is_elementwise:
                x = np.broadcast_to(x, results[0].shape) if x.shape else x
                return [_slope(lambda h, n=n: leaves_at(x + h)[n], y, x) for n, y in enumerate(results)]  # type: ignore[misc]
            middle = np.concatenate([y.ravel() for y in results])
            matrix = np.empty((middle.size, x.size), np.result_type(middle, x))
            for k in range(x.size):
                unit = (np.arange(x.size) == k).reshape(x.shape)
                matrix[:, k] = _slope(
                    lambda h, unit=unit: np.concatenate([y.ravel() for y in leaves_at(x + h * unit)]),  # type: ignore[misc]
                    middle,
                    np.asarray(x.flat[k]),
                )
        rows = np.split(matrix, np.cumsum([y.size for y in results[:-1]], dtype=int))
        return [part.reshape(y.shape + x.shape) for part, y in zip(rows, results, strict=True)]


def _call(owner: object, function: Callable[..., Any], is_elementwise: bool, args: Sequence[Any]) -> Any:
    """`function(*args)`, called from the program, with differences as its rule."""
    trace, differenced = current_trace(), _Differenced(function, is_elementwise)
    places = [n for n, x in enumerate(args) if isinstance(x, Tracer) and trace.carries_gradient(x.node)]

    def with_values(values: Sequence[Any]) -> list[Any]:
        return [values[places.index(n)] if n in places else x for n, x in enumerate(args)]

    def rule(values: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
        results, structure = optree.tree_flatten(step(*values))
        totals = [np.zeros_like(y) for y in results]
        for place, tangent in zip(places, tangents, strict=True):
            slopes = _call(
                owner, functools.partial(differenced.slopes, place), is_elementwise, with_values(values)
            )
            for n, slope in enumerate(slopes):
                term = slope * tangent
                term = term if is_elementwise else np.sum(term, tuple(range(np.ndim(results[n]), term.ndim)))
                totals[n] = totals[n] + term.astype(totals[n].dtype)
        return structure.unflatten(results), structure.unflatten(totals)

    if not places:
        return hosted(function, args, owner)
    step = custom_jvp(lambda *values: hosted(function, with_values(values), owner))
    step.defjvp(rule)
    return step(*(args[n] for n in places))


@overload
def finite_differences(f: Callable[P, T], *, elementwise: bool = False) -> Callable[P, T]: ...
@overload
def finite_differences(*, elementwise: bool = False) -> Callable[[Callable[P, T]], Callable[P, T]]: ...
def finite_differences(f: Callable[..., Any] | None = None, *, elementwise: bool = False) -> Any:
    """`f`, called as it is from compiled code, with its derivatives estimated by differences.

    They cost at least four calls for each element of an argument that has a gradient. If `elementwise`, as a
    ufunc is, each element of the result depends only on those at its place, and one set of calls does.
    """
    if f is None:
        return functools.partial(finite_differences, elementwise=elementwise)
    if not callable(f):
        raise TypeError(f"expected a function to difference, not {type(f).__name__}")
    is_elementwise = elementwise or (isinstance(f, np.ufunc) and f.signature is None)

    @functools.wraps(f, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        if not is_tracing():
            return f(*args, **kwargs)
        plain, tree = unhooked(f), (args, kwargs)
        outline = map_leaves(lambda _: ..., tree)

        def flat(*leaves: Any) -> Any:
            given, named = with_leaves(outline, list(leaves))
            return plain(*given, **named)

        flat.__name__ = flat.__qualname__ = getattr(f, "__name__", type(f).__name__)
        return _call(plain, flat, is_elementwise, [tracer_behind(x) for x in leaves_of(tree)])

    return call
