"""The sizes of a hybrid, and how they follow from a series."""

import dataclasses
import functools
import math
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from dynax._errors import InputError
from dynax.core import require_count
from dynax.forecast._series import Run
from dynax.nn import ECRF, Dense, LocalNetwork, Neighbours, Products, Sequential, base_features

MEMORY, PLANE_MEMORY = 10, 2
MOST_NEIGHBOUR_VALUES = 200
MOST_PLANE_SITES = 4096
MOST_CHANNELS, MOST_VECTOR_CHANNELS = 32, 64


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """The sizes from which a hybrid is built. `fit_hybrid` describes them."""

    fields: int
    space: tuple[int, ...]
    periodic: tuple[bool, ...]
    latent: Literal["ecrf", "linear"]
    block: int
    memory: int
    patch: int
    channels: int
    radius: int
    width: int
    depth: int
    masks: int = 0
    products: tuple[tuple[int, ...], ...] = ()
    """For each draft and then the eCRF: its products, their degree, and the possible factors."""
    learned: bool = False
    states: int = 1
    observed: tuple[int, ...] = ()
    """The fields from which it starts, unless those are all."""
    glimpse: int = 0
    """How many frames of them it reads."""
    gain: float = 1.0
    """How much `start` trusts a frame over the model's forecast of it: 1 for data without noise."""
    lead_in: int = 0
    """The most steps for which it follows the past with that gain."""

    @property
    def sites(self) -> tuple[int, ...]:
        return tuple(math.ceil(size / self.patch) for size in self.space)

    @property
    def area(self) -> int:
        return self.patch ** len(self.space)

    @property
    def values(self) -> int:
        return self.area * self.block * self.fields

    @property
    def context(self) -> int:
        return self.area * self.masks + 2 * self.periodic.count(False)

    def ecrf(self, key: PRNGKeyArray) -> ECRF:
        is_linear, draft, network = self.latent == "linear", None, None
        blank = functools.partial(
            ECRF.blank,
            self.channels,
            self.periodic,
            memory=self.memory,
            features=[Neighbours(self.radius)] if is_linear else base_features(self.radius),
            context=self.context,
        )
        stages = [
            Products(jnp.zeros((count, degree), jnp.int32), jnp.zeros(factors, jnp.float32))
            for count, degree, factors in self.products
        ]
        for products in stages[:-1]:
            draft = blank(products=products, draft=draft)
        if self.learned:
            inputs = self.memory * self.channels + self.context
            network = LocalNetwork(inputs, self.width, self.depth, self.periodic, key=key)
        products = stages[-1] if stages else None
        return blank(states=self.states, products=products, draft=draft, network=network)

    def reader(self, key: PRNGKeyArray) -> Sequential | None:
        if not self.observed:
            return None
        inputs = self.area * self.glimpse * len(self.observed) + self.context
        body = LocalNetwork(inputs, self.width, self.depth, self.periodic, key=key)
        return Sequential((body, Dense(self.width, self.memory * self.values, gain=0, key=key)))


def sized(
    layout: Layout,
    runs: list[Run],
    memory: int | None,
    patch: int | None,
    channels: int | None,
    radius: int | None,
) -> Layout:
    """With the sizes that were given, and others that suit the data."""
    axes = len(layout.space)
    if patch is None and axes == 2:
        rings = [size for size, ring in zip(layout.space, layout.periodic, strict=True) if ring]
        wanted = max(2, math.ceil(math.sqrt(math.prod(layout.space) / MOST_PLANE_SITES)))
        fitting = [n for n in range(1, 2 * wanted + 1) if math.gcd(*rings) % n == 0]
        layout = dataclasses.replace(layout, patch=min(fitting, key=lambda n: abs(n - wanted)))
    if channels is None:
        channels = min(layout.values, MOST_CHANNELS if axes else MOST_VECTOR_CHANNELS)
    if radius is None:
        radius = _radius(runs, layout, channels) if axes == 1 else 1
    window = (2 * require_count("radius", radius, least=0) + 1) ** axes
    if memory is None:
        # Most runs must leave something to forecast, and a lone one much more.
        lengths = [len(run) // layout.block for run in runs]
        affordable = PLANE_MEMORY if axes == 2 else MOST_NEIGHBOUR_VALUES // (window * channels)
        limits = (int(np.median(lengths)) // 2, sum(lengths) // 8, affordable)
        memory = max(1, min(MEMORY, *limits))
    return dataclasses.replace(layout, memory=memory, channels=channels, radius=radius)


def _radius(runs: list[Run], layout: Layout, channels: int) -> int:
    """On a line: a few times the distance over which the fields stay alike."""
    run = max(runs, key=len)
    run = run[:: max(1, len(run) // 500)].astype(float)
    run = (run - run.mean(0)) / (run.std((0, 2), keepdims=True) + np.finfo(float).tiny)
    size, square = run.shape[-1], np.mean(run**2)
    gaps = range(1, size // 2)
    alike = next((d for d in gaps if np.mean(run[..., d:] * run[..., :-d]) < square / 2), size)
    radius = math.ceil(4 * alike / layout.patch)
    return max(min(radius, (layout.sites[0] - 1) // 2, MOST_NEIGHBOUR_VALUES // (6 * channels)), 1)


def check_grid(layout: Layout) -> None:
    if len(layout.periodic) != len(layout.space):
        raise InputError(
            f"the grid {layout.space} has {len(layout.space)} axes, but `periodic` is for "
            f"{len(layout.periodic)}"
        )
    for size, is_ring in zip(layout.space, layout.periodic, strict=True):
        if is_ring and size % layout.patch:
            raise InputError(
                f"patches of {layout.patch} cells must divide a ring, not one of {size}"
            )


def as_masks(mask: ArrayLike | None, space: tuple[int, ...]) -> Float[np.ndarray, "masks *space"]:
    masks = np.zeros((0, *space)) if mask is None else np.asarray(mask, float)
    masks = masks[None] if masks.shape == space else masks
    if masks.shape[1:] != space or not masks.ndim or not np.isfinite(masks).all():
        raise InputError(
            f"a mask must be finite, and have the grid's shape {space} or one axis more in front; "
            f"this one has shape {masks.shape}"
        )
    return masks
