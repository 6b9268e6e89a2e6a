"""NumPy's iterators over several arrays at once."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from jitgrad.tracer import Tracer, Unsupported, asarray, implements
from jitgrad.tracer.stand_in import StandIn
from jitgrad.tracer.trace import current_trace


@implements(np.broadcast)
class Broadcast(StandIn):
    def __init__(self, *arrays: Any) -> None:
        self._arrays = np.broadcast_arrays(*map(asarray, arrays))
        self.shape, self.size, self.numiter = self._arrays[0].shape, self._arrays[0].size, len(arrays)
        self.nd = self.ndim = len(self.shape)

    def original_class(self) -> type:
        return np.broadcast

    def __iter__(self) -> Iterator[tuple[Tracer, ...]]:
        return zip(*(x.ravel() for x in self._arrays), strict=True)


@implements(np.nditer)
class Elements(StandIn):
    """NumPy's own iterator, over blank arrays of the same layouts, says which element is next."""

    def __init__(self, op: Any, flags: Any = None, op_flags: Any = None, *, order: Any = "K") -> None:
        if not set(flags or ()) <= {"multi_index", "refs_ok", "zerosize_ok"}:
            raise Unsupported("of its flags, only multi_index is supported")
        given = [x if x is None else asarray(x) for x in (op if isinstance(op, list | tuple) else [op])]
        blanks: Any = [x if x is None else np.empty_like(x.layout(), x.dtype) for x in given]
        if any(step < 0 for x in given if x is not None for step in x.steps):
            raise Unsupported("a reversed array is not supported")
        flags = [*{*(flags or ()), "multi_index"}]
        self._walk = np.nditer(blanks, flags, op_flags, order=order)
        self.shape, self.itersize = self._walk.shape, self._walk.itersize
        made = (
            asarray(np.zeros_like(x)) for x, y in zip(self._walk.operands, given, strict=True) if y is None
        )
        self.operands = tuple(next(made) if x is None else x for x in given)

    def original_class(self) -> type:
        return np.nditer

    multi_index = property(lambda self: self._walk.multi_index)
    finished = property(lambda self: self._walk.finished)

    def iternext(self) -> bool:
        current_trace().flow.needs_python()
        return self._walk.iternext()

    def __getitem__(self, place: int) -> Tracer:
        array = self.operands[place]
        at = zip(self.multi_index[len(self.shape) - array.ndim :], array.shape, strict=True)
        element = array[(*(k if n > 1 else 0 for k, n in at), ...)]
        element.writeable &= self._walk[place].flags.writeable
        return element

    def __setitem__(self, place: int, value: Any) -> None:
        self[place][...] = value

    def __iter__(self) -> Iterator[Any]:
        while not self.finished:
            elements = tuple(map(self.__getitem__, range(len(self.operands))))
            yield elements if len(elements) > 1 else elements[0]
            self.iternext()

    def __enter__(self) -> Elements:
        return self

    def __exit__(self, *error: object) -> None:
        pass
