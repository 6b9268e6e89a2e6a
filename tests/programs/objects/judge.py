"""Runs a program plainly and through jitgrad, each on a twin of its state, and says where they differ."""

import contextlib
import contextvars
import dataclasses
import itertools
import linecache
import os
import random
import re
import sys
import traceback
import types
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from interpreting import interpret_programs

import jitgrad

from .snapshots import MODULE, TOLERANCE, Snapshot, draws_state

MODES = ("jit", "grad")
STEP = 1e-6
LARGEST = 1e5  # a result beyond this has blown up, and its rounding errors with it
_CUBE_ROOT = np.cbrt  # the one library function that programs replace
_file_numbers = itertools.count()


class Fault(NamedTuple):
    mode: str
    call: int
    symptom: str
    detail: str
    plain_errors: frozenset[str] = frozenset()  # the types that the program raises in plain Python

    def __str__(self):
        return f"{self.symptom} under {self.mode}, in call {self.call}: {self.detail}"

    @property
    def is_silent(self):
        return not self.symptom.startswith("raises")


@dataclasses.dataclass
class Verdict:
    fault: Fault | None = None
    refusals: dict[str, str] = dataclasses.field(default_factory=dict)  # the cause, by mode
    slow_paths: dict[str, str] = dataclasses.field(default_factory=dict)
    calls: int = 0
    slopes: int = 0
    errors: int = 0


class Outcome(NamedTuple):
    """What one call gave, and what it left behind."""

    value: float | None
    aux: Snapshot | None
    gradient: object
    error: Exception | None
    state: Snapshot


class InvalidProgram(Exception):
    """Plain Python fails outside `f`, or `f` gives no number."""


def _cause(message):
    return re.sub(r"\d+(\.\d+)?", "N", re.sub(r"^\S+\.py:\d+: ", "", re.split(r"\n|\. [A-Z]", message)[0]))


def _fields(point):
    """A differentiated dataclass is rebuilt for the call, so what it caches need not reach the caller's."""
    if dataclasses.is_dataclass(point):
        return [getattr(point, field.name) for field in dataclasses.fields(point)]
    return point


def _leaves(point):
    """The numbers and arrays of an argument or its gradient."""
    point = _fields(point)
    if isinstance(point, dict):
        point = [point[key] for key in sorted(point)]
    return [*map(np.array, point)] if isinstance(point, list | tuple) else [np.array(point)]


def _direction(point, call):
    rng = random.Random(call)
    steps = ([rng.choice([-1, 1]) * rng.uniform(0.5, 1.5) for _ in range(x.size)] for x in _leaves(point))
    return [np.reshape(step, x.shape) for step, x in zip(steps, _leaves(point), strict=True)]


def _moved(point, call, step):
    """A new argument, made as its class makes them."""
    leaves = [x + step * dx for x, dx in zip(_leaves(point), _direction(point, call), strict=True)]
    leaves = [x if x.ndim else float(x) for x in leaves]
    if dataclasses.is_dataclass(point):
        return type(point)(
            **{x.name: leaf for x, leaf in zip(dataclasses.fields(point), leaves, strict=True)}
        )
    if isinstance(point, dict):
        return type(point)(point | dict(zip(sorted(point), leaves, strict=True)))
    if isinstance(point, list | tuple):
        return getattr(point, "_make", type(point))(leaves)
    return pd.Series(leaves[0], point.index) if isinstance(point, pd.Series) else leaves[0].view(type(point))


class Trial:
    """Twins share the process's own state, such as the global generators, so only one is alive at a time."""

    def __init__(self, source, path):
        self.path, self.code = path, compile(source, path, "exec")
        self.has_aux = False

    def twin(self):
        np.cbrt = _CUBE_ROOT
        np.random.seed(0)
        random.seed(0)
        sys.modules[MODULE] = module = types.ModuleType(MODULE)
        module.__file__ = str(self.path)
        exec(self.code, vars(module))
        return module

    def outcomes(self, mode):
        module = self.twin()
        if mode == "grad":
            function = jitgrad.value_and_grad(module.f, has_aux=self.has_aux)
        else:
            function = jitgrad.jit(module.f) if mode == "jit" else module.f
        for arguments in module.calls():
            value = aux = gradient = error = None
            try:
                value = function(*arguments)
            except Exception as raised:
                error = raised
            else:
                if mode == "grad":
                    value, gradient = value[0], _leaves(value[1])
                if isinstance(value, tuple):
                    self.has_aux, value, aux = True, value[0], Snapshot({"aux": value[1]}, is_tree=True)
                value = float(value)
            state = {name: x for name, x in sorted(vars(module).items()) if not name.startswith("__")}
            process = {
                "np.random": draws_state(np.random),
                "random": random.random.__self__,
                "seterr": np.geterr(),
            }
            state |= process | {"the argument": _fields(arguments[0]), "the error": error}
            yield Outcome(value, aux, gradient, error, Snapshot(state))

    def value_near(self, call, step, in_place=False):
        """The result of that call at a moved argument, after the same earlier calls. NaN if there is none."""
        module = self.twin()
        calls = module.calls()
        for arguments in itertools.islice(calls, call):
            with contextlib.suppress(Exception):
                module.f(*arguments)
        point, *rest = next(calls)
        self.direction = _direction(point, call)
        if in_place and isinstance(point, np.ndarray):
            point[...] = _moved(point, call, step)
        else:
            point = _moved(point, call, step)
        try:
            result = module.f(point, *rest)
        except Exception:
            return np.nan
        return float(result[0] if self.has_aux else result)

    def check_slope(self, call, value, gradient, verdict):
        """Gives how the gradient is wrong, if it is, and finite differences leave no doubt."""
        forward = (self.value_near(call, STEP) - value) / STEP
        if [x.shape for x in gradient] != [x.shape for x in self.direction]:
            return f"the gradient is {gradient}"
        got = sum(np.sum(x * dx) for x, dx in zip(gradient, self.direction, strict=True))
        bound = 1e-4 * (abs(forward) + 0.01 * (1 + abs(value)))
        if abs(got - forward) <= bound:
            verdict.slopes += 1
            return None
        # They part at a kink or a jump, and if the argument's memory is also read as captured data.
        others = [
            (self.value_near(call, step, in_place) - value) / step
            for step, in_place in [(-STEP, False), (STEP, True), (STEP / 8, False)]
        ]
        if all(abs(other - forward) <= bound / 2 for other in others):
            verdict.slopes += 1
            return f"the slope along {self.direction} is {got}, not {forward}, with the gradient {gradient}"
        return None


def _unexpected(error):
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = "the program" if Path(frame.filename).stem.startswith(MODULE) else frame.name
    return f"raises {type(error).__name__} in {place}", "".join(traceback.format_exception(error, limit=-4))


def _disagreement(got, wanted):
    """A symptom and its detail."""
    if got.error is not None and type(got.error).__name__ != type(wanted.error).__name__:
        return _unexpected(got.error)
    if wanted.error is not None and got.error is None:
        return "missing error", f"Python raises {wanted.error!r}"
    if wanted.error is None:
        if not abs(got.value - wanted.value) <= TOLERANCE * (1 + abs(wanted.value)):
            return "wrong value", f"{got.value}, not {wanted.value}"
        if wanted.aux and (detail := got.aux.difference(wanted.aux)):
            return "wrong result", detail
    detail, aliases = got.state.difference(wanted.state), got.state.difference_in_aliases(wanted.state)
    if aliases and (not detail or "absent" in detail):  # what is inside an alias is listed only once
        return "wrong aliases", aliases
    return detail and ("wrong state", detail)


def _first_fault(trial, mode, plain, verdict):
    outcomes, gradients, fault = trial.outcomes(mode), {}, None
    for call, wanted in enumerate(plain):
        try:
            got = next(outcomes)
        except Exception as error:  # what an earlier call left behind, or what this one gave, is unusable
            got = wanted._replace(error=error)
        if isinstance(got.error, jitgrad.TraceError):
            verdict.refusals[mode] = _cause(str(got.error))
            break
        if found := _disagreement(got, wanted):
            fault = Fault(mode, call, *found)
            break
        verdict.calls += 1
        verdict.errors += wanted.error is not None
        if got.gradient is not None:
            gradients[call] = got.gradient
    for call, gradient in gradients.items():
        if detail := trial.check_slope(call, plain[call].value, gradient, verdict):
            return Fault(mode, call, "wrong slope", detail)
    return fault


def _judge(trial, modes):
    try:
        plain = list(
            itertools.takewhile(lambda x: x.error or abs(x.value) < LARGEST, trial.outcomes("plain"))
        )
    except Exception as error:
        raise InvalidProgram from error
    if errors := [x.error for x in plain if isinstance(x.error, NameError)]:
        raise InvalidProgram from errors[0]
    verdict = Verdict()
    for mode in modes:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", jitgrad.PerformanceWarning)
            verdict.fault = _first_fault(trial, mode, plain, verdict)
        for warning in caught:
            verdict.slow_paths[mode] = _cause(str(warning.message).removeprefix("this function "))
        if verdict.fault:
            errors = frozenset(type(x.error).__name__ for x in plain if x.error)
            verdict.fault = verdict.fault._replace(plain_errors=errors)
            break
    return verdict


def judge(source, folder, modes=MODES, is_compiled=False):
    """The verdict on a program, whose file goes in `folder` for as long as it runs."""
    path = Path(folder, f"{MODULE}_{os.getpid()}_{next(_file_numbers)}.py")
    path.write_text(source)
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"), np.errstate():
        patch.setattr(np, "cbrt", _CUBE_ROOT)
        patch.setenv("GENERATED_SETTING", "")
        patch.setitem(sys.modules, MODULE, None)
        if not is_compiled:
            interpret_programs(patch)
        try:
            return contextvars.copy_context().run(_judge, Trial(source, path), modes)
        finally:
            path.unlink()
            linecache.cache.pop(str(path), None)
