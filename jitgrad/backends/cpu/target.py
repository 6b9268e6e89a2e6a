"""The CPU's budgets, and how it spreads a nest over vector lanes and chunks."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass

from jitgrad.backends.cpu.machine import Machine
from jitgrad.schedule.target import Demand, Mapping, Target, ceil_div, power_of_two_above, power_of_two_below

CHUNK_WORK = 400_000  # about ten microseconds
MOST_CHUNKS = 64
PARTIAL_BYTES = 32 << 20
TILED_WIDTH = 256  # a tile of rows this wide stays in the first-level cache
FIRST_LEVEL_BYTES = 32 << 10
_LONG_STEP, _CROWDED_STEP = 100, 300  # for one row of a loop
_WAKING = 2  # chunks' work, for a share of a loop
_SKIPPING = 400  # ten times the work of passing over another share's step


@dataclass(frozen=True)
class CpuTarget(Target):
    vector_bytes: int
    vectors_per_step: int  # two hide latency, where there are registers enough
    cores: int  # that the machine has, however many of them this process uses

    def spread(self, demand: Demand) -> Mapping:
        extent = demand.width or demand.rows
        lanes = min(self.vector_bytes // max(demand.itemsize, 4), power_of_two_above(extent))
        # Across rows, a second vector loses beside many accumulators, or tables that miss the cache.
        is_light = demand.private_bytes <= 256 and demand.table_bytes <= 2 * FIRST_LEVEL_BYTES
        # Nor is there room for one in a long step of a loop, such as an adjoint that holds all of its step.
        is_light &= demand.repeats == 1 or demand.work <= _CROWDED_STEP * demand.rows
        if (demand.width or is_light) and (extent >= 16 * lanes or extent % (2 * lanes) == 0):
            lanes *= self.vectors_per_step
        tiled = demand.width and demand.width <= TILED_WIDTH and demand.row_work and demand.rows >= lanes
        tile = lanes if tiled else 1

        wanted = min(power_of_two_below(demand.work * demand.repeats / CHUNK_WORK), MOST_CHUNKS)
        workers = min(wanted, ceil_div(demand.rows, tile if demand.width else lanes))
        if demand.repeats > 1:
            # A step waits for the one before it, so a worker needs several to overlap, unless each is long.
            # But along a longer run, a core's prefetcher takes the lines that another is writing.
            overlapping = (2 if is_light else 4) if demand.work > _LONG_STEP * demand.rows else 8
            workers = min(workers, max(2, demand.rows // (overlapping * lanes)))
        if demand.partial_bytes:
            break_even = demand.work * workers / self.memory_cost(demand.partial_bytes * workers)
            affordable = max(break_even / 32, min(break_even, self.cores))
            workers = min(workers, power_of_two_below(min(affordable, PARTIAL_BYTES / demand.partial_bytes)))
        efficiency = min(1, workers / min(wanted, self.cores))
        efficiency /= 1 + math.sqrt(demand.private_bytes * lanes // FIRST_LEVEL_BYTES)
        return Mapping(lanes, lanes, tile, workers, 1, efficiency)

    def shares(self, steps: int, work: float) -> int:
        worthwhile = power_of_two_below(steps * work / CHUNK_WORK / _WAKING)
        return int(min(steps, worthwhile, MOST_CHUNKS, max(work // _SKIPPING, 1)))


def cpu_target(machine: Machine) -> CpuTarget:
    cores = min(os.cpu_count() or 1, 16)
    return CpuTarget(
        cache_bytes=1 << 20,
        byte_cost=4,
        nest_cost=500,
        row_bytes=1 << 20,
        private_bytes=64 << 10,
        unmasked_cost=30 if machine.has("avx512f") else 400,
        accumulator_bytes=8 << 20,
        table_bytes=math.inf,
        large_scatter=None,
        private_lanes=False,
        has_barrier=False,
        fused_product=1 << 12,
        strip_bytes=max(cores, 2) * (512 << 10),  # a few strips fit the second-level caches
        reads_windows=True,
        expands_routines=False,
        vector_bytes=machine.vector_bytes,
        vectors_per_step=2 if machine.has("avx512f") or machine.has("neon") else 1,
        cores=cores,
    )
