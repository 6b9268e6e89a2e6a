"""Convolutions, however they are spelled, as products that read their windows in place."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

from jitgrad import explain, grad, jit, value_and_grad
from jitgrad.schedule.plan import LibraryCall, leaves

RNG = np.random.default_rng(0)


def windows_of(x, w):
    return sliding_window_view(x, w.shape[2:], (2, 3))


def taps_of(x, w, dilation=1):
    height, width = (n - dilation * (k - 1) for n, k in zip(x.shape[2:], w.shape[2:], strict=True))
    for i in range(w.shape[2]):
        for j in range(w.shape[3]):
            top, left = dilation * i, dilation * j
            yield x[:, :, top : top + height, left : left + width], w[:, :, i, j]


def windows(x, w):
    return np.einsum("nchwij,ocij->nohw", windows_of(x, w), w)


def kernel_first(x, w):
    return np.einsum("ocij,nchwij->nohw", w, windows_of(x, w))


def shifts(x, w):
    return sum(np.einsum("nchw,oc->nohw", a, b) for a, b in taps_of(x, w))


def dilated(x, w):
    return sum(np.einsum("oc,nchw->nohw", b, a) for a, b in taps_of(x, w, 2))


def channels_last(x, w):
    total = 0.5
    for a, b in taps_of(x, w):
        total += a.transpose(0, 2, 3, 1) @ b.T
    return total - 0.5


def broadcast(x, w):
    return sum((a[:, None] * b[:, :, None, None]).sum(2) for a, b in taps_of(x, w))


def padded(x, w):
    return shifts(np.pad(x, [(0, 0), (0, 0), (1, 1), (2, 0)]), w[:, :, ::-1])


def strided(x, w):
    return np.tensordot(windows_of(x, w)[:, :, ::2], w, [(1, 4, 5), (1, 2, 3)])


def routines(function, *args):
    steps = leaves(explain(function, *args).program.plan.steps)
    return [step.invocation.routine.name for step in steps if isinstance(step, LibraryCall)]


def check_layer(layer, x, w, put=np.array):
    """A layer is linear in each argument, so any change of one shows its slope."""
    weights = RNG.normal(size=layer(x, w).shape)
    both = value_and_grad(lambda x, w, weights: np.sum(layer(x, w) * weights), (0, 1))
    value, slopes = both(put(x), put(w), put(weights))
    in_x, in_w = (np.array(slope.tolist()) for slope in slopes)
    dx, dw = RNG.normal(size=x.shape), RNG.normal(size=w.shape)
    expected = [np.sum(layer(*pair) * weights) for pair in ((x, w), (dx, w), (x, dw))]
    assert_allclose([float(value), np.sum(in_x * dx), np.sum(in_w * dw)], expected, rtol=1e-10)
    return both, weights


@pytest.mark.parametrize("layer", [windows, kernel_first, shifts, dilated, channels_last, broadcast, padded])
def test_a_layer_and_its_slopes_are_three_products(layer):
    x, w = RNG.normal(size=(3, 9, 17, 15)), RNG.normal(size=(11, 9, 3, 2))
    both, weights = check_layer(layer, x, w)
    assert routines(both, x, w, weights) == ["indirect_matmul"] * 3


@pytest.mark.parametrize(
    ("layer", "x", "w"),
    [
        (strided, (4, 9, 21, 15), (11, 9, 3, 3)),
        (shifts, (2, 1, 24, 23), (35, 1, 5, 5)),
        (shifts, (1, 8, 1, 5003), (8, 8, 1, 7)),
    ],
)
def test_other_shapes(layer, x, w):
    x, w = np.asfortranarray(RNG.normal(size=x)), RNG.normal(size=w)
    both, weights = check_layer(layer, x, w, np.asarray)
    assert "indirect_matmul" in routines(both, x, w, weights)


def test_shifted_products_on_each_device(put):
    check_layer(shifts, RNG.normal(size=(3, 9, 17, 15)), RNG.normal(size=(11, 9, 3, 2)), put)


@pytest.mark.parametrize("layer", [windows, shifts])
def test_what_is_masked_does_not_poison_the_slopes(layer):
    x, w = RNG.normal(size=(3, 9, 17, 15)), RNG.normal(size=(11, 9, 3, 2))
    is_kept = RNG.random((3, 11, 15, 14)) < 0.8
    is_kept[1, :, 3:6, 4:6] = is_kept[:, 2] = False
    both = grad(lambda x, w: np.sum(np.where(is_kept, layer(x, w) ** 2, 0)) / 2, (0, 1))
    y = np.where(is_kept, layer(x, w), 0)
    in_w = np.einsum("nohw,nchwij->ocij", y, windows_of(x, w))
    in_x = windows(np.pad(y, [(0, 0), (0, 0), (2, 2), (1, 1)]), w.swapaxes(0, 1)[:, :, ::-1, ::-1])
    for poison in (1.0, np.inf):
        x[1, 4, 5, 5] *= poison
        w[2, 3, 1, 0] *= poison
        for found, expected in zip(both(x, w), (in_x, in_w), strict=True):
            assert_allclose(found, expected, atol=1e-10)
    assert routines(both, x, w) == ["indirect_matmul"] * 3


def test_an_infinite_weight_reaches_only_the_pixels_that_it_multiplies():
    x, w = RNG.normal(size=(3, 9, 17, 15)), RNG.normal(size=(11, 9, 3, 2))
    w[2, 3, 0, 0] = np.inf
    expected = np.ones(x.shape, bool)
    expected[:, 3, :15, :14] = False
    np.testing.assert_array_equal(np.isfinite(grad(lambda x, w: windows(x, w).sum())(x, w)), expected)


def test_products_of_slices_that_do_not_overlap_stay_apart():
    def running_totals(x, w):
        totals = [x[:, 0] @ w[0]]
        for step in range(1, 4):
            totals.append(totals[-1] + x[:, step] @ w[step])
        return totals

    x, w = RNG.normal(size=(300, 4, 20)), RNG.normal(size=(4, 20, 20))
    assert_allclose(jit(running_totals)(x, w), running_totals(x, w), atol=1e-12)
    assert routines(running_totals, x, w) == ["matmul"] * 4
