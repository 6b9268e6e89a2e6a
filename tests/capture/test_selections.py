"""Arrays whose length depends on values give NumPy's results from one trace, whatever the length."""

import copy
import types
import warnings

import numpy as np
import optree
import pytest
from scipy import interpolate, special, stats
from scipy.spatial import KDTree

import jitgrad

N = 12
_rng = np.random.default_rng(0)
X = _rng.permutation(np.linspace(0.2, 1.9, N))
ROWS, SQUARE = _rng.uniform(0.5, 1.5, (N, 3)), _rng.uniform(0.5, 1.5, (N, N))
LABELS = _rng.integers(0, 3, N)
CUTS = (1.0, 0.0, 2.0, 1.85, 0.3, 1.7, 0.6)  # they leave 6, all, 0, 1, 11, 2 and 9 of X
TABLE = interpolate.interp1d(np.linspace(0, 1.4, 9), np.sin(np.arange(9.0)), kind="cubic")


def roots(x, c):
    """Its padding is NaN."""
    return np.sqrt(x[x > c] - c)


def rows(x, c):
    return np.sqrt((x[:, None] - c) * ROWS)[x > c]


def written_back(x, c):
    y, z, m = np.zeros(N), x.copy(), x > c
    y[m] = np.log(x[m] - c)
    z[m] *= y[m]
    z[~m] = np.sqrt(c - x[~m])
    table = np.ones((3, N))
    table[:, m] = rows(x, c).T
    table[1, m] += roots(x, c)
    return y, z, table


def written_into(x, c):
    y, table = roots(x, c), rows(x, c)
    alias, column, tail = np.asarray(y), table[:, 1], y[1:]
    y *= 2
    y[y > 1] = 0.5
    y[y < 0.9] += 1
    tail -= y[:-1].copy()
    column[:] = alias
    table[:, 0] = 3
    np.sin(table, out=table, where=table > 1)
    return alias, table, x


def pairs(x, c):
    d = x[:, None] - x * SQUARE
    i, j = np.nonzero(d > 2 * c - 2.2)
    forces = np.zeros((N, 3))
    pull = (ROWS[i] - ROWS[j]) * np.sqrt(d[i, j] - 2 * c + 2.2)[:, None]
    np.add.at(forces, i, pull)
    np.subtract.at(forces, j, pull)
    d[j, i] = x[i]
    return forces, d, np.bincount(LABELS[i], x[j], minlength=3) + 0.0, np.argwhere(d > c)


def by_positions(x, c):
    (i,) = np.where(x > c)
    y = np.zeros(3)
    y[LABELS[i]] = x[i]  # the last write wins
    return (
        y,
        ROWS[i, LABELS[i]],
        ROWS[x > c, LABELS[x > c]],
        x[(i + 1) % N],
        np.take(SQUARE, i, 1),
        x[i][x[i] < 1.5],
    )


def in_steps(x, c):
    total = 0.0
    for step in range(20):
        near = x[x > c + 0.0113 * step]
        total = total + np.sum(np.log(near - c)) + len(near)
        if near.size:
            total += near.max()
    return total


def carried(x, c):
    y, weights = roots(x, c), x[x > c]
    for _ in range(20):
        y = 0.9 * y + np.sin(y * weights)
    return y


def shrinking(x, c):
    alive, speed, total = x - c, x, 0.0
    for _ in range(30):
        kept = alive > 0
        alive, speed = alive[kept], speed[kept]
        total += np.sum(np.sqrt(alive))
        alive -= 0.031 * speed
    return total, alive


def neighbours(x, c):
    total = 0.0
    for i in range(N):
        for j in np.flatnonzero(x[i] * SQUARE[i] > c):
            total = 0.9 * total + x[j]
    return total


def tree_pairs(x, c):
    points = x[:, None] * ROWS
    found = KDTree(points).query_pairs(c / 2, output_type="ndarray")
    return np.sum(1 / np.linalg.norm(points[found[:, 0]] - points[found[:, 1]], axis=1)), len(found)


ONE_TRACE = {
    "elementwise": lambda x, c: [
        (y := roots(x, c)) * x[x > c] + x[0], np.where(y > 1, y, 0), np.clip(y, 0.5, 1), special.erf(y),
        stats.norm.logpdf(y, x[0], x[x > c]), np.modf(y), np.sinc(y), np.polyval(x[:3], y), np.ones_like(y),
        np.interp(y, [0, 1, 2], x[:3]), TABLE((x[x > c] - c) / 2), np.exp(1j * y).imag, y.astype(int),
        np.select([y > 1], [y], 2.0), 2 ** LABELS[x > c],
    ],
    "folds": lambda x, c: [
        np.sum(y := roots(x, c)), y.prod(), y.any(), np.all(y), np.count_nonzero(y), np.linalg.norm(y),
        sum(y),
        np.nansum(y), np.cumsum(y), np.max(y, initial=0.5), np.cumprod(y), np.sort(y), LABELS[x > c].sum(),
    ],
    "moments": lambda x, c: [f(roots(x, c)) for f in (np.mean, np.var, np.nanmean)],
    "sizes": lambda x, c: [
        len(y := rows(x, c)), y.size, y.shape, y.T.shape, len(y.T), y.ndim, np.size(y), len(y) * (len(y) - 1),
    ],
    "rows": lambda x, c: [
        (y := rows(x, c)).sum(0), y.sum(1), y.T.max(0, keepdims=True), y.sum(0, keepdims=True), y[:, ::-1],
        np.linalg.norm(y, axis=-1), y * x[:3], y[..., None, 1], y[:, [2, 0]], y.ravel(), np.cross(y, x[:3]),
        y[y > 0.9], y[y[:, 0] > 0.9], list(y.T), roots(x, c).reshape(-1, 1) * x, np.argmax(y, 1),
    ],
    "products": lambda x, c: [
        (y := rows(x, c)) @ x[:3], y.T @ y, roots(x, c) @ y, np.dot(roots(x, c), roots(x, c)),
        np.einsum("ij,ij->i", y, y), np.einsum("ij,ik->jk", y, y), np.outer(x, roots(x, c)), np.vecdot(y, y),
    ],
    "joins": lambda x, c: [
        np.concatenate([y := roots(x, c), x[:2], x[x < c]]), np.stack([y, y * y], 1), np.array([y, -y]),
        np.column_stack([y, rows(x, c)]), np.append(y, 1.0), np.vstack([y, y]), np.hstack([1, y]),
        np.extract(x > c, x), np.compress(x > c, ROWS, 0),
    ],
    "slices": lambda x, c: [
        (y := roots(x, c))[1:], y[:-2], y[::-1], y[:3], y[-2:], y[1:-1][1:], y[-4:3], np.diff(y),
        np.diff(y, 2),
        np.trapezoid(y, x[x > c]), rows(x, c)[1:, 0],
    ],
    "two axes": lambda x, c: [(y := roots(x, c))[:, None] - y, np.diag(y), np.triu(np.outer(y, x[x < c]))],
    "new arrays": lambda x, c: [np.zeros(len(y := roots(x, c))) + y, np.arange(y.size) * y, np.tile(y, 2)],
    "reordered": lambda x, c: [(y := roots(x, c))[np.argsort(-y)], y[::2], np.repeat(y, 2), x[: len(y)]],
    "by a library": lambda x, c: [special.betainc(2.0, x[0], x[x > c] / 2), np.isin(roots(x, c), x[:3])],
    "compared": lambda x, c: np.where((y := x[x > c][1:]) > 0, y * y, np.abs(y)),
    "two masks": lambda x, c: x[x > c] * x[~(x <= c)],
    "masks of many axes": lambda x, c: [
        np.sum(np.log((d := x[:, None] * SQUARE)[d > c] - c)), (d[..., None] * x[:3])[d > c].sum(1),
        (x[:3, None, None] * d)[:, d > c], (d[:, None] * ROWS.T)[2, :, x > c], np.mean(d[x > c], 1),
    ],
    "held": lambda x, c: np.sum(jitgrad.stop_gradient(roots(x, c)) * 0 + roots(x, c)),
    **{f.__name__: f for f in (written_back, written_into, pairs, by_positions)},
    **{f.__name__: f for f in (in_steps, carried, shrinking, neighbours)},
}  # fmt: skip

NEED_ROWS = {
    "extremes": lambda x, c: [f(roots(x, c)) for f in (np.max, np.min, np.argmax, np.argmin, max, min)],
    "first": lambda x, c: [x[np.where(x > c)[0][0]], roots(x, c)[-1], rows(x, c)[0]],
    "third": lambda x, c: [roots(x, c)[2], roots(x, c)[-2], roots(x, c)[LABELS[0]]],
    "statistics": lambda x, c: [
        np.average(y := roots(x, c), weights=x[x > c]), np.median(y), np.percentile(y, [20, 90]),
        np.std(y * y),
        special.logsumexp(y), np.nanmax(y), np.ptp(y),
    ],
}  # fmt: skip


def counted_and_written(x, c):
    y = roots(x, c)
    doubled, every_other = 2 * y, y[::2]
    every_other += 1
    for i in range(1, len(y)):
        y[i] += y[i - 1]
    return y, doubled, np.zeros(len(y)) + doubled


def stencil(x, c):
    y = roots(x, c)
    for _ in range(20):
        y = y + 0.1 * np.sum(np.roll(y, 1) * y) / (1 + y @ y)
    return y


def caught(x, c):
    try:
        return roots(x, c).min()
    except ValueError:
        return x[0]


def running_over(x, c):
    total = 0.0
    for i, value in zip(np.flatnonzero(x > c), roots(x, c), strict=True):
        total = 0.5 * total + value * x[i]
    return total


ANY_TRACES = {
    "wrong length": lambda x, c: roots(x, c) * x[:2],
    "full length": lambda x, c: roots(x, c) + x,
    "other mask": lambda x, c: roots(x, c) + x[x < c],
    "same count": lambda x, c: roots(x, c) + x[::-1][x[::-1] > c],
    "wrong mask": lambda x, c: x[1:][x > c],
    "bad index": lambda x, c: x[:8][np.flatnonzero(x > c)],
    "bad only in the padding": lambda x, c: 2 ** np.where(x > c, 1, -1)[x > c],
    "beyond the table": lambda x, c: TABLE(x[x < c]),
    "rolled": lambda x, c: [np.roll(y := roots(x, c), 1), np.gradient(y), np.linspace(0, 1, len(y)) * y],
    "least squares": lambda x, c: np.linalg.lstsq(rows(x, c), roots(x, c))[0],
    "differentiated": lambda x, c: jitgrad.jacobian(lambda y: y[y > c] ** 2)(x),
    "unique": lambda x, c: np.unique(LABELS[x > c]),
    "pieces": lambda x, c: np.piecewise(x, [x > c], [lambda y: np.sqrt(y - c) / y.max(), 1.0]),
    **{f.__name__: f for f in (counted_and_written, stencil, caught, running_over, tree_pairs)},
}


def outcome(function, *args):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        try:
            return function(*copy.deepcopy(args))
        except (ValueError, IndexError, ZeroDivisionError) as error:
            return type(error)


def assert_same(got, wanted):
    if isinstance(wanted, type) or isinstance(got, type):
        assert got is wanted
        return
    for ours, theirs in zip(optree.tree_leaves(got), optree.tree_leaves(wanted), strict=True):
        ours = ours.get() if hasattr(ours, "get") else ours
        is_empty_sum = type(theirs) is int and not theirs  # Python's, which starts from an integer
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12, strict=not is_empty_sum)


def with_slope(function):
    def loss(x, c):
        return sum(np.sum(np.sin(y)).real for y in optree.tree_leaves(function(x.copy(), c)))

    return loss


def assert_like_numpy(function, cuts=CUTS, put=np.array):
    """Gives the numbers of variants of the function and of its gradient."""
    compiled, loss = jitgrad.jit(function), with_slope(function)
    gradient, way = jitgrad.grad(loss), np.cos(np.arange(N))
    for c in cuts:
        wanted = outcome(function, X, c)
        assert_same(outcome(lambda c: compiled(put(X), c), c), wanted)
        if not isinstance(wanted, type):
            up, down = (outcome(loss, X + h * way, c) for h in (1e-7, -1e-7))
            slope = 0.0 if np.isnan(up) else (up - down) / 2e-7
            np.testing.assert_allclose(
                float((gradient(put(X), c) * put(way)).sum()), slope, rtol=1e-5, atol=1e-5
            )
    return len(compiled.dispatcher.variants), len(gradient.dispatcher.variants)


@pytest.mark.parametrize("name", ONE_TRACE)
def test_one_trace_serves_every_count(name, interpreted):
    assert assert_like_numpy(ONE_TRACE[name]) == (1, 1)


@pytest.mark.parametrize("name", NEED_ROWS)
def test_too_few_rows_raise_numpys_error(name, interpreted):
    assert assert_like_numpy(NEED_ROWS[name], (1.0, 0.0, 0.3, 1.5)) == (1, 1)
    assert_like_numpy(NEED_ROWS[name], (1.0, 2.0, 1.85, 0.3))


@pytest.mark.parametrize("name", ANY_TRACES)
def test_what_needs_the_length_gets_numpys_array(name, interpreted):
    assert_like_numpy(ANY_TRACES[name])


def test_an_error_does_not_leave_selections_counted(interpreted):
    @jitgrad.jit
    def least(x, c):
        return roots(x, c).min()

    with pytest.raises(ValueError, match="zero-size array"):
        least(X, 2.0)
    assert_same([least(X, c) for c in (1.0, 0.3, 1.7)], [roots(X, c).min() for c in (1.0, 0.3, 1.7)])
    assert len(least.dispatcher.variants) == 1


def assorted(x, c):
    y = roots(x, c)
    return written_back(x, c), pairs(x, c)[0], np.diff(y), np.max(y, initial=0), rows(x, c) @ x[:3]


def test_compiled_selections(put):
    assert assert_like_numpy(assorted, put=put) == (1, 1)


def test_compiled_errors(put):
    assert_like_numpy(lambda x, c: roots(x, c).max() + roots(x, c)[1], (1.0, 2.0, 1.85, 0.0), put)


def test_costly_rows_are_packed_under_a_bound_that_grows(put):
    points, centres = np.linspace(0, 1, 2000), np.linspace(0, 1, 100)

    def smoothed(x, c):
        near, y = x < c, np.zeros_like(x)
        y[near] = np.exp(-((np.sqrt(c - x[near])[:, None] - centres) ** 2)).sum(1) * x[near]
        return np.sum(y * y)

    compiled = jitgrad.value_and_grad(smoothed, 1)
    for c, variants in [(0.1003, 1), (0.1103, 1), (-1.0, 1), (0.3003, 2), (2.0, 3), (0.05, 3)]:
        slope = (smoothed(points, c + 1e-8) - smoothed(points, c - 1e-8)) / 2e-8
        found = compiled(put(points), c)
        np.testing.assert_allclose([float(x) for x in found], (smoothed(points, c), slope), rtol=1e-5)
        assert len(compiled.dispatcher.variants) == variants


def test_a_long_loop_over_few_rows_is_spared_the_padding(interpreted):
    def relaxed(x, c):
        near = x < c
        y, z, field = np.sqrt(c - x[near]), x[near], x.copy()
        for _ in range(70):
            y = 0.9 * y + np.sin(y * z)
            z *= 0.99
            field[near] += 0.01 * y
        return np.sum(field**2) + y @ z

    points, compiled = np.linspace(0, 1, 2000), jitgrad.value_and_grad(relaxed, 1)
    for c in (0.0103, 0.0113, 0.5003):
        slope = (relaxed(points, c + 1e-9) - relaxed(points, c - 1e-9)) / 2e-9
        np.testing.assert_allclose(compiled(points, c), (relaxed(points, c), slope), rtol=1e-4)
    assert len(compiled.dispatcher.variants) == 2
    assert "f64[32]" in jitgrad.explain(compiled, points, 0.0103).ir.partition("loop(70")[2]


def test_other_derivatives_leave_the_padding_out(interpreted):
    def energy(x, c):
        return np.sum(roots(x, c) ** 3)

    hessian, batched = jitgrad.hessian(energy), jitgrad.vmap(jitgrad.grad(energy), (None, 0))
    depths = np.maximum(X - np.array(CUTS)[:, None], 0)
    np.testing.assert_allclose(batched(X, np.array(CUTS)), 1.5 * np.sqrt(depths))
    for c, depth in zip(CUTS, depths, strict=True):
        curvature = np.divide(0.75, np.sqrt(depth), out=np.zeros(N), where=depth > 0)
        np.testing.assert_allclose(hessian(X, c), np.diag(curvature))
        np.testing.assert_allclose(jitgrad.jvp(energy, (X, c), (X, 0.0))[1], 1.5 * np.sqrt(depth) @ X)


@pytest.mark.parametrize("with_views", [False, True])
def test_a_selection_that_is_kept_keeps_its_views(with_views, interpreted):
    kept = types.SimpleNamespace()

    @jitgrad.jit
    def keep(x, c):
        kept.rows = kept.again = rows(x, c)
        if with_views:
            kept.column, kept.tail = kept.rows[:, 0], kept.rows[1:]

    for c in CUTS[:2]:
        keep(X, c)
        assert kept.again is kept.rows
        kept.rows += 1
        wanted = outcome(rows, X, c) + 1
        assert_same(
            vars(kept),
            {"rows": wanted, "again": wanted}
            | ({"column": wanted[:, 0], "tail": wanted[1:]} if with_views else {}),
        )


@pytest.mark.parametrize("function", [in_steps, carried, shrinking, neighbours, stencil, running_over])
def test_loops_with_selections_are_rolled(function, interpreted):
    assert "loop" in str(jitgrad.explain(jitgrad.jit(function), X, 0.3).ir)


def test_the_pairs_of_a_tree_get_a_bound_with_some_to_spare(interpreted):
    assert assert_like_numpy(tree_pairs, (2.0, 2.1, 1.5, 0.0)) == (1, 1)

    def relaxed(x, c):
        for _ in range(10):
            x = x + 1e-4 * tree_pairs(x, c)[0]
        return x

    assert_like_numpy(relaxed, (1.0, 9.0))
