"""Writes the expressions of a nest in CUDA C++.

A value is a tuple of C expressions: one if it is the same for all of a thread's lanes, and otherwise one for
each. Storage `i` is `s{i}`, and parameter `i` is `p{i}`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from jitgrad.backends.cuda.emit_operations import c_function, c_type, combiner, literal, operate
from jitgrad.backends.emitter import Emitter
from jitgrad.ir.arithmetic import negative
from jitgrad.ir.extents import Extent, at_most, is_multiple, is_one, is_short, least, most, same
from jitgrad.ir.graph import ordered
from jitgrad.ir.leaves import CONSTANT, EXTENT, constant_array
from jitgrad.ir.node import INDEX, DType, Node
from jitgrad.schedule import indices
from jitgrad.schedule.indices import (
    AFFINE,
    AS_VALUE,
    CLAMP,
    INDEX_PRIMITIVES,
    NONNEGATIVE,
    QUOTIENT,
    REMAINDER,
    STEP,
)
from jitgrad.schedule.memory import Storage
from jitgrad.schedule.nest import FOLD, LOAD, LOCAL, Layout, Local, Loop, Nest, expressions, walk
from jitgrad.schedule.target import STATIC_EXTENT

Lanes = tuple[str, ...]


class Stretch(NamedTuple):
    """A thread's lanes of an access: lane `i` is at `base + offset + i * stride`, and `base` is aligned."""

    base: str
    offset: int
    stride: int


class ValueEmitter(Emitter[Lanes]):
    def __init__(self, nest: Nest, room: int) -> None:
        super().__init__(nest, room)
        self.lines: list[str] = []
        self._dtypes: dict[Storage, DType] = {}
        self._vector, self._threads = nest.mapping.vector, nest.mapping.threads
        self._team = self.lanes // self._vector
        self._serial, self._depth = itertools.count(), 1
        self._locals: dict[Local, str] = {}
        self._lane_counter: Node | None = None
        self._lane_step = ""  # which step of the lane loop this is
        self._lane_live: Lanes | None = None  # None if all lanes are within the loop's range

        nodes = ordered(expressions(nest.statements))
        reach = [end for node in nodes if node.op in INDEX_PRIMITIVES for end in indices.bounds(node)]
        reach += [s.stop for s in walk(nest.statements) if isinstance(s, Loop)]
        reach += [most(storage.nbytes) // 4 for storage in self.storages]
        # The unrolled steps of a scalar loop share one address only if its counter is not narrowed.
        is_narrow = all(max(most(n), -least(n)) < 2**30 for n in reach) and (
            nest.has_rows or all(x.op is not STEP for x in nodes)
        )
        self._index = np.dtype(np.int32) if is_narrow else INDEX
        self._line(f"typedef {c_type(self._index)} Index;")

    # Text

    def _line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    @contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self._line(f"{head} {{")
        self._depth += 1
        with self.scope():
            yield
        self._depth -= 1
        self._line("}")

    def _fresh(self, prefix: str = "v") -> str:
        return f"{prefix}{next(self._serial)}"

    def _let(self, kind: str, text: str) -> str:
        name = self._fresh()
        self._line(f"const {kind} {name} = {text};")
        return name

    def _each(self, kind: str, spell: Callable[..., str], *operands: Lanes) -> Lanes:
        count = max(map(len, operands))
        return tuple(self._let(kind, spell(*(x[lane % len(x)] for x in operands))) for lane in range(count))

    def _number(self, number: Any, dtype: DType | None = None) -> str:
        """By default, an index."""
        slot = self.parameter(number, dtype or self._index)
        if slot is not None:
            return f"p{slot}"
        return literal(number, dtype) if dtype else str(number)

    def _spread(self, value: Lanes) -> Lanes:
        """One expression for each lane that this statement has."""
        return value * self._vector if self._lane_counter and len(value) == 1 else value

    # Expressions

    def compute(self, node: Node, operands: list[Lanes]) -> Lanes:
        op = node.op
        if op is CONSTANT:
            return (self._number(constant_array(node)[()], node.dtype),)
        if op is EXTENT:
            return (self._number(node.attrs, INDEX),)
        kind = "Index" if op in INDEX_PRIMITIVES else c_type(node.dtype)
        if op is LOAD and (stretch := self._stretch(node)):
            return self._load_packs(node, stretch)
        if op in (LOAD, LOCAL):
            return self._each(kind, str, self._places(node))
        if op is AFFINE:
            offset, terms = indices.terms_of(node)
            form = " + ".join("{}" if is_one(c) else f"{{}} * {self._number(c)}" for c in terms.values())
            form += f" + {self._number(offset)}" if not same(offset, 0) else ""
            return self._each(kind, form.format, *operands)
        if op is CLAMP:
            form = f"jg::clamp<Index>({{}}, {self._number(node.attrs.high)})"
            return self._each(kind, form.format, *operands)
        if op in (QUOTIENT, REMAINDER):
            form = f"{{}} {'/' if op is QUOTIENT else '%'} {self._number(node.attrs.detail)}"
            return self._each(kind, form.format, *operands)
        if op in (NONNEGATIVE, AS_VALUE, STEP):
            return self._each(kind, ("{} >= 0" if op is NONNEGATIVE else "{}").format, *operands)
        if op is FOLD:
            return self._each(kind, f"jg::fold<{self._team}>({{}}, {combiner(node.attrs)})".format, *operands)
        if op.name in ("bitcast", "copysign") and node.args[-1].op is negative:
            (negated,) = node.args[-1].args
            if negated.dtype in (np.float32, np.float64):
                operands[-1] = self._each(
                    c_type(negated.dtype), "jg::flip_sign({})".format, self.value(negated)
                )
        if op.name in ("sin", "cos") and node.dtype != np.float16:
            return self._sine_and_cosine(node.args[0])[op.name == "cos" :: 2]
        return self._each(kind, lambda *args: operate(op.name, node.dtype, *args), *operands)

    def _sine_and_cosine(self, angle: Node) -> Lanes:
        """Both, lane by lane: a gradient needs the other one too, and they share most of their work."""
        if ("sincos", angle) not in self.values:
            names: list[str] = []
            for x in self.values[angle]:
                sine, cosine = self._fresh(), self._fresh()
                self._line(f"{c_type(angle.dtype)} {sine}, {cosine};")
                self._line(f"{c_function('sincos', angle.dtype)}({x}, &{sine}, &{cosine});")
                names += [sine, cosine]
            self.values["sincos", angle] = tuple(names)
        return self.values["sincos", angle]

    # Memory

    def _stretch(self, place: Node) -> Stretch | None:
        offset, terms = indices.terms_of(indices.as_index(place.args[0]))
        stride = terms.get(self._lane_counter, 0) if self._lane_counter else 0
        if self._vector == 1 or self._lane_live or not is_short(stride, STATIC_EXTENT) or stride <= 0:
            return None
        others = [term for term in terms if term is not self._lane_counter]
        if type(offset) is Extent or any(
            not is_multiple(terms[term], self._vector) or len(self.value(term)) > 1 for term in others
        ):
            return None
        self._dtypes[place.attrs] = place.dtype
        start = self.value(indices.as_node(indices.affine(0, terms.items())))[0]
        return Stretch(f"(s{self.storages.index(place.attrs)} + {start})", offset, stride)

    def _load_packs(self, place: Node, stretch: Stretch) -> Lanes:
        """Reads the aligned packs that hold the lanes, so that a row's other columns come with them."""
        lanes, kind, size = [], c_type(place.dtype), self._vector
        pack, (first, last) = f"jg::Pack<{kind}, {size}>", indices.bounds(place.args[0])
        for lane in range(size):
            offset = stretch.offset + lane * stretch.stride
            start = offset - offset % size
            # How far the pack reaches beyond the last lane, in the thread that reads furthest.
            beyond = start + size - 1 - (stretch.offset + (size - 1) * stretch.stride)
            overruns = beyond > 0 and not at_most(
                (last + beyond + 1) * place.dtype.itemsize, place.attrs.nbytes
            )
            if overruns or (start < stretch.offset and least(first) < 0):
                lanes.append(self._let(kind, f"{stretch.base}[{self._number(offset)}]"))
                continue
            if (stretch.base, start) not in self.values:
                address = f"{stretch.base} + {self._number(start)}"
                self.values[stretch.base, start] = (self._let(pack, f"*(const {pack}*)({address})"),)
            lanes.append(f"{self.values[stretch.base, start][0]}.at[{offset - start}]")
        return tuple(lanes)

    def _places(self, place: Node) -> Lanes:
        if place in self.nest.redirected:
            self._dtypes[place.attrs], place = place.dtype, self.nest.redirected[place]
        offsets = self.value(place.args[0])
        if place.op is LOAD:
            self._dtypes[place.attrs] = place.dtype
            return tuple(f"s{self.storages.index(place.attrs)}[{offset}]" for offset in offsets)
        name, layout = self._locals[place.attrs], place.attrs.layout
        if layout in (Layout.UNIFORM, Layout.TO_FOLD):
            return tuple(f"{name}[{offset}]" for offset in offsets)
        first = f"{self._lane_step} * {self._vector} + " if layout is Layout.ALONG_LANES else ""
        return tuple(f"{name}[{offset}][{first}{lane}]" for lane, offset in enumerate(self._spread(offsets)))
