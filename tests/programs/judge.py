"""Runs one program in NumPy, on dual numbers and through jitgrad, and says where they differ."""

import collections
import functools
import linecache
import math
import re
import traceback
import warnings
from types import SimpleNamespace
from typing import NamedTuple

import emulation
import numpy as np
import optree
import pytest
from compiler.running import pretend_inputs_are_large
from dual_modules import MODULES
from duals import DIRECTIONS, RECORD, Dual, Undecided, distance, lifted, plain, rounding
from guard_pages import use_guard_pages
from interpreting import interpret_programs

import jitgrad
from jitgrad.backends.cpu import compiler, launch, loader
from jitgrad.runtime import programs
from jitgrad.sparsity import forward

NUMPY_ERRORS = (IndexError, ValueError, ZeroDivisionError, OverflowError)
# Outside a trace, the functions of jitgrad that programs use are plain Python, except for this one.
UNTRACED = SimpleNamespace(**vars(jitgrad) | {"vmap": lambda f: lambda xs: np.stack([f(x) for x in xs])})
LOAD_HASTILY = functools.partial(loader.load_library, effort=compiler.QUICK)
MOST_DENSE_ENTRIES = 500_000
MAY_RETRACE = re.compile(r"\b(if|while|int|and|or|range)\b|\[[^]]*[<>=~]")  # so that its graph is another


class Fault(NamedTuple):
    engine: str
    mode: str
    problem: str


class Wrong(Exception):
    pass


def load(source, modules):
    """The functions of `source`, with their text where jitgrad's rewriter looks for it."""
    name = f"<generated {hash(source):x}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    namespace = {"__name__": "generated", **modules}
    exec(compile(source, name, "exec"), namespace)
    return namespace


class Call:
    """One set of data, and what the program must give for it."""

    def __init__(self, program, number, hostile):
        self.program, self.number, self.error = program, number, None
        self.values = [x.values(self._generator(x), hostile) for x in program.arguments]
        self.directions = self._directions(np.random.default_rng([program.seed, number]))

    def _generator(self, argument):
        """A new value of a lone integer compiles the program again, so only one program in five has that."""
        stays = not (argument.shape or argument.is_float) and self.program.seed % 5
        return np.random.default_rng([self.program.seed, 0 if stays else self.number, int(argument.name[1:])])

    def _directions(self, rng):
        """Along all elements, along a few of each argument, and along one argument. The rest are masked."""
        directions, favourite = {}, rng.choice(self.program.varied)
        for x in self.program.arguments:
            if x.name in self.program.varied:
                size = math.prod(x.shape)
                along = (
                    rng.choice([-1, 1], (size, DIRECTIONS)) * rng.integers(32, 96, (size, DIRECTIONS)) / 64
                )
                along[:-1, 1] *= rng.random(size)[1:] * size < 2
                along[:, 2] *= x.name == favourite
                directions[x.name] = along.reshape(*x.shape, DIRECTIONS)
        return directions

    def arguments(self):
        return [x.laid_out(values) for x, values in zip(self.program.arguments, self.values, strict=True)]

    def _dual(self, argument, values):
        if not argument.is_float:
            return argument.laid_out(values)
        records = np.zeros(argument.shape, RECORD)
        records["value"], along = values, self.directions.get(argument.name, 0)
        records["tangent"], records["mass"], records["live"] = along, np.abs(along), np.abs(along)
        laid_out = argument.laid_out(records) if argument.shape else records
        return Dual(laid_out, argument.dtype, argument.layout == "python")

    def consult(self, function, dual_function):
        """Raises `Undecided` if there is no one right answer."""
        duals = [self._dual(*pair) for pair in zip(self.program.arguments, self.values, strict=True)]
        try:
            arguments = self.arguments()
            self.wanted = _flat(function(*arguments), arguments)
        except NUMPY_ERRORS as error:
            self.error = type(error)
        try:
            self.duals = _flat(dual_function(*duals), duals)
        except NUMPY_ERRORS:
            if self.error is None:
                raise
        if self.error is None:
            try:
                self.check_values([plain(x) for x in self.duals], dtypes=False)
            except Wrong as error:  # whether a reshape is a view can hang on the layout of a temporary
                raise Undecided from error

    def check_values(self, found, dtypes=True):
        names = ["the loss", *self.program.outputs, *(f"{x.name} afterwards" for x in self.program.arguments)]
        for name, got, wanted, dual in zip(names, found, self.wanted, self.duals, strict=True):
            if got is None:
                continue
            got, wanted = np.asarray(got), np.asarray(wanted)
            if got.shape != wanted.shape or (dtypes and got.dtype != wanted.dtype):
                raise Wrong(f"{name} is {got.dtype}{got.shape}, not {wanted.dtype}{wanted.shape}")
            if wanted.dtype.kind == "f":
                bound = 2 * lifted(dual).error
                is_wrong = distance(got.astype(float), wanted.astype(float)) > bound
            else:
                bound, is_wrong = np.zeros(got.shape), got != wanted
            if is_wrong.any():
                at = tuple(map(int, np.argwhere(is_wrong)[0]))
                raise Wrong(
                    f"{name} is {got[at]}, not {wanted[at]} ± {bound[at]:.2g}, at {at} of {got.shape}"
                )

    def check_slope(self, got, direction, tally):
        loss = lifted(self.duals[0]).records
        wanted, error, mass = (loss[name][direction] for name in ("tangent", "tangent_error", "mass"))
        arguments = self.program.arguments
        unit = max(rounding(x.dtype) for x in arguments if x.is_float)
        bound = 2 * error + unit * mass * (4 + math.sqrt(max(math.prod(x.shape) for x in arguments))) + 1e-30
        if np.isfinite(wanted) and np.isfinite(bound):
            tally["slopes"] += 1
            if not abs(got - wanted) <= bound:
                raise Wrong(f"the slope along direction {direction} is {got}, not {wanted} ± {bound:.2g}")


def _flat(result, arguments):
    return [result[0], *result[1], *arguments]


def _check_jit(function, call, tally):
    arguments = call.arguments()
    call.check_values(_flat(function(*arguments), arguments))


def _check_grad(function, call, tally):
    arguments = call.arguments()
    result, gradients = function(*arguments)
    call.check_values(_flat(result, arguments))
    varied = [x for x in call.program.arguments if x.name in call.directions]
    slopes = np.zeros(DIRECTIONS)
    for x, gradient in zip(varied, map(np.asarray, gradients), strict=True):
        if (gradient.shape, gradient.dtype) != (x.shape, x.dtype):
            raise Wrong(f"the gradient in {x.name} is {gradient.dtype}{gradient.shape}")
        along = call.directions[x.name]
        slopes += np.where(along != 0, gradient[..., None] * along, 0).reshape(-1, DIRECTIONS).sum(0)
    for direction, slope in enumerate(slopes):
        call.check_slope(slope, direction, tally)


def _check_jvp(function, call, tally):
    """Along the first direction of `_check_grad`, so that the two modes are held to each other too."""
    varied = [x for x in call.program.arguments if x.name in call.directions]
    tangents = tuple(x.laid_out(call.directions[x.name][..., 0].astype(x.dtype)) for x in varied)
    loss, slope = function(tangents, *call.arguments())
    call.check_values([loss] + [None] * (len(call.wanted) - 1))
    call.check_slope(slope, 0, tally)


def _check_sparse(functions, call, tally):
    """Against the dense derivative. Without indices among the arguments, each call has the same pattern."""
    sparse, dense, patterns = functions
    arguments, sizes = call.program.arguments, [np.size(x) for x in call.wanted]
    width = sum(math.prod(x.shape) for x in arguments if x.name in call.directions)
    if width * max(width, sum(sizes)) > MOST_DENSE_ENTRIES:
        return
    blocks = optree.tree_leaves(sparse(*call.arguments()))
    unit = max(rounding(np.asarray(x).dtype) for x in call.wanted if np.asarray(x).dtype.kind == "f")
    mass = np.nanmax([np.max(lifted(x).records["mass"], initial=1) for x in call.duals if type(x) is Dual])
    for number, (block, wanted) in enumerate(
        zip(blocks, optree.tree_leaves(dense(*call.arguments())), strict=True)
    ):
        if not block.has_canonical_format:
            raise Wrong(f"block {number} is not canonical")
        got, wanted = block.toarray(), np.reshape(wanted, block.shape)
        is_finite = np.isfinite(wanted)
        bound = unit**0.6 * (mass + np.abs(wanted[is_finite]).max(initial=0))
        # Beside an infinite slope, the order of the chain rule decides what is NaN.
        is_wrong = is_finite & (distance(got, wanted) > bound) & (np.isfinite(got) | is_finite.all())
        if is_wrong.any():
            at = tuple(map(int, np.argwhere(is_wrong)[0]))
            raise Wrong(f"block {number} is {got[at]}, not {wanted[at]}, at {at} of {got.shape}")
        tally["slopes"] += int(is_finite.any())
        pattern = block.indptr.tolist(), block.indices.tolist()
        if patterns is not None and patterns.setdefault(number, pattern) != pattern:
            raise Wrong(f"the pattern of block {number} has changed")


def _sparse_and_dense(program, function, places, mode, device):
    def floats(*arguments):
        loss, outputs = function(*arguments)
        return [loss, *(x for x in outputs if np.asarray(x).dtype.kind == "f")]

    transform = getattr(jitgrad, mode.split("_")[1])
    differentiated = floats if transform is jitgrad.jacobian else lambda *arguments: function(*arguments)[0]
    is_fixed = all(x.is_float for x in program.arguments) and not MAY_RETRACE.search(" ".join(program.lines))
    pair = (transform(differentiated, places, sparse=x, device=device) for x in (True, False))
    return *pair, {} if is_fixed else None


def _transformed(program, mode, device):
    namespace = load(program.source, {"np": np, "math": math, "jitgrad": jitgrad})
    places = tuple(k for k, x in enumerate(program.arguments) if x.name in program.varied)
    if mode.startswith(("sparse", "coloured")):
        return _sparse_and_dense(program, namespace["program"], places, mode, device), _check_sparse
    if mode == "grad":
        return jitgrad.value_and_grad(namespace["program"], places, has_aux=True, device=device), _check_grad
    if mode == "jvp":
        return jitgrad.jit(namespace["forward"], device=device), _check_jvp
    return jitgrad.jit(namespace["program"], device=device), _check_jit


def _problem(program, calls, engine, mode, tally):
    function, check = _transformed(program, mode, "cuda" if engine == "cuda" else "cpu")
    for call in calls:
        variants = program.length and len(function.dispatcher.variants)
        try:
            if call.error is None:
                check(function, call, tally)
            else:
                _check_error(function, call, mode)
        except Wrong as error:
            return f"call {call.number}: {error}"
        except Exception as error:
            place = "".join(traceback.format_tb(error.__traceback__)[-3:])
            return f"call {call.number}: {type(error).__name__}: {error}\n{place}"
        tally["errors" if call.error else "calls"] += 1
        tally[f"{engine}.{mode}"] += 1
        tally["compiled"] += engine != "interpreter"
        if program.length and call.number > 1 and not call.error:
            tally["new lengths"] += 1
            tally["reused"] += len(function.dispatcher.variants) == variants
    return None


def _check_error(function, call, mode):
    function = function[0] if isinstance(function, tuple) else function
    arguments = call.arguments()
    if mode == "jvp":
        pairs = zip(call.program.arguments, call.arguments(), strict=True)
        arguments.insert(0, tuple(value for x, value in pairs if x.name in call.directions))
    try:
        function(*arguments)
    except call.error:
        return
    raise Wrong(f"NumPy raises {call.error.__name__}, and jitgrad does not")


def decided_calls(program, tally):
    """A first call, a cached one with other data, and one with hostile indices if it takes any.

    If its length changes, there are five calls, each at another.
    """
    function = load(program.source, {"np": np, "math": math, "jitgrad": UNTRACED})["program"]
    dual_function, calls = load(program.source, MODULES)["program"], []
    takes_indices = any(isinstance(x.content, int) for x in program.arguments)
    changes = [0] * (2 + takes_indices) if program.length is None else [0, 4, 9, -6, program.length + 1]
    for number, change in enumerate(changes):
        call = Call(
            program.longer(change) if change else program, number, hostile=takes_indices and number == 2
        )
        try:
            call.consult(function, dual_function)
            calls.append(call)
        except Undecided:
            tally["undecided"] += 1
    return calls


def usual_runs(program, device, extras=1):
    """Each program is differentiated. One in `extras` also gets two runs that its seed picks."""
    other = ("jit", "jvp")[program.seed % 2]
    engine = "guarded" if device == "cpu" and program.seed // 2 % 2 else device
    if program.seed // 8 % extras:
        return [(engine, "grad")]
    return [("interpreter", ("grad", other)[program.seed // 4 % 2]), (engine, "grad"), (engine, other)]


def sparse_runs(program, device):
    """A sparse Jacobian and Hessian, of which one is kept from sparse forward mode, and so is coloured."""
    first, second = ("sparse", "coloured")[:: 1 if program.seed % 4 else -1]
    other = "interpreter" if program.seed % 8 else device
    return [(device, f"{first}_jacobian"), ("interpreter", f"{second}_jacobian"), (other, f"{first}_hessian")]


def find_fault(program, runs, tally=None):
    """The first fault in these runs, each an engine and a mode. `tally` counts what was compared."""
    tally = collections.Counter() if tally is None else tally
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        calls = decided_calls(program, tally)
        for engine, mode in runs:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(programs, "_programs", type(programs._programs)())
                if program.seed % 3:
                    pretend_inputs_are_large(patch)
                if program.hasty:
                    patch.setattr(launch, "load_library", LOAD_HASTILY)
                if mode.startswith("coloured"):
                    patch.setattr(forward, "_RULES", {})
                if engine == "interpreter":
                    interpret_programs(patch)
                elif engine == "guarded":
                    use_guard_pages(patch)
                elif engine == "cuda":
                    emulation.enable()
                if problem := _problem(program, calls, engine, mode, tally):
                    return Fault(engine, mode, problem)
    return None
