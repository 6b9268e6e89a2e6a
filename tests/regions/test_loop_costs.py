"""The shape of the graphs that loops and their derivatives end up as, which decides their speed."""

import numpy as np
import pytest
from graphs import assert_slopes_match_differences, gradients, graph_of, total
from regions.programs import at, rolled

from jitgrad.ir.arithmetic import absolute, cast, select
from jitgrad.ir.graph import ordered
from jitgrad.ir.indexing import GATHER, PUT, gather, put
from jitgrad.ir.interpreter import interpret
from jitgrad.ir.leaves import constant, iota
from jitgrad.ir.library import RESULT
from jitgrad.ir.loops.builder import Loop
from jitgrad.ir.loops.merging import simplify_loops
from jitgrad.ir.loops.region import LOOP
from jitgrad.ir.node import BOOL, INDEX
from jitgrad.ir.reductions import REDUCE, any_of
from jitgrad.ir.transcendental import exp, log, sin
from jitgrad.ir.views import VIEW, full
from jitgrad.schedule.fission import split_loops

RNG = np.random.default_rng(0)


def regions(roots):
    """All loops, nested ones too."""
    outer = [node.attrs for node in ordered(roots) if node.op is LOOP]
    return [found for region in outer for found in (region, *regions(region.body.outputs))]


def work(region):
    return [x for x in ordered(region.body.outputs) if x.args and x.op is not VIEW]


def gradient_graph(function, *arrays, passes=split_loops):
    """The value and the first operand's gradient after `passes`, which are checked to change neither."""

    def both(*xs):
        y = function(*xs)
        return [y, *gradients(y, xs[0])]

    graph = graph_of(both, *arrays)
    changed = graph.with_roots(passes(graph.roots))
    for got, wanted in zip(interpret(changed, arrays), interpret(graph, arrays), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-9, atol=1e-12, equal_nan=False)
    return changed.roots


def garch_by_scan(p, returns):
    def step(t, carries, slices):
        (variance,), (r,) = carries, slices
        return [at(p, 0) + at(p, 1) * (r * r) + at(p, 2) * variance, log(variance) + r * r / variance]

    return total(rolled(step, [at(p, 3)], returns.size, arrays=[returns])[1])


def garch_by_index(p, returns):
    def step(t, carries, slices):
        (h,), r = carries, gather(returns, [t])
        calm = at(p, 0) + at(p, 2) * gather(h, [t])
        return [select(r < 0, put(h, calm + at(p, 1) * r * r, [t + 1]), put(h, calm, [t + 1]))]

    h = rolled(step, [full(returns.shape, 1, float)], returns.size - 1)[0]
    return total(log(h) + returns * returns / h)


@pytest.mark.parametrize(("function", "most"), [(garch_by_scan, 2), (garch_by_index, 9)])
def test_a_filter_sweeps_once_each_way_and_holds_only_its_recurrence(function, most):
    sweeps = regions(gradient_graph(function, np.array([0.1, 0.1, 0.7, 1.0]), RNG.normal(size=200)))
    assert [region.reverse for region in sweeps] == [False, True]
    for region in sweeps:
        assert region.carries == 1
        assert len(work(region)) <= most
        assert not any(x.shape for x in work(region))


def test_a_triangle_of_pairs_needs_no_loop():
    def energy(x):
        def outer(i, carries, slices):
            def inner(j, carries, slices):
                d = gather(x, [i]) - gather(x, [j])
                return [select(d < 2, carries[0] + log(absolute(d)), carries[0]), d]

            return rolled(inner, [carries[0], carries[1]], x.size, i)[:2]

        return rolled(outer, [constant(0.0), constant(0.0)], x.size)[0]

    assert not regions(gradient_graph(energy, RNG.normal(size=40)))


def test_counters_and_remembered_values_are_no_recurrences():
    def roughness(x):
        def step(t, carries, slices):
            k, previous, sum_so_far = carries
            value = gather(x, [k])
            return [k + 2, value, sum_so_far + sin(value - previous)]

        _, last, summed, _ = rolled(step, [constant(0, INDEX), constant(0.0), constant(0.0)], 20)
        return summed * last

    graph = graph_of(lambda x: [roughness(x)], x := RNG.normal(size=40))
    assert not regions(split_loops(graph.roots))
    expected = np.sum(np.sin(np.diff(x[::2], prepend=0))) * x[38]
    np.testing.assert_allclose(interpret(graph.with_roots(split_loops(graph.roots)), [x])[0], expected)


@pytest.mark.parametrize("rows_are_summed_inside", [False, True])
def test_a_batch_of_trajectories_has_no_reduction_in_its_steps(rows_are_summed_inside):
    def loss(p, start, seen):
        def step(t, carries, slices):
            failed, u = carries
            after = u + 0.1 * sin(at(p, 0) * u) - at(p, 1)
            error = (after - slices[0]) * (after - slices[0])
            return [failed | any_of(after > 99), after, total(error) if rows_are_summed_inside else error]

        failed, _, errors, _ = rolled(step, [constant(False), start], 12, arrays=[seen])
        return total(errors) + cast(failed, float)

    sweeps = regions(
        gradient_graph(loss, RNG.normal(size=2), RNG.normal(size=200), RNG.normal(size=(12, 200)))
    )
    assert len(sweeps) == 2
    assert not any(x.op is REDUCE for region in sweeps for x in work(region))
    assert len(sweeps[0].body.outputs) - sweeps[0].carries == 1  # the one tape


def hopping(x, links, weights):
    """Reads and writes at computed places, in a nested loop and under a branch."""

    def outer(i, carries, slices):
        def inner(j, carries, slices):
            (a,), place = carries, gather(links, [i * 3 + j])
            value = sin(total(gather(a, [place + iota(2)])) * gather(x, [place]) + at(a, 0))
            branch = Loop(cast(gather(weights, [place]) > 0, INDEX), 1)
            written = branch.carry(a)
            branch.next[written] = put(written, value * gather(written, [place - 1]), [place + 5])
            return branch.listed()[:1]

        def reader(j, sums, slices):
            return [sin(sums[0] + gather(a, [gather(links, [i + j])]))]

        a = rolled(inner, carries, 3)[0]
        return [put(a, rolled(reader, [constant(0.0)], 2)[0], [gather(links, [i])])]

    return total(sin(rolled(outer, [x], 6)[0]))


@pytest.mark.parametrize("passes", [simplify_loops, split_loops])
def test_a_step_that_touches_one_element_costs_one_element(passes):
    x, links, weights = RNG.normal(size=500), RNG.integers(8, size=500), RNG.normal(size=500)
    for region in regions(gradient_graph(hopping, x, links, weights, passes=passes)):
        assert all(row.size < 50 for row in region.body.outputs[region.carries :])
        for node in work(region):
            if node.size >= 50:
                assert node.op in (PUT, RESULT) or (node.op.name == "update" and node.args[1].size == 1)
            elif any(a.size >= 50 for a in node.args):
                assert node.op in (GATHER, LOOP)
    assert_slopes_match_differences(lambda x: hopping(x, constant(links), constant(weights)), x)


def test_code_without_masks_carries_none():
    def decay(rate, start):
        return total(rolled(lambda t, carries, _: [sin(carries[0] * rate)], [start], 9)[0])

    roots = gradient_graph(decay, RNG.normal(size=50), RNG.normal(size=50), passes=simplify_loops)
    assert not any(x.dtype == BOOL for region in regions(roots) for x in ordered(region.body.outputs))


def test_a_linear_recurrence_in_its_start_needs_no_tape():
    roots = gradient_graph(lambda x: rolled(lambda t, c, _: [c[0] + 1e-3 * c[0]], [x], 99)[0], np.array(1.0))
    assert all(len(region.body.outputs) == region.carries for region in regions(roots))


@pytest.mark.parametrize("exits", [False, True])
def test_a_loop_whose_tape_would_be_too_long_checkpoints_itself_and_still_runs_once(exits, monkeypatch):
    def settle(x):
        def step(t, carries, slices):
            return [*[t < 70] * exits, sin(carries[-1]) + 0.1 * x]

        return total(rolled(step, [*[constant(True)] * exits, x], 100, exits=exits)[exits])

    x = RNG.normal(size=50)
    expected = interpret(graph_of(lambda x: gradients(settle(x), x), x), [x])
    monkeypatch.setattr("jitgrad.autodiff.loops.tapes.TAPE_BUDGET", 20 * x.nbytes)
    roots = gradient_graph(settle, x)
    assert [region.length for region in regions(roots)] == [10] * 5
    assert sum(node.op is LOOP for node in ordered(roots)) == 2
    np.testing.assert_allclose(interpret(graph_of(lambda x: gradients(settle(x), x), x), [x]), expected)


@pytest.mark.parametrize(("size", "branches"), [(1, 0), (1000, 2)])
def test_only_a_cheap_branch_becomes_unconditional(size, branches):
    def function(x):
        branch = Loop(cast(at(x, 0) > 0, INDEX), 1)
        y = branch.carry(constant(1.0))
        branch.next[y] = total(exp(x))
        return branch.listed()[0]

    roots = gradient_graph(function, np.ones(size))
    assert len(regions(roots)) == branches
    assert any(x.op is exp for x in ordered(roots)) == (not branches)


def test_a_checkpoint_keeps_nothing_of_its_forward_pass():
    def function(x):
        checkpoint = Loop(1, 1)
        checkpoint.rows.append(sin(exp(x)))
        return total(sin(checkpoint.listed()[0]))

    forward, backward = regions(gradient_graph(function, RNG.normal(size=300)))
    assert len(forward.body.outputs) == 1
    assert any(x.op is exp for x in work(backward))


def test_a_loop_that_may_end_early_is_not_spread_over_its_whole_length():
    def root(a):
        def step(t, carries, slices):
            _, x, cost = carries
            return [absolute(x * x - a) > 1e-9, 0.5 * (x + a / x), cost + log(x + cast(t, float))]

        return rolled(step, [constant(True), a, constant(0.0)], 10**5, exits=True)[2]

    assert [x.op for x in ordered(gradient_graph(root, np.array(2.0))) if x.size > 1] == [RESULT]


def test_adding_into_computed_places_becomes_a_scatter():
    def histogram(w, bins):
        def step(t, carries, slices):
            return [put(carries[0], gather(carries[0], [slices[1]]) + exp(slices[0]), [slices[1]])]

        return rolled(step, [full((50,), 0, float)], w.size, arrays=[w, bins])[:1]

    arrays = RNG.normal(size=300), RNG.integers(50, size=300)
    graph = graph_of(histogram, *arrays)
    split = graph.with_roots(split_loops(graph.roots))
    assert not regions(split.roots)
    np.testing.assert_allclose(interpret(split, arrays)[0], np.bincount(arrays[1], np.exp(arrays[0]), 50))


def test_short_rows_of_a_sparse_matrix_are_not_spread_over_its_longest():
    def weighted(x, ends):
        def row(i, carries, slices):
            first = gather(ends, [i])

            def entry(k, sums, slices):
                return [sums[0] + sin(gather(x, [first + k]))]

            return rolled(entry, carries, x.size, gather(ends, [i + 1]) - first)[:1]

        return rolled(row, [constant(0.0)], ends.size - 1)[:1]

    (inner,) = regions(split_loops(graph_of(weighted, np.ones(900), np.arange(301) * 3).roots))[1:]
    assert max(x.size for x in work(inner)) == 1
