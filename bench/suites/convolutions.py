"""Two convolution layers, in each of NumPy's two spellings. PyTorch runs its own `conv2d`."""

import math
from collections.abc import Callable

import numpy
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator

from bench.workload import Array, Namespace, Problem, Tree, Workload

SHAPES = {  # images, channels in, side, channels out, taps
    "digits": (64, 1, 28, 8, 5),
    "photos": (16, 3, 64, 16, 3),
    "middle": (16, 32, 32, 32, 3),
    "deep": (32, 64, 12, 128, 3),
}


def by_windows(np: Namespace, x: Array, kernel: Array) -> Array:
    return np.einsum("nchwij,ocij->nohw", sliding_window_view(x, kernel.shape[2:], (2, 3)), kernel)


def by_shifts(np: Namespace, x: Array, kernel: Array) -> Array:
    taps = kernel.shape[-1]
    side = x.shape[-1] - taps + 1
    return sum(
        np.einsum("nchw,oc->nohw", x[:, :, i : i + side, j : j + side], kernel[:, :, i, j])
        for i in range(taps)
        for j in range(taps)
    )


def layers(name: str, spelling: Callable[..., Array], shape: tuple[int, ...]) -> Workload:
    def build(np: Namespace, rng: Generator, *size: int) -> Problem:
        images, channels, side, filters, taps = size

        def convolve(x: Array, kernel: Array) -> Array:
            return spelling(np, x, kernel) if np is numpy else by_shifts(np, x, kernel)

        convolve = getattr(np, "conv2d", convolve)

        def loss(kernels: Tree, x: Array) -> Array:
            return np.mean(convolve(np.tanh(convolve(x, kernels[0])), kernels[1]) ** 2)

        kernels = [
            rng.standard_normal((filters, n, taps, taps)) / math.sqrt(n) / taps for n in (channels, filters)
        ]
        return Problem(loss, kernels, (rng.standard_normal((images, channels, side, side)),))

    build.__name__ = name
    sizes = {
        "small": (2, 2, 2 * shape[-1] + 1, 3, shape[-1]),
        "cpu": shape,
        "cuda": (16 * shape[0], *shape[1:]),
    }
    return Workload(build, spelling.__name__, sizes, scans=False)


globals().update(
    (name, layers(name, spelling, shape))
    for spelling in (by_windows, by_shifts)
    for label, shape in SHAPES.items()
    for name in [f"{label}_{spelling.__name__}"]
)
