"""Float32 products on float64 tensor cores."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jitgrad
from jitgrad.backends.cuda import device, libraries, tiles

rng = np.random.default_rng(0)


@pytest.fixture
def cublas_calls(cupy, monkeypatch):
    """Lets products of any size use the tensor cores, and lists those that do not."""
    if not device.limits().has_float64_tensor_cores:
        pytest.skip("this GPU has no fast float64 tensor cores")
    calls, gemm = [], libraries.gemm
    monkeypatch.setattr(tiles, "LEAST_USE", 0)
    monkeypatch.setattr(libraries, "gemm", lambda *arguments: calls.append(arguments) or gemm(*arguments))
    return calls


def placed(cupy, x, by_columns):
    """With a margin of NaN, which a product must not read."""
    stored = x.swapaxes(-1, -2) if by_columns else x
    margins = [(0, 0)] * (x.ndim - 2) + [(1, 1), (4, 4)]
    view = cupy.asarray(np.pad(stored, margins, constant_values=np.nan).copy())[..., 1:-1, 4:-4]
    return view.swapaxes(-1, -2) if by_columns else view


@pytest.mark.parametrize("layouts", list(itertools.product([False, True], repeat=2)), ids=str)
def test_each_layout_gives_the_rounded_exact_product(cupy, cublas_calls, layouts):
    rows, columns = (244, 44) if layouts[0] else (36, 196)
    a, b = (rng.integers(-9999, 9999, shape) for shape in [(2, rows, 84), (2, 84, columns)])
    operands = (placed(cupy, x.astype("f"), layout) for x, layout in zip((a, b), layouts, strict=True))
    assert_array_equal(jitgrad.jit(lambda a, b: a @ b)(*operands).get(), (a @ b).astype("f"), strict=True)
    assert not cublas_calls


def test_special_values_stay_in_their_rows_and_columns(cupy, cublas_calls):
    a, b = rng.normal(size=(40, 36)).astype("f"), rng.normal(size=(36, 68)).astype("f")
    a[3, 35], b[0, 67], a[5], a[6] = np.inf, np.nan, 1e-42, 3e38
    with np.errstate(all="ignore"):
        expected = (a.astype("d") @ b.astype("d")).astype("f")
    found = jitgrad.jit(lambda a, b: a @ b)(cupy.asarray(a), cupy.asarray(b))
    assert_allclose(found.get(), expected, rtol=2e-7, atol=2e-45)
    assert not cublas_calls


def test_rows_that_are_not_whole_packs_go_to_cublas(cupy, cublas_calls):
    a, b = (rng.integers(-9, 10, shape).astype("f") for shape in [(64, 35), (35, 64)])
    assert_array_equal(jitgrad.jit(lambda a, b: a @ b)(cupy.asarray(a), cupy.asarray(b)).get(), a @ b)
    assert len(cublas_calls) == 1


def layer(x, w, bias, live):
    return np.where(live, np.tanh(x @ w + bias), 0.5)


@pytest.mark.parametrize(("shape", "depth"), [((2, 141, 44), 36), ((37, 196), 32), ((40, 68), 35)], ids=str)
def test_elementwise_work_follows_in_the_products_kernel(cupy, cublas_calls, shape, depth):
    sizes = (*shape[:-1], depth), (*shape[:-2], depth, shape[-1]), shape[-1:]
    arrays = [*(rng.normal(0, 0.3, size).astype("f") for size in sizes), rng.random(shape) < 0.7]
    function, on_gpu = jitgrad.jit(layer), [cupy.asarray(x) for x in arrays]
    assert_allclose(function(*on_gpu).get(), layer(*arrays), atol=1e-6, strict=True)
    assert not jitgrad.explain(function, *on_gpu).kernels
    assert len(cublas_calls) == (depth % 4 > 0)


@pytest.mark.slow
def test_a_gradient_keeps_the_products_that_it_needs_again(cupy, cublas_calls):
    def loss(w, bias, x):
        return np.sum(np.sin(np.tanh(np.tanh(x @ w + bias) @ w) @ w))

    arrays = [rng.normal(0, 0.2, shape).astype("f") for shape in [(36, 36), 36, (68, 36)]]
    gradient, on_gpu = jitgrad.grad(loss, (0, 1)), [cupy.asarray(x) for x in arrays]
    for found, expected in zip(gradient(*on_gpu), gradient(*arrays), strict=True):
        assert_allclose(found.get(), expected, atol=1e-5 * np.abs(expected).max())
    calls = [
        x.invocation
        for x in jitgrad.explain(gradient, *on_gpu).program.plan.steps
        if hasattr(x, "invocation")
    ]
    assert {len(x.results) for x in calls if x.options} == {1, 2}
