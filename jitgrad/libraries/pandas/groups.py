"""`groupby` on a traced column, as sums into one slot for each group."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from jitgrad.libraries.pandas.columns import GROUPINGS, Column
from jitgrad.tracer import dispatch
from jitgrad.tracer.convert import asarray
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.stand_in import StandIn
from jitgrad.tracer.trace import callee

SUMMARIES = ("sum", "prod", "count", "mean", "var", "std", "min", "max", "first", "last")
_ONE_BY_ONE = ("median", "skew", "sem")
_RUNNING = ("cumsum", "cumprod", "cummax", "cummin", "ffill", "bfill")


class Groups(StandIn):
    """`grouped` is pandas' own grouping of the column's rows. Missing values are skipped, as there."""

    def __init__(self, column: Column, grouped: Any, labels: Any = None) -> None:
        self._column, self._grouped = column, grouped
        sizes, numbers = grouped.size(), grouped.ngroup()
        self._labels = sizes.index if labels is None else labels
        # Rows whose key is missing go to one more slot, which is then dropped.
        slots = np.append(np.flatnonzero(sizes), len(sizes))  # pandas does not number an empty group
        self._slots = asarray(slots[np.unique(numbers.fillna(len(sizes)), return_inverse=True)[1]])

    def original_class(self) -> type:
        return sys.modules["pandas"].api.typing.SeriesGroupBy

    def _folded(self, combine: np.ufunc, start: float, terms: Any) -> Any:
        totals: Any = asarray(np.full(len(self._labels) + 1, start, terms.dtype))
        combine.at(totals, self._slots, np.where(np.isnan(self._column.values), start, terms))
        return totals

    def _summary(self, name: Any) -> Any:
        values = self._column.values
        count = self._folded(np.add, 0, np.ones_like(values, int))
        if name in ("count", "sum"):
            return count if name == "count" else self._folded(np.add, 0, values)
        if name == "prod":
            return self._folded(np.multiply, 1, values)
        if name in ("first", "last"):
            pick, row = (np.minimum, len(values) - 1) if name == "first" else (np.maximum, 0)
            rows = self._folded(pick, row, asarray(np.arange(len(values))))
            return np.where(count > 0, values[rows], np.nan)
        if name in ("min", "max"):
            combine, start = (np.minimum, np.inf) if name == "min" else (np.maximum, -np.inf)
            return np.where(count > 0, self._folded(combine, start, values), np.nan)
        mean = self._folded(np.add, 0, values) / count.astype(values.dtype)
        if name == "mean":
            return mean
        squares = self._folded(np.add, 0, (values - mean[self._slots]) ** 2)
        variance = np.where(count > 1, squares / (count - 1).astype(values.dtype), np.nan)
        return variance if name == "var" else np.sqrt(variance)

    def _positions(self) -> list[Any]:
        slots = dispatch.concrete(self._slots)
        return [np.flatnonzero(slots == slot) for slot in range(len(self._labels))]

    def __iter__(self) -> Iterator[tuple[Any, Column]]:
        return zip(self._labels, (self._column.iloc[rows] for rows in self._positions()), strict=True)

    def _results(self, func: Any) -> list[Any]:
        """Of a function, or of a column's method of this name, for each group in turn."""
        call = operator.methodcaller(func) if isinstance(func, str) else callee(func)
        return [call(type(rows)(rows.values, rows._labels, label)) for label, rows in self]

    def agg(self, func: Any) -> Column:
        if isinstance(func, list | dict):
            raise TraceError("a traced column's groups give one summary at a time")
        values = self._summary(func)[:-1] if func in SUMMARIES else asarray(self._results(func))
        if values.ndim != 1:
            raise TraceError("this must give one number for each group. Use `transform` for whole columns")
        return type(self._column)(values, lambda: self._labels, self._column.name)

    aggregate = apply = agg

    def transform(self, name: Any) -> Column:
        if name not in SUMMARIES:
            values = asarray(np.full(len(self._column), np.nan))
            for rows, result in zip(self._positions(), self._results(name), strict=True):
                values[rows] = self._column.iloc[rows].matched(result)
            return self._column.holding(values)
        spread = self._summary(name)[self._slots]
        is_grouped = self._slots < len(self._labels)
        return self._column.holding(
            spread if is_grouped.all() else asarray(np.where(is_grouped, spread, np.nan))
        )

    def shift(self, periods: Any = 1) -> Column:
        return self._column.moved(self._grouped.shift(dispatch.concrete(periods)).rename(self._column.name))

    def diff(self, periods: Any = 1) -> Column:
        return self._column - self.shift(periods)

    def pct_change(self, periods: Any = 1) -> Column:
        return self._column / self.shift(periods) - 1

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _RUNNING:
            return functools.partial(self.transform, name)
        if name not in (*SUMMARIES, *_ONE_BY_ONE):
            raise TraceError(f"cannot trace `{name}` of a column's groups. Use `agg` or `transform`")
        return functools.partial(self.agg, name)


class Periods(Groups):
    """To fill in finer periods is no work on groups."""

    def __init__(self, column: Column, resampler: Any) -> None:
        sizes, self._resampler = resampler.size(), resampler
        periods = sys.modules["pandas"].Categorical(
            np.repeat(np.arange(len(sizes)), sizes), range(len(sizes))
        )
        super().__init__(column, column.places().groupby(periods, observed=False), sizes.index)

    def __getattr__(self, name: str) -> Any:
        if name not in ("ffill", "bfill", "nearest", "asfreq"):
            return super().__getattr__(name)
        return lambda *, limit=None: self._column.moved(
            getattr(self._resampler, name)(**{} if limit is None else {"limit": dispatch.concrete(limit)})
        )


def group(column: Column, by: Any, options: dict[str, Any]) -> Groups:
    return Groups(column, callee(column.places().groupby)(by, **options))


def resample(column: Column, rule: Any, **options: Any) -> Groups:
    """Periods as groups. pandas' own `resample` checks the arguments, and labels the empty periods too."""
    rule, options = dispatch.concrete((rule, options))
    if not column.index.is_monotonic_increasing:
        raise TraceError("a traced column is resampled in the order of its index. Call .sort_index() first")
    return Periods(column, column.places().resample(rule, **options))


GROUPINGS.update(groupby=lambda column, by=None, **options: group(column, by, options), resample=resample)
