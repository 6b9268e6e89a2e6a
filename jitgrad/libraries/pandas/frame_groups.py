"""`groupby` on a traced data frame, which groups its columns one by one."""

from __future__ import annotations

from typing import Any

from jitgrad.libraries.pandas import frame_methods, groups
from jitgrad.libraries.pandas.columns import is_series
from jitgrad.libraries.pandas.dataframes import Frame, for_pandas
from jitgrad.tracer.errors import TraceError
from jitgrad.tracer.trace import callee


class Grouped:
    def __init__(self, frame: Frame, by: Any, options: dict[str, Any]) -> None:
        if not options.get("as_index", True):
            raise TraceError("cannot trace `as_index=False`. Call .reset_index() on the result instead")
        given = by if isinstance(by, list) else [by]
        keys = [frame[x] if isinstance(x, str) else x for x in given]
        self._frame, self._by, self._options = frame, keys if isinstance(by, list) else keys[0], options
        self._names = [x for x in given if isinstance(x, str)]

    def __getitem__(self, name: Any) -> Any:
        if isinstance(name, list):
            return frame_methods.ByColumn([self[x] for x in name], self._frame.plain[name].columns)
        column = self._frame[name]
        if is_series(column):
            return callee(column.groupby)(self._by, **self._options)
        return groups.group(column, self._by, self._options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._frame.plain:
            return self[name]
        if name not in groups.SUMMARIES:
            raise TraceError(f"cannot trace `{name}` of these groups. Pick a column of them first")
        return getattr(self[[x for x in self._frame if x not in self._names]], name)

    def __iter__(self) -> Any:
        grouped = self._frame.plain.groupby(for_pandas(self._by), **self._options)
        return ((key, self._frame.rows(rows)) for key, rows in grouped)


Frame.METHODS["groupby"] = lambda frame, by=None, **options: Grouped(frame, by, options)
