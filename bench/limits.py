"""Each workload's share of the memory and arithmetic limits of this CPU or GPU.

The memory share is the bytes of the arguments and results, over what the machine streams in the same time.
The arithmetic share is the graph's operations, with `exp` and kin counted as the additions that they are
worth, over what a large matrix product does in that time. A factorisation counts as n^3 / 3.
"""

from __future__ import annotations

import argparse
import statistics
import timeit
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import optree

import jitgrad
from bench.engines import Jitgrad
from bench.workload import SETTINGS, select
from jitgrad.ir.elementwise import Elementwise
from jitgrad.ir.graph import ordered
from jitgrad.ir.node import Node
from jitgrad.runtime.recording import record
from jitgrad.schedule.fission import split_loops


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    function(*arguments)
    return statistics.median(timeit.repeat(lambda: function(*arguments), number=1, repeat=21))


def operations(roots: Sequence[Node]) -> float:
    total = 0.0
    for node in ordered(roots):
        name = node.op.name
        if isinstance(node.op, Elementwise):
            total += node.size * node.op.cost
        elif name in ("reduce", "scatter"):
            total += node.args[0].size
        elif name.endswith("matmul"):
            total += 2 * node.size * node.args[0].shape[-1]
        elif name == "loop":
            total += node.attrs.length * operations(node.attrs.body.outputs)
        elif name == "call":
            total += max(x.size for x in node.args) ** 1.5 / 3 * (node.attrs.routine.name != "solve")
    return total


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.limits", description=__doc__)
    parser.add_argument("size", choices=SETTINGS)
    setting = SETTINGS[parser.parse_args().size]
    engine = Jitgrad(setting.on_gpu)
    side = 8192 if setting.on_gpu else 2048
    stream, square = (engine.arrays.ones(shape, setting.dtype) for shape in [16 * side**2, (side, side)])
    bandwidth = stream.nbytes / seconds(engine.blocking(jitgrad.jit(np.sum)), stream)
    arithmetic = 2 * side**3 / seconds(engine.blocking(jitgrad.jit(np.matmul)), square, square)
    del stream, square
    print(f"Limits: {bandwidth / 1e9:.0f} GB/s, {arithmetic / 1e9:.0f} GFLOP/s\n")
    print("| Workload | Memory | Arithmetic |\n|---|--:|--:|")
    for workload in select("gradients"):
        extras = {"scan": jitgrad.scan} if workload.scans else {}
        loss, parameters, data = workload.build(
            np, np.random.default_rng(0), *workload.sizes[setting.scale], **extras
        )
        arguments = optree.tree_map(setting.cast, (parameters, *data))
        function = jitgrad.value_and_grad(loss)
        time = seconds(engine.blocking(function), *optree.tree_map(engine.arrays.asarray, arguments))
        moved = sum(x.nbytes for x in optree.tree_leaves((arguments[0], arguments)))
        recording = record(function.traced, arguments, {}, function.dispatcher.history.copy())
        done = operations(split_loops(recording.graph.roots))
        print(f"| {workload.name} | {moved / time / bandwidth:.0%} | {done / time / arithmetic:.0%} |")


if __name__ == "__main__":
    main()
