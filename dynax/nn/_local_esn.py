"""The local echo state network: one copy of a reservoir at each pixel (Herzog et al. 2021)."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from dynax._errors import InputError
from dynax.core import cast_floats, keeps_precision, require_count
from dynax.nn._reservoir import Reservoir

State = Float[Array, "units *space"]


def pixels_at_once() -> int:
    """Few enough for their states to stay in a CPU's cache, or enough to fill a GPU."""
    return 512 if jax.default_backend() == "cpu" else 16384


def even_pieces(size: int, most: int) -> tuple[int, int]:
    """The number and the length of equal pieces that cover `size` with the least to spare."""
    count = math.ceil(size / most)
    return count, math.ceil(size / count)


def stencil_offsets(width: int, spacing: int, dimensions: int) -> Int[np.ndarray, "points axes"]:
    """Every `spacing`-th pixel of a cube of side `width`, relative to its centre."""
    width, spacing = require_count("width", width), require_count("spacing", spacing)
    if width % 2 == 0 or (width - 1) % spacing:
        raise InputError(
            f"a stencil needs an odd width, and a spacing that divides width − 1; got width "
            f"{width} and spacing {spacing}"
        )
    along = np.arange(-(width // 2), width // 2 + 1, spacing, dtype=np.int32)
    axes = [along] * require_count("dimensions", dimensions)
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, dimensions)


def stencil_pixels(offsets: Any, pixels: Any, space: Sequence[int], periodic: bool) -> Any:
    """The flat indices (points, pixels) that some pixels read, for NumPy or JAX arrays."""
    found = 0
    for axis, size in enumerate(space):
        at = pixels // math.prod(space[axis + 1 :]) % size + offsets[:, axis, None]
        mirrored = size - 1 - abs(2 * (at % (2 * size)) - (2 * size - 1)) // 2
        found = found * size + (at % size if periodic else mirrored)
    return found


class LocalESN(eqx.Module):
    """Turns a movie (time, *space, inputs) into one of (time, *space, outputs), of any size.

    Each pixel has its own reservoir state, driven by the pixels under a stencil around it. All
    share the reservoir's weights and one readout of [1; state; input], which is zero until
    `fit_esn` sets it. Beyond an edge the frame is mirrored, or repeated if `periodic`.
    """

    reservoir: Reservoir
    offsets: Int[Array, "points axes"]
    readout: Float[Array, "outputs features"]
    periodic: bool = eqx.field(static=True)

    def __init__(
        self,
        inputs: int = 1,
        outputs: int = 1,
        *,
        dimensions: int = 2,
        width: int = 7,
        spacing: int = 1,
        periodic: bool = False,
        units: int = 128,
        leak: float = 0.5,
        spectral_radius: float = 0.9,
        density: float = 0.05,
        input_scale: float = 1.0,
        bias: float = 1.0,
        key: PRNGKeyArray,
    ) -> None:
        offsets = stencil_offsets(width, spacing, dimensions)
        read = len(offsets) * require_count("inputs", inputs)
        self.reservoir = Reservoir(
            read,
            units,
            leak=leak,
            spectral_radius=spectral_radius,
            density=density,
            input_scale=input_scale,
            bias=bias,
            key=key,
        )
        shape = (require_count("outputs", outputs), 1 + units + read)
        self.readout = jnp.zeros(shape, self.reservoir.weights.dtype)
        self.offsets, self.periodic = jnp.asarray(offsets), bool(periodic)

    @property
    def inputs(self) -> int:
        return self.reservoir.input_weights.shape[1] // len(self.offsets)

    @property
    def outputs(self) -> int:
        return len(self.readout)

    @property
    def dimensions(self) -> int:
        return self.offsets.shape[1]

    def __call__(
        self, movie: Float[ArrayLike, "time *space inputs"], key: PRNGKeyArray | None = None
    ) -> Float[Array, "time *space outputs"]:
        """Run from rest. The first few frames are poor, because nothing came before them."""
        return self.run(None, movie)[1]

    def step(
        self, state: State | None, frame: Float[Array, "*space inputs"]
    ) -> tuple[State, Float[Array, "*space outputs"]]:
        """The next state, and the output for this frame. A state of `None` is at rest."""
        state, movie = self.run(state, frame[None])
        return state, movie[0]

    def run(
        self, state: State | None, movie: Float[ArrayLike, "time *space inputs"]
    ) -> tuple[State, Float[Array, "time *space outputs"]]:
        """Many steps. Pass the state on to continue with the next piece of a long movie."""
        shape = np.shape(movie)
        if len(shape) != self.dimensions + 2 or shape[-1] != self.inputs or 0 in shape:
            raise InputError(
                f"the movie must have the shape (time, {self.dimensions} space axes, "
                f"{self.inputs} channels), not {shape}"
            )
        wanted = (self.reservoir.units, *shape[1:-1])
        if state is not None and state.shape != wanted:
            raise InputError(f"these frames need a state of shape {wanted}, not {state.shape}")
        return _run(self, state, movie)

    def initial_state(self, space: Sequence[int]) -> State:
        """Rest, as an array that a loop can carry."""
        return jnp.zeros((self.reservoir.units, *space), self.readout.dtype)


def read_out(
    readout: Float[Array, "outputs features"],
    state: Float[Array, "units pixels"],
    input: Float[Array, "read pixels"],
) -> Float[Array, "outputs pixels"]:
    constant, of_state, of_input = jnp.split(readout, [1, 1 + len(state)], axis=1)
    with jax.default_matmul_precision("highest"):
        return constant + of_state @ state + of_input @ input


@keeps_precision
@eqx.filter_jit
def _run(network: LocalESN, state: State | None, movie: Any) -> tuple[State, Array]:
    movie = movie.astype(jnp.promote_types(movie.dtype, network.readout.dtype))
    network = cast_floats(network, movie.dtype)
    space, units = movie.shape[1:-1], network.reservoir.units
    state = network.initial_state(space) if state is None else state.astype(movie.dtype)
    size = math.prod(space)
    frames = movie.reshape(len(movie), size, -1).swapaxes(1, 2)

    def run_block(block: tuple[Array, Array]) -> tuple[Array, Array]:
        state, pixels = block
        read = stencil_pixels(network.offsets, pixels, space, network.periodic)

        def step(state: Array, frame: Array) -> tuple[Array, Array]:
            input = frame.at[:, read].get(mode="promise_in_bounds").reshape(-1, len(pixels))
            state = network.reservoir(state, input)
            return state, read_out(network.readout, state, input)

        return jax.lax.scan(step, state, frames)

    # Pixels do not interact, so each block goes through the whole movie while it is in cache.
    count, length = even_pieces(size, pixels_at_once())
    padded = jnp.pad(state.reshape(units, size), ((0, 0), (0, count * length - size)))
    pixels = jnp.arange(count * length).reshape(count, length)
    blocks = padded.reshape(units, count, length).swapaxes(0, 1)
    states, outputs = jax.lax.map(run_block, (blocks, pixels))
    final = states.swapaxes(0, 1).reshape(units, -1)[:, :size].reshape(units, *space)
    outputs = outputs.transpose(1, 0, 3, 2).reshape(len(movie), -1, network.outputs)
    return final, outputs[:, :size].reshape(*movie.shape[:-1], -1)
