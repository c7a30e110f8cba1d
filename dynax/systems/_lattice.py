"""A damped mass-spring lattice of unit cells with a fixed rim, by Verlet steps.

Arrays are flattened row by row, and a cell is stored at its first corner, so that a neighbour is
a plain slice. Dummy cells end each row and fill the last block; they join only fixed nodes.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dynax.core import Parameter
from dynax.systems._one_pass import in_one_pass

Cells = Float[Array, "rows columns"]
Nodes = Float[Array, "2 rows+1 columns+1"]
Flat = Float[Array, "..."]
Vector = Sequence[Flat]

CORNERS = ((0, 0), (0, 1), (1, 1), (1, 0))
"""In order around a cell. Side i runs from corner i to the next."""
BLOCK = 256
"""Cells come in blocks, for threads to share out: a loop that XLA splits is not vectorised."""


class Springs(NamedTuple):
    """Each cell's springs. Axial pair 0 joins its centre to sides 0 and 2, pair 1 to the others."""

    top_stiffness: Flat
    left_stiffness: Flat
    axial_stiffness: Sequence[Flat]
    eta: Flat | None
    """The weight of corner i in the point where side i is held. None is a faster ½."""


class Motion(NamedTuple):
    """The nodes from the first free one to the last."""

    displacement: Vector
    stride: Vector
    """The change over the last step."""


def flatten_cells(values: Array) -> Array:
    """Lay out one value per cell. A scalar stays one."""
    if not values.ndim:
        return values
    flat = jnp.pad(values, ((0, 0), (0, 1)), mode="edge").ravel()
    return jnp.pad(flat, (0, -len(flat) % BLOCK), mode="edge").reshape(-1, BLOCK)


def edge_stiffnesses(stiffness: Cells) -> tuple[Flat, Flat]:
    """Of each cell's top and left edges: the mean of the two cells that share it."""
    above, beside = (jnp.roll(stiffness, 1, axis) for axis in (0, 1))
    return flatten_cells((stiffness + above) / 2), flatten_cells((stiffness + beside) / 2)


def area_change(displacement: Nodes) -> Cells:
    """Half the cross product of each cell's diagonals, (1, 1) + a and (1, −1) + b, less one."""
    a = displacement[:, 1:, 1:] - displacement[:, :-1, :-1]
    b = displacement[:, 1:, :-1] - displacement[:, :-1, 1:]
    return (a[0] + a[1] + b[0] - b[1] + a[1] * b[0] - a[0] * b[1]) / 2


class Lattice:
    """Advances a grid of `nodes` by steps of `dt`."""

    def __init__(
        self,
        nodes: Sequence[int],
        springs: Springs,
        mass: Parameter,
        damping: Parameter,
        dt: Parameter,
    ) -> None:
        self.nodes, self.springs, self.dt = nodes, springs, dt
        self.offsets = [i * nodes[1] + j for i, j in CORNERS]
        self.margin = max(self.offsets)
        drag = damping * dt / (2 * mass)
        self.retention = (1 - drag) / (1 + drag)
        self.mobility = self._free_part(jnp.full(nodes, dt**2 / (mass * (1 + drag))))

    def enter(self, displacement: Nodes, velocity: Nodes) -> Motion:
        return Motion(*(list(map(self._free_part, x)) for x in (displacement, self.dt * velocity)))

    def leave(self, motion: Motion) -> tuple[Nodes, Nodes]:
        displacement, stride = (
            jnp.stack([jnp.pad(x, self.margin).reshape(self.nodes) for x in vector])
            for vector in motion
        )
        return displacement, stride / self.dt

    def advance(self, motion: Motion, axial_lengths: Sequence[Flat], steps: int) -> Motion:
        """Take steps with these rest lengths of the two axial pairs."""
        free, margin, cells = len(self.mobility), self.margin, self.springs.top_stiffness.size

        def sum_at_nodes(forces: Sequence[Flat]) -> Flat:
            a, b, c, d = (
                force.ravel()[margin - offset :][:free]
                for force, offset in zip(forces, self.offsets, strict=True)
            )
            return (a + b) + (c + d)

        def step(_: int, carry: tuple[Motion, Vector]) -> tuple[Motion, Vector]:
            (displacement, stride), padded = carry
            # A copy into a kept buffer is fast, where a `pad` would stop the forces vectorising.
            copy_in = functools.partial(jax.lax.dynamic_update_slice, start_indices=(margin,))
            padded = list(map(copy_in, padded, displacement, strict=True))
            corners = [[x[o:][:cells].reshape(-1, BLOCK) for o in self.offsets] for x in padded]
            forces = in_one_pass(_corner_forces, corners, self.springs, axial_lengths)
            stride = [
                self.retention * last + self.mobility * sum_at_nodes(force)
                for last, force in zip(stride, forces, strict=True)
            ]
            return Motion(list(map(jnp.add, displacement, stride, strict=True)), stride), padded

        padded = [jnp.zeros_like(x, shape=cells + margin) for x in motion.displacement]
        return jax.lax.fori_loop(0, steps, step, (motion, padded))[0]

    def _free_part(self, values: Float[Array, "rows+1 columns+1"]) -> Flat:
        return jnp.pad(values[1:-1, 1:-1], 1).ravel()[self.margin : -self.margin]


def _corner_forces(
    displacements: Sequence[Sequence[Flat]], springs: Springs, axial_lengths: Sequence[Flat]
) -> list[list[Flat]]:
    """What a cell's springs exert on its corners. Both go by component, then by corner."""
    # Measured from the first corner, positions are as precise far from the origin as near it.
    points = [
        [x - xs[0] + corner[axis] for x, corner in zip(xs[1:], CORNERS[1:], strict=True)]
        for axis, xs in enumerate(displacements)
    ]
    top = _pull([p[0] for p in points], springs.top_stiffness, 1.0)
    left = _pull([p[2] for p in points], springs.left_stiffness, 1.0)
    eta = 0.5 if springs.eta is None else springs.eta

    def axial(side: int) -> Vector:
        spans = []
        for p in points:
            start, end = (0.0, *p, 0.0)[side : side + 2]
            spans.append(end - (p[0] + p[1] + p[2]) / 4 + eta * (start - end))
        return _pull(spans, springs.axial_stiffness[side % 2], axial_lengths[side % 2])

    pulls = [axial(0), axial(1)]
    pulls += [[-f for f in pull] for pull in pulls] if springs.eta is None else [axial(2), axial(3)]
    forces = []
    for f, on_top, on_left in zip(zip(*pulls, strict=True), top, left, strict=True):
        shares = [f[i - 1] + eta * (f[i] - f[i - 1]) for i in range(4)]
        forces.append(
            [shares[0] - (on_top + on_left), shares[1] + on_top, shares[2], shares[3] + on_left]
        )
    return forces


def _pull(span: Vector, stiffness: Flat, rest_length: Flat | float) -> Vector:
    """Hooke's force on the far end of a spring."""
    factor = stiffness * (jnp.sqrt(rest_length**2 / (span[0] ** 2 + span[1] ** 2)) - 1)
    return [factor * component for component in span]
