"""A GPU's budgets, and how it spreads a nest over threads.

A team of threads takes each row: one thread when lanes run across rows, and up to a block when they run
along them. Each thread holds a few neighbouring lanes, so that it reads 16 bytes at once.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from jitgrad.backends.cuda.device import Limits
from jitgrad.backends.cuda.segments import SEGMENTED
from jitgrad.backends.cuda.tiles import tile_for
from jitgrad.ir.extents import most, typical
from jitgrad.ir.lengths import STRETCH
from jitgrad.ir.node import DType, Shape
from jitgrad.schedule.target import Demand, Mapping, Target, ceil_div, power_of_two_above, power_of_two_below

WARP, BLOCK, LARGEST_BLOCK = 32, 256, 1024
SMALL_WORK = 100_000  # such a nest takes one block, and shares its launch with the next
SMALL_ROWS = 8192  # unless it has more rows than this: their loads would wait for each other
LOCAL_BYTES = 192  # of a thread's registers, what locals may take
LANES_PER_THREAD = 8  # over all the steps of a lane loop
LIGHT_ROW = 700  # a thread takes several rows only if each is no more work than this
BUSY_THREADS = 1024  # on a multiprocessor, to hide the latency of memory
WAVES, LONG_WALK = 3, 32  # teams also grow until the last wave matters little, while a row is this many steps
CROSSING_TEAM = 4
BLOCKS_PER_MULTIPROCESSOR = (24, 12, 8, 4, 2, 1)  # whole numbers of waves, for most occupancies


@dataclass(frozen=True)
class CudaTarget(Target):
    card: Limits
    largest_block: int = LARGEST_BLOCK

    @property
    def multiprocessors(self) -> int:
        return self.card.multiprocessors

    def takes_epilogue(self, shape: Shape, depth: int, dtype: DType) -> bool:
        return tile_for(shape, depth, dtype, self.card) is not None

    def inside_loop(self) -> CudaTarget:
        room = self.row_bytes * BLOCK // self.largest_block
        return replace(self, largest_block=BLOCK, row_bytes=room, accumulator_bytes=room)

    def spread(self, demand: Demand) -> Mapping:
        small, threads = demand.work * demand.repeats <= SMALL_WORK and demand.rows <= SMALL_ROWS, BLOCK
        busy = threads if small else self.multiprocessors * BUSY_THREADS
        widest = min(16 // demand.itemsize, 4)
        if demand.width is None:
            light = demand.work <= LIGHT_ROW * demand.rows and demand.private_bytes * widest <= LOCAL_BYTES
            team, vector = 1, widest if light and demand.rows >= busy * widest and demand.repeats == 1 else 1
        else:
            team, vector = _team(demand, demand.width, widest, busy)
            team = min(team, threads if small or demand.table_bytes else self.largest_block)
            threads = max(threads, team)

        rows_at_once = threads // team * (1 if demand.width else vector)
        workers = 1 if small else min(ceil_div(demand.rows, rows_at_once), self._most_blocks(demand))
        running = min(ceil_div(demand.rows * threads, rows_at_once), workers * threads)
        held = demand.private_bytes + demand.lane_bytes / team
        occupancy = min(1, 2 * running / (self.multiprocessors * BUSY_THREADS))
        efficiency = occupancy / max(1, held / LOCAL_BYTES) ** 2
        return Mapping(team * vector, vector, 1, workers, threads, efficiency)

    def thread_for_each(self, rows: int) -> Mapping:
        """In blocks that are small enough to reach all the multiprocessors."""
        threads = min(max(power_of_two_above(typical(rows) / self.multiprocessors), WARP), BLOCK // 2)
        enough = most(rows) if most(rows) <= STRETCH**2 * typical(rows) else int(rows)
        return Mapping(1, 1, 1, ceil_div(enough, threads), threads, 1)

    def _most_blocks(self, demand: Demand) -> int:
        """As many as leave the partial results a small part of the work."""
        for count in BLOCKS_PER_MULTIPROCESSOR:
            partial_bytes = count * self.multiprocessors * demand.partial_bytes
            if partial_bytes * (1500 if count > 8 else 300) <= demand.work:
                break
        return count * self.multiprocessors


def _team(demand: Demand, width: int, widest: int, busy: int) -> tuple[int, int]:
    """How many threads share a row, and how many neighbouring lanes each has."""
    if demand.crosses and not demand.lane_bytes:
        # Small teams put neighbouring rows in one warp, where they share what it fetches of a column.
        return max(power_of_two_above(min(busy / 2 / demand.rows, width)), CROSSING_TEAM), 1
    each = LANES_PER_THREAD
    if demand.lane_bytes:
        room = max(LOCAL_BYTES - demand.private_bytes, LOCAL_BYTES // 2)
        each = min(each, power_of_two_below(room * width / demand.lane_bytes))
    team = power_of_two_above(width / each)
    if not demand.lane_bytes:
        team = min(team, WARP)
    vector = min(widest, each) if width % widest == 0 else 1  # or rows would not be aligned
    while demand.rows * team < busy and team * vector < width:
        team *= 2
    while demand.rows * team < WAVES * busy and team < BLOCK and team * vector * LONG_WALK < width:
        team *= 2
    return max(team, 2), vector


def cuda_target(limits: Limits) -> CudaTarget:
    return CudaTarget(
        cache_bytes=limits.l2_cache // 4,
        byte_cost=10,
        nest_cost=50_000_000,
        row_bytes=128 << 10,
        private_bytes=1 << 10,
        unmasked_cost=400,
        accumulator_bytes=128 << 10,
        table_bytes=min(24 << 10, (limits.shared_per_block - (16 << 10)) // (BLOCK // WARP)),
        large_scatter=SEGMENTED,
        private_lanes=True,
        has_barrier=True,
        fused_product=1 << 15,
        strip_bytes=256 << 20,
        reads_windows=False,
        expands_routines=True,
        card=limits,
    )
