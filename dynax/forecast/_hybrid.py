"""The autoencoder with an eCRF between its halves (Herzog 2021), as a stepper."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, UInt32

from dynax._errors import InputError
from dynax.core import (
    Adjoint,
    Loop,
    Parameter,
    as_parameter,
    cast_floats,
    precision_of,
    scan_steps,
)
from dynax.forecast._forecaster import AbstractForecaster, Frame, Frames
from dynax.forecast._hybrid_layout import Layout, as_masks, check_grid
from dynax.forecast._start import follow
from dynax.nn import (
    ECRF,
    AbstractPotential,
    PatchAutoencoder,
    Sequential,
    for_loops,
    from_patches,
    to_patches,
)
from dynax.training import load_model, save_model

Patches = Float[Array, "*sites values"]
Latents = Float[Array, "memory *sites channels"]


class HybridState(NamedTuple):
    latents: Latents
    """Oldest first."""
    key: UInt32[Array, " bits"] | None
    """The data of an ensemble member's key."""


class Hybrid(AbstractForecaster):
    """Encodes the past, advances the latents by the eCRF, and decodes them. See `fit_hybrid`."""

    layout: Layout = eqx.field(static=True)
    dt: Parameter = eqx.field(converter=as_parameter)
    """The time of one step: `block` frames."""
    centre: Float[Array, " fields"]
    scale: Float[Array, " fields"]
    mask: Float[Array, "masks *space"]
    autoencoder: PatchAutoencoder
    ecrf: ECRF
    reader: Sequential | None
    """Estimates all fields from the recent frames of some."""
    bounds: Float[Array, "2 channels"]
    """The least and the greatest latent that a step may return."""
    noise: Float[Array, ""]
    """Multiplies an ensemble member's deviations. `calibrate` sets it."""

    @classmethod
    def blank(cls, layout: Layout, dt: Parameter, key: PRNGKeyArray) -> "Hybrid":
        keys, ones = jax.random.split(key, 3), np.ones(layout.fields, np.float32)
        autoencoder = PatchAutoencoder(
            layout.values,
            layout.channels,
            layout.periodic,
            context=layout.context,
            width=layout.width,
            key=keys[0],
        )
        mask = np.zeros((layout.masks, *layout.space), np.float32)
        bounds = np.outer([-np.inf, np.inf], np.ones(layout.channels)).astype(np.float32)
        centre, scale, mask, bounds, noise = map(
            jnp.asarray, (0 * ones, ones, mask, bounds, ones[0])
        )
        # Pyright takes the abstract `history` for a field.
        return cls(  # pyright: ignore[reportCallIssue]
            layout=layout,
            dt=dt,
            centre=centre,
            scale=scale,
            mask=mask,
            autoencoder=autoencoder,
            ecrf=layout.ecrf(keys[1]),
            reader=layout.reader(keys[2]),
            bounds=bounds,
            noise=noise,
        )

    @property
    def history(self) -> int:
        return self.least_history + self.layout.lead_in * self.block

    @property
    def least_history(self) -> int:
        return self.layout.glimpse or self.layout.memory * self.block

    @property
    def block(self) -> int:
        return self.layout.block

    def start(self, past: Frames, key: PRNGKeyArray | None = None) -> HybridState:
        with precision_of(past, self):
            past = self.recent(past)
            model = cast_floats(self, past.dtype)
            if len(past) > self.least_history:
                latents = model._followed(past)
            else:
                latents = model.encode(past if model.reader is None else model.completed(past))
        return HybridState(latents, None if key is None else jax.random.key_data(key))

    def step(self, state: HybridState, t: Float[Array, ""] | float = 0.0) -> HybridState:
        latents, bits = state
        if bits is None:
            latest = self.ecrf.mean(latents, self.context)
        else:
            key, now = jax.random.split(jax.random.wrap_key_data(bits))
            bits = jax.random.key_data(key)
            latest = self.ecrf.sample(now, latents, self.context, self.noise)
        latest = jnp.clip(latest, *self.bounds.astype(latest.dtype))
        return HybridState(jnp.concatenate([latents[1:], latest[None]]), bits)

    def loop(self, state: HybridState, adjoint: Adjoint) -> Loop:
        return Loop(scan_steps(for_loops(self).step))

    def frames(self, state: HybridState) -> Frames:
        with precision_of(state, self):
            return for_loops(cast_floats(self, state.latents.dtype)).decode(state.latents[-1])

    def output(self, state: HybridState) -> Frame:
        return self.frames(state)[-1]

    def check_state(self, state: Any) -> None:
        shape = (self.layout.memory, *self.layout.sites, self.layout.channels)
        if not isinstance(state, HybridState) or state.latents.shape != shape:
            raise InputError("a hybrid's state must come from its own `start(past)`")

    def recent(self, past: Float[ArrayLike, "time fields *space"]) -> Frames:
        """The frames and fields that `start` reads."""
        layout, shape, least = self.layout, np.shape(past), self.least_history
        counts = {layout.fields, len(layout.observed) or layout.fields}
        if shape[1:] not in [(n, *layout.space) for n in counts] or shape[0] < least:
            raise InputError(
                f"this hybrid starts from {least} or more frames of shape "
                f"{(min(counts), *layout.space)}, not from shape {shape}; for another "
                "grid use `on_grid`"
            )
        past = jnp.asarray(past)[(shape[0] - least) % self.block :][-self.history :]
        if shape[1] > len(layout.observed) > 0:
            past = past[:, np.array(layout.observed)]
        return past.astype(jnp.promote_types(past.dtype, jnp.float32))

    @property
    def context(self) -> Float[Array, "*sites context"]:
        """The mask, and a channel that marks each open edge."""
        layout = self.layout
        marks = np.zeros((*layout.sites, 2 * layout.periodic.count(False)))
        for number, axis in enumerate(np.flatnonzero(np.logical_not(layout.periodic))):
            along = np.moveaxis(marks, axis, 0)
            along[0, ..., 2 * number] = along[-1, ..., 2 * number + 1] = 1
        marks = jnp.asarray(marks, self.centre.dtype)
        if not layout.masks:
            return marks
        return jnp.concatenate([self._as_patches(self.mask[None]), marks], -1)

    def patches(self, frames: Frames, fields: Sequence[int] | None = None) -> Patches:
        """Standardised frames of these fields, as the channels of each site."""
        centre, scale = self._per_field(fields)
        return self._as_patches((frames - centre) / scale)

    def unpatched(self, patches: Patches) -> Frames:
        """The inverse of `patches`."""
        layout, (centre, scale) = self.layout, self._per_field()
        cells = from_patches(patches, layout.patch)[tuple(map(slice, layout.space))]
        return jnp.moveaxis(cells, -1, 0).reshape(-1, layout.fields, *layout.space) * scale + centre

    def encode(self, frames: Frames) -> Latents:
        """A latent for each `block` frames."""
        blocks = frames.reshape(-1, self.block, *frames.shape[1:])
        return jax.vmap(lambda x: self.autoencoder.encode(self.patches(x), self.context))(blocks)

    def decode(self, latent: Float[Array, "*sites channels"]) -> Frames:
        return self.unpatched(self.autoencoder.decode(latent, self.context))

    def completed(self, seen: Float[Array, "glimpse observed *space"]) -> Frames:
        """The last `memory · block` frames of all fields, from frames of the observed ones."""
        assert self.reader is not None
        observed = self.layout.observed
        inputs = jnp.concatenate([self.patches(seen, observed), self.context], -1)
        whole = self.unpatched(self.reader(inputs))
        return whole.at[:, np.array(observed)].set(seen[-len(whole) :])

    def log_likelihood(self, frames: Frames) -> Float[Array, ""]:
        """The log-density of the last block's latent, given the `memory` before it."""
        shape, count = np.shape(frames), (self.layout.memory + 1) * self.block
        if shape[1:] != (self.layout.fields, *self.layout.space) or shape[0] < count:
            raise InputError(f"this takes {count} or more whole frames, not shape {shape}")
        with precision_of(frames, self):
            frames = jnp.asarray(frames)[-count:]
            model = cast_floats(self, frames.dtype)
            latents = model.encode(frames)
            return model.ecrf.log_likelihood(latents[-1], latents[:-1], model.context)

    def on_grid(
        self, space: Sequence[int], mask: Float[ArrayLike, "*masks_and_space"] | None = None
    ) -> "Hybrid":
        """The same model on a grid of another size, or around another geometry."""
        layout = dataclasses.replace(self.layout, space=tuple(space))
        check_grid(layout)
        masks = as_masks(mask, layout.space).astype(self.centre.dtype)
        if len(masks) != layout.masks:
            raise InputError(f"this hybrid was trained with {layout.masks} masks, not {len(masks)}")
        return dataclasses.replace(self, layout=layout, mask=masks)

    def from_all_fields(self) -> "Hybrid":
        """The same model, but starting from whole frames where it estimated some fields."""
        layout = dataclasses.replace(self.layout, observed=(), glimpse=0)
        return dataclasses.replace(self, layout=layout, reader=None)

    def with_potential(self, potential: AbstractPotential) -> "Hybrid":
        """A copy whose eCRF has one more log-potential, of the standardised latents."""
        return dataclasses.replace(self, ecrf=self.ecrf.with_potential(potential))

    def save(self, folder: str | Path, *, force: bool = False) -> None:
        """Write the folder that `Hybrid.load` reads."""
        description = {"hybrid": dataclasses.asdict(self.layout)}
        save_model(
            folder, self, description | {"potentials": len(self.ecrf.potentials)}, force=force
        )

    @classmethod
    def load(cls, folder: str | Path, potentials: Sequence[AbstractPotential] = ()) -> "Hybrid":
        """Read a model. No code is stored, so give potentials of the kinds that it had."""

        def build(description: dict[str, Any]) -> Hybrid:
            if "hybrid" not in description:
                raise InputError(f"{folder} holds another kind of model than a hybrid")
            if (count := description["potentials"]) != len(potentials):
                raise InputError(f"{folder} has {count} potentials of yours; pass `potentials`")
            layout = Layout(**{k: _frozen(v) for k, v in description["hybrid"].items()})
            model = cls.blank(layout, jnp.ones(()), jax.random.key(0))
            ecrf = dataclasses.replace(model.ecrf, potentials=tuple(potentials))
            return dataclasses.replace(model, ecrf=ecrf)

        return load_model(folder, build)

    def _followed(self, past: Frames) -> Latents:
        """From the last gap on. A gap within the memory itself is not hidden."""
        lead_in = past[: -self.least_history]
        is_whole = jnp.isfinite(lead_in).reshape(len(lead_in) // self.block, -1).all(axis=1)
        first = jnp.max(jnp.where(is_whole, 0, 1 + jnp.arange(len(is_whole))))
        past = past.at[: len(lead_in)].set(jnp.where(jnp.isfinite(lead_in), lead_in, 0))
        return follow_latents(self, self.encode(past), self.layout.gain, first)[0][-1]

    def _per_field(self, fields: Sequence[int] | None = None) -> tuple[Array, Array]:
        chosen = slice(None) if fields is None else np.array(fields)
        shape = (-1, *(1,) * len(self.layout.space))
        return self.centre[chosen].reshape(shape), self.scale[chosen].reshape(shape)

    def _as_patches(self, frames: Frames) -> Patches:
        space, patch = self.layout.space, self.layout.patch
        cells = jnp.moveaxis(frames.reshape(-1, *space), 0, -1)
        widths = [(0, -size % patch) for size in space]
        return to_patches(jnp.pad(cells, [*widths, (0, 0)], "symmetric"), patch)


def follow_latents(
    model: Hybrid, latents: Latents, gain: float, first: Array | int = 0
) -> tuple[Float[Array, "time memory *sites channels"], ...]:
    """`follow`, for states that hold the last few of these latents."""
    memory, model = model.layout.memory, for_loops(model)
    # The whole memory is moved, since moving its end alone would pass for a velocity.
    seen = latents[np.arange(len(latents) - memory + 1)[:, None] + np.arange(memory)]
    return follow(lambda held: model.step(HybridState(held, None)).latents, seen, gain, first)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
