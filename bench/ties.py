"""What the test for special points costs a call that is at none: `python -m bench.ties`."""

import itertools
import time
from unittest import mock

import numpy as np

import jitgrad
from jitgrad.derivatives import gradient

RNG = np.random.default_rng(0)


def relu(x):
    return np.maximum(x, 0)


def network(activation):
    def loss(layers, x, labels):
        for w, b in layers[:-1]:
            x = activation(x @ w + b)
        logits = x @ layers[-1][0] + layers[-1][1]
        shifted = logits - np.max(logits, axis=1, keepdims=True)
        picked = np.take_along_axis(shifted, labels[:, None], axis=1)[:, 0]
        return np.mean(np.log(np.sum(np.exp(shifted), axis=1)) - picked)

    return loss


def layers(*sizes):
    """Half of the units are dead."""
    shapes = itertools.pairwise(sizes)
    return [(RNG.normal(size=(m, n)) / m**0.5, np.where(np.arange(n) % 2, -100, 0.1)) for m, n in shapes]


def batch(rows, columns):
    return RNG.normal(size=(rows, columns)), RNG.integers(10, size=rows)


def cross_entropy(w, x, y):
    z = x @ w
    return np.sum(np.log1p(np.exp(-np.abs(z))) + z * ((z >= 0) - y))


def huber(x, y):
    r = np.abs(x - y)
    return np.sum(np.where(r < 1, 0.5 * r * r, r - 0.5))


def springs(x, i, j):
    return np.sum((np.sqrt(np.sum((x[i] - x[j]) ** 2, axis=1)) - 1) ** 2)


def potential(x):
    squares = np.sum((x[:, None] - x) ** 2, axis=-1)
    return np.sum(np.where(squares > 0, 1 / np.sqrt(squares), 0))


def reservoir(p, rain):
    store = total = 0.0
    for amount in rain:
        store = max(store + amount - p[0], 0.0)
        if store > 0:
            total += (p[1] * store - 1) ** 2
    return total


def recurrent(w, xs):
    h = np.zeros(len(w))
    for x in xs:
        h = relu(w @ h + x)
    return h @ h


ENDS = RNG.integers(50_000, size=300_000)
CASES = {
    "ReLU network": (network(relu), layers(784, 256, 256, 10), *batch(512, 784)),
    "narrow ReLU network": (network(relu), layers(8, 16, 16, 16, 10), *batch(20_000, 8)),
    "small ReLU network": (network(relu), layers(8, 16, 16, 10), *batch(16, 8)),
    "the same by where": (network(lambda z: np.where(z > 0, z, 0)), layers(64, 64, 64, 10), *batch(512, 64)),
    "cross-entropy": (
        cross_entropy,
        RNG.normal(size=32),
        RNG.normal(size=(100_000, 32)),
        RNG.random(100_000),
    ),
    "Huber": (huber, *RNG.normal(size=(2, 1_000_000))),
    "small Huber": (huber, *RNG.normal(size=(2, 10))),
    "springs": (
        springs,
        RNG.normal(size=(50_000, 3)),
        np.sort(ENDS),
        (np.sort(ENDS) + 1 + ENDS % 99) % 50_000,
    ),
    "masked diagonal": (potential, RNG.normal(size=(1000, 3))),
    "reservoir": (reservoir, np.array([0.3, 2]), RNG.random(100_000) * (RNG.random(100_000) < 0.4)),
    "recurrent network": (recurrent, RNG.normal(size=(32, 32)) / 8, RNG.normal(size=(2000, 32))),
}


def seconds(function, arguments, calls):
    start = time.process_time()
    for _ in range(calls):
        function(*arguments)
    return (time.process_time() - start) / calls


def main():
    print(
        f"{'':22}{'first call, ms':>20}{'later calls, µs':>20}\n{'':22}" + f"{'without':>10}{'with':>10}" * 2
    )
    for name, (loss, *arguments) in CASES.items():
        pair = jitgrad.value_and_grad(loss), jitgrad.value_and_grad(loss)
        with mock.patch.object(gradient, "at_special_points", lambda *_, plain: plain):
            first = [seconds(pair[0], arguments, 1)]
        first.append(seconds(pair[1], arguments, 1))
        calls = max(1, int(0.01 / seconds(pair[0], arguments, 3)))
        later = np.min([[seconds(f, arguments, calls) for f in pair] for _ in range(25)], axis=0)
        figures = [f"{1e3 * x:10.0f}" for x in first] + [f"{1e6 * x:10.1f}" for x in later]
        print(f"{name:22}{''.join(figures)}{later[1] / later[0] - 1:+8.1%}")


if __name__ == "__main__":
    main()
