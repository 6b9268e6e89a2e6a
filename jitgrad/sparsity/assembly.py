"""From terms to one entry for each row and column, in the order of a canonical CSR matrix."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jitgrad.ir.arithmetic import add, bitwise_or, is_all, select
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.indexing import scatter
from jitgrad.ir.leaves import constant_array
from jitgrad.ir.node import BOOL, INDEX, DType, Node
from jitgrad.ir.views import concatenate, full, reshape, update
from jitgrad.sparsity.places import Places, table_of, take, walk_along
from jitgrad.sparsity.terms import Rows

_MOST_GATHERED = 4  # values that add up to one entry; more take a scatter


class Entries(NamedTuple):
    """A sparse matrix, whose entries are distinct and in order."""

    rows: Places
    columns: Places
    values: Node

    @staticmethod
    def none(dtype: DType) -> Entries:
        return Entries(np.zeros(0, INDEX), np.zeros(0, INDEX), full((0,), 0, dtype))

    def transposed(self) -> Entries:
        order = np.argsort(self.columns, kind="stable")
        return Entries(self.columns[order], self.rows[order], take(self.values, order))


def assembled(rows: Rows, dtype: DType) -> tuple[Entries, Node]:
    """The entries, and which are live."""
    if not rows.terms:
        return Entries.none(dtype), full((0,), True, BOOL)
    terms = [term for _, term in rows]
    places = np.concatenate([constant_array(domain).ravel() for domain, _ in rows])
    columns = np.concatenate([constant_array(term.columns).ravel() for term in terms])
    keys = places * (int(columns.max()) + 1) + columns
    order = np.flatnonzero(columns >= 0)
    order = order[np.argsort(keys[order], kind="stable")]
    keys = keys[order]
    is_first = np.append(True, keys[1:] != keys[:-1])
    values = _combined(add, [term.dense() for term in terms], order, is_first)
    if all(is_all(term.live, True) for term in terms):
        live = full(values.shape, True, BOOL)
    else:
        live = _combined(bitwise_or, [term.live for term in terms], order, is_first)
    return Entries(places[order[is_first]], columns[order[is_first]], values), live


def _combined(combine: Elementwise, parts: Sequence[Node], order: Places, is_first: np.ndarray) -> Node:
    """Of the parts laid end to end, the elements in `order`, with each run combined into its first."""
    parts, starts = [reshape(x, (x.size,)) for x in parts], np.flatnonzero(is_first)
    slots = np.full(sum(x.size for x in parts), -1)
    slots[order] = np.cumsum(is_first) - 1
    if len(starts) == len(slots) and (written := _interleaved(parts, slots)):
        return written
    whole, counts = concatenate(parts, 0), np.diff(starts, append=len(order))
    if counts.max() > _MOST_GATHERED:
        return scatter(combine, whole, [table_of(slots)], starts.shape)
    layers = [np.where(k < counts, order.take(starts + k, mode="clip"), -1) for k in range(counts.max())]
    return functools.reduce(combine, (select(table_of(x >= 0), take(whole, x), 0) for x in layers))


def _interleaved(parts: Sequence[Node], slots: Places) -> Node | None:
    """Each part written straight to its slots, if those are evenly spaced."""
    result = full(slots.shape, 0, parts[0].dtype)
    for part, ours in zip(parts, np.split(slots, np.cumsum([x.size for x in parts])), strict=False):
        if (walk := walk_along(ours, np.asarray(True), len(slots))) is None:
            return None
        result = update(result, part, [walk])
    return result
