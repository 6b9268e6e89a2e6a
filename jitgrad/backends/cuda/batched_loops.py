"""Gives each row of a batched loop a thread to itself, which keeps the row's carries in registers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from jitgrad.backends.cuda.target import CudaTarget
from jitgrad.ir.graph import ordered
from jitgrad.ir.leaves import constant
from jitgrad.ir.node import Node
from jitgrad.ir.views import uniform_value
from jitgrad.schedule import indices
from jitgrad.schedule.indices import Index
from jitgrad.schedule.memory import Array, allocate
from jitgrad.schedule.nest import (
    LOAD,
    Body,
    Interleave,
    Let,
    Loop,
    Nest,
    Statement,
    Store,
    expressions,
    load,
    loaded,
    walk,
)
from jitgrad.schedule.plan import Carry, Kernel, Repeat


class _Kept(NamedTuple):
    """One element of a row's carry."""

    carry: Carry
    key: Index  # its offset within the carry
    store: Store
    register: Node

    def within(self, slot: Array) -> Node:
        return load(slot._replace(strides=(1,)), [self.key])


def keep_rows_in_threads(kernel: Kernel, target: CudaTarget) -> None:
    """Rewrites a kernel that is one loop over independent rows, with no team on a row. Any other is left."""
    repeat = kernel.items[0]
    if not isinstance(repeat, Repeat) or not repeat.independent:
        return
    (nest,) = (x for x in repeat.body if isinstance(x, Nest) and x.has_rows)
    (rows,) = (x for x in nest.statements if isinstance(x, Loop) and x.over_rows)
    if nest.mapping.lanes > 1 or not rows.lanes:
        return
    nest.mapping, nest.summary = target.thread_for_each(rows.stop), f"{rows.stop} rows, a thread for each"
    if len(rows.bodies) > 1:
        return
    counter, statements = rows.bodies[0]
    statements = [x for s in statements for x in (s.stores if isinstance(s, Interleave) else [s])]
    kept = [element for carry in repeat.carries for element in _elements(carry, statements)]
    if not kept:
        return

    def over_rows(statements: list[Statement]) -> Loop:
        return rows._replace(fast=Body(counter, statements), general=None, span=None)

    def moving(pairs: Sequence[tuple[Node, Node]], summary: str) -> Nest:
        stores: list[Statement] = [Store(place, value, None, constant(True)) for place, value in pairs]
        writes = list(dict.fromkeys(place.attrs for place, _ in pairs))
        return replace(
            nest, statements=[over_rows(stores)], reads=loaded(stores), writes=writes, summary=summary
        )

    repeat.entering.append(moving([(x.register, x.within(x.carry.first)) for x in kept], "into registers"))
    if buffered := [x for x in kept if not x.carry.is_taped]:
        repeat.leaving.append(
            moving([(x.within(x.carry.last), x.register) for x in buffered], "out of registers")
        )
    nest.redirected = {x.within(x.carry.current): x.register for x in kept}
    dropped = {id(x.store) for x in buffered}
    step: list[Statement] = [*map(Let, nest.redirected), *(x for x in statements if id(x) not in dropped)]
    step += [x.store._replace(place=x.register) for x in kept]
    nest.statements = [over_rows(step) if x is rows else x for x in nest.statements]
    registers = [x.register.attrs for x in kept]
    nest.writes = [*nest.writes, *registers]
    kernel.private.update(registers)


def _elements(carry: Carry, statements: Sequence[Statement]) -> list[_Kept]:
    """Nothing, unless each step plainly writes all the elements that it reads."""

    def key(place: Node, slot: Array) -> Index:
        return indices.affine(0, [(indices.as_index(place.args[0]), 1), (slot.offset, -1)])

    def writes(statement: Statement) -> bool:
        return isinstance(statement, Store) and statement.place.attrs is carry.current.storage

    stores = {key(x.place, carry.following): x for x in statements if isinstance(x, Store) and writes(x)}
    reads = (x for x in ordered(expressions(statements)) if x.op is LOAD and x.attrs is carry.current.storage)
    is_plain = (
        len(stores) == sum(map(writes, walk(statements)))
        and all(uniform_value(store.guard) for store in stores.values())
        and not any(x.op is LOAD for x in ordered(map(indices.as_node, stores)))
        and all(key(x, carry.current) in stores for x in reads)
    )
    dtype = carry.current.dtype
    return [_Kept(carry, *item, load(allocate((), dtype), ())) for item in stores.items()] if is_plain else []
