"""Float32 products on float64 tensor cores."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jitgrad
from jitgrad.backends.cuda import device, libraries, products

rng = np.random.default_rng(0)


@pytest.fixture
def cublas_calls(cupy, monkeypatch):
    """Lets products of any size use the tensor cores, and lists those that do not."""
    if not device.limits().has_float64_tensor_cores:
        pytest.skip("this GPU has no fast float64 tensor cores")
    calls, gemm = [], libraries.gemm
    monkeypatch.setattr(products, "LEAST_USE", 0)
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
