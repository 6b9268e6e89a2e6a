"""List scheduling: gathers tasks into as few loops as their dependencies allow.

The same rule makes nests from the tasks of a program, and inner loops from the tasks of a row.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

from jitgrad.ir.extents import same
from jitgrad.schedule.tasks import Task

Kind = TypeVar("Kind", bound=Hashable)


def group_tasks(
    tasks: Sequence[Task],
    kind: Mapping[Task, Kind],
    fusable: Callable[[Task, Task], bool],
    urgency: Callable[[Kind], Any],
    load: Callable[[Task], float] = lambda task: 0.0,
) -> list[list[Task]]:
    """Groups of tasks of one kind, in an order in which they can run.

    A task shares a group with its producer only if `fusable(producer, task)`. Of the kinds that could go
    next, that with the least `urgency` does, which lets the others gather more. The `load`s in a group
    of several tasks add up to at most 1.
    """
    number = {task: position for position, task in enumerate(tasks)}
    if len(tasks) == 1:
        return [[*tasks]]
    waiting = {task: sum(map(number.__contains__, task.producers)) for task in tasks}
    ready: dict[Kind, list[int]] = {}
    for task in tasks:
        if not waiting[task]:
            ready.setdefault(kind[task], []).append(number[task])

    def joins(producer: Task, consumer: Task) -> bool:
        return same(kind[producer], kind[consumer]) and fusable(producer, consumer)

    place: dict[Task, int] = {}
    loads: list[float] = []
    while ready:
        current, here = min(ready, key=urgency), len(loads)
        heap = sorted(ready.pop(current))
        loads.append(0.0)
        while heap and ((total := loads[here] + load(task := tasks[heap[0]])) <= 1 or not loads[here]):
            heapq.heappop(heap)
            place[task], loads[here] = here, total
            for consumer in task.consumers:
                if consumer in waiting:
                    waiting[consumer] -= 1
                    if waiting[consumer]:
                        continue
                    if all(place.get(p) != here or joins(p, consumer) for p in consumer.producers):
                        heapq.heappush(heap, number[consumer])
                    else:
                        ready.setdefault(kind[consumer], []).append(number[consumer])
        if heap:
            ready.setdefault(current, []).extend(heap)

    # A task that ran early only because it could moves to its first reader, so that it need not be stored.
    for task in reversed(tasks) if len(loads) > 1 else ():
        readers = [*filter(place.__contains__, task.consumers)]
        here, there = place[task], min(map(place.__getitem__, readers), default=place[task])
        if there == here or loads[there] + load(task) > 1:
            continue
        shares_input = any(
            place.get(p) == here and any(c is not task and place.get(c) == here for c in p.consumers)
            for p in task.producers
        )
        if not shares_input and all(joins(task, reader) for reader in readers if place[reader] == there):
            place[task] = there
            loads[there] += load(task)

    groups: list[list[Task]] = [[] for _ in loads]
    for task in tasks:
        groups[place[task]].append(task)
    return [group for group in groups if group]
