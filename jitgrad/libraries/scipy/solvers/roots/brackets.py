"""Roots of a function that changes sign between two points: Brent's method and bisection."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from jitgrad.ir.arithmetic import absolute, copysign, equal, minimum, not_equal, select
from jitgrad.ir.node import Node
from jitgrad.libraries.scipy.solvers.callbacks import Callback, State, repeat
from jitgrad.libraries.scipy.solvers.vectors import TRUE, ZERO, either, first_code

CONVERGED, UNFINISHED, SAME_SIGNS, NOT_A_NUMBER, FLAT = range(5)
_HALVINGS = 64


class Search(NamedTuple):
    x: Node
    status: Node
    iterations: Node
    calls: Node


def _is_nan(x: Node) -> Node:
    return not_equal(x, x)


def _opposite(a: Node, b: Node) -> Node:
    return ((a < 0) & (b > 0)) | ((a > 0) & (b < 0))


def _search(f: Callback, a: Node, b: Node, run: Callable[[Node, Node], State]) -> Search:
    """`run(f(a), f(b))` gives `x`, its value `fx`, the `count` of steps and the `calls` in them."""
    fa, fb = f(a), f(b)
    end, is_bracket = run(fa, fb), _opposite(fa, fb)
    status = first_code(
        (_is_nan(fa) | _is_nan(fb) | _is_nan(end.fx), NOT_A_NUMBER),
        (~is_bracket & not_equal(fa, 0) & not_equal(fb, 0), SAME_SIGNS),
        (end.going, UNFINISHED),
    )
    x = select(is_bracket, end.x, select(equal(fa, 0) | _is_nan(fa), a, b))
    return Search(x, status, end.count, end.calls + 2)


class _Point(NamedTuple):
    x: Node
    f: Node


def _interpolated(best: _Point, before: _Point, opposite: _Point) -> Node:
    """How far from `best` the zero is, if `x` is a polynomial in `f` through those points that differ."""

    def rise(p: _Point, q: _Point) -> Node:
        return (q.x - p.x) / (q.f - p.f)

    bend = (rise(before, opposite) - rise(best, before)) / (opposite.f - best.f)
    return best.f * (select(equal(before.x, opposite.x), 0, before.f * bend) - rise(best, before))


def brent(f: Callback, a: Node, b: Node, xtol: Node, rtol: Node, most: int) -> Search:
    """R. P. Brent, Algorithms for Minimization without Derivatives (1973), chapter 4.

    The root is always between `best` and `opposite`. An interpolated step is taken if it stays within three
    quarters of that bracket and is under half the step before last. Any other step halves the bracket.
    """

    def resolution(x: Node) -> Node:
        return (xtol + rtol * absolute(x)) / 2

    def arranged(new: _Point, before: _Point, opposite: _Point) -> dict[str, Node]:
        is_better = absolute(opposite.f) < absolute(new.f)
        x, fx, *others = either(is_better, (*opposite, *new, *new), (*new, *before, *opposite))
        state = dict(zip(("before", "f_before", "opposite", "f_opposite"), others, strict=True))
        is_open = (absolute(fx) > 0) & (absolute(state["opposite"] - x) >= 2 * resolution(x))
        return state | {"going": is_open, "x": x, "fx": fx, "latest": new.x}

    def step(s: State) -> dict[str, Node]:
        best, before = _Point(s.x, s.fx), _Point(s.before, s.f_before)
        opposite, least = _Point(s.opposite, s.f_opposite), resolution(s.x)
        guess, middle = _interpolated(best, before, opposite), (s.opposite - s.x) / 2
        reach = minimum(3 * absolute(middle) - least, s.older) / 2
        is_fast = (absolute(guess) < reach) & (s.older > least) & (absolute(best.f) < absolute(before.f))
        move = select(is_fast, guess, middle)
        x = s.x + select(absolute(move) > least, move, copysign(least, middle))
        new = _Point(x, f(x))
        has_crossed = _opposite(new.f, best.f)
        lengths = (select(is_fast, s.newer, absolute(move)), absolute(move))
        older, newer = either(has_crossed, [absolute(x - s.x)] * 2, lengths)
        after = arranged(new, best, _Point(*either(has_crossed, best, opposite)))
        return after | {"older": older, "newer": newer, "calls": s.calls + 1}

    def run(fa: Node, fb: Node) -> State:
        first, width = arranged(_Point(b, fb), _Point(a, fa), _Point(a, fa)), absolute(b - a)
        going = first.pop("going") & _opposite(fa, fb)
        end = f.repeat(step, most, going, (), older=width, newer=width, calls=ZERO, **first)
        # SciPy counts the test that ends the search as one more iteration.
        is_cut = _opposite(fa, fb) & (end.calls >= most)
        count = select(_opposite(fa, fb), minimum(end.calls + 1, most), 0)
        return State(
            going=is_cut, x=select(is_cut, end.latest, end.x), fx=end.fx, count=count, calls=end.calls
        )

    return _search(f, a, b, run)


def bisection(f: Callback, a: Node, b: Node, xtol: Node, rtol: Node, most: int) -> Search:
    def run(fa: Node, fb: Node) -> State:
        def step(s: State) -> dict[str, Node]:
            width = s.width / 2
            middle = s.near + width
            value = f(middle)
            is_done = equal(value, 0) | _is_nan(value) | (absolute(width) < xtol + rtol * absolute(middle))
            near = select(_opposite(value, fa), s.near, middle)
            x = select(is_done, middle, near)
            return {
                "going": ~is_done,
                "x": x,
                "fx": value,
                "near": near,
                "width": width,
                "count": s.count + 1,
            }

        end = f.repeat(step, most, _opposite(fa, fb), x=a, fx=fa, near=a, width=b - a, count=ZERO)
        return State(**vars(end), calls=end.count)

    return _search(f, a, b, run)


def narrowed(
    is_past: Callable[[Node], Node], low: Node, high: Node, wanted: Node = TRUE
) -> tuple[Node, Node]:
    """Neighbouring points between `low` and `high` at which `is_past` turns true, for each element."""

    def step(s: State) -> dict[str, Node]:
        middle = s.low + (s.high - s.low) / 2
        past = is_past(middle)
        return {"low": select(past, s.low, middle), "high": select(past, middle, s.high)}

    end = repeat(step, _HALVINGS, wanted, low=low, high=high)
    return end.low, end.high
