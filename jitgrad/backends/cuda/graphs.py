"""Replays a run of launches as one CUDA graph, which costs the host about as much as one of them.

A graph holds the addresses that it was captured with. CuPy's pool hands out the same ones again and again, so
each run keeps a few graphs, and captures one only for addresses that it has met before.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jitgrad.backends.cuda.device import require_cupy
from jitgrad.backends.cuda.work import STREAM, Action, Addresses, Guesses, Needs, Work, in_turn

FEWEST_OPERATIONS = 3
UNROLLED_OPERATIONS = 64  # of a loop, in one graph
PLAIN_RUNS = 2  # before a capture, which costs as much as several
KEPT = 16


@dataclass
class _Placement:
    runs: int = 0
    graph: Any = None


def _captured(run: Action, addresses: Addresses) -> Any:
    """On a stream of its own, since the default one cannot capture."""
    with require_cupy().cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            run(addresses | {STREAM: stream.ptr})
        finally:
            graph = stream.end_capture()
    return graph


def _replayed(work: Work, guesses: Guesses) -> Work:
    placements = functools.lru_cache(KEPT)(lambda *key: _Placement())
    is_capturing, may_wait = require_cupy().cuda.runtime.streamIsCapturing, Needs.GUESS in work.needs

    def run(addresses: Addresses) -> None:
        if (may_wait and not guesses.are_on) or is_capturing(addresses[STREAM]):  # for the caller's own graph
            return work.run(addresses)
        placement = placements(guesses.changes if may_wait else 0, *addresses.values())
        if placement.graph is None:
            placement.runs += 1
            if placement.runs <= PLAIN_RUNS:
                return work.run(addresses)
            placement.graph = _captured(work.run, addresses)
        placement.graph.launch()

    return Work(run, work.needs | Needs.OWN_LAUNCH, work.operations)


def _fits_a_graph(work: Work) -> bool:
    return work.needs in Needs.GUESS


def in_graphs(works: Sequence[Work], guesses: Guesses) -> Work:
    """`works` in turn, with a graph for each run that can have one."""
    runs = [(fits, in_turn(list(run))) for fits, run in itertools.groupby(works, _fits_a_graph)]
    return in_turn(
        [_replayed(x, guesses) if fits and x.operations >= FEWEST_OPERATIONS else x for fits, x in runs]
    )


def repeated(body: Sequence[Work], count: int, guesses: Guesses) -> list[Work]:
    """`body` so many times: as one graph of several turns that is launched over and over, and a rest."""
    turns = (
        max(UNROLLED_OPERATIONS // max(in_turn(body).operations, 1), 1)
        if all(map(_fits_a_graph, body))
        else 1
    )
    if count <= turns:
        return [*body] * count
    block, (blocks, rest) = in_graphs([*body] * turns, guesses), divmod(count, turns)

    def run(addresses: Addresses) -> None:
        for _ in range(blocks):
            block.run(addresses)

    return [Work(run, block.needs | Needs.OWN_LAUNCH, blocks * block.operations), *[*body] * rest]
