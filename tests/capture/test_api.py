"""The public transformations, compiled."""

import collections
import concurrent.futures
import dataclasses
import gc
import inspect
import itertools
import pickle
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jitgrad
from jitgrad import Variable, explain, eye_like, grad, jit, stop_gradient, value_and_grad
from jitgrad.ir.node import current_source

X = np.array([1.0, 2.0, 3.0])
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Layer:
    weights: np.ndarray
    bias: float


def cube(x, scale=1.0):
    """Sum of cubes."""
    return scale * np.sum(x**3)


@grad
def decorated(x):
    return x * x


def test_options_and_keywords():
    both = grad(argnums=(1, 0))(cube)
    assert both(2.0, 3.0) == both(2.0, scale=3.0) == both(scale=3.0, x=2.0) == (8.0, 36.0)
    with_aux = value_and_grad(lambda x: (x * x, {"twice": 2 * x, "note": "ok"}), has_aux=True)
    assert with_aux(3.0) == with_aux(3.0) == ((9.0, {"twice": 6.0, "note": "ok"}), 6.0)
    assert grad(with_aux.__wrapped__, has_aux=True)(3.0) == (6.0, {"twice": 6.0, "note": "ok"})


def test_the_gradient_has_the_arguments_structure():
    f = grad(lambda p: np.sum(p["z"].weights * p["z"].bias) + p["a"][0].first * p["a"][0].second)
    for bias in (2.0, 5.0):
        found = f({"z": Layer(X, bias), "a": [Pair(np.float32(3), np.array(4.0)), None], "unused": X})
        assert list(found) == ["z", "a", "unused"] and type(found["z"]) is Layer
        np.testing.assert_equal(dataclasses.astuple(found["z"]), ([bias] * 3, 6.0))
        assert found["a"] == [Pair(4.0, 3.0), None] and list(map(type, found["a"][0])) == [
            np.float32,
            np.ndarray,
        ]
        assert_array_equal(found["unused"], np.zeros(3), strict=True)


def test_nested_transformations_keep_their_variables_apart():
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(3.0) == 1.0
    assert grad(lambda x: grad(lambda y: x * y * y if y > 0 else y)(2 * x))(3.0) == 24.0
    assert grad(jit(grad(cube)))(2.0) == 12.0
    assert grad(lambda x: grad(lambda y: (y, x * y), has_aux=True)(x)[1])(3.0) == 6.0
    slope = grad(lambda x: x * x * stop_gradient(x))
    assert (slope(3.0), grad(slope)(3.0), grad(grad(slope))(3.0)) == (18.0, 6.0, 0.0)


def test_a_value_that_escapes_an_inner_gradient_still_has_its_outer_one():
    def outer(x):
        kept = np.zeros(1)

        def inner(y):
            kept[0] = y * y
            return y

        grad(inner)(x)
        return kept[0]

    assert grad(outer)(3.0) == 6.0


def test_variables_and_blocking(put):
    w, frozen = Variable(put(X)), Variable(put(X), trainable=False)
    f = grad(
        lambda v, u: np.sum(v * stop_gradient(v) * u) + v[0] + (eye_like(v * u[:, None]) @ v)[1],
        argnums=(0, 1),
    )
    assert [g.tolist() for g in f(w, frozen)] == [[2, 5, 9], [0, 0, 0]]
    assert (w.trainable, frozen.trainable) == (True, False)
    frozen.trainable = True
    assert f(w, frozen)[1].tolist() == [1, 4, 9]


def test_blocking_outside_a_trace(put):
    w = Variable(put(X))
    stopped = stop_gradient({"w": w, "rest": [2, Layer(X, 1.0)]})
    assert stopped["w"].tolist() == X.tolist() and stopped["rest"][0] == 2 and stopped["rest"][1].bias == 1.0
    assert eye_like(put(np.ones((1, 2, 3)))).tolist() == [[[1, 0, 0], [0, 1, 0]]]
    assert (2 * w + w).tolist() == [3, 6, 9]


def test_arrays_in_any_form(tmp_path):
    np.save(tmp_path / "x.npy", X)
    packed = np.zeros(3, [("pad", "u1"), ("x", float)])
    packed["x"] = X
    forms = [
        X,
        X.astype(">f8"),
        X[::-1].copy()[::-1],
        packed["x"],
        np.load(tmp_path / "x.npy", mmap_mode="r"),
    ]
    f = grad(lambda x: np.sum(np.asarray(x) ** 3))
    for x in [*forms, list(X), X.tolist(), *forms]:
        assert_array_equal(f(x), 3 * X**2)


def test_the_device_follows_the_arrays_or_the_option(device, put):
    for _ in range(2):
        value, gradient = value_and_grad(cube)(put(X), 2.0)
        assert type(gradient) is type(put(X)) and (float(value), gradient.tolist()) == (72, [6, 24, 54])
    f = value_and_grad(cube, device=device)
    for _ in range(2):
        value, gradient = f(X, 2.0)
        assert (type(value), type(gradient), value, gradient.tolist()) == (
            np.float64,
            np.ndarray,
            72,
            [6, 24, 54],
        )


def test_checks_and_branches_on_a_cached_call(put):
    f = grad(lambda x, i: np.sum(x[i]) if x[0] > 0 else x[1])
    assert f(put(X), put([0, -1])).tolist() == [1, 0, 1]
    with pytest.raises(IndexError, match=r"(?s)index 3 is out of bounds for axis 0 with size 3.*test_api.py"):
        f(put(X), put([0, 3]))
    assert f(put(-X), put([0, 3])).tolist() == [0, 1, 0]
    assert f(put(X), put([1, 1])).tolist() == [0, 2, 0]


def test_a_branch_on_which_the_interpreter_and_the_program_disagree():
    x = np.random.default_rng(0).normal(size=10_000)
    total = jit(np.sum)(x)
    f = jit(lambda x, edge: 1.0 if np.sum(x) >= edge else -1.0)
    assert [f(x, edge) for edge in (total, np.nextafter(total, np.inf), total)] == [1.0, -1.0, 1.0]


def test_results_share_memory_with_nothing():
    f = jit(lambda x: (x, x, x[1:]))
    for _ in range(2):
        arrays = [X, *f(X)]
        assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])


def test_it_is_a_good_python_function():
    class Model:
        scale = 2.0

        @grad(argnums=1)
        def slope(self, x):
            return self.scale * x * x

    f = grad(cube)
    assert (f.__name__, f.__doc__, f.__wrapped__) == ("cube", "Sum of cubes.", cube)
    assert inspect.signature(f) == inspect.signature(cube)
    assert Model().slope(3.0) == 12.0 == jit(lambda x: Model().slope(x))(3.0)
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    assert pickle.loads(pickle.dumps(grad(f)))(2.0) == 12.0


def test_it_keeps_no_argument_alive():
    f, x = grad(cube), X.copy()
    f(x)
    alive = weakref.ref(x)
    del x
    gc.collect()
    assert alive() is None


def test_a_large_captured_array_is_read_in_place():
    data = np.ones(1 << 22)
    f = grad(lambda a: np.sum(a * data))
    f(1.0)
    data[-1] = 2
    tracemalloc.start()
    found, (_, peak) = f(1.0), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found == data.size + 1 and peak < data.nbytes / 100


def test_threads_trace_and_call_at_once():
    f = grad(lambda x: np.sum(x**3) if x[0] > 0 else np.sum(x))
    inputs = [np.full(2 + n % 3, n - 20.0) for n in range(64)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for x, gradient in zip(inputs, pool.map(f, inputs), strict=True):
            assert_allclose(gradient, 3 * x**2 if x[0] > 0 else 1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: grad(cube)(np.arange(3)), TypeError, "int64.*floats"),
        (lambda: grad(cube)(3), TypeError, "floats"),
        (lambda: grad(lambda x: x)(X), TypeError, r"test_api.py.*shape \(3,\)"),
        (lambda: grad(lambda x: (x, x))(1.0), TypeError, "has_aux"),
        (lambda: grad(lambda x: None)(1.0), TypeError, "returned None"),
        (lambda: grad(lambda x: 1j * x)(1.0), TypeError, "complex"),
        (lambda: grad(cube, has_aux=True)(1.0), TypeError, r"\(loss, aux\)"),
        (lambda: grad(cube, argnums=2)(1.0), TypeError, "argument 2"),
        (lambda: grad(cube, argnums=(0, 0))(1.0), ValueError, "twice"),
        (lambda: grad(cube, device="tpu"), ValueError, "cuda"),
        (lambda: grad(3), TypeError, "function"),
        (lambda: eye_like(X), ValueError, "matrix"),
    ],
)
def test_misuse_gets_a_clear_error(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_cuda_without_a_gpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match="CuPy"):
        grad(cube, device="cuda")(X)


def test_a_tracer_cannot_outlive_its_call():
    np.testing.assert_array_equal(jit(lambda x: lambda: x + 1)(X)(), X + 1)  # a closure gets the values
    with pytest.warns(jitgrad.PerformanceWarning):
        leaked = jit(lambda x: (x + k for k in itertools.count()))(X)
    with pytest.raises(jitgrad.TraceError, match="outside the call"):
        next(leaked)
    assert current_source.get() is None


def test_explain():
    def loss(x):
        return np.sum(np.exp(x) * stop_gradient(x))

    found = explain(grad(loss), np.ones(100))
    assert len(found.kernels) == len(found.code) == 1 and found.scratch_bytes < 800
    assert [stop.source.line for stop in found.stops] == [loss.__code__.co_firstlineno + 1]
    assert "exp" in found.ir and "exp" in found.adjoint_ir and "stop_gradient" in str(found)
    assert explain(loss, X).adjoint_ir is None


@pytest.mark.parametrize("outer", [jitgrad.jit, grad, jitgrad.hessian, lambda f: jitgrad.jit(grad(f))])
def test_explain_shows_the_whole_of_a_function_that_takes_a_gradient_itself(outer, interpreted):
    def penalty(x):
        return np.sum(np.arctan(grad(lambda y: np.sum(np.sin(y)))(x)))

    shown = explain(outer(penalty), np.ones(3)).ir
    assert "arctan" in shown and "cos" in shown
    assert "divide" not in shown  # which the slope of arctan needs


def test_explain_shows_every_result_of_a_function(interpreted):
    shown = explain(jitgrad.jacobian(lambda x: (np.exp(x), np.tanh(x))), np.ones(3)).ir
    assert "exp" in shown and "tanh" in shown
