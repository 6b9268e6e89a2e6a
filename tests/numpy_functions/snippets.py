"""Turns a line of NumPy, such as `np.sum(m, axis=0)`, into a function of the named arrays that it uses."""

import ast
import contextlib
import copy
import functools
import linecache

import numpy as np
import optree
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import jitgrad
from jitgrad.tracer.dispatch import name_of
from jitgrad.tracer.registry import TRACED, FromSource, load_plug_ins

_rng = np.random.default_rng(7)


def _normal(*shape):
    return _rng.normal(size=shape)


def _definite(*shape):
    root = _normal(*shape)
    return root @ root.mT + np.eye(shape[-1])


ARRAYS = {
    "s": 0.7,
    "u": _normal(3),
    "v": _normal(5),
    "w": _normal(5),
    "p": _rng.uniform(0.2, 0.9, 5),
    "grid": np.sort(_normal(5)),
    "long": _normal(70),
    "long2": _normal(70),
    "m": _normal(3, 5),
    "n": _normal(3, 5),
    "t": _normal(2, 3, 5),
    "wide": _normal(2, 40),
    "big": _normal(4, 8, 24),
    "a2": _normal(2, 2),
    "a3": _normal(3, 3),
    "b3": _normal(3, 3),
    "a4": _normal(2, 4, 4),
    "a5": _normal(5, 5),
    "b5": _normal(5, 5),
    "many5": _normal(7, 5, 5),
    "pd3": _definite(2, 3, 3),
    "pd5": _definite(5, 5),
    "pds5": _definite(7, 5, 5),
    "i": np.array([3, 0, 4, 0, 1]),
    "j": np.array([12, -18, 7, 0, -5]),
    "k": np.array([[2, 0, 1, 1, 0], [1, 1, 2, 0, 2]]),
    "mask": np.array([True, False, True, True, False]),
    "holes": np.where([[0, 1, 0, 0, 0], [0, 0, 0, 1, 1], [0, 0, 0, 0, 0]], np.nan, _normal(3, 5)),
    "odd": np.array([0, -0.0, np.inf, -np.inf, np.nan, 1e-40, -2.5, 300, 1], np.float32),
}
DERIVED = {"z": "v + 1j * w", "zm": "m + 1j * n", "z3": "a3 + 1j * b3", "z5": "a5 + 1j * b5"}


def lines(text):
    return [line.strip() for line in text.splitlines() if line.strip()]


def _names(source):
    return {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}


def function_of(snippet):
    """`(function, arguments)`. Statements are separated by semicolons, and the last is the result."""
    source = "".join(f"{name} = {DERIVED[name]}; " for name in _names(snippet) & set(DERIVED)) + snippet
    names = sorted(_names(source) & set(ARRAYS))
    *body, last = map(ast.unparse, ast.parse(source).body)
    text = "\n    ".join([f"def case({', '.join(names)}):", *body, f"return {last}\n"])
    linecache.cache[snippet] = (len(text), None, text.splitlines(keepends=True), snippet)
    scope = {"np": np, "la": np.linalg, "P": np.polynomial, "windows": sliding_window_view}
    exec(compile(text, snippet, "exec"), scope)
    return scope["case"], [ARRAYS[name] for name in names]


def results(function, args):
    """The leaves of what `function` gives for copies of `args`."""
    return [np.asarray(y) for y in optree.tree_leaves(function(*copy.deepcopy(args)))]


def assert_same_values(function, args, device="cpu"):
    found = results(jitgrad.jit(function, device=device), args)
    for got, wanted in zip(found, results(function, args), strict=True):
        tolerance = 1e4 * np.finfo(wanted.dtype).eps if wanted.dtype.kind in "fc" else 0
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance / 10, strict=True)


def as_loss(function, args):
    """A fixed random combination of those results of `function` that are finite at `args`."""
    rng, terms = np.random.default_rng(1), []
    for place, y in enumerate(results(function, args)):
        if y.dtype.kind in "fc":
            weight = rng.normal(size=y.shape) + (1j * rng.normal(size=y.shape) if y.dtype.kind == "c" else 0)
            terms.append((place, weight, None if np.isfinite(y).all() else np.isfinite(y)))

    def loss(*values):
        ys = optree.tree_leaves(function(*[x.copy() if isinstance(x, np.ndarray) else x for x in values]))
        total = np.float64(0)
        for place, weight, finite in terms:
            total = (
                total
                + np.sum(weight * (ys[place] if finite is None else np.where(finite, ys[place], 0))).real
            )
        return total

    return loss


def differentiable(args):
    return tuple(place for place, x in enumerate(args) if np.asarray(x).dtype == np.float64)


def assert_slopes_match_differences(loss, args, device="cpu"):
    """Along a random line in each float64 argument."""
    places, rng = differentiable(args), np.random.default_rng(2)
    gradients = jitgrad.grad(loss, places, device=device)(*args) if places else ()
    for place, gradient in zip(places, gradients, strict=True):
        direction = rng.normal(size=gradient.shape)
        up, down = (
            loss(*args[:place], args[place] + h * direction, *args[place + 1 :]) for h in (1e-6, -1e-6)
        )
        np.testing.assert_allclose(np.sum(gradient * direction), (up - down) / 2e-6, rtol=2e-5, atol=2e-6)


def assert_values_and_slopes(function, args):
    assert_same_values(function, args)
    assert_slopes_match_differences(as_loss(function, args), args)


def assert_second_slopes(function, args):
    gradient = jitgrad.grad(as_loss(function, args), differentiable(args))
    assert_slopes_match_differences(as_loss(gradient, args), args)


def in_single_precision(args):
    return [x.astype("f4") if getattr(x, "dtype", None) == np.float64 else x for x in args]


@contextlib.contextmanager
def using_every_entry(library):
    """Fails unless the block calls each traced version of this library's functions."""
    load_plug_ins()

    def is_wanted(key, rule):
        if type(rule) is FromSource:  # the manual names the classes, and not their methods
            return key.__module__.startswith(library) and "." not in key.__qualname__
        module = str(getattr(rule, "func", rule).__module__)
        # The solvers take callbacks, and have tests of their own.
        return f".libraries.{library}." in module and ".scipy.solvers." not in module

    unused = {key for key, rule in TRACED.items() if is_wanted(key, rule)}

    def recording(key, rule):
        def record(*args, **options):
            unused.discard(key)
            return rule(*args, **options)

        return type(rule)(record) if isinstance(rule, functools.partial) else record

    with pytest.MonkeyPatch.context() as patch:
        for key in list(unused):
            patch.setitem(TRACED, key, recording(key, TRACED[key]))
        yield
    assert not unused, sorted(map(name_of, unused))
