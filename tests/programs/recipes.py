"""Hypothesis draws a program's outline, and its details follow from that."""

import math
import random
import re
import warnings
from typing import NamedTuple

import hypothesis
import numpy as np
from arguments import Argument
from expressions import MOST_ELEMENTS
from hypothesis import strategies as st
from statements import MOVES, Statements

EXTENTS = [3, 2, 5, 1, 4, 7, 8, 9, 13, 15, 16, 17, 31, 32, 33, 0, 63, 64, 65, 127, 130, 257, 1031, 4099]
CHANGING, NEAR = [23, 47, 23, 47, 140, 1100], 3
PRECISIONS = [("float64",), ("float64",), ("float32",), ("float64", "float32")]
CONTENTS = [("normal",), ("normal", "halves"), ("halves",), ("normal", "normal", "special")]
OUTLINE = [*MOVES, "loop", "reduce", "elementwise"]
# A program's cost grows faster than its length, and most faults need only a few lines.
ROOMS = [3, 4, 4, 5] * 6 + [5, 6, 6, 7, 8] * 2 + [10, 10, 12, 16, 30]


class Recipe(NamedTuple):
    extents: list
    axes: int
    dtypes: tuple
    contents: tuple
    moves: list


RECIPES = st.builds(
    Recipe,
    extents=st.lists(st.sampled_from(EXTENTS), min_size=3, max_size=4),
    axes=st.sampled_from([2, 1, 2, 3]),
    dtypes=st.sampled_from(PRECISIONS),
    contents=st.sampled_from(CONTENTS),
    moves=st.lists(st.integers(0, len(OUTLINE) - 1), min_size=3, max_size=10),
)


class Program(NamedTuple):
    """Its function gives a loss, the sum of `terms`, and `outputs`. The gradient is in the `varied`."""

    seed: int  # for its data, and for how it is run
    arguments: list
    varied: list
    lines: list
    terms: list
    outputs: list
    hasty: bool = False  # whether it runs the first tier's code
    length: int | None = None  # the extent that changes from call to call, with those near it

    def longer(self, by):
        def moved(n):
            return n + by if type(n) is int and abs(n - self.length) <= NEAR else n

        arguments = [
            x._replace(shape=tuple(map(moved, x.shape)), content=moved(x.content)) for x in self.arguments
        ]
        return self._replace(arguments=arguments)

    @property
    def source(self):
        names, varied = ", ".join(x.name for x in self.arguments), ", ".join(self.varied)
        body = [*self.lines, f"return {' + '.join(self.terms)}, [{', '.join(self.outputs)}]"]
        forward = [
            f"def forward(tangents, {names}):",
            f"    return jitgrad.jvp(lambda {varied}: program({names})[0], ({varied},), tangents)",
        ]
        return "\n".join([f"def program({names}):", *(f"    {x}" for x in body), "", *forward, ""])


def draw_recipes(seed, count):
    recipes = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(RECIPES)
    def collect(recipe):
        recipes.append(recipe)

    collect()
    return recipes


def with_ties(recipe):
    """Small arrays of -1, 0 and 1, in the precision that differences need."""
    extents = [[3, 2, 1, 4, 2, 3, 9, 13][EXTENTS.index(n) % 8] for n in recipe.extents]
    return recipe._replace(
        extents=extents, axes=min(recipe.axes, 2), dtypes=("float64",), contents=("signs",)
    )


def write_with_lengths(recipe, seed, room=None):
    """A program in which one extent, and each number near it, is read off the length of an argument."""
    length = CHANGING[seed % len(CHANGING)]
    extents = [n for n in recipe.extents if abs(n - length) > NEAR]
    extents.insert(seed // len(CHANGING) % recipe.axes, length)
    program = write_program(recipe._replace(extents=[*extents, length]), seed, room)
    ruler = Argument(f"a{len(program.arguments)}", (length,), "float64", "normal", "C")

    def spelled(number):
        gap = int(number[0]) - length
        return number[0] if abs(gap) > NEAR else f"(n + {gap})" if gap else "n"

    lines = [
        f"n = len({ruler.name})",
        *(re.sub(r"(?<![\w.])\d+(?![\w.])", spelled, x) for x in program.lines),
    ]
    return program._replace(arguments=[*program.arguments, ruler], lines=lines, length=length)


def write_program(recipe, seed, room=None):
    details = random.Random(seed)
    writer = Statements(
        room or details.choice(ROOMS), details, recipe.extents, recipe.dtypes, recipe.contents
    )
    shape = recipe.extents[: recipe.axes]
    while math.prod(max(n, 1) for n in shape) > MOST_ELEMENTS:
        shape.remove(min(shape))
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        writer.let(writer.floats(shape, 1) if writer.argument(shape) and writer.chance(0.5) else "a0 * 1")
        for move in recipe.moves:  # turned by the seed, since Hypothesis favours the first choices
            writer.attempt(OUTLINE[(move + seed // 8) % len(OUTLINE)])
        text = "\n".join(writer.lines)
        floats = [x for x in writer.variables("f") if x in writer.scope]
        unused = [x for x in floats if f"{text} ".count(x) == 1]
        terms = [_term(writer, x) for x in dict.fromkeys([floats[-1], *unused[-3:], writer.pick()[0]])]
        outputs = [x for x in writer.scope if writer.chance(0.2 if x in floats else 0.7)]
    varied = [x.name for x in writer.arguments if x.is_float and (x.name == "a0" or writer.chance(0.7))]
    return Program(seed, writer.arguments, varied, writer.lines, terms, outputs)


def _term(writer, x):
    if "special" in writer.contents and writer.chance(0.7):
        return f"np.sum(np.where(np.isfinite({x}), np.sin({x}), 0))"
    return writer.one(
        *[f"np.sum(np.sin({x}))"] * 3, f"np.sum({x})", f"np.sum({x} ** 2)", f"np.sqrt(1 + np.sum({x} * {x}))"
    )
