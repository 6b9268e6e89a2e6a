"""Steps `i = 0, 1, ...` of a loop over a square matrix `a`, each with slices whose length moves."""

import numpy as np
from scipy import special


def written(a, i):
    b = a.copy()
    b[i:, :i] += np.outer(a[i:, 0], np.sin(a[1, :i]))
    b[:i, i] = a[i, :i] ** 2
    b[0, i:] = 0.5
    return np.sum(np.sin(b))


def through_a_view(a, i):
    b = a.copy()
    part = b[i:, 1]
    part *= a[0, i:]
    part[::2] += 1
    part[-1] = a[i, i]
    return np.sum(np.cos(b))


def householder(a, i):
    v = a[i:, i].copy()
    v[0] += np.linalg.norm(v) + 1
    v /= np.sqrt(v @ v)
    return np.sum(np.sin(a[i:, i:] - 2 * np.outer(v, v @ a[i:, i:])))


def inner_loop(a, i):
    total = 0.0
    for value in a[0, :i]:
        total += np.sin(value * a[1, i])
    for j in range(i):
        total += np.cos(a[j, j:i] @ a[i, j:i])
    return total


def updated_by_an_inner_loop(a, i):
    v = a[0, :i].copy()
    for k in range(12):
        v += 0.1 * np.sin(v * a[k, :i])
    return np.sum(v**2)


def rebound_by_an_inner_loop(a, i):
    v = a[0, :i]
    for k in range(12):
        v = v + 0.1 * np.sin(v * a[k, :i])
    return np.sum(v**2)


def chosen(a, i):
    v, w = a[1, :i] ** 2, a[3, i:].copy()
    if a[i, 0] > 0:
        v = np.sin(a[0, :i])
        w *= w[0]
    return np.sum(v * a[2, :i]) + np.sum(np.sin(w if a[i, 1] > 0 else a[4, i:]))


def nothing_leaks_from_the_padding(a, i):
    gaps = np.arange(len(a)) + a[0] ** 2 / 10
    return np.sum(np.sqrt(gaps[i] - gaps[:i])) + np.sum(np.log(gaps[i + 1 :] - gaps[i]))


STEPS = {
    **{f.__name__: f for f in (written, through_a_view, householder, inner_loop, updated_by_an_inner_loop)},
    **{f.__name__: f for f in (rebound_by_an_inner_loop, chosen, nothing_leaks_from_the_padding)},
    "second_axis": lambda a, i: np.sum((a[:, i] @ a[:, i:]) ** 2),
    "both_axes": lambda a, i: np.sum(np.tanh(a[:i, i:])),
    "flip": lambda a, i: np.flip(a[0, :i]) @ a[1, :i] + a[2, i::-1] @ a[3, : i + 1] + a[4, :i:-1].sum() ** 2,
    "from_the_end": lambda a, i: np.sum(a[0, -i - 1 :] * a[1, : i + 1]) + np.sum(a[2, :-i] ** 2),
    "stepped": lambda a, i: (
        np.sum(np.sin(a[0, i::2])) + np.sum(np.cos(a[1, :i:3])) + np.sum(a[2, i::-2] ** 2)
    ),
    "beyond_the_end": lambda a, i: np.sum(np.sin(a[0, i : 2 * i + 1])) + np.sum(a[1, 3:i] ** 2),
    "as_an_index": lambda a, i: np.sum(np.sin(a[0])[np.arange(len(a))[::-1][i:]]),
    "indexed": lambda a, i: (
        np.sum(a[i:, 0][np.arange(len(a) - i) // 2] ** 2) + a[i:, 1][0] * a[: i + 1, 2][-1]
    ),
    "outer": lambda a, i: np.sum(np.sin(np.outer(a[0, :i], a[1, i:]))),
    "broadcast": lambda a, i: np.sum(np.sin(a[0, :i, None] - a[1, i:])) + np.sum(np.ones((i, 3)) * a[0, 0]),
    "products": lambda a, i: np.sum(np.sin(a[:3, :i] @ a[:i, i:])) + np.sum(np.cos(a[i:, :i].T @ a[i:, 0])),
    "einsum": lambda a, i: np.einsum("ij,j,i", a[:i, i:], a[0, i:], a[1, :i]),
    "joined": lambda a, i: np.sin(np.concatenate([a[0, :i], a[0, i + 1 :]])) @ a[1, 1:],
    "appended": lambda a, i: np.sum(np.sin(np.append(a[0, :i], a[1, 0])) * a[2, : i + 1]),
    "stacked": lambda a, i: np.sum(np.stack([a[0, :i], a[1, :i] ** 2]).T @ a[2, :2]) ** 2,
    "flat": lambda a, i: np.sum(np.sin(a[:i, i:].ravel()) * np.arange(i * (len(a) - i))),
    "moments": lambda a, i: a[0, i:].mean() ** 2 + np.var(a[i:, :2], axis=0).sum() + np.mean(a[: i + 1, i:]),
    "extremes": lambda a, i: a[0, i:].max() * a[i:, 1].min() + a[2, i + np.argmax(np.abs(a[3, i:]))],
    "product": lambda a, i: np.prod(1 + a[0, :i]) + np.prod(1 + a[:2, i:], axis=1).sum(),
    "tests": lambda a, i: a[0, i] * np.any(a[1, :i] > 0.2) + a[2, i] * np.all(a[3, :i] > -0.3),
    "running": lambda a, i: np.sum(np.sin(np.cumsum(a[0, :i]))) + np.sum(np.cumprod(1 + a[1, i:])),
    "sorted": lambda a, i: np.sort(a[0, :i]) @ a[1, :i] + a[2, :i][np.argsort(a[3, :i])] @ a[4, :i],
    "differences": lambda a, i: np.sum(np.diff(a[0, :i]) ** 2) + np.sum(a[1, :i][1:] * a[1, :i][:-1]),
    "softmax": lambda a, i: special.softmax(a[0, : i + 1]) @ a[1, : i + 1] + special.logsumexp(a[2, i:]),
    "counted": lambda a, i: len(a[:i]) * a[0, 0] + a[i:, :i].size * a[0, 1] + sum(a[1, :i]) ** 2,
    "made": lambda a, i: np.sum((np.eye(i) + np.zeros_like(a[:i, :i]) + np.tril(a[:i, :i])) ** 2),
    "chosen_elements": lambda a, i: (
        np.sum(np.where(a[0, :i] > 0, a[1, :i], 0) ** 2) + np.trace(a[:i, :i]) ** 2
    ),
    "masked": lambda a, i: np.sum(a[0, :i][a[1, :i] > 0] ** 2),
}


def looped(step):
    def loss(a):
        total = 0.0
        for i in range(len(a)):
            total += step(a, i)
        return total

    return loss
