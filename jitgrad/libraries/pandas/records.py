"""Loops over groups, rows and lists of data frames, which are rolled as those over other records are."""

from __future__ import annotations

import operator
from collections.abc import Hashable
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy

from jitgrad.frontend.control import records
from jitgrad.frontend.control.sequences import LISTED
from jitgrad.guards.columns import TABLES
from jitgrad.guards.reads import current_guards
from jitgrad.ir.node import Node
from jitgrad.libraries.pandas.columns import Column
from jitgrad.libraries.pandas.dataframes import Frame
from jitgrad.libraries.pandas.frame_groups import Grouped
from jitgrad.tracer.deferred import forced
from jitgrad.tracer.flow import Inert
from jitgrad.tracer.stand_in import StandIn
from jitgrad.tracer.trace import callee, current_trace


def _entry(table: Any, name: str) -> Any:
    """A column of a frame as an array, or an item of a row. One of pandas' own dtypes stays a series."""
    found = table[name]
    is_array = isinstance(found, pd.Series | Column) and isinstance(found.dtype, np.dtype)
    return found.values if is_array else found


def _traced_entry(table: Any, name: str) -> Any:
    if current_guards().find(table) is None:
        return _entry(table, name)
    found = callee(operator.getitem)(table, name)
    return found.values if isinstance(found, Column) else found


def _refuse(*args: object, **kwargs: object) -> NoReturn:
    current_trace().flow.refuse("needs more of a group or a row than its numeric columns, one by one")


class _Row(StandIn, Inert):
    """The one at `index` of a column of series."""

    def __init__(self, tables: records.Column, index: Node) -> None:
        vars(self).update(_tables=tables, _index=index)

    def original_class(self) -> type:
        return pd.Series

    def __getitem__(self, name: Hashable) -> Any:
        if type(name) is not str:
            _refuse()
        return forced(self._tables.mapped(_entry, _traced_entry, name).at(self._index))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _refuse() if hasattr(self.original_class(), name) else self[name]

    plain_value = rebuild = __setattr__ = __setitem__ = __delitem__ = __array__ = _refuse
    __len__ = __iter__ = __contains__ = __bool__ = __eq__ = __ne__ = __hash__ = __repr__ = _refuse


class _Group(_Row):
    """The one at `index` of a column of frames."""

    def __init__(self, tables: records.Column, index: Node, names: list[str] | None = None) -> None:
        vars(self).update(_tables=tables, _index=index, _names=names)

    def original_class(self) -> type:
        return pd.DataFrame

    def __getitem__(self, name: Any) -> Any:
        if self._names is not None:
            _refuse()
        if type(name) is list and name:
            return _Group(self._tables, self._index, list(name))
        values = super().__getitem__(name)
        values.writeable = False
        return Column(values, _refuse, name, rows=self)

    def to_numpy(self, dtype: Any = None) -> Any:
        whole = _Group(self._tables, self._index)
        columns = [whole[name].to_numpy(dtype) for name in self._names or _refuse()]
        if len({x.dtype for x in columns}) > 1 and any(x.dtype.kind == "b" for x in columns):
            _refuse()  # pandas makes objects of those
        matrix: Any = np.stack(columns, 1)
        matrix.writeable = False
        return matrix

    values = property(to_numpy)

    def length(self) -> Any:
        return self._tables.mapped(len, callee(len)).at(self._index)


TABLES.update({pd.DataFrame: _Group, Frame: _Group, pd.Series: _Row})
LISTED.update([DataFrameGroupBy, Grouped, pd.DataFrame.iterrows, pd.DataFrame.itertuples])
