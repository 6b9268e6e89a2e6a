"""Runs LLVM on the other cores while this thread goes on. Unlike an executor, it works during exit."""

from __future__ import annotations

import collections
import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future

from jitgrad.support.cores import thread_count

_MOST_THREADS = 8
# Seconds. After each call into LLVM, a thread waits this long for one that runs Python; by default 5 ms.
_SWITCH_INTERVAL = 5e-5

_helpers: set[threading.Thread] = set()  # of all batches


def compiling_threads() -> int:
    return min(thread_count(), _MOST_THREADS)


def wait_for_helpers() -> None:
    for thread in _helpers.copy():
        thread.join()


@contextlib.contextmanager
def _switching_promptly() -> Iterator[None]:
    if (usual := sys.getswitchinterval()) < 2 * _SWITCH_INTERVAL:
        yield
        return
    sys.setswitchinterval(_SWITCH_INTERVAL)
    ours = sys.getswitchinterval()
    try:
        yield
    finally:
        if sys.getswitchinterval() == ours:  # and the user has not chosen another
            sys.setswitchinterval(usual)


class Batch:
    """Tasks that release the GIL. Whoever asks for the results takes a share of them."""

    def __init__(self, threads: int) -> None:
        self._most_helpers, self._helpers = threads - 1, list[threading.Thread]()
        self._pending: collections.deque[tuple[Callable[[], bytes], Future[bytes]]] = collections.deque()
        self._futures: list[Future[bytes]] = []

    @property
    def is_parallel(self) -> bool:
        return self._most_helpers > 0

    def add(self, task: Callable[[], bytes]) -> None:
        self._futures.append(future := Future[bytes]())
        self._pending.append((task, future))
        self._helpers = [x for x in self._helpers if x.is_alive()]
        if len(self._helpers) < self._most_helpers:
            with contextlib.suppress(RuntimeError):  # the process may have no more threads
                (thread := threading.Thread(target=self._drain, daemon=True)).start()
                self._helpers.append(thread)
                _helpers.difference_update([x for x in _helpers.copy() if not x.is_alive()])
                _helpers.add(thread)

    def results(self, *more: Callable[[], bytes]) -> list[bytes]:
        """Those of `more` come first. This thread does them, which spares starting another."""
        own = [task() for task in more]
        self._drain()
        return [*own, *(future.result() for future in self._futures)]

    def cancel(self) -> None:
        self._pending.clear()

    @_switching_promptly()
    def _drain(self) -> None:
        while True:
            try:
                task, future = self._pending.popleft()
            except IndexError:
                return
            try:
                future.set_result(task())
            except Exception as error:
                future.set_exception(error)
