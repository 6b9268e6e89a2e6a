"""Times gradients whose data has another length in every call.

python -m bench.lengths
"""

from __future__ import annotations

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from typing import Any
from unittest import mock

import numpy as np

import jitgrad
from bench.results import markdown
from bench.workload import Array, Tree
from jitgrad.backends.cpu.loader import finish_compiling

rng = np.random.default_rng(0)
WORDS, WIDTH, HEADS, LAYERS = 200, 32, 4, 2


def repulsion(points: Array, pairs: Array) -> Array:
    return np.sum((0.1 + np.sum((points[pairs[:, 0]] - points[pairs[:, 1]]) ** 2, axis=1)) ** -3)


def logistic(weights: Array, features: Array, labels: Array) -> Array:
    return np.mean(np.logaddexp(0, -labels * (features @ weights)))


def gaussian_process(scales: Array, times: Array, seen: Array) -> Array:
    covariance = np.exp(-(((times[:, None] - times) / scales[0]) ** 2)) + scales[1] * np.eye(len(times))
    return seen @ np.linalg.solve(covariance, seen) + np.linalg.slogdet(covariance)[1]


def _normalised(h: Array) -> Array:
    return (h - h.mean(-1, keepdims=True)) / np.sqrt(h.var(-1, keepdims=True) + 1e-5)


def transformer(weights: Tree, words: Array) -> Array:
    n = len(words) - 1
    h = weights["words"][words[:-1]] + weights["places"][:n]
    for mixing, joining, up, down in weights["layers"]:
        q, k, v = (_normalised(h) @ mixing).reshape(n, 3, HEADS, -1).transpose(1, 2, 0, 3)
        scores = np.where(np.tri(n, dtype=bool), q @ k.mT / np.sqrt(WIDTH / HEADS), -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        h = h + (shares / shares.sum(-1, keepdims=True) @ v).transpose(1, 0, 2).reshape(n, WIDTH) @ joining
        h = h + np.maximum(_normalised(h) @ up, 0) @ down
    logits = _normalised(h) @ weights["words"].T
    return np.mean(np.log(np.exp(logits).sum(-1)) - logits[np.arange(n), words[1:]])


def _transformer_weights() -> Tree:
    shapes = [(WIDTH, 3 * WIDTH), (WIDTH, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
    return {
        "words": rng.normal(0, 0.1, (WORDS, WIDTH)),
        "places": rng.normal(0, 0.1, (128, WIDTH)),
        "layers": [[rng.normal(0, 0.1, shape) for shape in shapes] for _ in range(LAYERS)],
    }


# Each has its parameters, its data at a length, and twelve lengths.
PROBLEMS: dict[Callable[..., Any], tuple[Tree, Callable[[int], tuple[Array, ...]], Iterable[int]]] = {
    repulsion: (
        rng.normal(size=(4000, 3)),
        lambda n: (rng.integers(4000, size=(n, 2)),),
        range(100_000, 106_000, 500),
    ),
    logistic: (
        np.ones(10),
        lambda n: (rng.normal(size=(n, 10)), rng.choice([-1.0, 1.0], n)),
        range(1000, 2200, 100),
    ),
    gaussian_process: (np.ones(2), lambda n: tuple(rng.normal(size=(2, n))), range(60, 120, 5)),
    transformer: (_transformer_weights(), lambda n: (rng.integers(WORDS, size=n),), range(20, 68, 4)),
}


def _seconds(function: Callable[..., Any], *args: Any) -> float:
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def _row(function: Callable[..., Any]) -> list[str]:
    parameters, make, lengths = PROBLEMS[function]
    gradient = jitgrad.grad(function)
    epoch = sum(_seconds(gradient, parameters, *make(n)) for n in lengths)
    programs, fixed = len(gradient.dispatcher.variants), jitgrad.grad(function)
    fixed(parameters, *(usual := make(sorted(lengths)[6])))
    finish_compiling()
    ratios = []
    for data in (make(n + more) for n in lengths for more in (1, 2, 3)):
        _seconds(np.concatenate, [x.ravel() for x in data])  # so that both calls find it in the cache
        new, repeated = (_seconds(gradient, parameters, *data) for _ in range(2))
        ratios.append(new / repeated)
    warm = [min(_seconds(f, parameters, *usual) for _ in range(200)) for f in (gradient, fixed)]
    times = [f"{epoch:.2f}", f"{warm[0] * 1e6:,.0f}", f"{statistics.median(ratios):.2f}"]
    return [function.__name__, str(programs), *times, f"{warm[0] / warm[1]:.2f}"]


def table() -> str:
    columns = ["Programs", "First 12 calls, s", "Later, µs", "New / repeated length", "Any / one length"]
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, JITGRAD_CACHE_DIR=cache):
        rows = list(map(_row, PROBLEMS))
        finish_compiling()
    return markdown([["Gradient", *columns], *rows])


if __name__ == "__main__":
    print(table())
