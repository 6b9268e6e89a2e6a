"""The kernels, as a textbook gives them. Each returns an array, and changes none of its arguments."""

from __future__ import annotations

import numpy as np

from bench.workload import Array

# Factorisations


def cholesky(a: Array) -> Array:
    a = a.copy()
    for i in range(len(a)):
        for j in range(i):
            a[i, j] -= a[i, :j] @ a[j, :j]
            a[i, j] /= a[j, j]
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])
    return a


def doolittle(a: Array) -> Array:
    """LU factors, an element at a time."""
    a, n = a.copy(), len(a)
    for i in range(n):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
        for j in range(i, n):
            a[i, j] -= a[i, :i] @ a[:i, j]
    return a


def elimination(a: Array) -> Array:
    """LU factors, a row at a time."""
    a, n = a.copy(), len(a)
    for k in range(n - 1):
        for i in range(k + 1, n):
            a[i, k] /= a[k, k]
            a[i, k + 1 :] -= a[i, k] * a[k, k + 1 :]
    return a


def gram_schmidt(a: Array) -> Array:
    a, n = a.copy(), a.shape[1]
    r = np.zeros((n, n), a.dtype)
    for k in range(n):
        r[k, k] = np.sqrt(a[:, k] @ a[:, k])
        a[:, k] /= r[k, k]
        for j in range(k + 1, n):
            r[k, j] = a[:, k] @ a[:, j]
            a[:, j] -= r[k, j] * a[:, k]
    return a @ r.T


# Solvers


def forward_substitution(lower: Array, b: Array) -> Array:
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return x


def levinson(r: Array) -> Array:
    """Solves the Yule-Walker equations for these autocorrelations."""
    y, error, reflection = np.zeros_like(r), 1.0, -r[0]
    y[0] = reflection
    for k in range(1, len(r)):
        error = error * (1 - reflection**2)
        reflection = -(r[k] + r[:k][::-1] @ y[:k]) / error
        y[:k] += reflection * y[:k][::-1]
        y[k] = reflection
    return y


def thomas(bands: Array, b: Array) -> Array:
    """Solves a tridiagonal system."""
    (below, _, above), diagonal, x = bands, bands[1].copy(), b.copy()
    for i in range(1, len(x)):
        weight = below[i] / diagonal[i - 1]
        diagonal[i] -= weight * above[i - 1]
        x[i] -= weight * x[i - 1]
    x[-1] /= diagonal[-1]
    for i in range(len(x) - 2, -1, -1):
        x[i] = (x[i] - above[i] * x[i + 1]) / diagonal[i]
    return x


# Dense products


def matrix_product(a: Array, b: Array) -> Array:
    c = np.zeros((len(a), b.shape[1]), a.dtype)
    for i in range(len(a)):
        for j in range(b.shape[1]):
            for k in range(len(b)):
                c[i, j] += a[i, k] * b[k, j]
    return c


def triangular_product(a: Array, b: Array) -> Array:
    b = b.copy()
    for i in range(len(b)):
        for j in range(b.shape[1]):
            b[i, j] += a[i + 1 :, i] @ b[i + 1 :, j]
    return b


def rank_update(c: Array, a: Array) -> Array:
    """The lower triangle of `c / 2 + a @ a.T`."""
    c = c.copy()
    for i in range(len(c)):
        c[i, : i + 1] *= 0.5
        for k in range(a.shape[1]):
            c[i, : i + 1] += a[i, k] * a[: i + 1, k]
    return c


def covariance(data: Array) -> Array:
    centred, n = data - data.mean(axis=0), data.shape[1]
    c = np.zeros((n, n), data.dtype)
    for i in range(n):
        c[i, i:] = centred[:, i] @ centred[:, i:] / (len(data) - 1)
        c[i:, i] = c[i, i:]
    return c


def convolution(images: Array, weights: Array) -> Array:
    k = len(weights)
    height, width = images.shape[1] - k + 1, images.shape[2] - k + 1
    out = np.empty((len(images), height, width, weights.shape[3]), images.dtype)
    for i in range(height):
        for j in range(width):
            out[:, i, j] = np.sum(images[:, i : i + k, j : j + k, :, None] * weights, axis=(1, 2, 3))
    return out


# Sparse matrices, by compressed rows


def sparse_product(values: Array, x: Array, columns: Array, starts: Array) -> Array:
    y = np.empty_like(x)
    for i in range(len(x)):
        row = slice(starts[i], starts[i + 1])
        y[i] = values[row] @ x[columns[row]]
    return y


def sparse_substitution(values: Array, b: Array, columns: Array, starts: Array) -> Array:
    """Solves with a matrix that has ones on its diagonal and these entries below it."""
    x = b.copy()
    for i in range(len(x)):
        for k in range(starts[i], starts[i + 1]):
            x[i] -= values[k] * x[columns[k]]
    return x


# Stencils

SWEEPS = 20


def jacobi(u: Array) -> Array:
    u = u.copy()
    for _ in range(SWEEPS):
        u[1:-1, 1:-1] = 0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def gauss_seidel(u: Array, conductance: Array) -> Array:
    u, n = u.copy(), len(u)
    for _ in range(SWEEPS):
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                u[i, j] += conductance[i, j] * (around / 4 - u[i, j])
    return u


def maxwell(h: Array, speed: Array) -> Array:
    """Yee's scheme in two dimensions."""
    h, ex, ey = h.copy(), np.zeros_like(h), np.zeros_like(h)
    for _ in range(SWEEPS):
        ey[1:] -= 0.5 * (h[1:] - h[:-1])
        ex[:, 1:] -= 0.5 * (h[:, 1:] - h[:, :-1])
        h[:-1, :-1] -= speed[:-1, :-1] * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])
    return h


# Recurrences


def smoothing(image: Array, poles: Array) -> Array:
    """A recursive filter of second order, along the rows and then down the columns."""
    out = image.copy()
    for j in range(2, out.shape[1]):
        out[:, j] += poles[0] * out[:, j - 1] - poles[1] * out[:, j - 2]
    for i in range(2, len(out)):
        out[i] += poles[0] * out[i - 1] - poles[1] * out[i - 2]
    return out


def time_warping(x: Array, y: Array) -> Array:
    """The least cost of aligning each prefix of `x` with each of `y`."""
    cost = np.full((len(x) + 1, len(y) + 1), 1e9, x.dtype)
    cost[0, 0] = 0.0
    for i in range(len(x)):
        for j in range(len(y)):
            cost[i + 1, j + 1] = (x[i] - y[j]) ** 2 + min(cost[i, j], cost[i, j + 1], cost[i + 1, j])
    return cost[1:, 1:] / len(x)


def pair_forces(x: Array) -> Array:
    forces = np.zeros_like(x)
    for i in range(len(x) - 1):
        gaps = x[i + 1 :] - x[i]
        pulls = gaps * (np.sum(gaps**2, axis=1)[:, None] + 0.1) ** -1.5
        forces[i] += np.sum(pulls, axis=0)
        forces[i + 1 :] -= pulls
    return forces / len(x)
