"""Random programs with loops, each of which can be built rolled or unrolled."""

import random

import numpy as np

from jitgrad.ir.arithmetic import absolute, add, cast, equal, maximum, quotient, select, sqrt, stop_gradient
from jitgrad.ir.indexing import gather, put
from jitgrad.ir.leaves import constant, iota
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.node import INDEX
from jitgrad.ir.reductions import matmul, reduce
from jitgrad.ir.transcendental import cos, sin, tanh
from jitgrad.ir.views import Walk, concatenate, full, positions, reshape, slice_axis, update, view

LONG, WIDE, SHORT = 24, 40, 3


def at(x, index):
    return view(x, [Walk(None, index), *map(Walk, range(x.ndim - 1))], x.shape[1:])


def rolled(step, starts, length, count=None, arrays=(), **manner):
    """The results of a loop whose `step(position, carries, slices)` gives the next carries and the rows."""
    loop = Loop(length if count is None else count, length, **manner)
    loop.outputs = step(loop.position, [loop.carry(x) for x in starts], [loop.slice(x) for x in arrays])
    return loop.listed()


def unrolled(step, starts, length, count=None, arrays=(), reverse=False, exits=False):
    """The same from selects alone."""
    carries, steps, rows = list(starts), constant(0, INDEX), {}
    for t in range(length)[:: -1 if reverse else 1]:
        running = constant(True) if count is None else count > t
        running = running & carries[0] if exits else running
        outputs = step(constant(t, INDEX), carries, [at(x, t) for x in arrays])
        rows[t] = [reshape(select(running, x, 0), (1, *x.shape)) for x in outputs[len(carries) :]]
        carries = [select(running, new, old) for new, old in zip(outputs, carries, strict=False)]
        steps = steps + cast(running, INDEX)
    stacks = zip(*(rows[t] for t in range(length)), strict=True)
    return [*carries, *(concatenate(stack, 0) for stack in stacks), steps]


def arguments(seed):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=shape) for shape in [(), (SHORT,), (LONG,), (WIDE,), (LONG, 2)]]


def program(seed, run):
    """A function of nodes like `arguments`, in which `run` makes the loops."""

    def function(scalar, short, long, wide, grid):
        state = {"a": scalar, "b": at(short, 0), "sum": constant(0.0), "short": short}
        state |= {"long": long, "wide": wide, "grid": grid, "blank": full((LONG,), 0, float)}
        state["count"] = constant(1, INDEX)
        scope = _Scope(random.Random(seed), run, state, [], sin(long), [])
        for _ in range(scope.random.randint(1, 2)):
            scope.do_loop()
        names = scope.random.sample(sorted(state), 4) + sorted(scope.changed)[:2]
        return sum(reduce(add, sin(cast(state[name], float) + 0.3)) for name in names) + state["sum"]

    return function


class _Scope:
    """Statements that rebind the names in `state`, as a user's loop body would."""

    def __init__(self, chance, run, state, counters, data, rows):
        self.random, self.run, self.state = chance, run, state
        self.counters, self.data, self.rows, self.changed = counters, data, rows, set()

    def set(self, name, value):
        self.state[name] = value
        self.changed.add(name)

    def index(self):
        t = self.random.choice(self.counters[-1:] * 2 + self.counters)
        computed = cast(absolute(self.state["a"]) * 7, INDEX)
        offset = self.random.randint(0, 3)
        return self.random.choice(
            [t + offset] * 4 + [t - 1, 12 - t, t * 2, t + self.counters[0], computed, self.state["count"]]
        )

    def value(self):
        state, kind = self.state, self.random.randrange(10)
        if kind < 3:
            return gather([self.data, state["long"], state["blank"]][kind], [self.index()])
        if kind == 3:
            return gather(state["grid"], [self.index(), constant(self.random.randrange(2), INDEX)])
        if kind == 4:
            return reduce(add, gather(state["long"], [self.index() + quotient(iota(3), 2)]))
        if kind == 5:
            return at(state[self.random.choice(["short", "long"])], 1)
        if kind == 6:
            return reduce(add, state["wide"]) * 0.1
        return state[self.random.choice("ab")]

    def formula(self):
        x, y = self.value(), self.value()
        masked_nan = select(x > 0.1, sqrt(x), y)
        return self.random.choice(
            [sin(x * y + 0.2), 0.5 * x + cos(y), maximum(x, y - 0.1), masked_nan, tanh(x)]
        )

    def do_scalar(self):
        self.set(self.random.choice("ab"), self.formula())

    def do_sum(self):
        total = self.state["sum"]
        more = total + self.formula()
        self.set(
            "sum", self.random.choice([more, select(self.value() > 0, more, total), total - self.value()])
        )

    def do_count(self):
        self.set("count", self.random.choice([self.state["count"] + 2, self.state["count"] - 1]))

    def do_remember(self):
        self.set("a", self.state["a"] * self.state["b"])
        self.set("b", gather(self.data, [self.counters[-1]]))

    def do_put(self):
        name, index = self.random.choice(["long", "blank"]), self.index()
        old, value = self.state[name], self.formula()
        new = put(old, self.random.choice([value, gather(old, [index]) + value]), [index])
        self.set(name, self.random.choice([new, new, select(self.value() > 0, new, old)]))

    def do_fill(self):
        t, old = self.counters[-1] + 2, self.state["blank"]
        lagged = gather(old, [t - self.random.choice([1, 2, -1, 0])])
        self.set("blank", put(old, sin(lagged + self.state["b"]), [t]))

    def do_row(self):
        t, old = self.counters[-1] + 1, self.state["grid"]
        row = sin(gather(old, [t - 1, positions((2,), 0)]) + self.state["a"])
        self.set("grid", put(old, row, [t, positions((2,), 0)]))

    def do_update(self):
        self.set("long", update(self.state["long"], self.formula(), [Walk(None, self.random.randrange(4))]))

    def do_wide(self):
        old = self.state["wide"]
        self.set("wide", sin(old * self.value()) + 0.3 * slice_axis(old, 0, slice(WIDE - 1, None, -1)))

    def do_product(self):
        column = reshape(self.state["short"], (SHORT, 1))
        matrix = reshape(slice_axis(self.data, 0, slice(SHORT**2)), (SHORT, SHORT))
        self.set("short", tanh(reshape(matmul(matrix, column), (SHORT,)) + self.value()))

    def do_emit(self):
        wide = self.state["wide"] * self.value()
        self.rows.append(self.random.choice([self.formula(), wide, reduce(add, wide) * 0.2]))

    def do_loop(self):
        if len(self.counters) == 3:
            return
        chance, names, seed = self.random, sorted(self.state), self.random.random()
        length = chance.choice([1, 2, 3] if self.counters else [1, 2, 5, 6])
        guess = cast(stop_gradient(absolute(self.state["b"])) * 4, INDEX)
        count = chance.choice(
            [None, None, guess, *self.counters[-1:], constant(chance.randint(-1, 7), INDEX)]
        )
        exits, reverse = chance.choice([(False, False), (False, False), (True, False), (False, True)])

        def step(position, carries, slices):
            state = dict(zip(names, carries[exits:], strict=True))
            body = _Scope(random.Random(seed), self.run, state, [*self.counters, position], self.data, [])
            moves = [getattr(body, name) for name in dir(body) if name.startswith("do_")]
            if body.random.random() < 0.3:
                body.set("b", state["b"] * 0.5 + slices[0])
            for _ in range(body.random.randint(1, 4)):
                body.random.choice([*moves, body.do_sum, body.do_loop])()
            self.changed |= body.changed
            going = [(state["a"] < 0.9) & ~equal(position, 4)] * exits
            return [*going, *(state[name] for name in names), *body.rows]

        starts = [self.state["b"] < 1] * exits + [self.state[name] for name in names]
        *found, steps = self.run(
            step, starts, length, count, [self.state["long"]], reverse=reverse, exits=exits
        )
        self.state.update(zip(names, found[exits:], strict=False))
        for stack in found[len(starts) :]:
            self.set("sum", self.state["sum"] + reduce(add, chance.choice([stack, cos(stack)])) * 0.1)
        self.state["sum"] += cast(steps, float)
