"""Sparse forward mode: runs a linear graph on the identity matrix, and computes only its entries.

The graph comes from `pushforward` or `pullback`, so every slope and convention is that of dense derivatives.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from jitgrad.ir.arithmetic import add, cast, divide, is_all, multiply, negative, select, subtract
from jitgrad.ir.complex import COMPLEX, IMAG, REAL
from jitgrad.ir.graph import dependents, ordered
from jitgrad.ir.indexing import GATHER, PUT, SCATTER
from jitgrad.ir.leaves import constant, constant_array
from jitgrad.ir.masked import MASKED_MATMUL, as_terms
from jitgrad.ir.node import BOOL, Node, Primitive, Shape, at_source
from jitgrad.ir.reductions import MATMUL, REDUCE, product_terms, reduce
from jitgrad.ir.views import RESHAPE, UPDATE, VIEW, full
from jitgrad.sparsity.assembly import Entries, assembled
from jitgrad.sparsity.places import Places, all_places, indexed_places, take, window_places
from jitgrad.sparsity.structure import Mask, Structure
from jitgrad.sparsity.terms import Domain, Rows, Term, domains_for, is_ordered, relabelled

# Beyond these, colouring is the cheaper way. Code grows with the terms of all nodes together.
_MOST_TERMS, _TERMS_PER_NODE = 8000, 2
_MOST_FILL, _FEW_ENTRIES = 64, 1 << 16  # of one node, in units of the largest array


class NeedsColouring(Exception):
    """The graph holds a loop, a library call or an index that moves, or its rows fill in."""


def entries_of(output: Node, seed: Node, structure: Structure) -> Entries:
    """The matrix of the linear map from the binder `seed` to `output`."""
    order = ordered([output])
    moving = dependents(order, [seed])
    if any(x.op.several_results for x in moving):
        raise NeedsColouring
    walk = _Walk(structure, max(x.size for x in order), _MOST_TERMS + _TERMS_PER_NODE * len(moving))
    walk.found[seed] = rows = Rows()
    for domain, columns in domains_for(all_places(seed.shape)):
        ones, live = full(domain.shape, 1, seed.dtype), full(domain.shape, True, BOOL)
        rows.include(domain, [Term(constant(columns), ones, live)])
    return assembled(walk.rows_of(output), output.dtype)[0]


class _Walk:
    def __init__(self, structure: Structure, largest: int, terms: int) -> None:
        self.structure, self.found = structure, dict[Node, Rows]()
        self._most_entries, self._terms_left = _MOST_FILL * largest + _FEW_ENTRIES, terms

    def rows_of(self, output: Node) -> Rows:
        for node in ordered([output], self.found):
            if any(x in self.found for x in node.args):
                if node.op not in _RULES:
                    raise NeedsColouring
                with at_source(node.source):
                    self.found[node] = rows = _RULES[node.op](node, self)
                self.allow(sum(domain.size for domain, _ in rows))
                self._terms_left -= sum(map(len, rows.terms.values()))
        return self.found.get(output) or Rows()

    def allow(self, entries: int) -> None:
        if entries > self._most_entries or self._terms_left < 0:
            raise NeedsColouring

    def of(self, node: Node) -> Rows:
        """The rows of an operand that is added or copied, and so must be zero if it does not move."""
        if node not in self.found and not is_all(node, 0):
            raise NeedsColouring
        return self.found.get(node) or Rows()

    def places(self, indices: Sequence[Node], shape: Shape) -> Places:
        known = [x for index in indices if (x := self.structure.value(index)) is not None]
        if len(known) < len(indices):
            raise NeedsColouring
        return indexed_places(known, shape)

    def moved(self, x: Node, sources: Places) -> Rows:
        """The rows of `x.flat[sources]`."""
        found, listed = Rows(), Rows()
        for domain, terms in self.of(x).terms.items():
            if not is_ordered(domain):
                listed.terms[domain] = terms
                continue
            slots = np.full(x.size + 1, -1)
            slots[constant_array(domain)] = all_places(domain.shape)
            for part, places in domains_for(np.asarray(slots[sources])):
                self.allow(part.size * len(terms))
                found.include(part, [taken for term in terms if (taken := term.taken(places))])
        if not listed.terms:
            return found
        targets = np.full(x.size + 1, -1)
        targets[sources] = all_places(sources.shape)
        if np.count_nonzero(targets[:-1] >= 0) == np.count_nonzero(sources >= 0):
            return found.plus(relabelled(listed, targets))
        return found.plus(self._repeated(listed, x, sources.ravel()))

    def _repeated(self, listed: Rows, x: Node, sources: Places) -> Rows:
        (rows, columns, values), live = assembled(listed, x.dtype)
        counts = np.bincount(rows, minlength=x.size + 1)
        ends, counts = np.cumsum(counts)[sources], counts[sources]
        self.allow(total := int(counts.sum()))
        found, slots = Rows(), np.arange(total) + np.repeat(ends - np.cumsum(counts), counts)
        if total and (term := Term(constant(columns), values, live).taken(slots)):
            found.include(constant(np.repeat(np.arange(len(sources)), counts)), [term])
        return found


def _on_values(rows: Rows, change: Callable[[Node], Node]) -> Rows:
    return rows.mapped(lambda _: lambda term: term._replace(value=change(term.value)))


def _confined(rows: Rows, kept: Mask | None) -> Rows:
    def on(domain: Domain) -> Callable[[Term], Term]:
        assert kept is not None
        ours = kept.ravel()[constant_array(domain)]
        return (lambda term: term) if ours.all() else lambda term: term.only(ours)

    return rows if kept is None or kept.all() else rows.mapped(on)


def _unary(node: Node, walk: _Walk) -> Rows:
    if node.dtype.kind not in "fc":
        raise NeedsColouring
    return _on_values(walk.of(node.args[0]), lambda x: node.op.rebuild(node, x))


def _sum(node: Node, walk: _Walk) -> Rows:
    first, second = map(walk.of, node.args)
    return first.plus(second if node.op is add else _on_values(second, negative))


def _complex(node: Node, walk: _Walk) -> Rows:
    real, imaginary = map(walk.of, node.args)
    joined = _on_values(real, lambda x: COMPLEX(x, 0))
    return joined.plus(_on_values(imaginary, lambda x: COMPLEX(0, x)))


def _product(node: Node, walk: _Walk) -> Rows:
    x, factor = node.args if node.args[0] in walk.found else node.args[::-1]
    if factor in walk.found or (node.op is divide and x is not node.args[0]):
        raise NeedsColouring

    operation = multiply if node.op is multiply else divide

    def on(domain: Domain) -> Callable[[Term], Term]:
        ours = take(factor, constant_array(domain))
        return lambda term: term._replace(value=operation(term.value, ours))

    kept = walk.structure.nonzeros(factor) if node.op is multiply else None
    return _confined(walk.of(x), kept).mapped(on)


def _select(node: Node, walk: _Walk) -> Rows:
    def arm(x: Node, taken: Node, surely: Mask, possibly: Mask) -> Rows:
        def on(domain: Domain) -> Callable[[Term], Term]:
            places = constant_array(domain)
            if (surely == possibly).ravel()[places].all():
                return lambda term: term
            ours = take(taken, places)
            return lambda term: term._replace(live=term.live & ours)

        return _confined(walk.of(x), possibly).mapped(on)

    condition, first, second = node.args
    surely, possibly = walk.structure.bounds(condition)
    return arm(first, condition, surely, possibly).plus(arm(second, ~condition, ~possibly, ~surely))


def _view(node: Node, walk: _Walk) -> Rows:
    (x,) = node.args
    return walk.moved(x, window_places(node.attrs, node.shape, x.shape))


def _reshape(node: Node, walk: _Walk) -> Rows:
    return walk.moved(node.args[0], all_places(node.shape))


def _gather(node: Node, walk: _Walk) -> Rows:
    x, *indices = node.args
    return walk.moved(x, walk.places(indices, x.shape))


def _write(node: Node, walk: _Walk) -> Rows:
    base, values, *indices = node.args
    places = (
        walk.places(indices, node.shape) if indices else window_places(node.attrs, values.shape, node.shape)
    )
    sources = np.full(node.size + 1, -1)
    sources[places] = all_places(values.shape)
    sources = sources[:-1].reshape(node.shape)
    return _confined(walk.of(base), sources < 0).plus(walk.moved(values, sources))


def _reduce(node: Node, walk: _Walk) -> Rows:
    (x,), (combine, axes) = node.args, node.attrs
    if combine is not add:
        raise NeedsColouring
    return relabelled(walk.of(x), np.broadcast_to(np.expand_dims(all_places(node.shape), axes), x.shape))


def _scatter(node: Node, walk: _Walk) -> Rows:
    if node.attrs is not add:
        raise NeedsColouring
    return relabelled(walk.of(node.args[0]), walk.places(node.args[1:], node.shape))


def _matmul(node: Node, walk: _Walk) -> Rows:
    walk.allow(node.size * node.args[0].shape[-1])
    return walk.rows_of(summed_terms(node))


def summed_terms(product: Node) -> Node:
    if product.op is MASKED_MATMUL:
        return as_terms(product)
    return reduce(add, multiply(*product_terms(*product.args)), [product.ndim - 1])


_RULES: dict[Primitive, Callable[[Node, _Walk], Rows]] = {
    **dict.fromkeys((negative, cast, REAL, IMAG), _unary),
    **dict.fromkeys((add, subtract), _sum),
    **dict.fromkeys((multiply, divide), _product),
    **dict.fromkeys((UPDATE, PUT), _write),
    **dict.fromkeys((MATMUL, MASKED_MATMUL), _matmul),
    COMPLEX: _complex,
    select: _select,
    VIEW: _view,
    RESHAPE: _reshape,
    GATHER: _gather,
    REDUCE: _reduce,
    SCATTER: _scatter,
}
