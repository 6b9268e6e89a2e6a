"""Loop trees: what a back end turns into code.

A `Nest` is a list of statements over scalar nodes, written as if for one point at a time. Inside a
`Loop` with lanes, a back end runs several points at once, and a node has a value for each lane; no such
loop is inside another. A `Local` is memory private to one row, or to one worker.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.graph import ordered
from jitgrad.ir.node import DType, Node, Source, intern
from jitgrad.schedule import indices
from jitgrad.schedule.indices import Index, scalar_primitive
from jitgrad.schedule.memory import Array, Storage
from jitgrad.schedule.target import Mapping

LOAD = scalar_primitive("load")  # attrs: a Storage; operand: the offset in elements
LOCAL = scalar_primitive("local")  # attrs: a Local; operands: the offset, and the position along the lanes
FOLD = scalar_primitive("fold")  # attrs: how to combine the lanes of its operand, a `TO_FOLD` local


class Layout(enum.Enum):
    UNIFORM = "one value for all lanes"
    PER_LANE = "declared inside a lane loop, so each lane has its own"
    TO_FOLD = "each lane accumulates its own, and only their fold is read"
    ALONG_LANES = "has one more axis, of `length`, that lane loops walk"
    TABLE = "scattered into; once merged, its contents are at `home`"


@dataclass(eq=False)
class Local:
    dtype: DType
    size: int
    layout: Layout
    length: int = 1
    is_static: bool = False  # whether all its axes are too short to be run-time parameters
    home: Array | None = None  # a table's, as [workers, size]


def load(array: Array, point: Sequence[Index]) -> Node:
    offset = indices.flatten(point, array.strides, array.offset)
    return intern(LOAD, (indices.as_node(offset),), array.storage, (), array.dtype)


def ranged(value: Node, home: Array | None) -> Node:
    """What was read from `home`. A loop's position is an index, whose range settles most tests of it."""
    if home is None or home.counts_to is None:
        return value
    return indices.as_value(indices.step_number(value, home.counts_to))


def local(memory: Local, offset: Index, along: Index = 0) -> Node:
    return intern(LOCAL, (indices.as_node(offset), indices.as_node(along)), memory, (), memory.dtype)


class Let(NamedTuple):
    """Compute `value` here, for later statements to share."""

    value: Node


class Declare(NamedTuple):
    memory: Local
    fill: Node | None


class Store(NamedTuple):
    """Where `guard` holds, write `value` to `place`, a `LOAD` or `LOCAL`, or combine it into there."""

    place: Node
    value: Node
    combine: Elementwise | None
    guard: Node


class Interleave(NamedTuple):
    """Unguarded stores to consecutive addresses, which from lane to lane leave no gaps."""

    stores: Sequence[Store]


class Merge(NamedTuple):
    """Combine the copies of an accumulator that the teams of one worker hold."""

    memory: Local
    combine: Elementwise


class Body(NamedTuple):
    counter: Node
    statements: list[Statement]


class Span(NamedTuple):
    """The counts from `low` to below `high`, both int64 data."""

    low: Node
    high: Node


class Loop(NamedTuple):
    """Counts from 0 to `stop` by `step`, or through the `tile` rows from `start` that are below `stop`.

    A step whose lanes all lie within the range of the `fast` body's counter runs that body, which has no
    masks and no edge cases. Any other runs the `general` one. A loop may lack either.

    The data may narrow both ranges: a step outside `span` does nothing and can be left out, and the fast
    body is right only within `interior`.
    """

    stop: int
    step: int
    lanes: bool
    fast: Body | None
    general: Body | None
    over_rows: bool = False  # the workers, and their teams, share its steps
    start: Node | None = None
    tile: int = 0
    span: Span | None = None
    interior: Span | None = None

    @property
    def bodies(self) -> list[Body]:
        return [body for body in (self.fast, self.general) if body]


Statement = Let | Declare | Store | Interleave | Merge | Loop


def walk(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if isinstance(statement, Interleave):
            yield from statement.stores
        elif isinstance(statement, Loop):
            for body in statement.bodies:
                yield from walk(body.statements)


def expressions(statements: Sequence[Statement]) -> Iterator[Node]:
    """The roots of everything that these statements compute."""
    for statement in walk(statements):
        if isinstance(statement, Let):
            yield statement.value
        elif isinstance(statement, Store):
            yield from (statement.value, statement.guard, *statement.place.args)
        elif isinstance(statement, Loop):
            yield from (*(statement.span or ()), *(statement.interior or ()))
        elif isinstance(statement, Declare) and statement.memory.home:
            yield indices.as_node(statement.memory.home.offset)


def loaded(statements: Sequence[Statement]) -> list[Storage]:
    return list(dict.fromkeys(node.attrs for node in ordered(expressions(statements)) if node.op is LOAD))


@dataclass(eq=False)
class Nest:
    """Statements that each of `mapping.workers` workers runs, with its number in `worker`."""

    statements: list[Statement]
    mapping: Mapping
    worker: Node
    reads: list[Storage]
    writes: list[Storage]
    summary: str
    sources: list[Source] = field(default_factory=list)
    work: int = 10
    accumulates: bool = False
    has_rows: bool = True  # if not, it is straight-line code for one thread
    keeps_to_its_row: bool = False  # whether, of the memory that it writes, each row touches only its own
    reason: str = ""  # why it is not part of the step before it
    redirected: dict[Node, Node] = field(default_factory=dict)  # loads that read another place instead
