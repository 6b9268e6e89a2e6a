"""Where the walk stops, and the shape of the graph that it leaves."""

import numpy as np
import pytest
from graphs import expanded, gradients, total

from jitgrad.autodiff.reverse import NoDerivative, Stop, pullback
from jitgrad.ir.arithmetic import add, cast, divide, floor, maximum, over, select, sqrt, stop_gradient
from jitgrad.ir.generators import categorical
from jitgrad.ir.graph import ordered
from jitgrad.ir.indexing import SCATTER, gather
from jitgrad.ir.leaves import constant, variable
from jitgrad.ir.library import Routine, call
from jitgrad.ir.node import BOOL, Source, at_source
from jitgrad.ir.reductions import REDUCE, reduce
from jitgrad.ir.routines.linalg import solve
from jitgrad.ir.transcendental import cos, exp, log, logaddexp, sin
from jitgrad.ir.views import UPDATE, Walk, concatenate, positions, slice_axis, spread, view

ONE = constant(1.0)
OPAQUE = Routine("opaque", lambda xp, out, x: None)


def opaque(x):
    return call(OPAQUE, [x], [(x.shape, x.dtype)])[0]


def nodes_of(op, *roots):
    return [node for node in ordered(roots) if node.op is op]


@pytest.mark.parametrize(
    ("block", "what"),
    [
        (stop_gradient, "stop_gradient"),
        (floor, "floor"),
        (lambda y: cast(y > 0, float), "less, whose result is bool"),
        (lambda y: cast(cast(y, int), float), "cast to int64"),
        (
            lambda y: cast(categorical(constant([1, 2], np.uint32), y, 3), float),
            "select, whose result is int64",
        ),
    ],
)
def test_nothing_is_built_upstream_of_a_stop(block, what):
    x, upstream = variable((3,), float), variable((3,), float)
    with at_source(Source("model.py", 7)):
        blocked = block(opaque(sin(upstream)))
    found = pullback([total(x * blocked)], [ONE], [x, upstream])
    assert found.gradients == [blocked, None]
    assert found.stops == [Stop(what, Source("model.py", 7))]


def test_a_stop_on_what_depends_on_no_input_is_not_reported():
    x, data = variable((3,), float), variable((3,), float)
    assert pullback([total(x * floor(opaque(data)))], [ONE], [x]).stops == []


def test_a_solve_reports_no_stop():
    a = variable((3, 3), float)
    assert pullback([total(solve(a, a)[0])], [ONE], [a]).stops == []


def test_a_routine_without_a_rule_names_the_line():
    x = variable((3,), float)
    with at_source(Source("model.py", 9)):
        y = total(opaque(x))
    with pytest.raises(NoDerivative, match=r"model\.py:9.*opaque.*stop_gradient"):
        pullback([y], [ONE], [x])


def test_adjoint_nodes_belong_to_their_forward_line():
    x = variable((3,), float)
    with at_source(Source("model.py", 3)):
        y = sin(x)
    (slope,) = nodes_of(cos, *gradients(total(y * y), x))
    assert slope.source == Source("model.py", 3)


def test_code_without_masks_has_no_booleans():
    x = variable((50,), float)
    y = total(sin(slice_axis(x, 0, slice(1, 50)) * slice_axis(x, 0, slice(49))))
    (g,) = gradients(y, x)
    assert not [node for node in ordered([g]) if node.dtype == BOOL or node.op is SCATTER]


def test_logsumexp_reuses_its_sum_and_leaves_its_maximum_alone():
    x = variable((5, 7), float)
    top = reduce(maximum, x, [1])
    y = log(reduce(add, exp(x - spread(top, [0], x.shape)), [1])) + top
    assert set(nodes_of(REDUCE, *gradients(y, x))) == set(nodes_of(REDUCE, y))


def test_a_finished_reduction_scales_the_gradient_last():
    w, data = variable((), float), variable((1000,), float)
    squares = total(sin(w * data) * sin(w * data))
    (g,) = pullback([sqrt(squares / 1000)], [ONE], [w], postpones=True).gradients
    sums = set(nodes_of(REDUCE, g)) - {squares}
    assert len(sums) == 1
    assert squares not in ordered(sums)


def test_a_difference_of_gathers_scatters_one_array():
    x, i, j = variable((9,), float), variable((20,), int), variable((20,), int)
    first, second = nodes_of(SCATTER, *gradients(sin(gather(x, [i]) - gather(x, [j])), x))
    assert first.args[0] is second.args[0]


def test_a_scale_known_early_costs_a_gather_no_mask():
    x, scale, i = variable((9,), float), variable((), float), variable((20,), int)
    assert len(nodes_of(SCATTER, *gradients(sin(scale * gather(x, [i])), x))) == 1


def test_picking_labels_needs_no_scatter():
    x, labels = variable((20, 9), float), variable((20,), int)
    assert not nodes_of(SCATTER, *gradients(gather(exp(x), [positions((20,), 0), labels]), x))


def test_elements_read_and_written_one_by_one_cost_one_element_each():
    x = variable((200,), float)
    filled = concatenate([sin(view(x, [Walk(None, i)], (1,))) for i in range(200)], 0)
    (g,) = gradients(filled * filled, x)
    assert not [
        node
        for node in ordered([g])
        if node.size > 1 and node.op not in (UPDATE, x.op) and node.args[0].shape
    ]


def test_slopes_share_the_costly_parts_of_their_function():
    a, b = variable((9,), float), variable((9,), float)
    y = logaddexp(a, b)
    assert len(nodes_of(exp, *expanded([y, *gradients(y, a, b)]))) == 1
    assert sum(len(nodes_of(op, a / b, *gradients(a / b, a, b))) for op in (divide, over)) == 2


def test_both_sides_of_a_branch_leave_no_mask_behind():
    x = variable((9,), float)
    y = sin(x)
    assert len(nodes_of(select, *gradients(select(y > 0, y * y, exp(y)), x))) == 1
