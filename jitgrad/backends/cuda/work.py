"""What the host does for a step of a plan, and the guesses that save it from waiting for the GPU."""

from __future__ import annotations

import ctypes
import enum
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jitgrad.backends.cuda.device import require_cupy
from jitgrad.schedule.memory import Storage
from jitgrad.support.threads import cached_property

Addresses = dict[Storage, Any]
Action = Callable[[Addresses], None]

STREAM = Storage(0)  # its "address" is the handle of the stream that takes the work
NUMBERS = Storage(0)  # and this one's is the values of the plan's extents
WORKSPACE = Storage(0)  # what library calls share, behind the plan's scratch


class Needs(enum.Flag):
    NOTHING = 0
    GUESS = enum.auto()  # it waits for the GPU, unless guesses are on
    OWN_LAUNCH = enum.auto()  # it cannot be part of a graph
    HOST = enum.auto()  # nor may it run on the results of a guess: it waits, or runs unknown code


class Work(NamedTuple):
    run: Action
    needs: Needs = Needs.NOTHING
    operations: int = 1


def in_turn(works: Sequence[Work]) -> Work:
    actions = [work.run for work in works]

    def run(addresses: Addresses) -> None:
        for action in actions:
            action(addresses)

    needs = functools.reduce(operator.or_, (work.needs for work in works), Needs.NOTHING)
    return Work(run if len(works) != 1 else actions[0], needs, sum(work.operations for work in works))


class Guesses:
    """Some steps must know a fact of their operands: the order of a scatter's keys, or a matrix's symmetry.

    Asking means a wait. So while `are_on`, each acts on its last answer, and has the GPU set the pinned word
    `wrong` if that no longer holds. Otherwise it asks, and adds one to `changes` if the answer is new.
    """

    def __init__(self) -> None:
        self.are_on, self.changes = False, 0
        self._calm_calls, self._patience = 0, 1

    @cached_property
    def pinned(self) -> Any:
        return require_cupy().cuda.alloc_pinned_memory(4)

    def holds(self, run: Action, addresses: Addresses) -> bool:
        """Runs steps that guess, and waits to learn whether they were right."""
        wrong = ctypes.c_int32.from_address(self.pinned.ptr)
        wrong.value = 0
        try:
            run(addresses)
        finally:
            require_cupy().cuda.runtime.streamSynchronize(addresses[STREAM])
        return not wrong.value

    def tried_first(self, work: Work) -> Work:
        """`work`, which can be repeated, with guesses on if the last calls had the same answers."""

        def run(addresses: Addresses) -> None:
            calm_calls, self._calm_calls, changes = self._calm_calls, 0, self.changes
            if calm_calls >= self._patience:
                try:
                    self.are_on = True
                    is_right = self.holds(work.run, addresses)
                finally:
                    self.are_on = False
                if is_right:
                    self._calm_calls = calm_calls
                    return
                self._patience *= 2  # so that answers which often change waste little
            work.run(addresses)
            self._calm_calls = (calm_calls + 1) * (self.changes == changes)

        return Work(run, Needs.HOST, work.operations)
