"""Writes NumPy expressions of a wanted shape, from the variables in scope and new arguments."""

import math

import numpy as np
from arguments import LAYOUTS, Argument

MOST_ELEMENTS = 12_000
INTEGERS = ["int64", "int64", "int32", "int16", "int8", "uint8", "uint32"]


class Unfit(Exception):
    """What was being written does not suit the variables at hand."""


class Expressions:
    """`scope` holds an example of each variable, and tells the shapes and dtypes of what is written."""

    def __init__(self, random, extents, dtypes, contents):
        self.random, self.extents, self.dtypes, self.contents = random, extents, dtypes, contents
        self.arguments, self.examples, self.scope = [], {}, {}
        self.counters = {}  # the loop variables in scope, with a bound on each

    def one(self, *options):
        """One of the options. Those that are functions are called only if they are chosen."""
        option = self.random.choice(options)
        return option() if callable(option) else option

    def chance(self, probability):
        return self.random.random() < probability

    def example(self, text):
        return eval(text, {"np": np, "math": math, **self.examples, **self.scope})

    def shape_of(self, text):
        return np.shape(self.example(text))

    def variables(self, kinds):
        found = self.examples | self.scope
        return [
            name
            for name, x in found.items()
            if not isinstance(x, list) and np.asarray(x).dtype.kind in kinds and name not in self.counters
        ]

    def pick(self, least_axes=0, kinds="f"):
        """A variable and its shape. Recent ones are likelier, so that computations get deep."""
        names = [x for x in self.variables(kinds) if len(self.shape_of(x)) >= least_axes]
        if not names:
            raise Unfit
        name = self.random.choice(names + names[-3:] * 2 + names[-1:] * 3)
        return name, self.shape_of(name)

    def extent(self):
        return self.random.choice(self.extents)

    def argument(self, shape, dtype=None, content=None):
        if math.prod(shape) > MOST_ELEMENTS:
            raise Unfit
        layout = self.one(*LAYOUTS) if shape else self.one("python", "python", "scalar")
        dtype = dtype or ("float64" if layout == "python" else self.one(*self.dtypes))
        content = self.one(*self.contents) if content is None else content
        argument = Argument(f"a{len(self.arguments)}", tuple(shape), dtype, content, layout)
        self.examples[argument.name] = argument.laid_out(argument.values(np.random.default_rng(0)))
        self.arguments.append(argument)
        return argument.name

    def position(self, extent):
        """One index into an axis."""
        if not extent:
            raise Unfit
        if self.counters and self.chance(0.8):
            i, bound = self.random.choice(list(self.counters.items()))
            if bound <= extent:
                return self.one(i, i, i, f"{i} - 1", f"-1 - {i}", f"({i} + 1) % {extent}", f"{i} // 2")
            return self.one(f"{i} % {extent}", f"({i} * 3 + 1) % {extent}")
        return self.one("0", "-1", str(self.random.randrange(extent)), lambda: self.indices((), extent))

    def span(self, extent, length):
        """A slice of an axis that has this length."""
        if length == extent:
            return self.one(":", ":", ":", ":", "::-1")
        if self.counters and self.chance(0.3):
            i = self.one(*self.counters)
            start = i if self.counters[i] + length <= extent + 1 else f"{i} % {extent - length + 1}"
            return f"{start}:{start} + {length}"
        step = self.one(1, 1, 2, 3)
        step = step if length > 0 and step * (length - 1) < extent else 1
        room = extent - max(0, step * (length - 1) + 1)
        start = self.one(0, room, self.random.randint(0, room))
        if length and self.chance(0.15):
            return f"{start + step * (length - 1)}:{start - 1 if start else ''}:{-step}"
        return f"{start}:{start + step * length}" + (f":{step}" if step > 1 else "")

    def window(self, shape):
        """A basic index into an array of this shape."""

        def part(n):
            length = self.one(n, n, n, max(n - 1, 0), max(n - 2, 0), (n + 1) // 2, min(n, self.extent()))
            return self.position(n) if self.chance(0.5 if self.counters else 0.15) else self.span(n, length)

        return ", ".join(map(part, shape))

    def fitted(self, name, shape, whole):
        """A view of a variable that broadcasts to `shape`, or has it if `whole`. `None` if there is none."""
        own, keys, places = self.shape_of(name), [], []
        for n in own:
            free = [a for a in range(len(shape)) if a not in places]
            equal, shorter = ([a for a in free if test(shape[a], n)] for test in (int.__eq__, int.__lt__))
            if equal or shorter:
                places.append(equal[0] if equal and self.chance(0.7) else self.one(*(equal or shorter)))
                keys.append(self.span(n, shape[places[-1]]))
            elif n and (self.counters or not shape or self.chance(0.3)):
                keys.append(self.position(n))
            else:
                return None
        if whole and len(places) < len(shape):
            return None
        text = name if set(keys) <= {":"} else f"{name}[{', '.join(keys)}]"
        if places != sorted(places):
            text += ".T" if len(places) == 2 else f".transpose({np.argsort(places).tolist()})"
        spread = [":" if a in places else "None" for a in range(min(places, default=len(shape)), len(shape))]
        return f"{text}[{', '.join(spread)}]" if "None" in spread else text

    def reused(self, shape, whole, kinds):
        for _ in range(3 if self.variables(kinds) else 0):
            if text := self.fitted(self.pick(kinds=kinds)[0], shape, whole):
                return text
        return None

    def narrowed(self, shape, whole):
        if whole or self.chance(0.4):
            return shape
        return tuple(self.one(n, n, 1) for n in shape[self.random.randint(0, len(shape)) :])

    def operand(self, shape, whole=False):
        found = self.chance(0.85) and self.reused(shape, whole, "f")
        return found or self.argument(self.narrowed(shape, whole))

    def floats(self, shape, depth=2, whole=False):
        """A float expression that broadcasts to `shape`, or has it if `whole`."""
        if not depth or self.chance(0.15):
            return self.operand(shape, whole)
        x = self.floats(shape, depth - 1, whole)

        def y():
            return self.one(*[lambda: self.floats(shape, depth - 1)] * 4, self.number)

        def operator():
            return "({} {op} {})".format(*self.random.sample([x, y()], 2), op=self.one(*"++--**"))

        if self.contents == ("signs",) and self.chance(0.45):
            return self.smooth_in_pieces(x, y())
        return self.one(
            *[operator] * 8,
            *[lambda: f"np.{self.one('sin', 'cos', 'tanh', 'tanh', 'arctan', 'abs')}({x})"] * 4,
            lambda: self.one(
                f"np.exp(-{x} ** 2)", f"np.log1p(np.abs({x}))", f"np.expm1(np.sin({x}))", f"(-{x})"
            ),
            lambda: self.one(
                f"np.sqrt(1 + {x} ** 2)", f"(1 / (1 + np.exp(-{x})))", f"({x} ** 3)", f"({x} / 3)"
            ),
            lambda: f"({x} / (1.5 + np.sin({y()})))",
            lambda: self.one(f"np.hypot({x}, {y()})", f"np.power(2 + np.sin({x}), np.cos({y()}))"),
            *[lambda: f"np.{self.one('maximum', 'minimum')}({x}, {y()})"] * 2,
            lambda: f"np.clip({x}, -0.5, {self.one('1.0', y)})",
            *[lambda: "np.where({}, {}, {})".format(self.mask(shape), *self.random.sample([x, y()], 2))] * 3,
            lambda: self.guarded(x, y()),
            lambda: (
                f"({x} {self.one(*'+*')} {self.one(lambda: self.mask(shape), lambda: self.small(shape))})"
            ),
            lambda: self.one(
                f"np.floor({x})",
                f"np.add({x}, 1).astype(np.{self.one(*self.dtypes)})",
                f"jitgrad.stop_gradient({x})",
            ),
        )

    def smooth_in_pieces(self, x, y):
        """Has a derivative everywhere, though its formula has kinks, jumps or special cases."""
        above, below = self.one(">", ">="), self.one("<", "<=")
        return self.one(
            f"np.where({x} {above} 0, {x}, np.expm1(np.minimum({x}, 0)))",
            f"(np.log1p(np.exp(-np.abs({x}))) + {x} * ({x} {above} 0))",
            f"(np.sign({x} - {y}) * np.log1p(np.abs({x} - {y}) / 2))",
            f"np.copysign(np.tanh(np.abs({x})), {x})",
            f"(np.where({x} {above} {y}, {x}, {y}) + np.where({x} {below} {y}, {x}, {y}))",
            f"(np.maximum(np.maximum({x}, 0), 0) - np.maximum(-{x}, 0))",
            f"(np.maximum({x}, {y}) * np.minimum({y}, {x}) + np.abs({x}) * np.abs({x}))",
            f"(np.clip({x}, -1, 1) + np.sign({x}) * np.maximum(np.abs({x}) - 1, 0))",
            f"(np.floor({x}) + np.add({x}, 0) % 1)",
            f"np.where({x} == {y}, np.sin({y}) + 0 * {x}, np.sin({x}))",
            f"({x} - np.max({x}, initial=-1) + np.max(np.abs({x} + 9), initial=8))",
            f"({x} + np.sum(np.sort(np.ravel({x})) ** 2) / 9)",
            self.one(
                f"np.where({x} == 0, 1, np.sin({x}) / np.add({x}, 0))",
                f"(np.nan_to_num(np.divide({x}, np.abs({x}))) * np.sin(np.abs({x})))",
                f"np.cos(np.sqrt({x} ** 2 + {y} ** 2))",
                f"np.cos(np.hypot({x}, {y}))",
            ),
        )

    def number(self):
        counted = [f"(0.125 * {i})" for i in self.counters]
        return self.one("0.5", "2", "1.0", "0.0", "0.3", "(-1.25)", "1", *counted)

    def guarded(self, x, other):
        """Has NaN or infinity behind a mask."""
        return self.one(
            f"np.where({x} > 0, np.{self.one('sqrt', 'log')}({x}), {other})",
            f"np.where(np.abs({x}) > 0.25, np.cos({other}) / {x}, 0)",
            f"np.where(np.isfinite({x}), {x} * {other}, {other})",
            f"np.where(np.isnan({x}), 0.5, np.tanh({x} + {other}))",
            f"np.maximum(np.log(np.abs({x})), -1.5)",
        )

    def mask(self, shape, whole=False):
        def comparison():
            other = self.one("0", "0.25", "0.5", lambda: self.operand(shape))
            return f"({self.operand(shape, whole)} {self.one('<', '>', '<=', '>=', '>', '==', '!=')} {other})"

        return self.one(
            comparison,
            comparison,
            lambda: self.reused(shape, whole, "b") or self.argument(self.narrowed(shape, whole), "bool"),
            lambda: f"({comparison()} {self.one(*'&|^')} {self.mask(shape)})",
            lambda: f"({self.integers(shape, whole)} % 3 {self.one('==', '!=')} 1)",
        )

    def integers(self, shape, whole=False):
        if not shape and self.counters and self.chance(0.7):
            return self.one(*self.counters)
        if len(shape) == 1 and self.chance(0.2):
            return f"np.arange({shape[0]})"
        found = self.reused(shape, whole, "iu")
        return found or self.argument(self.narrowed(shape, whole), self.one(*INTEGERS), "any")

    def small(self, shape):
        return f"({self.integers(shape)} {self.one('% 3', '& 1')})"

    def indices(self, shape, extent):
        """Integers of this shape that index an axis."""
        if not extent:
            raise Unfit
        if extent < 128 and self.chance(0.25):
            return f"({self.integers(shape, whole=True)} % {extent})"
        return self.argument(shape, self.one(*INTEGERS), extent)

    def fancy(self, shape, writes=False):
        """An index with arrays in it, into an array of this shape.

        Which of two writes to one element NumPy keeps is settled only if the index is in C order.
        """
        picks = self.one((self.extent(),), (self.extent(),), shape[:1], (self.extent(), self.one(1, 2, 3)))
        axes = self.random.sample(range(len(shape)), min(len(shape), self.one(1, 1, 2)))

        def part(axis, n):
            if axis not in axes:
                return self.span(n, self.one(n, n, n // 2))
            if picks == (n,) and axis != axes[0]:
                return f"np.arange({n})"
            return self.indices(picks, n) + ".copy()" * (writes and len(picks) > 1)

        return ", ".join(part(axis, n) for axis, n in enumerate(shape))

    def test(self):
        """A condition for a branch."""
        x, shape = self.pick()
        return self.one(
            lambda: self.mask(()),
            lambda: f"{self.floats((), 1)} > {self.one('0.1', '-0.6', '0.7')}",
            lambda: f"np.sum({x}) > 0.1",
            lambda: f"{self.mask(shape, whole=True)}.{self.one('any', 'all')}()" if shape else self.mask(()),
            lambda: f"{self.mask(())} {self.one('and', 'or', 'and not')} {self.mask(())}",
        )
