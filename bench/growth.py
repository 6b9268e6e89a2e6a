"""How the first call's time grows with the graph: `python -m bench.growth [--nodes 1000 10000 100000]`.

Each function is written with `functools.reduce` or `map`, whose steps are never rolled into a loop. Each is
compiled in a process of its own, with an empty cache, and the times are CPU seconds.
"""

from __future__ import annotations

import argparse
import functools
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

import jitgrad

Shape = Callable[[Any, int], Any]
POINT = np.linspace(0.1, 0.9, 50)


def _weight(step: int) -> float:
    return 0.5 + 1e-6 * step


def scalar_chain(x: Any, steps: int) -> Any:
    return functools.reduce(lambda a, i: np.sin(a) * x[i % 50] + a * _weight(i), range(steps), x[0])


def array_chain(x: Any, steps: int) -> Any:
    return np.sum(functools.reduce(lambda a, i: np.sin(a) * x + a * _weight(i), range(steps), x))


def chain_of_sums(x: Any, steps: int) -> Any:
    return np.sum(functools.reduce(lambda a, i: np.sin(a) * x / np.sum(a * a + _weight(i)), range(steps), x))


def wide_sum(x: Any, steps: int) -> Any:
    return functools.reduce(lambda a, i: a + np.exp(x[i % 50] * _weight(i) - x[i % 47]), range(steps), 0.0)


def fill(x: Any, steps: int) -> Any:
    def write(a: Any, i: int) -> Any:
        a[i] = x[i % 50] * a[i - 1] + _weight(i)
        return a

    return np.sum(functools.reduce(write, range(steps), np.zeros(steps)) ** 2)


def many_outputs(x: Any, steps: int) -> Any:
    return np.sum(x), [np.tanh(x * weight) for weight in map(_weight, range(steps))]


SHAPES: dict[str, Shape] = {
    shape.__name__: shape
    for shape in (scalar_chain, array_chain, chain_of_sums, wide_sum, fill, many_outputs)
}


def gradient_of(shape: Shape, steps: int) -> Any:
    return jitgrad.value_and_grad(lambda x: shape(x, steps), has_aux=shape is many_outputs)


def _count_nodes(shape: Shape, steps: int) -> int:
    return str(jitgrad.explain(gradient_of(shape, steps), POINT).adjoint_ir).count("\n")


def first_call(name: str, nodes: int) -> float:
    """The time that it takes for a gradient of about this many nodes."""
    shape = SHAPES[name]
    nodes_per_step = (_count_nodes(shape, 120) - _count_nodes(shape, 60)) / 60
    gradient = gradient_of(shape, round(nodes / nodes_per_step))
    start = time.process_time()
    gradient(POINT)
    return time.process_time() - start


def _in_new_process(name: str, nodes: int) -> float:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["JITGRAD_CACHE_DIR"] = cache
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(first_call, name, nodes).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 10_000, 100_000])
    parser.add_argument("--only", nargs="+", choices=SHAPES, default=list(SHAPES))
    options = parser.parse_args()
    print("| Nodes |", " | ".join(f"{nodes:,}" for nodes in options.nodes), "|")
    print("|---|" + "--:|" * len(options.nodes))
    for name in options.only:
        times = (_in_new_process(name, nodes) for nodes in options.nodes)
        print(f"| {name.replace('_', ' ')} |", " | ".join(f"{x:.2f} s" for x in times), "|", flush=True)


if __name__ == "__main__":
    main()
