"""Plans that follow the layout of memory, and do no work twice."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import jitgrad
from jitgrad import explain, grad
from jitgrad.backends.cpu.phases import BLOCK_STEPS
from jitgrad.ir.arithmetic import add, maximum
from jitgrad.ir.graph import ordered
from jitgrad.ir.indexing import SCATTER, scatter
from jitgrad.ir.interpreter import evaluate
from jitgrad.ir.leaves import constant, iota, variable
from jitgrad.ir.reductions import REDUCE
from jitgrad.ir.views import Walk, broadcast_to, spread, view
from jitgrad.schedule import prepare
from jitgrad.schedule.nest import walk
from jitgrad.schedule.plan import LibraryCall
from jitgrad.schedule.sliding import as_shifted_copies
from jitgrad.schedule.symmetry import share_mirrored_sums

RNG = np.random.default_rng(0)


def library_calls(found):
    return [step for step in found.numbers if isinstance(step, LibraryCall)]


@pytest.mark.parametrize("order", "CF")
def test_statistics_of_columns_walk_along_memory(order):
    def loss(x):
        z = (x - x.mean(0)) / x.std(0)
        return np.mean(np.tanh(z) ** 2)

    found = explain(grad(loss), np.zeros((5000, 96), order=order))
    along = f"along an axis of {96 if order == 'C' else 5000},"
    assert all(along in x.summary for kernel in found.kernels for x in kernel.nests if x.work > 400_000)
    assert along in str(found)


@pytest.mark.parametrize("width", [9, 13, 16])
def test_narrow_rows_are_written_out(width):
    x, w = RNG.normal(size=(20_001, width)), RNG.normal(size=width)
    each = jitgrad.vmap(grad(lambda w, x: np.sin(x @ w)), (None, 0))
    assert_allclose(each(w, x), np.cos(x @ w)[:, None] * x, atol=1e-13)


SHAPE = (9, 3, 4)
LONG, SHORT, OTHER = (spread(iota(n), [axis], SHAPE) for axis, n in enumerate(SHAPE))


@pytest.mark.parametrize("combine", [add, maximum])
@pytest.mark.parametrize(
    ("indices", "table", "is_rewritten"),
    [
        ([LONG + SHORT, OTHER], (11, 4), True),
        ([OTHER, LONG * 2 + SHORT * 2 + 1], (4, 11 + 11), False),  # most of each copy would be padding
        ([spread(view(iota(9), [Walk(0, 8, -1)], [9]), [0], SHAPE) + OTHER + 1, SHORT], (13, 3), True),
        ([LONG + SHORT + OTHER, broadcast_to(constant(0), SHAPE)], (14, 1), True),
        ([LONG + SHORT, OTHER], (10, 4), False),  # some fall off the end
        ([LONG, LONG + SHORT], (9, 11), False),
        ([LONG * SHORT, OTHER], (17, 4), False),
    ],
)
def test_a_scatter_through_windows_is_a_few_shifted_copies(combine, indices, table, is_rewritten):
    values = variable(SHAPE, float)
    node, given = scatter(combine, values, indices, table), {values: RNG.normal(size=SHAPE)}
    shifted = as_shifted_copies(node)
    assert node.op is SCATTER and (shifted is not None) == is_rewritten
    if is_rewritten:
        assert_allclose(*evaluate([shifted, node], given), atol=1e-14)


@pytest.mark.parametrize(("channels", "filters"), [(2, 3), (12, 16)])
def test_the_gradient_of_a_convolution_needs_no_scatter(put, channels, filters):
    def layer(x, w):
        return np.einsum("nchwij,ocij->nohw", sliding_window_view(x, (3, 2), axis=(2, 3)), w)

    x, w = RNG.normal(size=(3, channels, 14, 12)), RNG.normal(size=(filters, channels, 3, 2))
    y, expected = layer(x, w), np.zeros_like(x)
    for i, j in np.ndindex(3, 2):
        expected[:, :, i : i + 12, j : j + 11] += np.einsum("nohw,oc->nchw", y, w[:, :, i, j])
    both = grad(lambda x, w: np.sum(layer(x, w) ** 2) / 2, (0, 1))
    in_x, in_w = both(put(x), put(w))
    assert_allclose(in_x.tolist(), expected, atol=1e-11)
    assert_allclose(np.sum(np.array(in_w.tolist()) * w), np.sum(y * y))
    found = explain(both, put(x), put(w))
    assert "jg::Table" not in "".join(found.code)
    assert all("matmul" in call.invocation.routine.name for call in library_calls(found))


@pytest.mark.parametrize("shape", [(1030, 200), (2, 1024, 193)])
def test_a_gram_matrix_and_its_gradient_take_less_than_two_whole_products(put, shape):
    x = RNG.normal(size=shape) / 30
    weights = RNG.normal(size=(shape[-1], shape[-1]))

    def loss(x, weights):
        gram = x.swapaxes(-1, -2) @ x
        return np.sum(gram * weights), gram

    both = grad(loss, has_aux=True)
    slope, gram = (np.array(y.tolist()) for y in both(put(x), put(weights)))
    assert_allclose(gram, x.mT @ x, atol=1e-13)
    assert_array_equal(gram, gram.mT)
    assert_allclose(slope, x @ (weights + weights.T), atol=1e-12)
    calls = library_calls(explain(both, put(x), put(weights)))
    multiplications = sum(np.prod(c.results[0].shape) * c.operands[0].shape[-1] for c in calls)
    assert multiplications < 1.8 * x.size * shape[-1]


@pytest.mark.parametrize(("width", "dtype"), [(3, np.float64), (4, np.float32)])
def test_rows_are_gathered_and_scattered_whole(width, dtype):
    def energy(x, heights, i, j):
        return np.sum((x[i] - x[j]) ** 2 * heights[i, None]) / 2

    x, heights = RNG.integers(-3, 4, (50, width)).astype(dtype), RNG.integers(4, size=50).astype(dtype)
    i, j = RNG.integers(-50, 50, (2, 150_011))
    in_x, in_heights, pulls = np.zeros_like(x), np.zeros_like(heights), (x[i] - x[j]) * heights[i, None]
    np.add.at(in_x, np.r_[i, j], np.r_[pulls, -pulls])
    np.add.at(in_heights, i, np.sum((x[i] - x[j]) ** 2, axis=1) / 2)
    slopes = grad(energy, (0, 1))
    for found, expected in zip(slopes(x, heights, i, j), (in_x, in_heights), strict=True):
        assert_array_equal(found, expected)
    assert "@pairs." in "".join(explain(slopes, x, heights, i, j).code)


def _between(x):
    return x[:, None] - x[None, :]


@pytest.mark.parametrize(
    ("terms", "sums"),
    [
        (lambda x, y: _between(x) / np.sqrt(np.sum(_between(y) ** 2, -1) + 1), 1),
        (lambda x, y: np.where(x[:, None] != x, -_between(x), 0) * (y[:, :1] * y[:, 0]), 1),
        (lambda x, y: np.exp(-np.abs(_between(x))) + _between(x) * _between(y[:, 1]), 1),
        (lambda x, y: _between(x) * y[:, :1], 2),
        (lambda x, y: np.exp(_between(x)), 2),
        (lambda x, y: _between(x) + 1, 2),
        (lambda x, y: x[:, None] - x[::-1], 2),
        (lambda x, y: np.where(x[:, None] < x, _between(x), 0), 2),
        (lambda x, y: np.tanh(1 / _between(x)), 2),
        (lambda x, y: np.copysign(1, _between(np.round(x)) * _between(y[:, 0])), 2),
    ],
)
def test_of_two_mirrored_sums_over_pairs_one_is_made(monkeypatch, terms, sums):
    def both(x, y):
        found = terms(x, y)
        return found.sum(0), found.sum(1)

    def noting(roots):
        shared.extend(share_mirrored_sums(roots))
        return list(shared)

    shared, arrays = [], (RNG.normal(size=20), RNG.normal(size=(20, 3)))
    monkeypatch.setattr(prepare, "share_mirrored_sums", noting)
    with np.errstate(divide="ignore"):
        assert_allclose(jitgrad.jit(both)(*arrays), both(*arrays), atol=1e-13)
    assert sum(x.op is REDUCE and x.shape == (20,) for x in ordered(shared)) == sums


def test_a_long_body_runs_in_phases():
    def loss(p, t, groups):
        wave = np.exp(-p[groups] * t[1:]) * np.cos(t[:-1] / p[0])
        return np.sum(np.log1p(wave**2) + np.where(wave > 0, wave, t[1:]))

    p, t, groups = RNG.uniform(1, 2, 7), RNG.uniform(0, 3, 40_004), RNG.integers(7, size=40_003)
    both, direction = jitgrad.value_and_grad(loss, 1), RNG.normal(size=t.size)
    value, slope = both(p, t, groups)
    assert_allclose(value, loss(p, t, groups), rtol=1e-13)
    smooth = jitgrad.jvp(lambda t: loss(p, t, groups), (t,), (direction,))[1]
    assert_allclose(slope @ direction, smooth, rtol=1e-10)
    assert f"alloca [{BLOCK_STEPS} x <" in "".join(explain(both, p, t, groups).code)


def test_the_first_and_last_rows_of_a_large_stencil():
    def smoothed(u):
        around = sum(np.roll(u, shift, axis) for shift in (-2, 1) for axis in (0, 1))
        around[3:-1, 1:] += u[:-4, :-1]
        return around

    u = RNG.integers(100, size=(401, 333)).astype(float)
    assert_array_equal(jitgrad.jit(smoothed)(u), smoothed(u))
    assert any(
        getattr(x, "interior", None) for x in walk(explain(smoothed, u).kernels[0].nests[0].statements)
    )


def test_only_the_adjoint_of_a_loop_fuses_its_products():
    def chaotic(c):
        return jitgrad.scan(lambda x, _: (c * x**2 + 1, x), np.zeros_like(c), np.zeros(200))[1]

    c, total = RNG.uniform(-2, -1.7, 32), lambda c: np.sum(chaotic(c))
    assert_array_equal(jitgrad.jit(chaotic)(c), chaotic(c))
    found = explain(grad(total), c)
    fused = [
        "llvm.fma" in code for kernel, code in zip(found.kernels, found.code, strict=True) if kernel.loops
    ]
    assert fused == [False, True]
