"""Judges a program at a point that is full of ties, by differences from both sides.

Where those agree along several directions, and are linear in the direction, the function has a derivative.
jitgrad must then give that, or NaN.
"""

import collections
import functools
import math
import traceback
import warnings

import emulation
import numpy as np
import pytest
from interpreting import interpret_programs
from judge import NUMPY_ERRORS, UNTRACED, Call, Fault, load

import jitgrad
from jitgrad.ir.graph import ordered
from jitgrad.ir.loops.region import LOOP
from jitgrad.runtime import programs

STEP, TOLERANCE = 2.0**-17, 1e-6
# Of three random directions. A kink may hide from the first few, so a fault is confirmed along all.
WEIGHTS, FEW = np.vstack([np.eye(3), np.random.default_rng(0).uniform(-1, 1, (60, 3))]), 5


def one_sided(function):
    """Its slope just above zero, to second order, or NaN if two step sizes disagree."""
    at = {k: function(k * STEP) for k in (0, 1, 2, 4)}
    near, far = ((4 * at[k] - at[2 * k] - 3 * at[0]) / (2 * k * STEP) for k in (1, 2))
    return near if abs(near - far) < TOLERANCE * (1 + abs(near)) else np.nan


class Point:
    def __init__(self, program, number):
        self.program, self.call = program, Call(program, number, hostile=False)
        self.places = tuple(k for k, x in enumerate(program.arguments) if x.name in program.varied)
        rng = np.random.default_rng([program.seed, number])
        basis = [rng.normal(size=(*program.arguments[k].shape, 3)) for k in self.places]
        for x in basis:  # a test such as `any(x < 0)` at zeros is false along hardly any other direction
            x[..., 2] = np.abs(x[..., 2])
        self.directions = [[np.asarray(x @ weights) for x in basis] for weights in WEIGHTS]

    def arguments(self, direction=None, step=0.0):
        values = list(self.call.values)
        for place, along in zip(self.places, direction or (), strict=False):
            values[place] = np.asarray(values[place] + step * along)
        return [x.laid_out(value) for x, value in zip(self.program.arguments, values, strict=True)]

    def tangents(self):
        return tuple(
            self.program.arguments[k].laid_out(x)
            for k, x in zip(self.places, self.directions[0], strict=True)
        )

    def slope(self, function, count=FEW):
        """Along the first direction, or `None` if `function(*arguments)` has no derivative here."""
        slopes = []
        for direction in self.directions[:count]:
            above, below = (
                sign * one_sided(lambda t: function(*self.arguments(direction, sign * t)))  # noqa: B023
                for sign in (1, -1)
            )
            if not abs(above - below) < TOLERANCE * (1 + abs(above)):
                return None
            slopes.append(above)
        is_linear = np.allclose(
            WEIGHTS[:count] @ slopes[:3], slopes, 0, TOLERANCE * (1 + np.abs(slopes).max())
        )
        return slopes[0] if is_linear else None


def _dot(gradients, direction):
    return sum(np.sum(g * along) for g, along in zip(gradients, direction, strict=True))


def _comparisons(program, mode, device):
    """For each point: the derivative by differences, or `None` if there is none, and jitgrad's."""
    source = program.source.replace("jitgrad.stop_gradient", "np.positive")
    plain = load(source, {"np": np, "math": math, "jitgrad": UNTRACED})["program"]
    namespace = load(source, {"np": np, "math": math, "jitgrad": jitgrad})
    points = [Point(program, number) for number in range(3)]
    places = points[0].places
    gradient = jitgrad.grad(namespace["program"], places, has_aux=True, device=device)
    forward = jitgrad.jit(namespace["forward"], device=device)

    def along(across, *arguments):
        return _dot(gradient(*arguments)[0], across)

    curvature = jitgrad.grad(along, tuple(k + 1 for k in places), device=device)

    def loss(*arguments):
        return plain(*arguments)[0]

    for point in points:
        first, across = point.directions[:2]
        function = functools.partial(along, across) if mode == "hvp" else loss
        try:
            wanted = point.slope(loss)
        except NUMPY_ERRORS:
            continue
        if wanted is None or (mode == "hvp" and (wanted := point.slope(function)) is None):
            yield None, None
            continue
        if mode == "jvp":
            got = forward(point.tangents(), *point.arguments())[1]
        elif mode == "grad":
            got = along(first, *point.arguments())
        else:
            got = _dot(curvature(across, *point.arguments()), first)
        yield point.slope(function, len(WEIGHTS)) if _differ(got, wanted) else wanted, got


def _differ(got, wanted):
    return abs(got - wanted) > 20 * TOLERANCE * (1 + abs(wanted))


def usual_runs(program, device, extras=1):
    """Each program is interpreted in one mode. One in `extras` is also compiled, and differentiated twice."""
    mode = ("grad", "jvp", "grad")[program.seed % 3]
    return [
        ("interpreter", mode),
        *([] if program.seed % extras else [(device, mode), ("interpreter", "hvp")]),
    ]


def _problem(program, mode, device, tally):
    for wanted, got in _comparisons(program, mode, device):
        tally["rough" if wanted is None else "nan" if np.isnan(got) else "slopes"] += 1
        if wanted is not None and _differ(got, wanted):
            return f"the slope is {got}, not {wanted}"
    return None


def _work(roots):
    return sum(x.attrs.length * _work(x.attrs.body.outputs) if x.op is LOOP else 1 for x in ordered(roots))


def _interpret_light_programs(patch):
    """A limit through a loop takes so many steps that compiling it is quicker."""
    compiled = programs.compile_graph
    interpret_programs(patch)
    interpreted = programs.compile_graph

    def either(graph, *others):
        return (compiled if _work(graph.roots) > 5_000_000 else interpreted)(graph, *others)

    patch.setattr(programs, "compile_graph", either)


def find_fault(program, runs, tally=None):
    tally = collections.Counter() if tally is None else tally
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for engine, mode in runs:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(programs, "_programs", type(programs._programs)())
                if engine == "interpreter":
                    _interpret_light_programs(patch)
                elif engine == "cuda":
                    emulation.enable()
                tally["compiled"] += engine != "interpreter"
                try:
                    problem = _problem(program, mode, "cuda" if engine == "cuda" else "cpu", tally)
                except Exception as error:
                    place = "".join(traceback.format_tb(error.__traceback__)[-3:])
                    problem = f"{type(error).__name__}: {error}\n{place}"
                if problem:
                    return Fault(engine, mode, problem)
    return None
