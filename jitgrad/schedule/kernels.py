"""Packs nests and loops into as few kernels as the target can run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Sequence

from jitgrad.ir.extents import is_symbolic, typical
from jitgrad.schedule.memory import Storage
from jitgrad.schedule.nest import Nest
from jitgrad.schedule.plan import Item, Kernel, LibraryCall, Repeat, Step, While, flattened, leaves, work_of
from jitgrad.schedule.target import Target

SHARED_NESTS = 32  # small nests share a kernel up to this many; it bounds the code
MOST_STORAGES = 3000  # of one kernel, whose arguments they are
LOOP_NESTS = 300  # a longer body is several kernels, which the runtime repeats
_MOST_OWN_BYTES, _LIKELY_STEPS = 4 << 20, 32


def into_steps(items: Sequence[Item], target: Target) -> list[Step]:
    steps: list[Step] = []
    for item in _unpacked(items, target):
        last = steps[-1] if steps else None
        if isinstance(item, Repeat) and not _fits_a_kernel(item, target):
            steps.append(While(item.flag, into_steps(item.body, target), item.steps if item.exact else None))
        elif isinstance(item, LibraryCall):
            steps.append(item)
        elif isinstance(last, Kernel) and _can_join(last, Kernel([item])):
            last.items.append(item)
            continue
        else:
            steps.append(Kernel([item]))
        if isinstance(last, Kernel):
            last.reason = _reason(item)
    return steps


def _unpacked(items: Sequence[Item], target: Target) -> Iterator[Item]:
    for item in items:
        if isinstance(item, Repeat) and not _fits_a_kernel(item, target):
            yield from [*item.entering, item, *item.leaving]
        else:
            yield item


def _is_too_wide(nests: Sequence[Nest]) -> bool:
    return sum(len(nest.reads) + len(nest.writes) for nest in nests) > MOST_STORAGES


def _fits_a_kernel(loop: Repeat, target: Target) -> bool:
    parts = list(flattened([loop]))
    nests = [part for part in parts if isinstance(part, Nest)]
    if len(nests) < len(parts) or len(nests) > LOOP_NESTS or _is_too_wide(nests):
        return False
    return loop.independent or target.has_barrier or all(nest.mapping.workers == 1 for nest in nests)


def _can_join(first: Kernel, second: Kernel) -> bool:
    nests = [*first.nests, *second.nests]
    if first.loops or second.loops or len(nests) > SHARED_NESTS or _is_too_wide(nests):
        return False
    return first.workers == 1 and len({(nest.mapping.workers, nest.mapping.threads) for nest in nests}) == 1


def _reason(item: Item) -> str:
    if isinstance(item, LibraryCall):
        return f"{item.invocation.routine.name} is a library call"
    return item.reason if isinstance(item, Nest) else "a loop follows"


def privatise(steps: Sequence[Step], scratch: Container[Storage], target: Target) -> None:
    """Move a loop's small state out of shared memory, so that it can stay in registers."""
    users = Counter(storage for step in leaves(steps) for storage in step.storages)
    for kernel in leaves(steps):
        if isinstance(kernel, Kernel) and kernel.loops:
            written = {storage for nest in kernel.nests for storage in nest.writes}
            own = {s for s in written if s in scratch and users[s] == 1}
            if (shares := _shares(kernel, own, target)) > 1:
                kernel.private, kernel.shares = own, shares
                continue
            own = {s for s in own if s.is_small}
            kernel.private = own if _has_one_thread(kernel, target) else _written_by_each(own, kernel.nests)


def _shares(kernel: Kernel, own: set[Storage], target: Target) -> int:
    """How many workers can take the steps of a loop in turn, each with its own copy of what a step uses."""
    loop, *others = kernel.items
    if others or not isinstance(loop, Repeat) or not loop.is_map or kernel.workers > 1:
        return 1
    if is_symbolic(sizes := [storage.nbytes for storage in own]) or sum(sizes) > _MOST_OWN_BYTES:
        return 1
    return target.shares(typical(loop.steps), likely_work(loop.body))


def likely_work(items: Sequence[Item]) -> float:
    def steps(loop: Repeat) -> int:
        return typical(loop.steps) if loop.exact else min(typical(loop.steps), _LIKELY_STEPS)

    return sum(steps(x) * likely_work(x.body) if isinstance(x, Repeat) else work_of([x]) for x in items)


def _has_one_thread(kernel: Kernel, target: Target) -> bool:
    has_rows = any(nest.has_rows for nest in kernel.nests)
    return not has_rows or (kernel.workers == 1 and not target.private_lanes)


def _written_by_each(storages: set[Storage], nests: Sequence[Nest]) -> set[Storage]:
    """Those that every thread can write for itself, by running nests that have no rows and write no other."""
    while True:
        common = (nest for nest in nests if nest.has_rows or not storages.issuperset(nest.writes))
        shared = storages.intersection(storage for nest in common for storage in nest.writes)
        if not shared:
            return storages
        storages = storages - shared
