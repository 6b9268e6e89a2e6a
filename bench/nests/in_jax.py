"""The same algorithms in JAX, with the same loops.

JAX has no slice whose length moves, so those are whole rows under a mask. It differentiates only loops of a
fixed length, so a triangular one takes every step and discards some, and the sparse kernels are left out.
"""

from __future__ import annotations

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax

from bench.nests.kernels import SWEEPS
from bench.workload import Array, Tree


def loop(start: int, stop: int, state: Tree, step: Callable[[Array, Tree], Tree]) -> Tree:
    return lax.fori_loop(start, stop, step, state)


def dot_below(stop: Array, x: Array, y: Array) -> Array:
    return jnp.sum(jnp.where(jnp.arange(len(x)) < stop, x * y, 0))


def cholesky(a: Array) -> Array:
    def row(i: Array, a: Array) -> Array:
        def element(j: Array, a: Array) -> Array:
            return a.at[i, j].set(jnp.where(j < i, (a[i, j] - dot_below(j, a[i], a[j])) / a[j, j], a[i, j]))

        a = loop(0, len(a), a, element)
        return a.at[i, i].set(jnp.sqrt(a[i, i] - dot_below(i, a[i], a[i])))

    return loop(0, len(a), a, row)


def doolittle(a: Array) -> Array:
    def element(i: Array, j: Array, a: Array) -> Array:
        rest = a[i, j] - dot_below(jnp.minimum(i, j), a[i], a[:, j])
        return a.at[i, j].set(rest / jnp.where(j < i, a[j, j], 1))

    return loop(0, len(a), a, lambda i, a: loop(0, len(a), a, lambda j, a: element(i, j, a)))


def elimination(a: Array) -> Array:
    n, columns = len(a), jnp.arange(len(a))

    def row(k: Array, i: Array, a: Array) -> Array:
        weight = a[i, k] / a[k, k]
        reduced = jnp.where(columns > k, a[i] - weight * a[k], jnp.where(columns == k, weight, a[i]))
        return a.at[i].set(jnp.where(i > k, reduced, a[i]))

    return loop(0, n - 1, a, lambda k, a: loop(1, n, a, lambda i, a: row(k, i, a)))


def gram_schmidt(a: Array) -> Array:
    n = a.shape[1]

    def column(k: Array, state: Tree) -> Tree:
        def project(j: Array, state: Tree) -> Tree:
            a, r = state
            share = jnp.where(j > k, a[:, k] @ a[:, j], 0)
            return a.at[:, j].add(-share * a[:, k]), r.at[k, j].add(share)

        a, r = state
        norm = jnp.sqrt(a[:, k] @ a[:, k])
        return loop(1, n, (a.at[:, k].set(a[:, k] / norm), r.at[k, k].set(norm)), project)

    a, r = loop(0, n, (a, jnp.zeros((n, n))), column)
    return a @ r.T


def forward_substitution(lower: Array, b: Array) -> Array:
    def row(i: Array, x: Array) -> Array:
        return x.at[i].set((b[i] - dot_below(i, lower[i], x)) / lower[i, i])

    return loop(0, len(b), jnp.zeros_like(b), row)


def levinson(r: Array) -> Array:
    def order(k: Array, state: Tree) -> Tree:
        y, error, reflection = state
        error = error * (1 - reflection**2)
        reflection = -(r[k] + dot_below(k, jnp.roll(r[::-1], k), y)) / error
        y = y + jnp.where(jnp.arange(len(r)) < k, reflection * jnp.roll(y[::-1], k), 0)
        return y.at[k].set(reflection), error, reflection

    return loop(1, len(r), (jnp.zeros_like(r).at[0].set(-r[0]), 1.0, -r[0]), order)[0]


def thomas(bands: Array, b: Array) -> Array:
    (below, diagonal, above), n = bands, len(b)

    def down(i: Array, state: Tree) -> Tree:
        diagonal, x = state
        weight = below[i] / diagonal[i - 1]
        return diagonal.at[i].add(-weight * above[i - 1]), x.at[i].add(-weight * x[i - 1])

    def up(step: Array, x: Array) -> Array:
        i = n - 2 - step
        return x.at[i].set((x[i] - above[i] * x[i + 1]) / diagonal[i])

    diagonal, x = loop(1, n, (diagonal, b), down)
    return loop(0, n - 1, x.at[-1].set(x[-1] / diagonal[-1]), up)


def matrix_product(a: Array, b: Array) -> Array:
    def element(i: Array, j: Array, c: Array) -> Array:
        return c.at[i, j].set(loop(0, len(b), 0.0, lambda k, total: total + a[i, k] * b[k, j]))

    c = jnp.zeros((len(a), b.shape[1]))
    return loop(0, len(a), c, lambda i, c: loop(0, b.shape[1], c, lambda j, c: element(i, j, c)))


def triangular_product(a: Array, b: Array) -> Array:
    def element(i: Array, j: Array, b: Array) -> Array:
        return b.at[i, j].add(jnp.sum(jnp.where(jnp.arange(len(b)) > i, a[:, i] * b[:, j], 0)))

    return loop(0, len(b), b, lambda i, b: loop(0, b.shape[1], b, lambda j, b: element(i, j, b)))


def rank_update(c: Array, a: Array) -> Array:
    def row(i: Array, c: Array) -> Array:
        lower = jnp.arange(len(c)) <= i
        c = c.at[i].set(jnp.where(lower, 0.5 * c[i], c[i]))
        return loop(0, a.shape[1], c, lambda k, c: c.at[i].add(jnp.where(lower, a[i, k] * a[:, k], 0)))

    return loop(0, len(c), c, row)


def covariance(data: Array) -> Array:
    centred, n = data - data.mean(axis=0), data.shape[1]

    def row(i: Array, c: Array) -> Array:
        upper, products = jnp.arange(n) >= i, centred[:, i] @ centred / (len(data) - 1)
        c = c.at[i].set(jnp.where(upper, products, c[i]))
        return c.at[:, i].set(jnp.where(upper, products, c[:, i]))

    return loop(0, n, jnp.zeros((n, n)), row)


def convolution(images: Array, weights: Array) -> Array:
    k = len(weights)
    height, width = images.shape[1] - k + 1, images.shape[2] - k + 1

    def pixel(i: Array, j: Array, out: Array) -> Array:
        window = lax.dynamic_slice_in_dim(lax.dynamic_slice_in_dim(images, i, k, 1), j, k, 2)
        return out.at[:, i, j].set(jnp.sum(window[..., None] * weights, axis=(1, 2, 3)))

    out = jnp.zeros((len(images), height, width, weights.shape[3]))
    return loop(0, height, out, lambda i, out: loop(0, width, out, lambda j, out: pixel(i, j, out)))


def jacobi(u: Array) -> Array:
    def sweep(_: Array, u: Array) -> Array:
        around = u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        return u.at[1:-1, 1:-1].set(0.2 * around)

    return loop(0, SWEEPS, u, sweep)


def gauss_seidel(u: Array, conductance: Array) -> Array:
    def point(i: Array, j: Array, u: Array) -> Array:
        around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
        return u.at[i, j].add(conductance[i, j] * (around / 4 - u[i, j]))

    def sweep(_: Array, u: Array) -> Array:
        return loop(1, len(u) - 1, u, lambda i, u: loop(1, len(u) - 1, u, lambda j, u: point(i, j, u)))

    return loop(0, SWEEPS, u, sweep)


def maxwell(h: Array, speed: Array) -> Array:
    def sweep(_: Array, state: Tree) -> Tree:
        h, ex, ey = state
        ey, ex = ey.at[1:].add(-0.5 * (h[1:] - h[:-1])), ex.at[:, 1:].add(-0.5 * (h[:, 1:] - h[:, :-1]))
        curl = ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1]
        return h.at[:-1, :-1].add(-speed[:-1, :-1] * curl), ex, ey

    return loop(0, SWEEPS, (h, jnp.zeros_like(h), jnp.zeros_like(h)), sweep)[0]


def smoothing(image: Array, poles: Array) -> Array:
    def along(j: Array, out: Array) -> Array:
        return out.at[:, j].add(poles[0] * out[:, j - 1] - poles[1] * out[:, j - 2])

    def down(i: Array, out: Array) -> Array:
        return out.at[i].add(poles[0] * out[i - 1] - poles[1] * out[i - 2])

    return loop(2, len(image), loop(2, image.shape[1], image, along), down)


def time_warping(x: Array, y: Array) -> Array:
    def cell(i: Array, j: Array, cost: Array) -> Array:
        least = jnp.minimum(jnp.minimum(cost[i, j], cost[i, j + 1]), cost[i + 1, j])
        return cost.at[i + 1, j + 1].set((x[i] - y[j]) ** 2 + least)

    cost = jnp.full((len(x) + 1, len(y) + 1), 1e9).at[0, 0].set(0.0)
    cost = loop(0, len(x), cost, lambda i, cost: loop(0, len(y), cost, lambda j, cost: cell(i, j, cost)))
    return cost[1:, 1:] / len(x)


def pair_forces(x: Array) -> Array:
    def particle(i: Array, forces: Array) -> Array:
        gaps = jnp.where(jnp.arange(len(x))[:, None] > i, x - x[i], 0)
        pulls = gaps * (jnp.sum(gaps**2, axis=1)[:, None] + 0.1) ** -1.5
        return forces.at[i].add(jnp.sum(pulls, axis=0)) - pulls

    return loop(0, len(x) - 1, jnp.zeros_like(x), particle) / len(x)
