"""The fused kernel of a spectral method: a ring stays in one block's registers for all its steps.

The transforms are radix-2 butterflies in place, so modes lie in bit-reversed order and are never
sorted. A ring shorter than a vector is repeated along it.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dynax.stencil import _mosaic as gpu
from dynax.stencil._fourier import FourierPair, Stepping, quarter_turns
from dynax.stencil._lanewise import LANES, Lanes

Vectors = Any
"""NumPy objects, each a vector of lanes, so that arithmetic written for arrays applies to them.

Values and modes are (2, vectors): real parts, then imaginary ones. Rounding seeds the imaginary
part of a real ring, and an unstable equation makes that grow. So it is treated as a ring of its
own, which the same equation bounds, and is dropped at the end.
"""

GUARD = LANES // 2  # shared memory on both sides, for the partners that lanes do not use


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def advance_ring(
    stepping: Stepping,
    steps: int,
    interpret: bool,
    values: Float[Array, " points"],
    source: Float[Array, " points"],
    weights: Float[Array, "weights modes"],
) -> Float[Array, " points"]:
    points = len(values)
    width = max(points, LANES)
    spans = [points >> stage for stage in range(1, points.bit_length())]
    place = np.arange(width) % points
    mode = sum((place // span % 2) << stage for stage, span in enumerate(spans))
    folded = np.minimum(mode, points - mode)
    turns = np.where(mode == folded, 1, -1) * quarter_turns(points).imag[folded]
    angles = np.array([np.pi * (place // span % 2) * (place % span) / span for span in spans])
    constants = np.array([turns, *np.cos(angles), *-np.sin(angles)], np.float32)

    def fused_ring(
        values: Any, source: Any, weights: Any, constants: Any, result: Any, exchange: Any
    ) -> None:
        def rows(ref: Any) -> Vectors:
            starts = range(0, ref.shape[0], LANES)
            return _objects([gpu.load(ref, start) for start in starts]).reshape(-1, width // LANES)

        def complex_ring(ref: Any) -> Vectors:
            return np.concatenate([rows(ref), _each(lambda x: gpu.place(0 * x), rows(ref))])

        turns, *twiddles = rows(constants)
        butterflies = _Butterflies(spans, np.stack(np.split(np.stack(twiddles), 2), 1), exchange)
        pair = FourierPair(
            butterflies.forward,
            lambda modes: butterflies.backward(modes) * (1 / points),
            lambda values: _times_i(butterflies.forward(values)) * turns,
        )
        step = stepping(pair, complex_ring(source), *rows(weights))

        def turn(_: Any, modes: list[Lanes]) -> list[Lanes]:
            modes = _listed(step(_objects(modes).reshape(2, -1)))
            gpu.barrier()
            return modes

        modes = _listed(pair.analyse(complex_ring(values)))
        gpu.barrier()
        modes = jax.lax.fori_loop(jnp.int32(0), jnp.int32(steps), turn, modes)
        for vector, lanes in enumerate(pair.synthesise(_objects(modes).reshape(2, -1))[0]):
            gpu.store(result, vector * LANES, lanes)

    launch = gpu.kernel(
        fused_ring, [(width,)], blocks=1, shared=4 * width + 2 * GUARD, interpret=interpret
    )
    values, source = (jnp.tile(ring, width // points) for ring in (values, source))
    return launch(values, source, weights[:, folded].ravel(), constants.ravel())[0][:points]


def _objects(lanes: list[Lanes]) -> Vectors:
    return np.fromiter(lanes, object, len(lanes))


def _listed(vectors: Vectors) -> list[Lanes]:
    return list(vectors.flat)


def _each(function: Callable[[Lanes], Lanes], vectors: Vectors) -> Vectors:
    return _objects([function(lanes) for lanes in vectors.flat]).reshape(vectors.shape)


def _times_i(z: Vectors) -> Vectors:
    return np.stack([-z[1], z[0]])


def _product(z: Vectors, real: Vectors, imaginary: Vectors) -> Vectors:
    return np.stack([z[0] * real - z[1] * imaginary, z[1] * real + z[0] * imaginary])


class _Butterflies:
    """Each stage pairs the points that are one span apart."""

    def __init__(self, spans: list[int], twiddles: Vectors, exchange: Any) -> None:
        self.exchange, self.halves = exchange, itertools.cycle(range(2))
        # Twiddles repeat along the ring, and copies would each take a register.
        vectors = np.arange(twiddles.shape[-1])
        self.stages = [
            (span, own[:, vectors % max(1, 2 * span // LANES)])
            for span, own in zip(spans, twiddles, strict=True)
        ]

    def forward(self, z: Vectors) -> Vectors:
        for span, (real, imaginary) in self.stages:
            z = self._twiddled(self._paired(z, span), span, real, imaginary)
        return z

    def backward(self, z: Vectors) -> Vectors:
        for span, (real, imaginary) in reversed(self.stages):
            z = self._paired(self._twiddled(z, span, real, -imaginary), span)
        return z

    def _twiddled(self, z: Vectors, span: int, real: Vectors, imaginary: Vectors) -> Vectors:
        if span == 1:
            return z
        turned = (np.arange(z.shape[1]) * LANES // span % 2 == 1) | (span < LANES)
        z = z.copy()
        z[:, turned] = _product(z[:, turned], real[turned], imaginary[turned])
        return z

    def _paired(self, z: Vectors, span: int) -> Vectors:
        """The sum of each pair in place of its first point, and the difference in its second."""
        if span >= LANES:
            first, second = np.moveaxis(z.reshape(2, -1, 2, span // LANES), 2, 0)
            return np.stack([first + second, first - second], 2).reshape(z.shape)
        # The halves of shared memory take turns, so one barrier also guards the last reads.
        starts = GUARD + LANES * (next(self.halves) * z.size + np.arange(z.size))
        for start, lanes in zip(starts.tolist(), z.flat, strict=True):
            gpu.store(self.exchange, start, lanes)
        gpu.barrier()
        is_first = gpu.lane_numbers() & span == 0

        def paired(start: int, own: Lanes) -> Lanes:
            ahead, behind = (gpu.load(self.exchange, start + shift) for shift in (span, -span))
            return jnp.where(is_first, own + ahead, behind - own)

        return _objects(list(map(paired, starts.tolist(), z.flat, strict=True))).reshape(z.shape)
