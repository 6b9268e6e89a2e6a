"""Plans that save passes over memory, on a GPU with a tiny cache. Each gives the CPU's answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jitgrad
from bench.counts import bytes_moved
from bench.workload import select
from jitgrad.backends import cuda
from jitgrad.backends.cuda import launch
from jitgrad.schedule.plan import LibraryCall

rng = np.random.default_rng(0)


@pytest.fixture
def planned(cupy, monkeypatch):
    monkeypatch.setattr(cuda, "limits", lambda gpu, real=cuda.limits: real(gpu)._replace(l2_cache=1 << 16))
    monkeypatch.setattr(launch, "limits", cuda.limits)

    def plan(loss, *arrays):
        function, on_gpu = jitgrad.value_and_grad(loss), [cupy.asarray(x) for x in arrays]
        for found, expected in zip(function(*on_gpu), function(*arrays), strict=True):
            assert_allclose(found.get(), expected, atol=1e-11 * np.abs(expected).max())
        return jitgrad.explain(function, *on_gpu).program.plan.steps

    return plan


def test_scatters_that_are_added_share_a_table(planned):
    def loss(x, left, centre, right):
        return np.sum(np.sin((x[left] - x[centre]) * (x[right] - x[centre]))) + np.sum(np.cos(x[left[:9]]))

    crowded = np.minimum(rng.zipf(1.3, (3, 900)), 1999)  # so that some slots are long in some sources
    steps = planned(loss, rng.normal(size=(2000, 3)), *crowded)
    (scatter,) = (step for step in steps if isinstance(step, LibraryCall))
    assert len(scatter.operands) == 8 and any(dict(scatter.invocation.options)["negated"])


def test_a_sum_waits_for_a_later_pass_over_its_matrix(planned):
    loss, points, (affinity,) = select("sciences", "embedding")[0].build(np, rng, 200)
    assert bytes_moved(planned(loss, points, affinity), set()) < 1.5 * affinity.nbytes


def test_an_operand_of_a_product_is_computed_again_and_not_read(planned):
    w, x = rng.normal(size=(40, 40)) / 6, rng.normal(size=(400, 40))
    steps = planned(lambda w, x: np.sum(np.cos(np.tanh(x @ w) @ w)), w, x)
    hidden = [step for step in steps if isinstance(step, LibraryCall)][1].operands[0].storage
    assert not any(hidden in nest.reads for x in steps if not isinstance(x, LibraryCall) for nest in x.nests)
