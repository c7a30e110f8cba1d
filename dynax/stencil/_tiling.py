"""Choose how many steps the kernel fuses and how much of the grid each block takes."""

import dataclasses
import itertools
import math

from dynax.stencil._rows import GHOSTS, Rows

# A rough model of an H100. It has only to rank tilings.
MULTIPROCESSORS = 132
REGISTERS_PER_LANE = 512  # shared by the blocks on one multiprocessor
MOST_REGISTERS = 240
BYTES_PER_CYCLE = 1600
CACHE_BYTES = 30e6
LAUNCH_CYCLES = 4000
MEMORY_LATENCY = 900
LONGEST_BODY = 8000  # instructions; more overflows the instruction cache


@dataclasses.dataclass(frozen=True)
class Work:
    """What one step of one cell costs."""

    fields: int
    diffusing: int
    operations: int
    reads: int = 0
    """Values loaded at each step: maps and stored states."""
    stored_reads: int = 0
    """Those of them that differ from step to step."""
    scalars: int = 0
    """Registers that constants and sums hold throughout."""
    keeps_every_step: bool = False


@dataclasses.dataclass(frozen=True)
class Tiling:
    """A block advances `rows` rows by `depth` steps, streaming through `planes` planes.

    The grid is seen as (z, y, x). A 2D grid is either streamed along its first axis, which
    repeats little work, or held as rows, which suits a grid too small to fill the GPU.
    """

    depth: int
    rows: int
    planes: int
    streams: bool

    def extent(self, grid: tuple[int, ...]) -> tuple[int, int]:
        """The number of planes, and of rows in each."""
        outer = list(grid[:-1])
        planes = outer.pop(0) if self.streams else 1
        return planes, outer[0] if outer else 1

    def reach(self, grid: tuple[int, ...]) -> tuple[int, int]:
        """How far one step looks along z and along y."""
        return int(self.streams), int(len(grid) - self.streams > 1)

    def spans(self, grid: tuple[int, ...]) -> list[int]:
        """The rows that are needed before each step, and after the last."""
        return [self.rows + 2 * self.reach(grid)[1] * n for n in range(self.depth, -1, -1)]

    def blocks(self, layout: Rows) -> tuple[int, int, int]:
        planes, rows = self.extent(layout.grid)
        return math.ceil(planes / self.planes), math.ceil(rows / self.rows), layout.tiles


def deepest(layout: Rows) -> int:
    return layout.ghosts or GHOSTS[len(layout.grid)]


def candidates(layout: Rows, depth: int) -> list[Tiling]:
    ndim, tilings = len(layout.grid), []
    for streams in {1: [False], 2: [True, False], 3: [True]}[ndim]:
        planes, rows = Tiling(depth, 1, 1, streams).extent(layout.grid)
        row_counts = {min(rows, count) for count in (1, 2, 3, 4, 6, 8, 10, 12)}
        plane_counts = {math.ceil(planes / n) for n in (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128)}
        sizes = itertools.product(sorted(row_counts), sorted(plane_counts))
        tilings += [Tiling(depth, rows, planes, streams) for rows, planes in sizes]
    return tilings


def registers(tiling: Tiling, layout: Rows, work: Work) -> int:
    """An estimate of the registers per lane, fitted to what the CUDA assembler reports."""
    spans = tiling.spans(layout.grid)
    held = spans[0] * work.fields + spans[1] * work.reads
    if tiling.streams:
        held += (spans[0] + sum(spans[:-1])) * work.fields + sum(spans[1:]) * work.diffusing
    return 36 + work.operations // 4 + work.scalars + round(1.15 * held * layout.vectors)


def cycles_per_step(tiling: Tiling, layout: Rows, work: Work, members: int) -> float:
    spans, needed = tiling.spans(layout.grid), registers(tiling, layout, work)
    per_cell = work.operations + 4 * work.diffusing + 2 * work.reads
    body = layout.vectors * (sum(spans[1:]) * per_cell + 2 * (spans[0] + spans[-1]) * work.fields)
    iterations = tiling.planes + 2 * tiling.depth * tiling.streams
    blocks = members * math.prod(tiling.blocks(layout))
    each = math.ceil(blocks / MULTIPROCESSORS)
    together = min(each, max(1, REGISTERS_PER_LANE // needed))
    waits = MEMORY_LATENCY * (1 + tiling.depth * (work.stored_reads > 0))
    # A lone warp issues every other cycle at best, and stalls on its loads.
    iteration = max(together * body, 1.5 * body + waits / (1 + tiling.streams))
    computing = math.ceil(each / together) * iterations * iteration

    written = work.fields * (tiling.depth if work.keeps_every_step else 1)
    read = work.fields + work.reads + work.stored_reads * (tiling.depth - 1)
    # Rows shared with the next block mostly come from the cache; shared planes do not.
    read *= iterations / tiling.planes * (1 + 0.25 * (spans[0] / spans[-1] - 1))
    size = 4 * members * layout.field_length
    speed = BYTES_PER_CYCLE * (2 if 2 * size * work.fields < CACHE_BYTES else 1)
    moving = size * (read + written) / speed

    excess = max(1, needed / MOST_REGISTERS, body / LONGEST_BODY)
    return (LAUNCH_CYCLES + math.hypot(computing, moving)) * excess**8 / tiling.depth


def plan_launches(layout: Rows, work: Work, members: int, steps: int) -> list[Tiling]:
    """Launches that take `steps` steps in all, with at most two different kernels."""

    def cost(tiling: Tiling) -> float:
        return cycles_per_step(tiling, layout, work, members)

    depths = range(1, min(steps, deepest(layout)) + 1)
    best = {depth: min(candidates(layout, depth), key=cost) for depth in depths}

    def plan(depth: int) -> list[Tiling]:
        count = math.ceil(steps / depth)
        return [best[steps // count + (launch < steps % count)] for launch in range(count)]

    return min(map(plan, depths), key=lambda plan: sum(cost(t) * t.depth for t in plan))
