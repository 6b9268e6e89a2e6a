"""Writes the statements of a program. Each `move_*` method adds one, which may hold others."""

import contextlib
import math

import numpy as np
from expressions import INTEGERS, MOST_ELEMENTS, Expressions, Unfit

import jitgrad

MOST_STEPS = 70  # of all the loops around a statement together, since the oracle takes them one by one
MOST_WORK = 2 * MOST_ELEMENTS  # of a statement, over all those steps


class Statements(Expressions):
    def __init__(self, room, *args):
        super().__init__(*args)
        self.room = room  # no move starts after this many lines
        self.lines, self.depth, self.names = [], 0, 0
        self.steps = 1  # how often the current block runs
        self.local = None  # in a nested function, the variables that it may assign to

    def example(self, text):
        value = eval(text, self.namespace())
        if np.size(value) > min(MOST_ELEMENTS, MOST_WORK / self.steps):
            raise Unfit
        return value

    def namespace(self):
        return {"np": np, "math": math, "jitgrad": jitgrad, **self.examples, **self.scope}

    def new_name(self, letter="v"):
        self.names += 1
        return f"{letter}{self.names}"

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    def do(self, line):
        exec(line, self.namespace())
        self.emit(line)

    def let(self, text, name=None):
        name = name or self.new_name()
        self.scope[name] = self.example(text)
        self.emit(f"{name} = {text}")
        if self.local is not None:
            self.local.add(name)
        return name

    @contextlib.contextmanager
    def block(self, header, counters=(), steps=1, parameters=None):
        """Its variables end with it. With `parameters` and their examples, it is a function."""
        if self.steps * steps > MOST_STEPS or self.depth >= 3:
            raise Unfit
        self.emit(header)
        outer = self.scope, self.counters, self.steps, self.local
        self.scope = self.scope | dict.fromkeys(dict(counters), 0) | (parameters or {})
        self.counters = self.counters | dict(counters)
        self.steps, self.depth = self.steps * max(steps, 1), self.depth + 1
        self.local = self.local if parameters is None else set()
        try:
            yield
        finally:
            self.scope, self.counters, self.steps, self.local = outer
            self.depth -= 1

    def attempt(self, move):
        """Makes a move, or leaves no trace of it."""
        for _ in range(4 if len(self.lines) < self.room else 0):
            lines, scope, arguments = len(self.lines), dict(self.scope), len(self.arguments)
            try:
                return getattr(self, f"move_{move}")()
            except (Unfit, ArithmeticError, IndexError, ValueError):
                self.scope = scope
                del self.lines[lines:], self.arguments[arguments:]
                self.examples = {x.name: self.examples[x.name] for x in self.arguments}

    def some_moves(self):
        for _ in range(self.one(0, 1, 1, 2, 3)):
            self.attempt(self.one(*MOVES, *["write", "update", "reassign"] * 3))

    def some_axes(self, shape):
        axes = [a for a in range(len(shape)) if self.chance(0.5)]
        return self.one(None, -1) if not axes else axes[0] if len(axes) == 1 else tuple(axes)

    def target(self, least_axes=1):
        """A variable that may be changed here."""
        name, shape = self.pick(least_axes)
        if self.local is not None:
            return self.let(f"{name} * 1"), shape
        return name, shape

    def bounded(self, shape, whole=False):
        """An expression that cannot grow from step to step."""
        x = self.floats(shape, whole=whole)
        return f"np.{self.one('tanh', 'sin')}(0.5 * {x})" if self.steps > 3 else x

    def move_elementwise(self):
        self.let(self.floats(self.pick()[1], self.one(1, 2, 3), whole=True))

    def move_broadcast(self):
        shape = list(self.pick()[1])
        shape.insert(self.random.randint(0, len(shape)), self.one(self.extent(), *shape))
        if len(shape) > 3 or math.prod(shape) > MOST_ELEMENTS:
            raise Unfit
        a, b = (self.argument(shape[k:]) if self.chance(0.1) else self.floats(shape, 1) for k in (0, -1))
        self.let(f"{a} {self.one(*'-*')} {b}")

    def move_view(self):
        x, shape = self.pick(1)
        order = self.random.sample(range(len(shape)), len(shape))
        self.let(
            self.one(
                *[lambda: f"{x}[{self.window(shape)}]"] * 5,
                x,
                f"{x}.T",
                f"{x}.transpose({order})",
                f"{x}.{self.one('ravel()', 'reshape(-1)', 'flatten()', 'copy()')}",
                f"{x}.reshape({shape[::-1]})",
                f"{x}.reshape(-1, {self.one(1, 2, 3, shape[0], shape[-1])})",
                f"np.{self.one('flip', 'expand_dims')}({x}, {order[0]})",
                f"np.diagonal({x})",
                f"np.broadcast_to({x}, {(self.extent(), *shape[-2:])})",
            )
        )

    def move_rearrange(self):
        x, shape = self.pick(1)
        axis = self.random.randrange(len(shape))
        longer = (*shape[:axis], self.extent(), *shape[axis + 1 :])
        self.let(
            self.one(
                *[f"np.roll({x}, {self.one(1, -1, 2, 5)}, {axis}) - 0.5 * {x}"] * 2,
                lambda: f"np.concatenate([{x}, {self.floats(longer, 1, whole=True)}], {axis})",
                lambda: f"np.stack([{self.floats(shape, 1, whole=True)}, {x}], {axis})",
                f"np.repeat({x}, 2, {axis})",
                f"np.tile({x}, 2)",
                f"np.{self.one('tril', 'triu')}({x}, {self.one(0, 1, -1)})",
                f"np.pad({x}, (1, 2), {self.one('wrap', 'edge', 'constant')!r})",
                f"np.sort({x}, {axis})",
                f"np.cumsum({x}, {axis})",
            )
        )

    def move_reduce(self):
        x, shape = self.pick(1)
        x = self.one(x, lambda: self.floats(shape, whole=True))
        axes, fold = self.some_axes(shape), self.one("sum", "sum", "mean", "max", "min", "var", "nansum")
        if math.prod(shape) < 40 and self.chance(0.2):
            fold = "prod"
        self.let(f"np.{fold}({x}, {axes}{self.one('', '', ', keepdims=True')})")

    def move_running(self):
        x, shape = self.pick(1)
        axis = self.random.randrange(len(shape))
        if not 0 < shape[axis] * self.steps <= MOST_STEPS:
            raise Unfit
        windows = f"np.lib.stride_tricks.sliding_window_view({x}, {self.one(1, 2, 3, 9)}, {axis})"
        self.let(
            self.one(
                f"np.cumprod(np.cos({x}), {axis})",
                f"np.cumprod({x}, {axis})",
                f"np.{self.one('maximum', 'minimum')}.accumulate({x}, {axis})",
                f"np.diff({x}, 1, {axis})",
                f"np.{self.one('max', 'sum')}(np.tanh({windows}), -1)",
                lambda: f"{windows} @ {self.operand(self.shape_of(windows)[-1:], whole=True)}",
            )
        )

    def move_normalise(self):
        x, shape = self.pick(1)
        axes = f"{self.some_axes(shape)}, keepdims=True"
        e = self.let(self.one(f"np.exp({x} - np.max({x}, {axes}))", f"np.exp(np.tanh({x}))"))
        self.let(self.one(f"{e} / np.sum({e}, {axes})", f"{x} - np.mean({e}, {axes})"))

    def move_mask(self):
        x, shape = self.pick(1)
        mask = self.let(self.mask(shape, whole=True))
        self.let(
            self.one(
                f"np.sum({x}[{mask}] ** 2)",
                lambda: f"np.where({mask}, {x}, {self.one('np.nan', 'np.inf', '-np.inf', '0')})",
                f"np.max(np.where({mask}, {x}, -np.inf), {self.some_axes(shape)})",
                f"np.nansum(np.where({mask}, {x}, np.nan) * {x}, {self.some_axes(shape)})",
                f"{mask}.{self.one('sum', 'any', 'all')}({self.some_axes(shape)})",
            )
        )

    def move_select(self):
        """The length of a selection depends on the data, so only the results leave this move."""
        x, shape = self.target()
        mask = self.let(self.one(lambda: self.mask(shape, True), f"{x} > {self.one(0, 0.25, -9, 9)}"))
        other, scalar = self.let(f"{self.bounded(shape, whole=True)} * 1"), self.floats((), 0)
        key = self.one(mask, mask, lambda: self.let(f"np.nonzero({mask})" + "[0]" * (len(shape) == 1)))
        y = self.let(self.one(f"{x}[{key}]", f"np.tanh({x}[{key}]) * {other}[{key}]"))
        keeps_length = [f"{y} = np.sin({y}) * {scalar}", f"{y} *= 0.5", f"{y}[{y} > 0.25] = {scalar}"]
        keeps_length += [f"{y} = {y} - np.mean({y})", f"{y} = {y}[::-1]", f"{y}[0] = 0.5"]
        keeps_length += [
            f"{y} = np.cumsum({y}, 0) * np.arange(len({y})) / 9",
            f"{y} = np.roll({y}, 1, 0) * {y}",
        ]
        keeps_length += [f"{y} = np.tanh({y}[:, None] - 2 * {y}) @ {y}", f"{y}[1::2] *= {scalar}"]
        keeps_length += [f"{y}[{y} < 0.5] += np.sin({y}[{y} < 0.5])", f"{y} = {y} + np.ones({y}.shape)"]
        shortens = [f"{y} = {y}[{y} > -0.5]", f"{y} = {y}[1:]", f"{y} = {y}[1:] - {y}[:-1]"]
        shortens += [f"{y} = np.concatenate([{y}[{y} > 0], {y}[:2], {other}[{key}]])", f"{y} = {y}[-3::-2]"]
        writes = self.chance(0.4)
        for _ in range(self.one(0, 1, 1, 2)):
            line, namespace = self.one(*keeps_length, *([] if writes else shortens)), self.namespace()
            exec(line, namespace)
            self.emit(line)
            self.scope[y] = namespace[y]
        if writes:
            self.do(self.one(f"{x}[{key}] {self.one('=', '+=')} {y}", f"np.add.at({other}, {key}, {y})"))
            self.let(f"{x} + {other}")
        else:
            fold = self.one("sum", "sum", "mean", "var", "max", "min")
            self.let(self.one(*[f"np.{fold}({y})"] * 3, f"{y}[{self.one(0, -1)}]", f"np.sum({y}) * len({y})"))
        del self.scope[y]
        if key != mask:
            del self.scope[key]

    def move_integers(self):
        x, shape = self.pick(1)
        axis, k = self.random.randrange(len(shape)), self.integers(shape, whole=True)
        self.let(
            self.one(
                lambda: f"{k} {self.one('+', '-', '*', '//', '%', '&', '^')} {self.integers(shape)}",
                lambda: f"{k} {self.one('// 3', '% 7', '* 37', '>> 2', '<< 3', '** 2', '// -2')}",
                lambda: f"np.where({self.mask(shape)}, {k}, {self.integers(shape)})",
                f"{k}.{self.one('sum', 'max', 'min', 'cumsum', 'argmax', 'prod')}({axis})",
                f"{k}.astype(np.{self.one(*INTEGERS)})",
                f"np.{self.one('argmax', 'argmin')}({x}, {axis})",
                f"np.argsort({x}, {axis}, 'stable')",
                f"(np.tanh({x}) * 7.3).astype(int)",
            )
        )

    def move_gather(self):
        x, shape = self.pick(1)
        axis = self.random.randrange(len(shape))
        picks = (*shape[:axis], self.one(1, self.extent()), *shape[axis + 1 :])
        self.let(
            self.one(
                *[lambda: f"{x}[{self.fancy(shape)}]"] * 3,
                lambda: f"np.take({x}, {self.indices((self.extent(),), shape[axis])}, {axis})",
                lambda: f"np.take_along_axis({x}, {self.indices(picks, shape[axis])}, {axis})",
            )
        )

    def move_scatter(self):
        x, shape = self.target()
        if len(shape) == 1 and self.chance(0.3):
            slots = self.extent()
            keys = f"{self.argument(shape, 'int64', 'any')} % {max(slots, 1)}"
            self.let(f"np.bincount({keys}, {x}, {slots}) * 1.0")  # NumPy gives integers for no keys
            return
        if self.chance(0.5):
            shape = (self.extent(), *shape[1:])
            x = self.let(f"np.zeros({shape}, np.{self.one(*self.dtypes)})")
        key = self.fancy(shape, writes=True)
        values = f"({self.bounded(self.shape_of(f'{x}[{key}]'))} * 1)"
        if self.contents == ("signs",):  # NumPy is the only judge, and its `add.at` can fail to broadcast
            values = f"({values} + np.zeros({self.shape_of(f'{x}[{key}]')}))"
        if ":" in key:
            self.do(f"{x}[{key}] {self.one('=', '+=')} {values}")
        else:
            self.do(self.one(f"np.add.at({x}, ({key},), {values})", f"{x}[{key}] = {values}"))

    def move_product(self):
        x, shape = self.pick(1)
        k, n = shape[-1], self.extent()
        if math.prod(shape) * max(n, 1) * self.steps > 4 * MOST_WORK:
            raise Unfit
        other = self.floats(self.one((k,), (k, n), (k, n), (*shape[:-2], k, n)), 1, whole=True)
        self.let(f"({x} @ {other}) / {math.isqrt(k) + 1}")

    def move_contract(self):
        x, shape = self.pick(1)
        own = "abcdefgh"[: len(shape)]
        extents = dict(zip(own, shape, strict=True)) | {"z": self.extent()}
        if math.prod(extents.values()) * self.steps > 2 * MOST_WORK:
            raise Unfit
        other = "".join(self.random.sample(list(extents), self.random.randint(1, min(3, len(extents)))))
        letters = list(dict.fromkeys(own + other))
        kept = "".join(self.random.sample(letters, self.random.randrange(len(letters))))
        y = self.floats(tuple(extents[letter] for letter in other), 1, whole=True)
        self.let(f"np.einsum('{own},{other}->{kept}', {x}, {y}) / 4")

    def move_write(self):
        x, shape = self.target()
        place = f"{x}[{self.window(shape)}]"
        shape = self.shape_of(place)
        value = self.one(lambda: self.bounded(shape), lambda: self.overlapping(x, shape), self.number)
        self.do(f"{place} = {value}")

    def overlapping(self, x, shape):
        """Another part of `x`. NumPy does not allow for the overlap of 1-d views with different strides."""
        text = self.fitted(x, shape, whole=False) or self.operand(shape)
        return f"{text} * 1" if len(shape) == 1 else text

    def move_update(self):
        x, shape = self.target()
        place = self.one(x, f"{x}[{self.window(shape)}]", f"{x}[{self.window(shape)}]")
        shape = self.shape_of(place)
        value = self.bounded(shape) if self.steps > 3 else self.fitted(x, shape, False) or self.floats(shape)
        line = self.one(
            *[f"{place} {self.one('+=', '-=', '*=')} {value}"] * 3,
            f"np.{self.one('add', 'multiply', 'maximum')}({place}, {value}, out={place})",
            lambda: f"np.sin({value}, out={place}, where={self.mask(shape)})",
            lambda: f"{place}[{self.mask(shape, whole=True)}] {self.one('=', '*=')} {self.floats((), 1)}",
        )
        if not shape and not line.startswith(f"{place} "):
            raise Unfit
        self.do(line)

    def move_reassign(self):
        x, shape = self.target(least_axes=0)
        self.let(self.one(f"0.5 * {x} + {self.bounded(shape)}", self.bounded(shape, whole=True)), x)

    def move_swap(self):
        x, shape = self.target(least_axes=0)
        names = [y for y in self.local or self.scope if y != x and y in self.variables("f")]
        alike = [y for y in sorted(names) if self.shape_of(y) == shape]
        y = self.one(*alike) if alike else self.let(self.bounded(shape, whole=True))
        self.emit(f"{x}, {y} = {y}, {self.one(x, f'0.5 * {x} + np.tanh({y})')}")

    def move_scalars(self):
        a, b = self.floats((), 1), self.floats((), 1)
        self.let(
            self.one(
                f"math.{self.one('tanh', 'atan')}({a}) * {b}",
                f"{a} if {self.test()} else {b}",
                f"np.array([{a}, 1.5, {b}])",
            )
        )

    def move_branch(self):
        x, shape = self.target(least_axes=0)
        for header in [f"if {self.test()}:", f"elif {self.test()}:", "else:"][:: self.one(1, 2, 3)]:
            with self.block(header):
                self.some_moves()
                self.let(f"{x} * {self.number()} + {self.bounded(shape)}", x)

    def loop_header(self):
        """Its text, its counter, the number of steps, a line to start each step, and its other variables."""
        i, n = self.new_name("i"), self.one(self.extent(), self.extent(), 1, 2, 3, 9, 20, 37)
        if self.chance(0.1):
            self.emit(f"{i} = -1")
            more = self.one("", lambda: f" and ({i} < 2 or {self.test()})")
            return f"while {i} < {n - 1}{more}:", i, n, f"{i} += 1", {}
        if self.chance(0.15):
            (xs, (n, *_)), row = self.pick(1), self.new_name()
            rows = self.one(xs, f"{xs}[::-1]")
            return f"for {i}, {row} in enumerate({rows}):", i, n, None, {row: self.example(f"{xs}[0]")}
        ranges = [f"range({n})"] * 4 + [f"range(1, {n})", f"reversed(range({n}))", f"range(0, {n}, 2)"]
        ranges += [f"range({j})" for j, bound in self.counters.items() if bound <= n]
        span = self.one(*ranges, lambda: f"range({self.argument((), 'int64', 'any')} % {n + 1})")
        return f"for {i} in {span}:", i, n, None, {}

    def move_loop(self):
        x, shape = self.target(least_axes=0)
        header, i, n, first, rows_read = self.loop_header()
        total, kind = self.let(self.one("0.0", lambda: self.floats((), 0))), self.one("list", "array", None)
        if kind == "list":
            self.emit(f"{(rows := self.new_name('rows'))} = [{x}]")
        if kind == "array":
            table = self.let(f"np.zeros({(n, *shape)}, np.{self.one(*self.dtypes)})")
        if (n + 1) * math.prod(shape) > 2 * MOST_ELEMENTS:
            raise Unfit
        with self.block(header, {i: n}, n):
            self.scope |= rows_read
            if first:
                self.emit(first)
            self.some_moves()
            if self.chance(0.35):
                with self.block(f"if {self.test()}:"):
                    self.emit(self.one("break", "continue"))
            if self.chance(0.7):
                self.let(f"{self.one(f'0.5 * {x}', x)} + {self.bounded(shape)}", x)
            self.some_moves()
            self.let(f"{total} + np.sum({self.bounded(self.one((), shape))})", total)
            if kind == "list":
                self.emit(
                    f"{rows}.append({self.one(x, f'0.5 * {rows}[-1] + {x}', self.bounded(shape, True))})"
                )
            if kind == "array":
                self.do(f"{table}[{i}] = {self.one(x, f'0.5 * {table}[{i} - 1] + {x}', self.bounded(shape))}")
        self.let(f"{x} + {total}")
        if kind == "list":
            self.emit(f"{(last := self.new_name())} = np.array({rows})")
            self.emit(f"{last} = np.sum(np.sin({last}), 0)")
            self.scope[last] = np.sin(self.example(x))
        if kind == "array":
            self.let(table)

    def move_triangle(self):
        """A loop over slices whose lengths change from step to step."""
        x, shape = self.target()
        i, axis = self.new_name("i"), self.random.randrange(len(shape))
        y, total = self.let(self.bounded(shape, whole=True)), self.let("0.0")
        with self.block(f"for {i} in range({shape[axis]}):", {i: shape[axis]}, shape[axis]):
            ends = self.one(
                (f":{i}", f"{i} - 1::-1"), (f"{i}:", f"{i}:"), (f":{i} + 1", f"-1 - {i}:"),
                (f"{i} + 1:", f":{i}:-1"), (f"{i} // 2:{i}",) * 2, (f"{i}::2",) * 2, (f":{i}",) * 2,
            )  # fmt: skip
            a, b = (f"{name}[{':, ' * axis}{part}]" for name, part in zip((x, y), ends, strict=True))
            part = self.one(f"np.sin({a})", f"{a} * {b}", f"np.flip({a}, {axis}) - {b}", f"{a}[{b} > 0]")
            fold = self.one(
                "np.sum({})", "np.sum({})", "np.max({}, initial=0)", "np.sum(np.cumsum({}, 0))", "len({})"
            )
            self.emit(f"{total} = {total} + np.tanh(0.1 * {fold.format(part)})")
            if self.chance(0.5):
                self.emit(f"{a} {self.one('=', '*=')} np.cos({self.one(b, total)})")
        self.let(f"{x} + {total}")

    def move_comprehension(self):
        i, n, shape = self.new_name("i"), self.one(self.extent(), 3, 20), self.one((), self.pick()[1][1:])
        with self.block("", {i: n}, n):
            item = self.floats(shape, whole=True)
        self.lines.pop()
        self.let(
            f"{self.one('np.array', 'np.stack', 'sum')}([{item} for {i} in range({max(n, 1)})]) * np.ones(())"
        )

    def function(self, parameters, like, steps=1, extra=False):
        """Defines a function of these examples, whose result is like the variable `like`."""
        name, names = self.new_name("f"), [self.new_name() for _ in parameters]
        shape, first = self.shape_of(like), names[0]
        examples = dict(zip(names, parameters, strict=True))
        with self.block(f"def {name}({', '.join(names)}):", steps=steps, parameters=examples):
            self.some_moves()
            if not extra and self.chance(0.2):
                with self.block(f"if {self.test()}:"):
                    self.emit(f"return np.sin({first})")
            result = self.let(f"np.tanh(0.5 * {first} + {self.floats(shape)}).astype({first}.dtype)")
            row = self.one(first, result, lambda: self.let(f"np.sin({self.pick()[0]})")) if extra else None
            self.emit(f"return {result}, {row}" if extra else f"return {result}")
            return name, row and self.example(row)

    def move_mapped(self):
        xs, (n, *_) = self.pick(1)
        row, result = self.let(f"np.add({xs}[0], 0.5)"), self.new_name()
        self.room += 4  # the batching of loops and branches is what matters
        step, _ = self.function([self.example(row)], row, n)
        self.emit(f"{result} = jitgrad.vmap({step})({xs})")
        self.scope[result] = self.example(f"{xs} * 1")

    def move_functional(self):
        x, result = self.let(f"np.add({self.pick()[0]}, 0.5)"), self.new_name()
        start, kind = self.example(x), self.one("scan", "scan", "cond", "while_loop", "checkpoint")
        if kind == "scan":
            xs, (n, *_) = self.pick(1)
            step, row = self.function([start, self.example(f"{xs}[0]")], x, n, extra=True)
            if n * np.size(row) > MOST_ELEMENTS:
                raise Unfit
            ys = self.new_name()
            self.emit(f"{result}, {ys} = jitgrad.scan({step}, {x}, {xs}, reverse={self.chance(0.3)})")
            self.scope[ys] = np.stack([row] * n)
        elif kind == "cond":
            first, second = (self.function([start], x)[0] for _ in "ab")
            self.emit(f"{result} = jitgrad.cond({self.test()}, {first}, {second}, {x})")
        elif kind == "while_loop":
            step, n = self.function([start], x, 7)[0], self.argument((), "int64", "any")
            test, body = f"lambda s: s[0] < {n} % 8", f"lambda s: (s[0] + 1, {step}(s[1]))"
            self.emit(f"{result} = jitgrad.while_loop({test}, {body}, (0, {x}))[1] * 1")
        else:
            self.emit(f"{result} = jitgrad.checkpoint({self.function([start], x)[0]})({x})")
        self.scope[result] = start * 1


MOVES = [name.removeprefix("move_") for name in vars(Statements) if name.startswith("move_")]
