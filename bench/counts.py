"""Counts what one warm call of each workload asks of an H100, with no GPU.

The real launcher runs at the GPU's sizes on the tests' emulator, which only counts what it is asked to do.
Bytes are those that each kernel or library call reads and writes, over those of the arguments and results.
Registers and spilled bytes are the most that NVRTC reports for a kernel.
"""

from __future__ import annotations

import argparse
import importlib
import math
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import optree

import jitgrad
from bench.results import markdown
from bench.workload import SETTINGS, Workload, select
from jitgrad.ir.graph import ordered
from jitgrad.ir.node import Node
from jitgrad.schedule import indices
from jitgrad.schedule.memory import Array, Storage
from jitgrad.schedule.nest import LOAD, Loop, Nest, Store, expressions, walk
from jitgrad.schedule.plan import Item, Kernel, Repeat, Step, While

MULTIPROCESSORS, CACHE_BYTES = 132, 50 << 20


class _NoDraws:
    """A generator of zeros, which take no memory until they are written."""

    def __getattr__(self, name: str) -> Any:
        def draw(*arguments: Any, size: Any = None) -> Any:
            dtype = int if name == "integers" else np.float32
            return np.zeros(arguments[-1] if size is None else size, dtype)

        return draw


def _nest_bytes(nest: Nest, private: set[Storage]) -> int:
    """Memory counts once if it is read and once if it is written, and again if that is across its rows."""
    statements = list(walk(nest.statements))
    rows = {body.counter for x in statements if isinstance(x, Loop) and x.over_rows for body in x.bodies}
    loads = [nest.redirected.get(x, x) for x in ordered(expressions(nest.statements))]
    spans = defaultdict[tuple[Storage, int, bool], list[tuple[int, int]]](list)
    for is_written, places in enumerate([loads, [x.place for x in statements if isinstance(x, Store)]]):
        for place in (x for x in places if x.op is LOAD and x.attrs not in private):
            offset, terms = indices.terms_of(indices.as_index(place.args[0]))
            terms = {x: step for x, step in terms.items() if _counters(x)}  # within one step of a loop
            low, high = indices.bounds(indices.affine(offset, terms.items()))
            start, stop = low * place.dtype.itemsize, (high + 1) * place.dtype.itemsize
            is_near = stop - start < CACHE_BYTES
            is_along = is_near or not rows.isdisjoint(_counters(max(terms, key=lambda x: abs(terms[x]))))
            spans[place.attrs, is_written, is_along].append((start, stop))
    return sum(min(_covered(found), storage.nbytes) for (storage, *_), found in spans.items())


def _covered(spans: list[tuple[int, int]]) -> int:
    total, reached = 0, min(spans)[0]
    for start, stop in sorted(spans):
        total, reached = total + max(stop - max(start, reached), 0), max(stop, reached)
    return total


def _counters(index: Node) -> list[Node]:
    return [x for x in ordered([index]) if x.op is indices.COUNTER]


def _array_bytes(x: Array) -> int:
    return math.prod(n for n, stride in zip(x.shape, x.strides, strict=True) if stride) * x.dtype.itemsize


def bytes_moved(steps: Iterable[Step | Item], private: set[Storage]) -> int:
    total = 0
    for step in steps:
        if isinstance(step, Kernel):
            total += bytes_moved(step.items, step.private)
        elif isinstance(step, Repeat):
            total += bytes_moved([*step.entering, *step.leaving], private)
            total += step.steps * bytes_moved(step.body, private)
        elif isinstance(step, While):
            total += (step.count or 1) * bytes_moved(step.body, private)
        elif isinstance(step, Nest):
            total += _nest_bytes(step, private)
        else:
            total += sum(map(_array_bytes, {*step.operands, *step.results}))
    return total


def counted(workload: Workload, size: str, emulator: Any) -> list[str]:
    setting, cupy = SETTINGS[size], sys.modules["cupy"]
    extras = {"scan": jitgrad.scan} if workload.scans else {}
    loss, parameters, data = workload.build(np, _NoDraws(), *workload.sizes[setting.scale], **extras)
    function = jitgrad.value_and_grad(loss)
    with emulator.dry_run():
        arguments = optree.tree_map(
            lambda x: cupy.empty(x.shape, setting.dtype if x.dtype.kind == "f" else x.dtype),
            (parameters, *data),
        )
        for _ in range(10):
            with emulator.counting() as tally:
                function(*arguments)
        plan = jitgrad.explain(function, *arguments).program.plan
    moved = bytes_moved(plan.steps, set())
    least = sum(x.nbytes for x in optree.tree_leaves((arguments[0], arguments)))
    numbers = tally.launches, tally.operations, tally.waits, round(moved / 1e6)
    most = (max(needs[name] for needs in tally.kernels) for name in ("registers", "spilled"))
    return [workload.name, *(f"{x:,}" for x in numbers), f"{moved / least:.1f}", *map(str, most)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.counts", description=__doc__)
    parser.add_argument("size", choices=["cuda", "cuda-small"])
    parser.add_argument("--suite", default="gradients")
    parser.add_argument("--only", default="", help="workloads or families, separated by commas")
    options = parser.parse_args()
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    importlib.import_module("emulation.standin").install()
    emulator, driver = (importlib.import_module(f"emulation.{name}") for name in ("streams", "cuda_api"))
    driver.ATTRIBUTES.update(MultiProcessorCount=MULTIPROCESSORS, L2CacheSize=CACHE_BYTES)
    heads = ["Workload", "Launches", "Operations", "Waits", "MB moved", "Over least", "Registers", "Spilled"]
    print(
        markdown([heads, *(counted(x, options.size, emulator) for x in select(options.suite, options.only))])
    )


if __name__ == "__main__":
    main()
