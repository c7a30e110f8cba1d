"""The fused stencil kernel: several steps of a cell's update per trip through GPU memory.

A vector of 128 cells along x is one register in each of a block's threads. The block streams
along z, with each fused step one plane behind the last, so y and z neighbours are in
registers and only x neighbours pass through shared memory. Halo rows and planes are read at
mirrored (or wrapped) indices, which is exactly the edge condition for every fused step.
"""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dynax.stencil import _mosaic as gpu
from dynax.stencil._lanewise import LANES, Lanes, Machine
from dynax.stencil._mosaic import Index
from dynax.stencil._rows import Rows
from dynax.stencil._sweep import Cell, Sweep

Plane = dict[tuple[int, int], Sequence[Lanes]]
"""The fields at each (row, vector) of a block's part of one plane."""

GUARD = 4  # shared memory on both sides, for the neighbours of the outermost lanes


def launch(
    sweep: Sweep,
    scalars: Float[Array, "#members scalars"],
    state: Float[Array, "members packed"],
    *sources: Float[Array, "#members _"],
) -> list[Array]:
    """The kept states, then (if there are sums) each block's part of them for each lane."""
    blocks = len(state) * math.prod(sweep.tiling.blocks(sweep.layout))
    outputs = [state.shape] * len(sweep.kept_steps)
    if sweep.sums:
        outputs.append((blocks, len(sweep.sums), LANES))
    shared = len(_exchanged_rows(sweep)) * sweep.layout.width + 2 * GUARD

    def fused_stencil(scalars: Any, state: Any, *refs: Any) -> None:
        inputs, outputs, exchange = refs[: len(sources)], refs[len(sources) : -1], refs[-1]
        _Block(sweep, scalars, state, inputs, outputs, exchange).run()

    run = gpu.kernel(
        fused_stencil, outputs, blocks=blocks, shared=shared, interpret=sweep.interpret
    )
    return list(run(scalars, state, *sources))


@functools.lru_cache(maxsize=8)
def _exchanged_rows(sweep: Sweep) -> dict[tuple[int, int, int, int], int]:
    """The place in shared memory of each (step, dz, row, field) whose x neighbours are read."""
    spans, (_, reach_y) = sweep.spans, sweep.reach
    rows = {
        (step, dz, row + reach_y + dy, field)
        for step in range(sweep.tiling.depth)
        for dz, dy, dx in sweep.offsets.values()
        if dx
        for row in range(spans[step + 1])
        for field in range(sweep.diffusing)
    }
    return {key: GUARD + slot * sweep.layout.width for slot, key in enumerate(sorted(rows))}


def _divmod(index: Any, size: int) -> tuple[Any, Any]:
    return jax.lax.div(index, jnp.int32(size)), jax.lax.rem(index, jnp.int32(size))


def _choose(condition: Any, yes: Index, no: Index) -> Any:
    return jax.lax.select(condition, jnp.int32(yes), jnp.int32(no))


class _Block:
    """The work of one block, written out as it is traced."""

    def __init__(
        self,
        sweep: Sweep,
        scalars: Any,
        state: Any,
        sources: Sequence[Any],
        outputs: Sequence[Any],
        exchange: Any,
    ) -> None:
        self.sweep, self.exchange = sweep, exchange
        self.machine = Machine(gpu.place, jnp.reciprocal if sweep.interpret else gpu.reciprocal)
        layout, tiling = sweep.layout, sweep.tiling
        self.nz, self.ny = tiling.extent(layout.grid)

        self.index = jax.lax.axis_index("block")
        z_blocks, y_blocks, tiles = tiling.blocks(layout)
        rest, tile = _divmod(self.index, tiles)
        rest, y_block = _divmod(rest, y_blocks)
        member, z_block = _divmod(rest, z_blocks)
        self.z0, self.y0 = z_block * tiling.planes, y_block * tiling.rows
        self.columns = _Columns(layout, tile if tiles > 1 else jnp.int32(0))

        def own(ref: Any) -> Any:
            return ref.at[member if ref.shape[0] > 1 else 0]

        self.state, self.sources = own(state), [own(source) for source in sources]
        self.targets = dict(zip(sweep.kept_steps, map(own, outputs), strict=False))
        self.sums = outputs[-1]
        self.scalars = [jnp.full(LANES, own(scalars)[k]) for k in range(scalars.shape[1])]
        first_row = self.y0 - tiling.depth * sweep.reach[1]
        self.ys = [self._fold(first_row + row, self.ny) for row in range(sweep.spans[0])]

    def run(self) -> None:
        sweep, depth = self.sweep, self.sweep.tiling.depth
        zero = gpu.place(jnp.zeros(LANES, jnp.float32))
        sums = dict.fromkeys(sweep.sums, zero)
        first = self.z0 - depth * sweep.reach[0]
        plane = self._load_state(first)
        if sweep.tiling.streams:

            def stream(i: Any, carry: Any) -> Any:
                plane, older, sums = carry
                # Loaded a turn early, so that memory is busy while this plane is computed.
                upcoming = self._load_state(first + i + 1)
                return upcoming, *self._advance(first + i, plane, older, sums)

            def blank(step: int, fields: int) -> Plane:
                return {cell: [zero] * fields for cell in self._cells(sweep.spans[step])}

            older = [[blank(n, sweep.diffusing), blank(n, sweep.fields)] for n in range(depth)]
            turns = jnp.int32(sweep.tiling.planes + 2 * depth)
            *_, sums = jax.lax.fori_loop(jnp.int32(0), turns, stream, (plane, older, sums))
        else:
            _, sums = self._advance(first, plane, [[]] * depth, sums)
        for slot, name in enumerate(sweep.sums):
            self.sums[self.index, slot] = sums[name]

    def _advance(
        self, z: Any, plane: Plane, older: list[list[Plane]], sums: Mapping[int, Lanes]
    ) -> tuple[list[list[Plane]], dict[int, Lanes]]:
        """Feed plane `z` through every step, each of which remembers its last two planes."""
        sweep, sums, remembered = self.sweep, dict(sums), []
        reach_z, reach_y = sweep.reach
        for step in range(sweep.tiling.depth):
            window = dict(zip(range(-reach_z, reach_z + 1), [*older[step], plane], strict=True))
            if reach_z:
                behind = {cell: fields[: sweep.diffusing] for cell, fields in window[0].items()}
                remembered.append([behind, plane])
            z = z - reach_z
            halo = reach_y * (sweep.tiling.depth - step - 1)
            cells = self._cells(sweep.spans[step + 1])
            reads = [(self.sources[source], field) for source, field in sweep.reads[step]]
            extras = self._load_plane(reads, z, self.ys[reach_y * (step + 1) :], cells)
            self._share(step, window)

            plane, parts = {}, defaultdict(list)
            for row, vector in cells:
                taps = [
                    {
                        name: self._tap(step, window, field, row + reach_y, vector, offset)
                        for name, offset in sweep.offsets.items()
                    }
                    for field in range(sweep.diffusing)
                ]
                cell = Cell(window[0][row + reach_y, vector], taps, extras[row, vector])
                plane[row, vector], found = sweep.update(step, cell, self.scalars, self.machine)
                if 0 <= row - halo < sweep.tiling.rows:
                    parts[row - halo].append((vector, plane[row, vector], found))
            self._keep(step, z, parts, sums)
        return remembered, sums

    def _keep(self, step: int, z: Any, rows: Mapping[int, list], sums: dict[int, Lanes]) -> None:
        """Store and sum the cells that this block owns."""
        planes, count = self.sweep.tiling.planes, self.sweep.tiling.rows
        owns_plane = (z >= self.z0) & (z < jnp.minimum(self.z0 + planes, self.nz))
        always_inside = (self.ny - 1) % count + 1

        def store(rows_to_store: Sequence[int]) -> None:
            for row in rows_to_store:
                start = self._row_start(z, self.y0 + row) + self.columns.start
                for vector, fields, _ in rows[row]:
                    for field, value in enumerate(fields):
                        gpu.store(self.targets[step], start + self._offset(field, vector), value)

        groups = [(range(always_inside), owns_plane)]
        groups += [([r], owns_plane & (self.y0 + r < self.ny)) for r in range(always_inside, count)]
        for group, owned in groups:
            if step in self.targets:
                gpu.when(owned, functools.partial(store, group))
            totals = defaultdict(list)
            for vector, _, found in (part for row in group for part in rows[row]):
                for name, value in found.items():
                    totals[vector, name].append(value)
            for (vector, name), values in totals.items():
                total = functools.reduce(jnp.add, values)
                mask = self.columns.owned(vector, owned)
                sums[name] = jnp.where(mask, sums[name] + total, sums[name])

    def _share(self, step: int, window: Mapping[int, Plane]) -> None:
        # Each step has its own shared memory, so the barriers of the others keep this turn's
        # writes behind the last turn's reads. A lone step needs a barrier of its own for that.
        if self.sweep.tiling.depth == 1:
            gpu.barrier()
        for (its_step, dz, row, field), start in _exchanged_rows(self.sweep).items():
            if its_step == step:
                for vector in range(self.sweep.layout.vectors):
                    gpu.store(self.exchange, start + vector * LANES, window[dz][row, vector][field])
        gpu.barrier()

    def _tap(
        self,
        step: int,
        window: Mapping[int, Plane],
        field: int,
        row: int,
        vector: int,
        offset: tuple[int, int, int],
    ) -> Lanes:
        dz, dy, dx = offset
        value = window[dz][row + dy, vector][field]
        if not dx:
            return value
        start = _exchanged_rows(self.sweep)[step, dz, row + dy, field]
        neighbour = gpu.load(self.exchange, start + vector * LANES + dx)
        edge = None if self.sweep.periodic else self.columns.edge(vector, dx)
        return neighbour if edge is None else jnp.where(edge, value, neighbour)

    def _cells(self, rows: int) -> list[tuple[int, int]]:
        return [(row, vector) for row in range(rows) for vector in range(self.sweep.layout.vectors)]

    def _load_state(self, z: Any) -> Plane:
        reads = [(self.state, field) for field in range(self.sweep.fields)]
        return self._load_plane(reads, z, self.ys, self._cells(self.sweep.spans[0]))

    def _load_plane(
        self, reads: Sequence[tuple[Any, int]], z: Any, ys: Sequence[Any], cells: Sequence[tuple]
    ) -> Plane:
        z = self._fold(z, self.nz)
        starts = [self._row_start(z, y) for y in ys]

        def load(ref: Any, field: int, row: int, vector: int) -> Lanes:
            start = starts[row] + self._offset(field, vector)
            return self.columns.gather(lambda column: gpu.load(ref, start + column), vector)

        return {cell: [load(ref, field, *cell) for ref, field in reads] for cell in cells}

    def _row_start(self, z: Any, y: Any) -> Any:
        layout = self.sweep.layout
        return (z * self.ny + y) * (layout.tiles * layout.width)

    def _offset(self, field: int, vector: int) -> int:
        layout = self.sweep.layout
        return layout.margin + field * layout.field_length + vector * LANES

    def _fold(self, index: Any, size: int) -> Any:
        """The row or plane that stands at an index beyond the grid's edge."""
        if size == 1:
            return jnp.int32(0)
        period = size if self.sweep.periodic else 2 * size
        lowest = -2 * self.sweep.tiling.depth  # the last step, while the pipeline fills
        _, index = _divmod(index - lowest // period * period, period)
        return index if self.sweep.periodic else jnp.minimum(index, period - 1 - index)


@dataclasses.dataclass
class _Columns:
    """What the lanes of one tile stand for."""

    layout: Rows
    tile: Int[Array, ""]

    def __post_init__(self) -> None:
        layout, tile = self.layout, self.tile
        is_first, is_last = tile == 0, tile == layout.tiles - 1
        self.lane = gpu.lane_numbers()
        self.start = tile * layout.width
        count = _choose(is_last, layout.last_owned, layout.owned)
        self.end = layout.ghosts + count
        # Where to load from, so that a neighbour's outermost columns land on our ghosts.
        self.left = _choose(
            is_first,
            (layout.tiles - 1) * layout.width + layout.last_owned,
            self.start - layout.width + layout.owned,
        )
        self.right = _choose(is_last, 0, self.start + layout.width) - count
        self.edges = {
            -1: _choose(is_first, layout.ghosts, -1),
            1: _choose(is_last, self.end - 1, -1),
        }

    def _columns(self, vector: int) -> Int[Array, " lanes"]:
        return self.lane + vector * LANES

    def gather(self, load: Callable[[Any], Lanes], vector: int) -> Lanes:
        """A vector of the tile, with its ghosts filled."""
        layout, columns = self.layout, self._columns(vector)
        value = load(self.start)
        if not layout.ghosts:
            return value
        if vector == 0:
            value = jnp.where(columns < layout.ghosts, load(self.left), value)
        first, last = layout.ghosts + layout.last_owned, 2 * layout.ghosts + layout.owned - 1
        if first // LANES <= vector <= last // LANES:
            value = jnp.where(columns >= self.end, load(self.right), value)
        return value

    def edge(self, vector: int, side: int) -> Array | None:
        """The lane at the grid's edge on this side, or None if this vector never has it."""
        column = self.layout.ghosts + (self.layout.last_owned - 1 if side > 0 else 0)
        return self._columns(vector) == self.edges[side] if column // LANES == vector else None

    def owned(self, vector: int, condition: Any) -> Array:
        """The lanes that hold the tile's own columns, or none unless `condition`."""
        columns = self._columns(vector)
        return (columns >= self.layout.ghosts) & (columns < _choose(condition, self.end, 0))
