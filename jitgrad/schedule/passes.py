"""Saves a pass over a large array, by making a task wait for a later group that reads that array anyway."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from jitgrad.ir.node import Node
from jitgrad.schedule.target import Target
from jitgrad.schedule.tasks import Task


def _descendants(task: Task) -> set[Task]:
    found, pending = set[Task](), [task]
    while pending:
        pending += (fresh := set(pending.pop().consumers) - found)
        found |= fresh
    return found


def delay_lone_readers(groups: Sequence[list[Task]], kind: Mapping[Task, Hashable], target: Target) -> bool:
    """Adds the waits, and says whether there were any."""

    def streamed(task: Task) -> set[Node]:
        large = (x for x in task.reads if x.nbytes > target.cache_bytes)
        return {x.node for x in large if x.points * x.node.dtype.itemsize > target.cache_bytes}

    readers = [Counter(x for task in group for x in streamed(task)) for group in groups]
    has_delayed = False
    for here, group in enumerate(groups):
        for task in group if 1 in readers[here].values() else ():
            arrays = streamed(task)
            if all(readers[here][x] > 1 for x in arrays) or not task.producers.keys().isdisjoint(group):
                continue
            for later, read in zip(groups[here + 1 :], readers[here + 1 :], strict=True):
                if kind[later[0]] != kind[task] or not arrays <= read.keys():
                    continue
                awaited = dict.fromkeys(x for other in later for x in other.producers if x not in later)
                if task not in awaited and _descendants(task).isdisjoint([*awaited, *later]):
                    for producer in (x for x in awaited if x not in task.producers):
                        task.producers[producer] = []
                        task.after.add(producer)
                        producer.consumers.append(task)
                        has_delayed = True
                    read.update(arrays)
                break
    return has_delayed
