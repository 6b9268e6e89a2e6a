"""pandas' own methods on plain data. They run once, in the trace, under a guard on what they read."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from jitgrad.frontend.untraced import open_barrier, sees_outside
from jitgrad.guards.reach import Reach
from jitgrad.guards.reads import current_guards
from jitgrad.guards.side_effects import has_writes
from jitgrad.libraries.pandas.columns import as_column, is_frame, is_numeric_series, is_series
from jitgrad.tracer.containers import nested_leaves
from jitgrad.tracer.dispatch import lift
from jitgrad.tracer.kinds import class_module

# These give a new object that depends on nothing but their operands, unless they are told `inplace`.
_PURE = """
    DataFrame Series Index Categorical concat merge crosstab cut qcut get_dummies factorize unique isna
    notna to_numeric __getitem__ get xs loc iloc head tail take filter copy astype assign drop
    drop_duplicates dropna fillna ffill bfill interpolate rename reindex reset_index set_index sort_index
    sort_values select_dtypes groupby get_group ngroup cumcount rolling expanding ewm pivot pivot_table melt
    stack unstack join agg aggregate transform map replace where mask isin between eq ne clip abs round
    shift diff pct_change rank cumsum cumprod cummax cummin sum prod mean median std var sem min max idxmin
    idxmax quantile count size first last nunique value_counts any all cov corr dot add sub mul div iterrows
    itertuples items keys to_numpy to_list tolist to_dict to_frame to_records
"""
_PURE_NAMES = frozenset(_PURE.split())


def _is_table(value: Any) -> bool:
    return is_frame(value) or is_series(value)


def _same_table(table: Any, before: Any) -> bool:
    labels = [(x.index.names, x.columns.names if x.ndim == 2 else x.name) for x in (table, before)]
    return bool(labels[0] == labels[1] and before.equals(table))


def guard_contents(value: Any) -> bool:
    """Guard all that is in a frame or series from outside, or behind its `.loc`, and say whether that worked.

    It does not for one that changes between calls, whose data would make a new program each time.
    """
    guards = current_guards()
    external = guards.externals.get(id(value))
    is_indexer = class_module(type(value)) == "pandas.core.indexing"
    if external is None:
        return False
    table = value.obj if is_indexer else value
    if not _is_table(table) or (has_writes(guards) and Reach(guards, [table]).held_back):
        return False
    if guards.trace.unreplayable:
        guards.wholly_guarded |= {id(value), id(table)}
        return True
    history, path = guards.history, (external.ref.path, "contents")
    if path not in history.numbers:
        history.numbers[path] = table.copy()
    if path in history.varying or not _same_table(table, history.numbers[path]):
        history.varying |= {path}
        return False
    guards.wholly_guarded |= {id(value), id(table)}
    name = f"{external.ref.name}.obj" if is_indexer else external.ref.name
    guards.prologue.require(
        guards.prologue.call(_same_table, name, guards.prologue.constant(history.numbers[path]))
    )
    return True


def is_guarded(value: Any) -> bool:
    """Whether pandas may read `value` in a trace that is replayed."""
    return guard_index(value) or guard_contents(value) or not sees_outside([value])


def require_guarded(operands: Sequence[object], name: str) -> None:
    """Before pandas' own code reads them."""
    if not all(is_guarded(x) for x in nested_leaves(list(operands)) if not callable(x)):
        open_barrier(operands, name, f"it gives {name} data that cannot be guarded").close()


def _same_labels(index: Any, before: Any, names: list[Any]) -> bool:
    """Only the names of an index can change in place."""
    is_same = index is before or (bool(index.identical(before)) and index.dtype == before.dtype)
    return is_same and ([index.name] if index.nlevels == 1 else list(index.names)) == names


def require_labels(expression: str, index: Any) -> None:
    prologue = current_guards().prologue
    prologue.require(
        prologue.call(_same_labels, expression, *map(prologue.constant, (index, [*index.names])))
    )


def guard_index(value: Any) -> bool:
    """Guard an index, whose labels cannot change, and say whether it is one."""
    guards = current_guards()
    if not isinstance(value, sys.modules["pandas"].Index):
        return False
    if (external := guards.externals.get(id(value))) is not None and id(value) not in guards.wholly_guarded:
        require_labels(external.ref.name, value)
        guards.wholly_guarded.add(id(value))
    return True


def is_pure_call(function: Any, operands: Iterable[Any], kwargs: dict[str, Any]) -> bool:
    """Whether a function of pandas only reads its operands, and calls none of the user's code."""
    is_known = getattr(function, "__name__", "") in _PURE_NAMES
    return is_known and not kwargs.get("inplace") and not any(map(holds_function, operands))


def holds_function(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(holds_function, value.values() if isinstance(value, dict) else value))
    return (
        callable(value) and not isinstance(value, type) and not class_module(type(value)).startswith("pandas")
    )


def as_constant(value: Any) -> Any:
    """A result of pandas, as the trace sees it."""
    if is_frame(value):
        current_guards().made[id(value)] = value
    return lift(as_column(value) if is_numeric_series(value) else value)
