"""Random graphs over awkward shapes, with their gradients, to compare the back ends with the interpreter."""

import math
import random

import numpy as np

from jitgrad.autodiff.reverse import pullback
from jitgrad.ir import arithmetic, transcendental, views
from jitgrad.ir.arithmetic import add, cast, maximum, minimum, select
from jitgrad.ir.graph import Graph
from jitgrad.ir.indexing import gather, put, scatter
from jitgrad.ir.leaves import variable
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.reductions import matmul, reduce
from jitgrad.ir.views import Walk

EXTENTS = [1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 31, 32, 33, 64, 67, 130, 300, 1024, 2053]
MOST_ELEMENTS = 20_000


class Generator:
    """`graph` and its `arrays`, from a seed."""

    def __init__(self, seed, dtype=np.float64, loops=0, gradient=True):
        self.loops = loops
        self.random, self.rng, self.dtype = random.Random(seed), np.random.default_rng(seed), dtype
        self.binders, self.arrays = [], []
        shape = [MOST_ELEMENTS + 1]
        while math.prod(shape) > MOST_ELEMENTS:
            shape = self.random.choices(EXTENTS, k=self.random.randint(1, 3))
        self.pool = [self.input(shape)]
        self.moves = [getattr(self, name) for name in dir(self) if name.startswith("move_")]
        self.moves += [self.move_binary] * 3 + [self.move_loop] * 3 * loops
        for _ in range(self.random.randint(2, 14)):
            node = self.random.choice(self.moves)(self.pick())
            if node is not None and 0 < node.size <= MOST_ELEMENTS:
                self.pool.append(node)
        picked = [self.pool[-1], self.pick()]
        loss = sum(reduce(add, transcendental.sin(x)) for x in picked)
        if self.random.random() < 0.3:
            loss = arithmetic.sqrt(loss * loss + 1)
        floats = [x for x in self.binders if x.dtype.kind == "f"]
        gradients = pullback([loss], [views.full((), 1, dtype)], floats).gradients if gradient else []
        outputs = [loss, *picked[: self.random.randint(0, 2)], *filter(None, gradients)]
        self.graph = Graph(tuple(self.binders), tuple(outputs))

    def pick(self):
        return self.random.choice(self.pool[-3:] + self.pool)

    def bind(self, array):
        self.binders.append(variable(array.shape, array.dtype))
        self.arrays.append(array)
        return self.binders[-1]

    def input(self, shape):
        layout = self.random.choice(["C", "C", "C", "F", "strided"]) if shape else "C"
        if layout == "strided":
            return self.bind(self.rng.normal(size=(*shape, 2)).astype(self.dtype)[::-1, ..., 1])
        return self.bind(np.array(self.rng.normal(size=shape), self.dtype, order=layout))

    def some_axes(self, x):
        return [axis for axis in range(x.ndim) if self.random.random() < 0.5]

    def window(self, shape):
        walks, extents = [], []
        for extent in shape:
            start, stop = sorted(self.random.choices(range(extent + 1), k=2))
            key = self.random.choice(
                [slice(None)] * 3
                + [slice(1, None), slice(-1), slice(None, None, -1), slice(start, stop), slice(1, None, 3)]
            )
            kept = range(extent)[key] or range(extent)
            if self.random.random() < 0.15:
                walks.append(Walk(None, kept[-1]))
            else:
                walks.append(Walk(len(extents), kept.start, kept.step))
                extents.append(len(kept))
        return walks, extents

    def like(self, shape):
        """An operand that broadcasts to `shape`, from the pool if possible."""
        for x in self.random.sample(self.pool, len(self.pool)):
            axes = self.random.sample(range(len(shape)), min(x.ndim, len(shape)))
            for order in (axes, sorted(axes)):
                if tuple(shape[axis] for axis in order) == x.shape and self.random.random() < 0.7:
                    return views.spread(x, order, shape)
        axes = [axis for axis in range(len(shape)) if self.random.random() < 0.6]
        return views.spread(self.input([shape[axis] for axis in axes]), axes, shape)

    def indices(self, table, axis, count):
        shape = (*table[:axis], count, *table[axis + 1 :])
        axes = sorted({axis, *(a for a in range(len(shape)) if self.random.random() < 0.3)})
        picks = self.bind(self.rng.integers(-1, table[axis] + 1, [shape[a] for a in axes]))
        return shape, [
            views.spread(picks, axes, shape) if a == axis else views.positions(shape, a)
            for a in range(len(shape))
        ]

    def move_unary(self, x):
        return self.random.choice([transcendental.tanh, transcendental.cos, transcendental.sigmoid])(
            x * 0.7 + 0.1
        )

    def move_binary(self, x):
        y = self.like(x.shape)
        return self.random.choice([x + y, x - 0.9 * y, x * y, x / (y * y + 1), maximum(x, y + 0.123)])

    def move_where(self, x):
        return select(self.bind(self.rng.random(x.shape[-1:]) < 0.6), x, self.like(x.shape) * 0.3)

    def move_reduce(self, x):
        combine = self.random.choice([add, add, maximum, minimum])
        total = reduce(combine, x, self.some_axes(x))
        return total * (total.size / x.size) if combine is add else total

    def move_normalise(self, x):
        axes = self.some_axes(x)
        e = transcendental.exp(transcendental.tanh(x))
        return e / views.spread(reduce(add, e, axes), [a for a in range(x.ndim) if a not in axes], x.shape)

    def move_outer(self, x):
        if x.ndim < 3:
            shape = (*x.shape, self.random.choice([*x.shape, self.random.choice(EXTENTS)]))
            if math.prod(shape) <= MOST_ELEMENTS:
                return views.spread(x, range(x.ndim), shape) * self.like(shape) + 0.5

    def move_slice(self, x):
        return views.view(x, *self.window(x.shape))

    def move_transpose(self, x):
        return views.keep_axes(x, self.random.sample(range(x.ndim), x.ndim))

    def move_reshape(self, x):
        return views.reshape(
            x, self.random.choice([x.shape[::-1], (x.size,), (1, *x.shape)[-3:] if x.ndim < 3 else x.shape])
        )

    def move_update(self, x):
        for _ in range(self.random.choice([1, 1, 2, 6])):
            walks, extents = self.window(x.shape)
            x = views.update(x, self.like(extents) * self.random.uniform(0.5, 1), walks)
        return x

    def move_roll(self, x):
        if x.ndim:
            axis = self.random.randrange(x.ndim)
            n, cut = x.shape[axis], self.random.choice([1, x.shape[axis] - 1, x.shape[axis] // 2])
            return (
                views.concatenate([views.slice_axis(x, axis, r) for r in (slice(cut, n), slice(cut))], axis)
                - 0.8 * x
            )

    def move_stack(self, x):
        count, axis = self.random.choice([2, 3, 7]), self.random.randint(0, x.ndim)
        shape = (*x.shape[:axis], 1, *x.shape[axis:])
        if x.ndim < 3:
            return views.concatenate(
                [views.reshape(transcendental.sin(x + k), shape) for k in range(count)], axis
            )

    def move_gather(self, x):
        if x.ndim:
            axis, count = self.random.randrange(x.ndim), self.random.choice(EXTENTS)
            if x.size // x.shape[axis] * count <= MOST_ELEMENTS:
                return gather(x, self.indices(x.shape, axis, count)[1])

    def move_pick(self, x):
        """Reads a shared, costly value, which comes from a local, at shifted or computed places."""
        shared = transcendental.exp(transcendental.tanh(x))
        picked = self.random.choice([self.move_gather, self.move_roll, self.move_slice])(shared)
        if picked is not None and picked.ndim and picked.shape[0] == x.shape[0]:
            rows = reduce(add, shared, range(1, x.ndim))
            return picked / views.spread(rows, [0], picked.shape)

    def move_scatter(self, x):
        if x.ndim:
            axis = self.random.randrange(x.ndim)
            table = (*x.shape[:axis], self.random.choice(EXTENTS), *x.shape[axis + 1 :])
            if math.prod(table) <= MOST_ELEMENTS:
                return transcendental.sin(
                    scatter(add, x * 0.1, self.indices(table, axis, x.shape[axis])[1], table)
                )

    def move_matmul(self, x):
        if x.ndim >= 2:
            shape = (*x.shape[:-2], x.shape[-1], self.random.choice(EXTENTS[:14]))
            return matmul(x, self.like(shape)) * (1 / x.shape[-1])

    def step_from(self, state):
        """A new state of the same shape, by a few moves."""
        outer, self.pool = self.pool, [*self.pool, state]
        for _ in range(self.random.randint(1, 3)):
            node = self.random.choice(self.moves)(self.pool[-1])
            if node is not None and 0 < node.size <= MOST_ELEMENTS:
                self.pool.append(node)
        last = next(x for x in reversed(self.pool) if x.shape == state.shape)
        following = transcendental.sin(
            last + reduce(add, self.pool[-1]) * (self.random.choice([0, 1]) / self.pool[-1].size)
        )
        same = last if self.random.random() < 0.5 else following
        self.pool = outer
        return transcendental.tanh(same) * 0.8

    def move_loop(self, x):
        if not self.loops:
            return None
        self.loops -= 1
        length, kind = (
            self.random.choice([1, 2, 3, 9]),
            self.random.choice(["static", "reverse", "counted", "exits"]),
        )
        count = self.bind(np.array(self.random.randint(0, length + 1))) if kind == "counted" else length
        loop = Loop(count, length, reverse=kind == "reverse", exits=kind == "exits")
        if kind == "exits":
            loop.next[loop.carry(views.full((), True, bool))] = loop.position < self.bind(
                np.array(self.random.randrange(4))
            )
        state, clock = loop.carry(x), loop.carry(self.input(()))
        loop.next[clock] = clock * 0.9 + loop.slice(self.input([length]))
        if x.ndim and self.random.random() < 0.4:  # one row at a time, in place
            read, written = (
                self.row_at(x.shape, loop.slice(self.bind(self.rng.integers(x.shape[0], size=length))))
                for _ in "rw"
            )
            loop.next[state] = put(state, self.step_from(gather(state, read) + clock), written)
            row = gather(loop.next[state] if self.random.random() < 0.5 else state, read)
        else:
            loop.next[state] = self.step_from(state * 0.9 + clock)
            row = self.random.choice([state, loop.next[state], transcendental.cos(state)])
        loop.rows.append(row)
        finals, stacks, _ = loop.close()
        return finals[state] + reduce(add, stacks[row]) * (0.1 / stacks[row].size) + finals[clock]

    def row_at(self, shape, index):
        return [
            views.broadcast_to(index, shape[1:]),
            *(views.positions(shape[1:], a) for a in range(len(shape) - 1)),
        ]

    def move_count(self, x):
        if x.ndim:
            return x * cast(views.positions(x.shape, x.ndim - 1) & 3, x.dtype) * 0.3 + x
