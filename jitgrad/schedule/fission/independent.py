"""Takes out of a loop, or a whole nest, the work for which a step needs no earlier one.

Sums of products become one matrix product, and writes of single elements or rows become one write. This is
done before differentiation, so that the derivatives are such operations too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from jitgrad.autodiff.batching import batch
from jitgrad.autodiff.loops.tapes import versions_of
from jitgrad.ir.addresses import added_term, dropped_unless, drops_of, linear, places_read, simplify_access
from jitgrad.ir.arithmetic import add, multiply, subtract
from jitgrad.ir.contractions import SHORTEST_SIDE, as_matrix_product
from jitgrad.ir.extents import at_most, is_one, same, typical
from jitgrad.ir.graph import Older, dependents, ordered, substitute
from jitgrad.ir.indexing import GATHER, PUT, SCATTER, gather, put
from jitgrad.ir.leaves import iota
from jitgrad.ir.loops.builder import Loop, Results
from jitgrad.ir.loops.passes import Rebuilt, transform, with_bodies
from jitgrad.ir.loops.region import is_sparse, start_of
from jitgrad.ir.masked import MASKED_MATMUL, as_terms
from jitgrad.ir.node import BOOL, Node, next_serial
from jitgrad.ir.ranges import ramp_of
from jitgrad.ir.reductions import MATMUL, REDUCE, reduce
from jitgrad.ir.views import full, keep_axes, positions

# Gives a sum that could be computed just before a loop as a read of a matrix product, if that pays.
Ahead = Callable[[Node], Node | None]


def close_batched(loop: Loop) -> Results:
    """As `loop.close()`."""
    older = Older(next_serial())
    finals, stacks, steps = results = loop.close()
    roots = [*finals.values(), *stacks.values(), steps]
    order = ordered(roots, older)
    if not any(x.op in (PUT, multiply, MATMUL, MASKED_MATMUL) for x in with_bodies(order)):
        return results
    batched = transform(roots, lambda node, new: _lifted(node, new, as_matrix_product), order=order)
    if batched == roots:
        return results
    batched = transform(
        batched, lambda *_: None, lambda x, new: simplify_access(new[x]), ordered(batched, older)
    )
    found = iter(batched)
    return Results({x: next(found) for x in finals}, {x: next(found) for x in stacks}, next(found))


def _with_sums_ahead(roots: Sequence[Node], ahead: Ahead) -> list[Node]:
    def computed_ahead(node: Node, new: Rebuilt) -> Node | None:
        total = _as_sum(new[node])
        return total and ahead(total)

    return transform(roots, lambda node, new: _lifted(node, new, ahead), computed_ahead)


def _as_sum(node: Node) -> Node | None:
    if node.op in (MATMUL, MASKED_MATMUL):
        return as_terms(node)
    return node if node.op is REDUCE and node.attrs[0] is add and node.dtype.kind == "f" else None


def _lifted(node: Node, new: Rebuilt, ahead: Ahead) -> list[Node] | None:
    """The results of a `LOOP` with such work taken out, if it has any."""
    if node.attrs.exits or is_one(node.attrs.length):
        return None
    loop = new.opened(node)

    def row_of_product(x: Node) -> Node | None:
        product = (stacks := _over_steps(loop, [x])) and ahead(stacks[0])
        return loop.slice(product) if product else None

    before = loop.outputs
    finals = {x: final for x in loop.starts if (final := _summed(loop, x, ahead))}
    if not finals:
        loop.outputs = _with_sums_ahead(before, row_of_product)
    finals |= {x: final for x in loop.starts if (final := _written(loop, x))}
    if not finals:
        loop.replace({x: read for carry in loop.starts for x, read in _fixed_reads(loop, carry)})
    if not finals and loop.outputs == before:
        return None
    listed = loop.listed()
    return [*map(finals.get, loop.starts, listed), *listed[len(loop.starts) :]]


def _over_steps(loop: Loop, nodes: Sequence[Node]) -> list[Node] | None:
    if any(x in loop.starts for x in nodes) or not all(
        _needs_no_earlier_step(loop, x) for x in ordered(nodes)
    ):
        return None
    return batch(nodes, {loop.position: iota(loop.length), **loop.operands}, loop.length)


def _summed(loop: Loop, carry: Node, ahead: Ahead) -> Node | None:
    """The last value of a carry, if the steps add up a product in it."""
    if (added := _added(loop, carry)) is None or (terms := _over_steps(loop, added[:1])) is None:
        return None
    if (total := ahead(reduce(add, loop.where_run(terms[0], loop.most_steps), [0]))) is None:
        return None
    start, indices = loop.starts[carry], substitute(added[1], loop.invariants)
    return put(start, gather(start, indices) + total, indices)


def _written(loop: Loop, carry: Node) -> Node | None:
    """The last value of a carry, if each step writes a part of its own, with no more work than that."""
    write = loop.next[carry]
    if write.op is not PUT or write.args[0] is not carry or typical(loop.length) < SHORTEST_SIDE:
        return None
    work = [x for x in ordered(write.args[1:]) if x.args]
    if any(x.op in (REDUCE, SCATTER, MATMUL, MASKED_MATMUL) for x in work):
        return None
    is_light = all(typical(x.size) <= typical(write.args[1].size) for x in work)
    if not is_light or not any(_is_unreached(loop, index, index) for index in drops_of(write.args[2:])[1]):
        return None
    if (stacks := _over_steps(loop, write.args[1:])) is None:
        return None
    values, *indices = stacks
    ran = full((), True, BOOL) if loop.is_full else positions(values.shape, 0) < loop.most_steps
    return put(loop.starts[carry], values, dropped_unless(ran, indices))


def _fixed_reads(loop: Loop, carry: Node) -> Iterator[tuple[Node, Node]]:
    """Reads of one small part that no step writes, such as a pivot's row, as reads of the carry's start."""
    if not (chain := versions_of(loop, carry)):
        return
    moving = dependents(order := ordered(loop.outputs), [loop.position, *loop.starts, *loop.slices])
    for x in order:
        is_fixed = x.op is GATHER and x.args[0] in chain and moving.isdisjoint(x.args[1:])
        if is_fixed and is_sparse(x, carry) and _is_unwritten(loop, carry, x.args[1:]):
            yield x, gather(loop.invariant(loop.starts[carry]), x.args[1:])


def _added(loop: Loop, carry: Node) -> tuple[Node, Sequence[Node]] | None:
    """What each step adds to a carry, and where, if that is the same part of it in each."""
    after = loop.next[carry]
    if carry.dtype.kind != "f" or typical(loop.length) < SHORTEST_SIDE or carry not in after.args[:2]:
        return None
    if after.op is add or (after.op is subtract and after.args[0] is carry):
        term = after.args[after.args[0] is carry]
        return (term if after.op is add else -term), ()
    if after.op is not PUT or after.args[0] is not carry or (found := added_term(after)) is None:
        return None
    is_fixed = {loop.position, *loop.starts, *loop.slices}.isdisjoint(ordered(after.args[2:]))
    return (found[0] * found[1], after.args[2:]) if is_fixed else None


def _needs_no_earlier_step(loop: Loop, node: Node) -> bool:
    """Whether it reads of the carries only what they started with, and is cheap to batch."""
    if node.op.several_results or node.op is PUT:
        return False
    if loop.starts.keys().isdisjoint(node.args):
        return True
    carry = node.args[0]
    if carry not in loop.starts or not loop.starts.keys().isdisjoint(node.args[1:]):
        return False
    return _is_unwritten(loop, carry, places_read(node, carry))


def _is_unwritten(loop: Loop, carry: Node, read: Sequence[Node]) -> bool:
    """Whether no earlier step wrote these places of a carry. If they are fixed, no step at all does."""
    if not read or (writes := _writes(loop, carry)) is None:
        return False
    return all(any(_is_unreached(loop, *pair) for pair in zip(read, write, strict=True)) for write in writes)


def _writes(loop: Loop, carry: Node) -> list[list[Node]] | None:
    """The indices of each write of a step to a carry, those of inner loops too, if it is only written to."""
    found, version = [], loop.next[carry]
    while version is not carry:
        if version.op is PUT:
            found.append(drops_of(version.args[2:])[1])
            version = version.args[0]
            continue
        if (start := start_of(version)) is None:
            return None
        inner = Loop.of(version.args[0])
        if (writes := _writes(inner, list(inner.starts)[version.attrs])) is None:
            return None
        found += [substitute(indices, inner.invariants) for indices in writes]
        version = start
    return found


def _is_unreached(loop: Loop, read: Node, written: Node) -> bool:
    """Whether a written index moves on with each step, and was at `read` in no earlier one."""
    place = linear(written)
    if place is None or not place.terms.keys() <= {loop.position, *loop.invariants}:
        return False
    wanted, place = map(ramp_of, substitute([read, keep_axes(written, [])], loop.invariants))
    stride = place.terms.get(loop.position, 0)
    if type(stride) is not int or not stride or wanted.reads_data:
        return False
    gap = wanted._replace(terms={keep_axes(x, []): n for x, n in wanted.terms.items()}).plus(place, -1)
    if not gap.terms:  # it is yet to come
        distances, sign = [gap.offset, *gap.steps.values()], -stride if loop.reverse else stride
    elif gap.terms.keys() == {loop.position} and same(gap.terms[loop.position], -stride):  # it never comes
        distances, sign = [gap.offset + (1 if stride > 0 else -1), *gap.steps.values()], -stride
    else:
        return False
    return all(at_most(0, n * sign) for n in distances)
