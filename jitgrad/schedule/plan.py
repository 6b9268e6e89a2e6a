"""What the scheduler hands to a back end: steps to run in order, and the memory that they use."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from jitgrad.ir.extents import typical
from jitgrad.ir.library import Invocation
from jitgrad.ir.node import Source
from jitgrad.schedule.memory import Array, Lifetimes, Storage
from jitgrad.schedule.nest import Nest
from jitgrad.support.threads import cached_property


@dataclass(eq=False)
class LibraryCall:
    invocation: Invocation
    operands: tuple[Array, ...]
    results: tuple[Array, ...]
    source: Source | None = None

    @property
    def sources(self) -> list[Source]:
        return [self.source] if self.source else []

    @property
    def storages(self) -> list[Storage]:
        return list(dict.fromkeys(array.storage for array in (*self.operands, *self.results)))


class Carry(NamedTuple):
    """The slots of one storage that a loop's carry moves through: two in turn, or those of its tape."""

    first: Array
    current: Array
    following: Array
    last: Array  # once the loop has ended
    is_taped: bool


class Recurrence(NamedTuple):
    """The memory of a loop of a known count whose steps hand on only a small `state`, and fill `stacks`."""

    step: Storage
    position: Storage  # the same, unless it counts down
    state: list[Array]
    stacks: set[Storage]


@dataclass(eq=False)
class Repeat:
    """Runs `entering`, then `body` for as long as the boolean `flag` is set, and then `leaving`."""

    entering: list[Item]
    flag: Array
    body: list[Item]
    leaving: list[Item]
    steps: int  # at most
    exact: bool  # whether it always takes that many
    independent: bool  # whether each worker can take all the steps of its rows without waiting for others
    carries: list[Carry]  # those that are neither tiny nor updated in place
    is_map: bool = False  # whether a step hands on nothing but its number, which its last item advances
    recurrence: Recurrence | None = None  # if it is one, and its state may come to forget its start


Item = Nest | LibraryCall | Repeat


def flattened(items: Iterable[Item]) -> Iterator[Nest | LibraryCall]:
    for item in items:
        if isinstance(item, Repeat):
            yield from flattened([*item.entering, *item.body, *item.leaving])
        else:
            yield item


def work_of(items: Sequence[Item], least: float = 0) -> float:
    """The most work that these nests and loops may do, if no step of a loop counts for less than `least`."""
    loops = (typical(x.steps) * max(work_of(x.body, least), least) for x in items if isinstance(x, Repeat))
    return sum(x.work for x in items if isinstance(x, Nest)) + sum(loops)


@dataclass(eq=False)
class Kernel:
    """One function of generated code: a parallel nest, a run of small ones, or a whole loop.

    Each thread has its own copy of the `private` storages, which appear in no other step.
    """

    items: list[Item]
    reason: str = "it is the last step"  # why it could not fuse with the next
    private: set[Storage] = field(default_factory=set)
    shares: int = 1  # if it is one loop, how many workers take its steps in turn

    @property
    def storages(self) -> list[Storage]:
        return list(dict.fromkeys(storage for nest in self.nests for storage in (*nest.reads, *nest.writes)))

    @property
    def shared(self) -> tuple[Storage, ...]:
        """The storages that the kernel is given."""
        return tuple(storage for storage in self.storages if storage not in self.private)

    @property
    def nests(self) -> list[Nest]:
        return [item for item in flattened(self.items) if isinstance(item, Nest)]

    @property
    def sources(self) -> list[Source]:
        return [source for nest in self.nests for source in nest.sources]

    @property
    def workers(self) -> int:
        return max(self.shares, *(nest.mapping.workers for nest in self.nests))

    @property
    def repeats(self) -> list[Repeat]:
        """Its loops, nested ones too."""
        found = [item for item in self.items if isinstance(item, Repeat)]
        for repeat in found:  # which grows
            found += [item for item in repeat.body if isinstance(item, Repeat)]
        return found

    @property
    def loops(self) -> bool:
        return any(isinstance(item, Repeat) for item in self.items)

    @property
    def needs_barriers(self) -> bool:
        """Whether its workers have to wait for each other."""
        return self.workers > self.shares and any(
            isinstance(item, Repeat) and not item.independent for item in self.items
        )

    def describe(self) -> str:
        return "\n".join(_outline(self.items, ""))


def _outline(items: Iterable[Item], indent: str) -> Iterator[str]:
    for item in items:
        if isinstance(item, Repeat):
            yield f"{indent}{'' if item.exact else 'up to '}{item.steps} steps of:"
            yield from _outline(item.body, indent + "  ")
        elif isinstance(item, Nest):
            yield indent + ": ".join(filter(None, [item.summary, ", ".join(map(str, item.sources))]))


@dataclass(eq=False)
class While:
    """A loop that the runtime drives: `body` runs while `flag` is set, `count` times if that is known."""

    flag: Array
    body: list[Step]
    count: int | None


Step = Kernel | LibraryCall | While


def leaves(steps: Iterable[Step]) -> Iterator[Kernel | LibraryCall]:
    for step in steps:
        yield from leaves(step.body) if isinstance(step, While) else [step]


@dataclass
class Plan:
    """A scheduled graph.

    An input's storage starts at its element zero. Each output is C-contiguous and has a storage to
    itself, unless it is one of the inputs, overwritten. If the graph has checks, `status` is two int64: the
    number of the first that failed, or -1, and its detail.
    """

    inputs: tuple[Array, ...]
    outputs: tuple[Array, ...]
    status: Array | None
    constants: dict[Storage, NDArray[Any]]
    scratch: dict[Storage, int]  # byte offsets into one arena, multiples of 256
    scratch_bytes: int
    steps: list[Step]
    lifetimes: Lifetimes = field(default_factory=dict)  # of the scratch

    @cached_property
    def overwritten(self) -> set[Storage]:
        return {x.storage for x in self.inputs} & {x.storage for x in self.outputs}

    @property
    def kernels(self) -> list[Kernel]:
        return [step for step in leaves(self.steps) if isinstance(step, Kernel)]
