"""`rolling` and `ewm` on a traced column. Missing values are skipped, as in pandas."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jitgrad.ir.loops.builder import Loop
from jitgrad.libraries.pandas.columns import Column
from jitgrad.tracer import dispatch
from jitgrad.tracer.array import Tracer
from jitgrad.tracer.convert import as_node, asarray
from jitgrad.tracer.errors import TraceError, Unsupported
from jitgrad.tracer.trace import callee, check, current_trace

_SUMMARIES = ("sum", "mean", "median", "min", "max", "var", "std")


class Rolling:
    def __init__(
        self, column: Column, window: Any, min_periods: Any = None, center: bool = False, win_type: Any = None
    ) -> None:
        window, min_periods = dispatch.concrete((window, min_periods))
        if (
            not isinstance(window, int | np.integer)
            or not 0 <= (min_periods or 0) <= window > 0
            or column.empty
            or win_type is not None
        ):
            raise Unsupported("its window must be a number of rows, and no less than min_periods")
        after = (window - 1) // 2 if center else 0
        self._reach = window - 1 - after, after
        padded = np.pad(asarray(column.values, float), self._reach, constant_values=np.nan)
        self._windows = sliding_window_view(
            np.where(np.isinf(padded), np.nan, padded), operator.index(window)
        )
        self._column, self._least = column, window if min_periods is None else min_periods

    def _shown(self, values: Any) -> Column:
        is_enough = np.sum(~np.isnan(self._windows), axis=1) >= self._least
        return self._column.holding(asarray(np.where(is_enough, values, np.nan)))

    def _summary(self, name: str, *args: Any, **options: Any) -> Column:
        spread = {"ddof": options.pop("ddof", 1)} if name in ("var", "std") else {}
        if name not in _SUMMARIES or args or options:
            raise TraceError(
                f"a traced column's windows have plain {', '.join(_SUMMARIES)}, but not {name!r}"
            )
        return self._shown(getattr(np, f"nan{name}")(self._windows, axis=1, **spread))

    def quantile(self, q: Any) -> Column:
        return self._shown(np.nanquantile(self._windows, q, axis=1))

    def apply(self, func: Any, raw: bool = False, *, args: Any = ()) -> Column:
        column, (before, after) = self._column, self._reach
        counts = dispatch.concrete(np.sum(~np.isnan(self._windows), axis=1))
        rows = (column.iloc[max(k - before, 0) : k + after + 1] for k in range(len(column)))
        results = [
            callee(func)(x.values if raw else x, *args) if count >= self._least else np.nan
            for x, count in zip(rows, counts, strict=True)
        ]
        return column.holding(asarray(results, float))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return functools.partial(self._summary, name)


class Exponential:
    def __init__(
        self,
        column: Column,
        com: Any = None,
        span: Any = None,
        halflife: Any = None,
        alpha: Any = None,
        min_periods: Any = 0,
        adjust: bool = True,
        ignore_na: bool = False,
    ) -> None:
        if sum(x is not None for x in (com, span, halflife, alpha)) != 1:
            raise ValueError("Must pass exactly one of comass, span, halflife, or alpha")
        if halflife is not None:
            alpha = -np.expm1(-np.log(2) / halflife)
        elif alpha is None:
            alpha = 1 / (1 + com) if span is None else 2 / (1 + span)
        self._alpha: Any = asarray(alpha, float)
        check(
            as_node(~((self._alpha > 0) & (self._alpha <= 1))),
            lambda _: ValueError("alpha must be in (0, 1]"),
        )
        self._column, self._least, self._adjust, self._ignore_na = column, min_periods, adjust, ignore_na
        self._values = asarray(column.values, float)
        self._is_seen: Any = np.isfinite(self._values)
        is_gap = ~self._is_seen & (self._is_seen.cumsum() > 0)
        if not (adjust or ignore_na) and current_trace().rarely(as_node((self._alpha == 0.5) & is_gap.any())):
            raise Unsupported("pandas weights gaps differently where alpha is exactly 0.5")

    def _moments(self) -> list[Any]:
        """After each row: the weighted mean and variance, and the sum of the squared shares of the rows."""
        loop = Loop(len(self._values), len(self._values))
        carries = [loop.carry(as_node(0.0)) for _ in range(4)]
        mean, variance, squares, weight = map(Tracer, carries)
        is_seen = Tracer(loop.slice(self._is_seen.node))
        gap = Tracer(loop.slice(as_node(np.where(self._is_seen, self._values, 0)))) - mean
        weight = weight * np.where(is_seen | (not self._ignore_na), 1 - self._alpha, 1)
        new = 1.0 if self._adjust else self._alpha
        share = np.where(is_seen, new / (weight + new), 0)
        after = [
            mean + share * gap,
            (1 - share) * (variance + share * gap**2),
            (1 - share) ** 2 * squares + share**2,
            np.where(is_seen, weight + new if self._adjust else 1, weight),
        ]
        loop.next.update(zip(carries, map(as_node, after), strict=True))
        loop.rows += [loop.next[carry] for carry in carries[:3]]
        stacks = loop.close().stacks
        return [Tracer(stacks[row]) for row in loop.rows]

    def _shown(self, values: Any) -> Column:
        is_enough = self._is_seen.cumsum() >= max(self._least or 0, 1)
        return self._column.holding(asarray(np.where(is_enough, values, np.nan)))

    def mean(self) -> Column:
        return self._shown(self._moments()[0])

    def var(self, bias: bool = False) -> Column:
        _, variance, squares = self._moments()
        return self._shown(variance if bias else np.where(squares < 1, variance / (1 - squares), np.nan))

    def std(self, bias: bool = False) -> Any:
        return np.sqrt(self.var(bias))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise TraceError(f"a traced column's `ewm` has mean, var and std, but not {name!r}")
