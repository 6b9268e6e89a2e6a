"""Compares a traced function with plain NumPy, and its gradient with finite differences."""

import copy

import numpy as np
import optree

from jitgrad.autodiff.reverse import pullback
from jitgrad.frontend import trace_rules
from jitgrad.guards.externals import History
from jitgrad.guards.reads import Guards, active_guards
from jitgrad.guards.step_log import StepLog
from jitgrad.tracer import Kind, Tracer, as_node
from jitgrad.tracer.trace import Retrace, Trace


def _inexact(x):
    return np.asarray(x).dtype.kind in "fc"


def _traced(function, args, weights, known=(), history=None):
    history = history or History()
    trace = Trace(trace_rules, known, history.flow)
    active_guards.set(Guards(trace, history, StepLog()))

    def run():
        binders = [trace.new_input(x, np.shape(x), np.asarray(x).dtype) for x in args]
        kinds = [
            Kind.ARRAY
            if isinstance(x, np.ndarray)
            else Kind.SCALAR
            if isinstance(x, np.generic)
            else Kind.PYTHON
            for x in args
        ]
        outputs = [as_node(x) for x in optree.tree_leaves(function(*map(Tracer, binders, kinds)))]
        trace.settle()
        if weights is None:
            return [trace.peek(x) for x in outputs]
        pairs = [(x, as_node(w, x.dtype)) for x, w in zip(outputs, weights, strict=True) if w is not None]
        found = pullback([x for x, _ in pairs], [w for _, w in pairs], binders).gradients
        return [
            np.zeros(x.shape) if g is None else trace.peek(g) for x, g in zip(binders, found, strict=True)
        ]

    try:
        return trace.run(run)
    except Retrace as again:
        return _traced(function, args, weights, again.outcomes, history)


def assert_matches_numpy(function, *args, gradient=True, rtol=None):
    """Values, shapes, dtypes, and the slope in each float argument along a random line, are NumPy's."""

    def plain(*values):
        with np.errstate(all="ignore"):
            return [np.asarray(x) for x in optree.tree_leaves(function(*copy.deepcopy(values)))]

    expected = plain(*args)
    for got, wanted in zip(_traced(function, args, None), expected, strict=True):
        tolerance = rtol or (1e4 * np.finfo(wanted.dtype).eps if _inexact(wanted) else 0)
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance / 10, strict=True)
    if not gradient:
        return
    rng = np.random.default_rng(0)
    weights = [rng.uniform(0.5, 1.5, x.shape) if _inexact(x) else None for x in expected]
    gradients = _traced(function, args, weights)
    for place, x in enumerate(args):
        if np.asarray(x).dtype != np.float64:
            continue
        direction = rng.normal(size=np.shape(x))
        up, down = (plain(*args[:place], x + h * direction, *args[place + 1 :]) for h in (1e-6, -1e-6))
        slope = (
            sum(np.sum(w * (a - b)).real for w, a, b in zip(weights, up, down, strict=True) if w is not None)
            / 2e-6
        )
        np.testing.assert_allclose(np.sum(gradients[place] * direction), slope, rtol=1e-5, atol=1e-6)
