"""Turns a nest into a CUDA device function: its loops, around the statements that `emit_stores` writes.

Every loop has the same number of steps in all threads of a block, since folds and scatters need them
together. A thread that is past the end repeats some valid index, with its effects masked.
"""

from __future__ import annotations

import functools

from jitgrad.backends.cuda.emit_operations import c_type, operate
from jitgrad.backends.cuda.emit_stores import REGISTER_VALUES, StoreEmitter, rounded
from jitgrad.backends.cuda.emit_values import Lanes
from jitgrad.ir.extents import Extent, is_multiple, is_short, least, most
from jitgrad.ir.graph import ordered
from jitgrad.ir.node import INDEX, Node
from jitgrad.schedule import indices
from jitgrad.schedule.indices import COUNTER
from jitgrad.schedule.memory import Storage
from jitgrad.schedule.nest import FOLD, LOCAL, Body, Declare, Layout, Loop, Nest, Store, expressions, walk
from jitgrad.schedule.target import STATIC_EXTENT, ceil_div

UNROLLED_STEPS = 4
SHORT_BODY = 100  # nodes; such a loop is unrolled a few times, to have more loads in flight


class CudaEmitter(StoreEmitter):
    """Writes the function that worker `block` of `blocks` runs.

    Straight-line code may run `in_every_thread`, on private storages. With `all_workers`, there are as many
    blocks as the nest asks for. Its kernel has `room` for this many more parameters.
    """

    def __init__(
        self, nest: Nest, in_every_thread: bool, all_workers: bool, room: int, compensates: bool
    ) -> None:
        super().__init__(nest, room, compensates)
        self._all_workers = all_workers
        self._convergent = any(isinstance(s, Declare) and s.memory.home for s in nest.statements)
        thread = "0" if in_every_thread and not nest.has_rows else "threadIdx.x"
        self._line(f"const int lane = {thread} % {self._team}, team = {thread} / {self._team};")
        self.values[nest.worker] = ("(Index)block",)
        self.run(nest.statements)

    def pointer_type(self, storage: Storage) -> str:
        return f"{'' if storage in self.nest.writes else 'const '}{c_type(self._dtypes[storage])}*"

    def definition(self) -> str:
        """The function's parameters and body."""
        pointers = [f"{self.pointer_type(s)} s{number}" for number, s in enumerate(self.storages)]
        numbers = [f"{c_type(dtype)} p{slot}" for (dtype, _), slot in self.parameters.items()]
        head = ", ".join(["int block", "int blocks", *pointers, *numbers])
        return "\n".join([f"({head}) {{", *self.lines, "}\n"])

    def loop(self, statement: Loop) -> None:
        stop, index = self._number(statement.stop), self._fresh("i")
        if statement.over_rows:
            self._rows(statement, stop, index)
        elif statement.lanes:
            self._lane_loop(statement, index)
        else:
            self._serial_loop(statement, stop, index)

    def _span(self, loop: Loop) -> tuple[str, str] | None:
        """The counts that this thread must visit, unless it has to keep in step with others that differ."""
        if loop.span is None:
            return None
        meets = self._convergent or any(node.op is FOLD for node in _nodes_in(loop))
        if meets and any(node.op in (COUNTER, LOCAL) for node in ordered(loop.span)):
            return None
        lows, highs = map(self.value, loop.span)
        high = self._let("Index", functools.reduce(functools.partial(operate, "maximum", INDEX), highs))
        return self._let("Index", functools.reduce(functools.partial(operate, "minimum", INDEX), lows)), high

    def _lane_loop(self, loop: Loop, index: str) -> None:
        steps, nodes = ceil_div(most(loop.stop), self.lanes), _nodes_in(loop)
        in_registers = any(node.op is LOCAL and node.attrs.layout is Layout.ALONG_LANES for node in nodes)
        if in_registers or steps <= UNROLLED_STEPS:
            count, copies, surely_inside = (
                str(steps),
                steps,
                f"{index} < {ceil_div(least(loop.stop), self.lanes) - 1}",
            )
        else:
            count, surely_inside = self._number(ceil_div(loop.stop, self.lanes)), ""
            copies = 2 if self._vector > 1 else 4
            if len(nodes) >= SHORT_BODY:
                copies = 1
        begin = "0"
        if not in_registers and (span := self._span(loop)):
            begin, count = f"{span[0]} / {self.lanes}", f"({span[1]} + {self.lanes - 1}) / {self.lanes}"
            copies, surely_inside = 1, ""
        self._line(f"#pragma unroll {copies}")
        with self._block(f"for (Index {index} = {begin}; {index} < {count}; {index}++)"):
            self._lane_step = index
            first = self._let("Index", f"{index} * {self.lanes} + lane * {self._vector}")
            self._lane_bodies(loop, first, self.lanes, surely_inside)

    def _serial_loop(self, loop: Loop, stop: str, index: str) -> None:
        """Locals stay in registers only if the loops that index them are unrolled."""
        body, head = loop.bodies[0], f"for (Index {index} = 0; {index} < {{}}; {index}++)"
        offsets = [x.args[0] for x in _nodes_in(loop) if x.op is LOCAL and not x.attrs.home]
        if (
            is_short(loop.stop, REGISTER_VALUES)
            and loop.stop > STATIC_EXTENT
            and body.counter in ordered(offsets)
        ):
            self._line("#pragma unroll")
            steps = rounded(loop.stop)
            head = f"{head.format(steps)} if ({index} < {steps - 7} || {index} < {stop})"
        elif span := self._span(loop):
            head = f"for (Index {index} = {span[0]}; {index} < {span[1]}; {index}++)"
        with self._block(head.format(stop)):
            self._run(body, (index,))

    def _rows(self, loop: Loop, stop: str, base: str) -> None:
        span = self._threads * self._vector if loop.lanes else self._threads // self._team
        low, high = self._span(loop) or ("", stop)
        head = f"for (Index {base} = (Index)block * {span}; {base} < {high}; {base} += blocks * {span})"
        fewest, most_blocks = (ceil_div(end(loop.stop), span) for end in (least, most))
        if self._all_workers and self.nest.mapping.workers == fewest == most_blocks:
            head = f"if (const Index {base} = (Index)block * {span}; {f'{base} < {high}' if low else 'true'})"
        with self._block(f"{head} if ({base} + {span} > {low})" if low else head):
            self._row_live = ""
            if loop.lanes:
                self._lane_bodies(loop, self._let("Index", f"{base} + team * {self._vector}"), span, "")
            else:
                row = f"{base} + team"
                if not is_multiple(loop.stop, span):
                    self._row_live = self._let("bool", f"{row} < {stop}")
                    row = f"{self._row_live} ? {row} : {base}"
                self._run(loop.bodies[0], (self._let("Index", row),))
        self._row_live = None

    def _lane_bodies(self, loop: Loop, first: str, span: int, surely_inside: str) -> None:
        """One step of a lane loop, in which the threads that run it together cover `span` indices."""
        fast, general, stop = loop.fast, loop.general, self._number(loop.stop)
        narrowed = fast is not None and general is not None and fast is not general
        whole_threads = is_multiple(loop.stop, self._vector) and not narrowed
        if whole_threads and type(loop.stop) is not Extent and loop.stop % span == 0 and loop.stop > 1:
            self._lane_body(loop.bodies[0], first, None)
            return
        if whole_threads and not self._convergent:
            with self._block(f"if ({' || '.join(filter(None, [surely_inside, f'{first} < {stop}']))})"):
                self._lane_body(loop.bodies[0], first, None)
            return
        otherwise = "if (true)" if self._convergent else f"if ({first} < {stop})"
        if fast:
            low, high = indices.bounds(fast.counter)
            inside = f"{first} + {self._vector - 1} <= {self._number(high)}"
            inside += f" && {first} >= {self._number(low)}" if low else ""
            if loop.interior:
                (begin,), (end,) = map(self.value, loop.interior)
                inside = f"{first} >= {begin} && {first} + {self._vector} <= {end}"
            with self._block(f"if (__all_sync(~0u, {inside}))" if self._convergent else f"if ({inside})"):
                self._lane_body(fast, first, None)
            otherwise = f"else {otherwise}"
        with self._block(otherwise):
            self._lane_body(loop.bodies[-1], first, stop)

    def _lane_body(self, body: Body, first: str, stop: str | None) -> None:
        """Given `stop`, some lanes may be past it."""
        index = tuple(f"({first} + {lane})" if lane else first for lane in range(self._vector))
        if stop is not None:
            self._lane_live = self._each("bool", f"{{}} < {stop}".format, index)
            index = self._each("Index", "{} ? {} : 0".format, self._lane_live, index)
        self._lane_counter = body.counter
        self._run(body, index)
        self._lane_counter = self._lane_live = None

    def _run(self, body: Body, index: Lanes) -> None:
        self.values[body.counter] = index
        is_flat = not any(isinstance(statement, Loop) for statement in body.statements)
        if self._lane_counter and is_flat and not self._all_workers:
            self._run_with_stores_last(body.statements)
        else:
            self.run(body.statements)


def _nodes_in(loop: Loop) -> list[Node]:
    return ordered([*expressions([loop]), *(s.place for s in walk([loop]) if isinstance(s, Store))])
