"""The Jacobian of one node, as a few arrays that each hold one entry for many of its elements.

A `Domain` is a constant array of the node's places. A `Term` on it gives, for each of those, the column of
one entry and its value. Terms on one domain fuse into one loop, so an array is cut along its short axes, as
the coordinates of many points are, and each slab is a domain. One whose places do not rise, as after a
scatter, is a mere list, in which entries may repeat and then add up.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jitgrad.ir.arithmetic import add, is_all, select
from jitgrad.ir.leaves import constant, constant_array
from jitgrad.ir.node import BOOL, Node
from jitgrad.ir.reductions import any_of, reduce
from jitgrad.ir.views import full
from jitgrad.sparsity.places import Places, all_places, bounding_box, looked_up, table_of, take
from jitgrad.sparsity.structure import Mask

Domain = Node

_SHORT_AXIS, _MOST_SLABS, _SMALL_ARRAY = 12, 48, 64


class Term(NamedTuple):
    columns: Node  # a constant, so that equal ones are one object; -1 where there is no entry
    value: Node
    live: Node  # where it is false the entry is zero, whatever `value` is and whatever multiplies it

    @property
    def is_present(self) -> Mask:
        return np.asarray(constant_array(self.columns) >= 0)

    def dense(self) -> Node:
        return select(self.live, self.value, 0)

    def only(self, kept: Mask) -> Term:
        return self._replace(columns=constant(np.where(kept, constant_array(self.columns), -1)))

    def taken(self, places: Places) -> Term | None:
        columns = looked_up(constant_array(self.columns), places)
        if columns.max() < 0:
            return None
        return Term(constant(columns), take(self.value, places), take(self.live, places))


class Rows:
    """Terms by their domain. No two on one domain have the same column at the same place."""

    def __init__(self) -> None:
        self.terms: dict[Domain, list[Term]] = {}

    def __iter__(self) -> Iterator[tuple[Domain, Term]]:
        return ((domain, term) for domain, terms in self.terms.items() for term in terms)

    def mapped(self, change: Callable[[Domain], Callable[[Term], Term]]) -> Rows:
        """With each term changed, but for its columns, which may only be dropped."""
        rows = Rows()
        for domain, terms in self.terms.items():
            pairs = zip(terms, map(change(domain), terms), strict=True)
            if kept := [new for old, new in pairs if new.columns is old.columns or new.is_present.any()]:
                rows.terms[domain] = kept
        return rows

    def plus(self, other: Rows) -> Rows:
        rows = Rows()
        rows.terms = {domain: list(terms) for domain, terms in self.terms.items()}
        for domain, terms in other.terms.items():
            rows.include(domain, terms)
        return rows

    def include(self, domain: Domain, terms: list[Term]) -> None:
        """Add terms that share no entry with each other."""
        ours = self.terms.setdefault(domain, [])
        same = {term.columns: k for k, term in enumerate(ours)}
        others = [same[x] for x in same.keys() - {term.columns for term in terms}]
        for term in terms:
            if (k := same.get(term.columns)) is not None:
                ours[k] = _sum(ours[k], term)
            else:
                _merge(ours, sorted(others), term)
        if not ours:
            del self.terms[domain]


def _sum(a: Term, b: Term) -> Term:
    if a.live is b.live:
        return a._replace(value=a.value + b.value)
    return Term(a.columns, a.dense() + b.dense(), a.live | b.live)


def _merge(terms: list[Term], candidates: list[int], new: Term) -> None:
    """Entries that meet are added here and now, so that `x[i] - x[j]` is exactly nothing where `i == j`."""
    columns, left = constant_array(new.columns), new.is_present
    host = None
    for k in candidates:
        theirs = constant_array(terms[k].columns)
        if not (shared := (theirs == columns) & left).any():
            continue
        left = left & ~shared
        if host is None and not (left & (theirs >= 0)).any():
            host = k, shared
        else:
            terms[k] = _overlaid(terms[k], new, shared)
    if host is not None:
        terms[host[0]] = _overlaid(terms[host[0]], new, host[1] | left)
    elif left.any():
        terms.append(new.only(left))


def _overlaid(old: Term, new: Term, where: Mask) -> Term:
    """`old` plus the entries of `new` at some places, where `old` has the same column or none."""
    is_used = old.is_present | where
    columns = constant(np.where(where, constant_array(new.columns), constant_array(old.columns)))

    def confined(term: Term, is_present: Mask) -> Term:
        live = term.live if (is_present == is_used).all() else term.live & table_of(is_present)
        return Term(columns, term.value, live)

    total = _sum(confined(old, old.is_present), confined(new, where))
    if is_all(old.live, True) and is_all(new.live, True):
        return total._replace(live=full(where.shape, True, BOOL))
    return total


def is_ordered(domain: Domain) -> bool:
    places = constant_array(domain).ravel()
    return bool((places[1:] > places[:-1]).all())


def domains_for(slots: Places) -> Iterator[tuple[Domain, Places]]:
    """Domains that cover the elements of an array where `slots` is not -1, and `slots` on each."""
    shape, places = slots.shape, all_places(slots.shape)
    longest = int(np.argmax(shape)) if shape else 0
    short = [axis for axis, extent in enumerate(shape) if extent <= _SHORT_AXIS and axis != longest]
    if slots.size <= _SMALL_ARRAY or math.prod(shape[axis] for axis in short) > _MOST_SLABS:
        short = []
    places, slots = (np.moveaxis(x, short, range(len(short))) for x in (places, slots))
    is_wanted = np.asarray(slots >= 0)
    for slab in map(tuple, np.argwhere(is_wanted.any(tuple(range(len(short), len(shape)))))):
        wanted = is_wanted[(*slab, ...)]
        part: tuple[slice, ...] | Mask = ()
        if 2 * (count := np.count_nonzero(wanted)) <= wanted.size:
            box = bounding_box(wanted)
            part = box if 2 * count > wanted[box].size else wanted
        ours, theirs = (np.squeeze(x[(*slab, ...)][part]) for x in (places, slots))
        yield constant(ours), np.asarray(theirs)


def relabelled(rows: Rows, targets: Places) -> Rows:
    """The rows of an array to whose place `targets[i]` element `i` is added."""
    found = Rows()
    for domain, terms in rows.terms.items():
        places = np.asarray(targets.ravel()[constant_array(domain)])
        is_kept = np.asarray(places >= 0)
        if 2 * np.count_nonzero(is_kept) <= places.size:
            if not (slots := np.flatnonzero(is_kept)).size:
                continue
            places, terms = places.ravel()[slots], [x for term in terms if (x := term.taken(slots))]
        elif not is_kept.all():
            places, terms = np.maximum(places, 0), [term.only(is_kept) for term in terms]
        repeated, whole = _repeating_axes(places), []
        for term in terms:
            if axes := [axis for axis in repeated if axis in _repeating_axes(constant_array(term.columns))]:
                first = tuple(0 if axis in axes else slice(None) for axis in range(places.ndim))
                columns = constant(constant_array(term.columns)[first])
                total = Term(columns, reduce(add, term.dense(), axes), any_of(term.live, axes))
                found.include(constant(places[first]), [total])
            else:
                whole.append(term)
        found.include(constant(places), whole)
    return found


def _repeating_axes(array: Places) -> list[int]:
    return [axis for axis in range(array.ndim) if (array == array.take([0], axis)).all()]
