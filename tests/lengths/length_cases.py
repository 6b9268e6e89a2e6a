"""Functions of `w[4]`, `x[n, 4]`, `y[n]` and `z[m]`, whose traces must not depend on `n` or `m`."""

import numpy as np
from scipy import integrate, interpolate, linalg, ndimage, signal, sparse, special, stats
from scipy.spatial import distance

import jitgrad

TABLE = np.random.default_rng(0).normal(size=(500, 4))
LAYER = np.random.default_rng(1).normal(size=(4, 32)) / 2


def inputs(n, m, order="C"):
    rng = np.random.default_rng([n, m])
    return (
        rng.normal(size=4) / 2,
        np.array(rng.normal(size=(n, 4)), order=order),
        rng.normal(size=n),
        rng.normal(size=m),
    )


def attention(w, x, y, z):
    n = len(x)
    h = (x * w + TABLE[:n]) @ LAYER
    heads = h.reshape(n, 4, 8).transpose(1, 0, 2)
    scores = heads @ heads.transpose(0, 2, 1) / np.sqrt(8) + np.triu(np.full((n, n), -np.inf), 1)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    mixed = (weights / weights.sum(axis=-1, keepdims=True) @ heads).transpose(1, 0, 2).reshape(n, -1)
    mixed = (mixed - mixed.mean(-1, keepdims=True)) / np.sqrt(mixed.var(-1, keepdims=True) + 1e-5)
    return np.mean(mixed[:-1, 0] * y[1:])


def cross_entropy(w, x, y, z):
    logits = x * w
    labels = (np.abs(y) * 10).astype(int) % 4
    return -np.mean((logits - special.logsumexp(logits, axis=1, keepdims=True))[np.arange(len(y)), labels])


def gaussian_process(w, x, y, z):
    kernel = np.exp(-((x[:, None] - x[None]) ** 2 * w**2).sum(-1)) + np.eye(len(x))
    lower = np.linalg.cholesky(kernel)
    return y @ linalg.cho_solve((lower, True), y) + np.log(np.diag(lower)).sum()


def filled_in(w, x, y, z):
    out = np.zeros((x.shape[0] + 2, 3))
    out[1:-1, 0] = x @ w
    out[0] = w[:3]
    out[-1, 1:] = w[0]
    out[2:, 2] += y * w[1]
    return np.sum(np.sin(out[1:] * out[:-1]))


def recurrence(w, x, y, z):
    level = total = 0.0
    for value in y:
        level += w[0] ** 2 * (value - level)
        total += (value - level) ** 2
    return total


def filled_by_a_loop(w, x, y, z):
    h = np.ones(len(y))
    for t in range(1, len(y)):
        h[t] = 0.1 + w[0] ** 2 * y[t - 1] ** 2 + 0.5 * h[t - 1]
    return np.sum(np.log(h) + y**2 / h)


def collected(w, x, y, z):
    state, states = np.zeros(4), []
    for row, gate in zip(x, y, strict=True):
        state = np.tanh(state * w + row * gate)
        states.append(state)
    return np.sum(np.array(states) ** 2)


def triangular(w, x, y, z):
    total = 0.0
    for i in range(len(y)):
        total += np.sum(np.exp(-((y[:i] - y[i]) ** 2) * w[0] ** 2))
    return total


def time_steps(w, x, y, z):
    u = y.copy()
    for _ in range(20):
        u[1:-1] += 0.1 * w[0] ** 2 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u @ u


def scattered(w, x, y, z):
    out = np.zeros(len(z))
    np.add.at(out, (np.abs(y) * 1000).astype(int) % len(z), x @ w)
    return np.sum(np.cos(out) * z)


def branching(w, x, y, z):
    if len(x) < 2 or x.shape[0] != y.size:
        raise ValueError("too few")
    return np.sum(x @ w) ** 2 / (len(x) - 1) + len(z) ** -0.5 * w[0] + np.log(x.size) * w[1]


def scanned(w, x, y, z):
    return jitgrad.scan(lambda h, row: (np.tanh(h * w + row), h[0]), np.zeros(4), x)[1] @ y


CASES = {
    **{
        f.__name__: f
        for f in (attention, cross_entropy, gaussian_process, filled_in, recurrence, filled_by_a_loop)
    },
    **{f.__name__: f for f in (collected, triangular, time_steps, scattered, branching, scanned)},
    "least_squares": lambda w, x, y, z: np.mean((x @ w - y) ** 2),
    "layers": lambda w, x, y, z: np.mean(np.maximum((x * w) @ LAYER, 0) @ LAYER.T * x),
    "pairs": lambda w, x, y, z: np.sum(np.exp(-(((x @ w)[:, None] - z) ** 2))) / (len(x) * len(z)),
    "moments": lambda w, x, y, z: np.sum(
        (x * w).std(0, ddof=1) + np.var(x * w) + np.average(x @ w, weights=y**2)
    ),
    "extremes": lambda w, x, y, z: (x @ w).max() - np.min(x * w, 0).sum() + (x @ w)[np.argmax(y)],
    "joined": lambda w, x, y, z: np.sum(np.sin(np.concatenate([x @ w, [w[0]], z * w[1]]))[1:] ** 2),
    "stacked": lambda w, x, y, z: np.sum(np.tanh(np.column_stack([np.ones(len(y)), y, x[:, :2]]) @ w)),
    "differences": lambda w, x, y, z: np.sum(np.diff(x @ w) ** 2) + np.sum(np.diff(x * w, 2, axis=0) ** 2),
    "gradient": lambda w, x, y, z: (
        np.sum(np.gradient(x @ w) ** 2) + np.trapezoid(np.sin(x @ w), np.cumsum(y**2))
    ),
    "rolled": lambda w, x, y, z: np.sum(np.roll(x @ w, 1) * np.roll(y * w[0], -2)),
    "padded": lambda w, x, y, z: np.sum(np.sin(np.pad(x * w, 1) + np.pad(x * w, 1, mode="edge"))),
    "reversed": lambda w, x, y, z: (x @ w)[::-1] @ np.flip(np.sin(y * w[0])) + (x @ w)[-1] * z[0],
    "strided": lambda w, x, y, z: np.sum(np.sin(x[::2] @ w)) + np.sum(np.cos(x[1::3] * w)),
    "halves": lambda w, x, y, z: np.sum(x[: len(x) // 2] @ w) * np.sum(x[len(x) // 2 :] @ w),
    "running": lambda w, x, y, z: (
        np.sum(np.sin(np.cumsum(x @ w))) + np.cumprod(np.tanh(y * w[0]) / 4 + 1)[-1]
    ),
    "sorted": lambda w, x, y, z: np.sort(x @ w) @ np.linspace(0, 1, len(y)) + (x @ w)[np.argsort(y)][0],
    "grid": lambda w, x, y, z: (
        np.sin(w[0] * np.arange(len(y)) / len(y)) @ y + np.linspace(w[0], w[1], len(z)) @ z
    ),
    "einsum": lambda w, x, y, z: (
        np.einsum("ij,j,i,k->", x, np.sin(w), y, z) + np.einsum("ij,ik->jk", x * w, x)[0, 1]
    ),
    "outer": lambda w, x, y, z: np.sum(np.tanh(np.outer(x @ w, z))) + np.trace(np.outer(y, x @ w)),
    "gram": lambda w, x, y, z: (
        np.linalg.slogdet((x * w).T @ (x * w) + np.eye(4))[1] + np.cov((x * w).T)[0, 1]
    ),
    "solve": lambda w, x, y, z: np.linalg.solve(np.eye(len(y)) + (x * w) @ (x * w).T, y) @ y,
    "norms": lambda w, x, y, z: (
        np.linalg.norm(x * w, axis=1).sum() + np.linalg.norm(x @ w) + np.linalg.norm(x * w)
    ),
    "flat": lambda w, x, y, z: (
        np.sum(np.sin((x * w).ravel()[1:])) + np.sum((x * w).reshape(-1, 2)[:, 0] ** 2)
    ),
    "transposed": lambda w, x, y, z: (
        np.sum(np.sin((x * w).T.copy()[1] * y)) + np.sum((x * w).T.ravel()[2:] ** 2)
    ),
    "tiled": lambda w, x, y, z: (
        np.sum(np.sin(np.tile(w, (len(x), 1)) * x)) + np.sum(np.repeat(x @ w, 2)[1:] ** 2)
    ),
    "masked": lambda w, x, y, z: np.mean((x @ w)[y > 0] ** 2) + np.nanmean(np.where(y > 1, np.nan, x @ w)),
    "assigned_by_mask": lambda w, x, y, z: np.sum(np.where(y[:, None] > 0, x * w, 0).clip(-1, 1) ** 2),
    "taken": lambda w, x, y, z: np.sum(np.take_along_axis(x * w, np.argsort(x, 1)[:, :2], 1) ** 2),
    "counted": lambda w, x, y, z: np.sum(np.bincount((y > 0).astype(int), x @ w, 2) ** 2),
    "interpolated": lambda w, x, y, z: np.sum(np.interp(z * w[0], np.cumsum(y**2) - 3, x @ w)),
    "polynomial": lambda w, x, y, z: np.sum(np.polyval(w, y) ** 2) + np.sum(np.vander(z, 4) @ w) ** 2,
    "convolved": lambda w, x, y, z: (
        np.sum(np.convolve(y, w, "same") ** 2) + np.sum(np.convolve(z, w, "valid") ** 2)
    ),
    "windows": lambda w, x, y, z: np.sum(np.tanh(np.lib.stride_tricks.sliding_window_view(y, 4) @ w)),
    "densities": lambda w, x, y, z: np.sum(stats.norm.logpdf(y, x @ w, 2) + stats.t.logpdf(y, 4, x @ w)),
    "softmax": lambda w, x, y, z: special.softmax(x @ w) @ y + np.sum(special.expit(z * w[0])),
    "distances": lambda w, x, y, z: np.sum(np.exp(-distance.cdist(x * w, x, "sqeuclidean"))),
    "filtered": lambda w, x, y, z: np.sum(signal.lfilter(w[:2], [1, w[2] / 4], y) ** 2),
    "smoothed": lambda w, x, y, z: np.sum(ndimage.gaussian_filter1d(x @ w, 1.0) ** 2),
    "integrated": lambda w, x, y, z: integrate.cumulative_trapezoid(np.sin(x @ w), dx=0.1, initial=0) @ y,
    "spline": lambda w, x, y, z: np.sum(interpolate.CubicSpline(np.arange(4.0), w)(y) ** 2),
    "spectrum": lambda w, x, y, z: np.sum(np.abs(np.fft.fft(x @ w)) ** 4) / len(y) ** 2,
    "trajectory": lambda w, x, y, z: (
        integrate.solve_ivp(
            lambda t, u: -(w[0] ** 2) * u,
            (0, 1),
            [1.0],
            t_eval=np.linspace(0, 1, len(y)),
            rtol=1e-10,
            atol=1e-12,
        ).y[0]
        @ y
    ),
    "segments": lambda w, x, y, z: np.sum(np.add.reduceat(x * w, np.sort(np.argsort(y)[:5] // 2 * 2)) ** 2),
    "regression": lambda w, x, y, z: np.linalg.lstsq(np.sin(x * w), y)[0] @ w + np.polyfit(y, x @ w, 1)[0],
    "upper": lambda w, x, y, z: np.sum(np.cos((x @ w - y[:, None])[np.triu_indices(len(y), 1)])),
    "lower": lambda w, x, y, z: np.sum(np.cos(np.outer(x @ w, z)[np.tril_indices_from(np.outer(y, z))])),
    "correlated": lambda w, x, y, z: np.fft.ifft(np.fft.fft(x @ w) * np.fft.fft(y, norm="ortho")).real @ y,
    "smallest": lambda w, x, y, z: np.partition(x @ w, 3)[3] * np.sum(np.unique(x @ w) ** 3),
    "knots": lambda w, x, y, z: np.sum(interpolate.CubicSpline(np.cumsum(0.1 + y**2), x @ w)(1 + z**2)),
    "table": lambda w, x, y, z: interpolate.interp1d(y, x @ w, fill_value="extrapolate")(z) @ z,
    "condensed": lambda w, x, y, z: np.sum(np.exp(-distance.squareform(distance.pdist(x * w))) @ y),
    "joint_normal": lambda w, x, y, z: stats.multivariate_normal.logpdf(y, x @ w, x @ x.T + np.eye(len(y))),
    "kernel_density": lambda w, x, y, z: np.sum(stats.gaussian_kde(x @ w).logpdf(z)),
    "assembled": lambda w, x, y, z: np.sum(
        (sparse.coo_array((x @ w, ((y > 0).astype(int), np.argmax(x, 1))), shape=(2, 4)) @ w) ** 2
    ),
    "offset": lambda w, x, y, z: np.sum(x + w) * np.sum(y - w[0]),
    "mapped": lambda w, x, y, z: np.sum(jitgrad.vmap(lambda row, k: np.tanh(row @ w) * k)(x, y)),
    "inner_gradient": lambda w, x, y, z: np.sum(jitgrad.grad(lambda u: np.sum(np.sin(u @ w)))(x) ** 2),
}
