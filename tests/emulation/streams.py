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
    waits: int = 0  # for work that was queued
    kernels: list = field(default_factory=list)  # what each one that ran needs


class _Current(threading.local):
    def __init__(self):
        self.device, self.devices, self.streams, self.queue = 0, [], [], None
        self.tally, self.is_dry, self.is_busy = Tally(), False, False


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


def refuse_in_capture(what):
    if get_current_stream().capture is not None:
        raise CUDARuntimeError(f"{what} is not allowed while a stream is capturing")


def _start(works):
    current.tally.launches += 1
    current.tally.operations += len(works)
    current.is_busy = True
    for work in works:
        work() if current.queue is None else current.queue.append(work)


def enqueue(stream, work):
    own = get_current_stream()
    assert stream == own.ptr, "work for another stream than the current one"
    _start([work]) if own.capture is None else own.capture.works.append(work)


def wait(stream=None):
    refuse_in_capture("waiting")
    current.tally.waits += current.is_busy
    current.is_busy = False
    while current.queue:
        current.queue.pop(0)()


class Graph:
    """Its work has the arguments and addresses of the capture. It does not keep their memory alive."""

    def __init__(self):
        self.works, self.allocated = [], []

    def launch(self, stream=None):
        refuse_in_capture("launching a graph")
        assert all(block() is not None for block in self.allocated), "the graph's memory has been freed"
        _start(self.works)


class Stream:
    _handles = itertools.count(16)

    def __init__(self, null=False, non_blocking=False):
        self.ptr, self.capture = 0 if null else next(self._handles), None

    def __enter__(self):
        current.streams.append(self)
        return self

    def __exit__(self, *error):
        current.streams.pop()

    def synchronize(self):
        wait(self.ptr)

    def begin_capture(self, mode=None):
        if not self.ptr or self.capture is not None:
            raise CUDARuntimeError("cannot capture on the default stream, or twice")
        self.capture = Graph()

    def end_capture(self):
        graph, self.capture = self.capture, None
        return graph


Stream.null = Stream(null=True)


def get_current_stream(device_id=-1):
    return current.streams[-1] if current.streams else Stream.null
