import inspect
import multiprocessing
import pickle
import pydoc
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
from scipy import optimize

import jitgrad
from jitgrad import Variable, grad, jit, losses, optim, value_and_grad
from jitgrad.guards.dlpack import shared_array
from jitgrad.ir.routines.host import on_host


def rosenbrock(x, stiffness: float = 100.0) -> float:
    """A curved valley."""
    return np.sum(stiffness * (x[1:] - x[:-1] ** 2) ** 2 + (1.0 - x[:-1]) ** 2)


@grad
def decorated(x):
    return rosenbrock(x)


@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B", "CG", "TNC", "SLSQP", "Newton-CG", "trust-constr"])
def test_minimize_takes_results_as_they_are(method):
    together = optimize.minimize(value_and_grad(rosenbrock), [0, 0, 0], (10,), method, jac=True, tol=1e-10)
    apart = optimize.minimize(jit(rosenbrock), [0, 0, 0], (10,), method, jac=grad(rosenbrock), tol=1e-10)
    np.testing.assert_allclose([together.x, apart.x], 1, atol=1e-3)


@pytest.mark.parametrize("wrap", [jit, grad, value_and_grad, jitgrad.to_torch, lambda f: jit(grad(f))])
def test_signatures_and_docstrings_survive(wrap):
    for function in (wrap(rosenbrock), pickle.loads(pickle.dumps(wrap(rosenbrock)))):
        assert inspect.signature(function) == inspect.signature(rosenbrock)
        assert (function.__name__, function.__doc__) == ("rosenbrock", "A curved valley.")
        assert "A curved valley." in pydoc.render_doc(function)


POINTS = list(np.random.default_rng(0).normal(size=(3, 4)))
GRADIENTS = [optimize.rosen_der(x) for x in POINTS]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()}))
def test_multiprocessing(method):
    decorated(POINTS[0])
    with multiprocessing.get_context(method).Pool(1) as pool:
        for function in (decorated, grad(rosenbrock)):
            np.testing.assert_allclose(pool.map_async(function, POINTS).get(60), GRADIENTS)


JOBLIB_SCRIPT = """
import joblib, pickle, numpy as np, jitgrad

DATA = np.arange(3.0)

@jitgrad.grad
def in_main(x):
    return np.sum(DATA * x**2)

def local(scale):
    return jitgrad.grad(lambda x: scale * np.sum(x**2))

@jitgrad.jit
@jitgrad.grad
def stacked(x, depth=1, *, scale=3.0):
    return scale * np.sum(x) + (np.sum(stacked(x, 0)) if depth else 0.0)

functions = [in_main, local(2.0), stacked]
[f(np.zeros(3)) for f in functions]
assert pickle.loads(pickle.dumps(in_main)) is in_main
assert pickle.loads(pickle.dumps(stacked))(np.ones(1)) == 3
print([x.tolist() for x in joblib.Parallel(2)(joblib.delayed(f)(np.ones(3)) for f in functions)])
"""


def test_joblib_takes_closures_and_functions_of_a_script(tmp_path):
    Path(tmp_path, "script.py").write_text(JOBLIB_SCRIPT)
    printed = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert printed.strip() == "[[0.0, 2.0, 4.0], [4.0, 4.0, 4.0], [3.0, 3.0, 3.0]]"


def test_joblib_threads():
    found = joblib.Parallel(2, backend="threading")(joblib.delayed(decorated)(x) for x in POINTS)
    np.testing.assert_allclose(found, GRADIENTS)


def test_a_loss_pickles_by_name():
    assert pickle.loads(pickle.dumps(losses.huber)) is losses.huber


class Foreign:
    """Another library's array, which offers nothing but DLPack."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def test_dlpack_arrays_come_in_without_a_copy(put):
    weights, data = put([1.0, 2.0, 3.0]), put(np.arange(6.0))
    captured = Foreign(data[::2])
    function = grad(lambda w: np.sum(w**2 * captured))
    for expected in ([0, 8, 24], [2, 12, 30]):
        found = function(Foreign(weights))
        assert type(found) is type(weights)
        assert on_host(found).tolist() == expected
        data += 1
    for params in (Foreign(weights), Variable(Foreign(weights))):
        optim.SGD(params, 1.0).step(np.sum)
    assert on_host(weights).tolist() == [-1, 0, 1]


def test_jax_arrays():
    array = pytest.importorskip("jax.numpy").arange(3.0)
    assert shared_array(array).ctypes.data == array.unsafe_buffer_pointer()
    assert grad(lambda x: np.sum(x**2))(array).tolist() == [0, 2, 4]
