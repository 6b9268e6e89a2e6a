"""`groupby` on a traced column, as sums into one slot for each group."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from jitgrad.capture import calls, dispatch
from jitgrad.capture.convert import asarray
from jitgrad.capture.errors import TraceError

if TYPE_CHECKING:
    from jitgrad.capture.columns import Column

SUMMARIES = ("sum", "prod", "count", "mean", "var", "std", "min", "max", "first", "last")


class Groups:
    """`grouped` is pandas' own grouping of the column's rows. Missing values are skipped, as there."""

    def __init__(self, column: Column, grouped: Any, labels: Any = None) -> None:
        self._column, self._grouped = column, grouped
        sizes, numbers = grouped.size(), grouped.ngroup()
        self._labels = sizes.index if labels is None else labels
        # Rows whose key is missing go to one more slot, which is then dropped.
        slots = np.append(np.flatnonzero(sizes), len(sizes))  # pandas does not number an empty group
        self._slots = asarray(slots[np.unique(numbers.fillna(len(sizes)), return_inverse=True)[1]])

    def __original_class__(self) -> type:
        return sys.modules["pandas"].api.typing.SeriesGroupBy

    def _folded(self, combine: np.ufunc, start: float, terms: Any) -> Any:
        totals: Any = asarray(np.full(len(self._labels) + 1, start, terms.dtype))
        combine.at(totals, self._slots, np.where(np.isnan(self._column.values), start, terms))
        return totals

    def _summary(self, name: Any) -> Any:
        if name not in SUMMARIES:
            raise TraceError(f"a traced column's groups have {', '.join(SUMMARIES)}, but not {name!r}")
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

    def agg(self, name: str) -> Column:
        labels = self._labels
        return type(self._column)(self._summary(name)[:-1], lambda: labels, self._column.name)

    def transform(self, name: str) -> Column:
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
        return functools.partial(self.agg, name)


def group(column: Column, by: Any, options: dict[str, Any]) -> Groups:
    return Groups(column, calls.callee(column.places().groupby)(by, **options))


def resample(column: Column, rule: Any, **options: Any) -> Groups:
    """Periods as groups. pandas' own `resample` checks the arguments, and labels the empty periods too."""
    rule, options = dispatch.concrete((rule, options))
    if not column.index.is_monotonic_increasing:
        raise TraceError("a traced column is resampled in the order of its index. Call .sort_index() first")
    sizes = column.places().resample(rule, **options).size()
    periods = sys.modules["pandas"].Categorical(np.repeat(np.arange(len(sizes)), sizes), range(len(sizes)))
    return Groups(column, column.places().groupby(periods, observed=False), sizes.index)
