"""Turns a line of NumPy, such as `np.sum(m, axis=0)`, into a function of the named arrays that it uses."""

import ast
import collections

import numpy as np
import optree
from numpy.lib.stride_tricks import sliding_window_view

from jitgrad.autodiff.reverse import pullback
from jitgrad.capture import Kind, Tracer, as_node, dispatch
from jitgrad.capture.registry import TRACED, traced_version
from jitgrad.capture.trace import Retrace, Trace, active_trace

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
    "odd": np.array([0, -0.0, np.inf, -np.inf, np.nan, 1e-40, -2.5, 3e38, 1], np.float32),
}
DERIVED = {"z": "v + 1j * w", "zm": "m + 1j * n", "z3": "a3 + 1j * b3", "z5": "a5 + 1j * b5"}


def _called(function):
    """What the capture of a user's function does to a call: NumPy's protocols alone miss some."""
    if active_trace.get() is None:
        return function
    if type(function).__call__ in TRACED:
        function = function.__call__
    if isinstance(function, np.ufunc) or traced_version(function):
        return lambda *args, **options: dispatch.call(function, *args, **options)
    return function


class _ThroughCapture(ast.NodeTransformer):
    def visit_Call(self, call):
        self.generic_visit(call)
        call.func = ast.Call(ast.Name("_called", ast.Load()), [call.func], [])
        return call


def _names(source):
    return {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}


def function_of(snippet):
    """`(function, arguments)`. Statements are separated by semicolons, and the last is the result."""
    source = "".join(f"{name} = {DERIVED[name]}; " for name in _names(snippet) & set(DERIVED)) + snippet
    names = sorted(_names(source) & set(ARRAYS))
    *body, last = ast.parse(source).body
    tree = ast.parse(f"def case({', '.join(names)}): pass")
    tree.body[0].body = [*body, ast.Return(last.value)]
    scope = {
        "np": np,
        "la": np.linalg,
        "P": np.polynomial,
        "windows": sliding_window_view,
        "_called": _called,
    }
    exec(compile(ast.fix_missing_locations(_ThroughCapture().visit(tree)), snippet, "exec"), scope)
    return scope["case"], [ARRAYS[name] for name in names]


def lines(text):
    return [line.strip() for line in text.splitlines() if line.strip()]


Traced = collections.namedtuple("Traced", "trace binders outputs")


def traced(function, args, known=()):
    trace = Trace(known)
    try:
        with trace.activated():
            binders = [trace.new_input(x, np.shape(x), np.asarray(x).dtype) for x in args]
            kinds = [Kind.ARRAY if isinstance(x, np.ndarray) else Kind.PYTHON for x in args]
            outputs = [as_node(x) for x in optree.tree_leaves(function(*map(Tracer, binders, kinds)))]
            trace.settle()
            return Traced(trace, binders, outputs)
    except Retrace as again:
        return traced(function, args, again.outcomes)


def weighted_gradients(outputs, binders):
    """The gradients that exist of a fixed random combination of the inexact outputs."""
    rng = np.random.default_rng(1)
    outputs = [y for y in outputs if y.dtype.kind in "fc"]
    weights = [as_node(rng.normal(size=y.shape) + 1j * rng.normal(size=y.shape)) for y in outputs]
    weights = [as_node(weight, y.dtype) for weight, y in zip(weights, outputs, strict=True)]
    return [g for g in pullback(outputs, weights, binders).gradients if g is not None]


def gradient_function(function):
    """A function for plain or traced arguments that gives `weighted_gradients` of `function`."""

    def gradient(*args):
        trace = active_trace.get()
        if trace is None:
            trace, _, outputs = traced(gradient, args)
            return [trace.peek(y) for y in outputs]
        with trace.fresh_binders([x.node for x in args]) as binders:
            outputs = optree.tree_leaves(
                function(*(Tracer(b, x.kind) for b, x in zip(binders, args, strict=True)))
            )
            found = weighted_gradients([as_node(y) for y in outputs], binders)
        return [Tracer(g) for g in trace.resolve(found)]

    return gradient
