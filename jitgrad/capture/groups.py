"""`groupby` on a traced column, as sums into one slot for each group."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from jitgrad.capture import calls
from jitgrad.capture.convert import asarray
from jitgrad.capture.errors import TraceError

if TYPE_CHECKING:
    from jitgrad.capture.columns import Column

_SUMMARIES = ("sum", "count", "mean", "var", "std", "min", "max")


class Groups:
    """`grouped` is pandas' own grouping of the column's rows. Missing values are skipped, as there."""

    def __init__(self, column: Column, grouped: Any) -> None:
        self._column, self._labels = column, grouped.size().index
        # Rows whose key is missing go to one more slot, which is then dropped.
        self._slots = asarray(grouped.ngroup().fillna(len(self._labels)).to_numpy(int))

    def __original_class__(self) -> type:
        return sys.modules["pandas"].api.typing.SeriesGroupBy

    def _folded(self, combine: np.ufunc, start: float, terms: Any) -> Any:
        totals: Any = asarray(np.full(len(self._labels) + 1, start, terms.dtype))
        combine.at(totals, self._slots, np.where(np.isnan(self._column.values), start, terms))
        return totals

    def _summary(self, name: Any) -> Any:
        if name not in _SUMMARIES:
            raise TraceError(f"a traced column's groups have {', '.join(_SUMMARIES)}, but not {name!r}")
        values = self._column.values
        count = self._folded(np.add, 0, np.ones_like(values, int))
        if name in ("count", "sum"):
            return count if name == "count" else self._folded(np.add, 0, values)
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

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return functools.partial(self.agg, name)


def group(column: Column, by: Any, options: dict[str, Any]) -> Groups:
    rows = sys.modules["pandas"].Series(0, index=column.index)
    return Groups(column, calls.callee(rows.groupby)(by, **options))
