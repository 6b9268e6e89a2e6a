"""The stand-in's streams. Work is done at once, unless it is captured into a graph or held up by a test."""

import itertools
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field


class CUDARuntimeError(RuntimeError):
    pass


@dataclass
class Tally:
    launches: int = 0  # calls by which the host queues work
    operations: int = 0  # kernels, copies and library calls, those of graphs included
    waits: int = 0
    kernels: list = field(default_factory=list)  # what each one that ran needs


class _Current(threading.local):
    def __init__(self):
        self.device, self.devices, self.streams, self.queue = 0, [], [], None
        self.tally, self.is_dry = Tally(), False


current = _Current()


@contextmanager
def _with(name, value):
    before = getattr(current, name)
    setattr(current, name, value)
    try:
        yield value
    finally:
        setattr(current, name, before)


def stalled():
    """Work starts only when the host waits for it, and until then the stream is busy."""
    return _with("queue", [])


def counting():
    return _with("tally", Tally())


def dry_run():
    """Kernels and libraries do nothing, and fresh memory is left untouched."""
    return _with("is_dry", True)


def enqueue(stream, work):
    assert stream == get_current_stream().ptr, "work for another stream than the current one"
    current.tally.launches += 1
    current.tally.operations += 1
    if current.queue is None:
        work()
    else:
        current.queue.append(work)


def wait(stream=None):
    current.tally.waits += 1
    while current.queue:
        current.queue.pop(0)()


class Stream:
    _handles = itertools.count(16)

    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else next(self._handles)

    def __enter__(self):
        current.streams.append(self)
        return self

    def __exit__(self, *error):
        current.streams.pop()

    def synchronize(self):
        wait(self.ptr)


Stream.null = Stream(null=True)


def get_current_stream(device_id=-1):
    return current.streams[-1] if current.streams else Stream.null
