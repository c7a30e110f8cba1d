"""Fit particles' positions and brightnesses to the images, and remove those that explain nothing.

Each particle takes Gauss-Newton steps against the residual images, a group at a time, and the
residual is brought up to date after each group. The loops run over the groups that are in use, so
one compilation serves any number of particles up to its capacity.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dynax.cameras import linearise
from dynax.cameras._geometry import solve3
from dynax.cameras._models import QUADRATIC, monomials
from dynax.stencil import on_cpu, take
from dynax.tracking._blocks import capacity_for
from dynax.tracking.volume._background import without_level
from dynax.tracking.volume._held import held
from dynax.tracking.volume._optics import Optics
from dynax.tracking.volume._particles import Particles

SPREAD = 0.2
"""How much a particle's brightness differs between cameras, and from one frame to the next."""
SHAPE_ERROR = 0.06
"""Of a spot's height: what the fit must expect to leave, even without noise."""
DAMPING = 0.8
LONGEST_STEP = 0.15
"""Of the window."""
DARKEST = 0.3
"""A new particle is a ghost if one camera shows less than this share of its brightness."""
NEVER = 2**30


class _View(NamedTuple):
    """How a group of particles appears near where it started. The group's axis is last."""

    start: Float[Array, "3 n"]
    pixel: Float[Array, "camera 2 n"]
    jacobian: Float[Array, "camera 2 3 n"]
    shape: Float[Array, "3 camera n"]


class Patches(NamedTuple):
    place: Int[Array, "pixel camera n"]
    """Into the flattened images."""
    x: Float[Array, "pixel camera n"]
    """From the spot's middle."""
    y: Float[Array, "pixel camera n"]
    spot: Float[Array, "pixel camera n"]
    """Of height 1."""


def patches(
    centre: Float[Any, "camera 2 n"], shape: Float[Any, "3 camera n"], window: int, size: tuple
) -> Patches:
    """The pixels that spots cover in images of this size, for NumPy's arrays or JAX's."""
    xp = np if isinstance(centre, np.ndarray) else jnp
    cameras, height, width = size
    last = np.array([[width - window], [height - window]], np.float32)
    # At the edge the window stays in the image, and the spot leaves the window.
    corner = xp.clip(xp.floor(centre + 1 - window / 2), 0, last)
    column, row = corner.astype(np.int32).swapaxes(0, 1)
    first = (np.arange(cameras, dtype=np.int32)[:, None] * height + row) * width + column
    numbers = (*(corner - centre).clip(-2 * window, window).swapaxes(0, 1), *shape, first)
    left, top, a, b, c, first = numbers if xp is np else held(numbers)
    down, across = np.indices((window, window), np.int32).reshape(2, -1, 1, 1)
    x, y = left + across.astype(np.float32), top + down.astype(np.float32)
    # Much smaller numbers are denormal once squared, and slow.
    spot = xp.exp(xp.maximum(-0.5 * (a * x * x + c * y * y) - b * x * y, -20))
    index = first + (down * width + across)
    index, spot = (index, spot) if xp is np else held((index, spot))
    return Patches(index, x, y, spot)  # pyright: ignore[reportArgumentType]


def shape_at(optics: Optics, position: Float[Any, "n 3"]) -> Float[Any, "3 camera n"]:
    xp = np if isinstance(position, np.ndarray) else jnp
    terms = monomials(optics.region.scaled(position), QUADRATIC)
    a, b, c = xp.einsum("ctk,nt->kcn", optics.shape, terms)
    # Far from the particles that it was fitted to, the polynomial must still give a spot.
    middle = (optics.shape[:, 0, :1] + optics.shape[:, 0, 2:]) / 2
    a, c = xp.clip(a, middle / 3, 3 * middle), xp.clip(c, middle / 3, 3 * middle)
    return xp.stack([a, xp.clip(b, -0.8 * xp.sqrt(a * c), 0.8 * xp.sqrt(a * c)), c])


def refine(
    optics: Optics,
    images: Float[Array, "camera y x"],
    particles: Particles,
    sweeps: int,
    *,
    judge_from: int = NEVER,
    level: bool = False,
    apart: bool = False,
    lenient: bool = False,
    capacity: int = 0,
) -> tuple[Particles, Float[Array, "camera y x"]]:
    """The particles after some sweeps, and the images without them. Ghosts get no brightness.

    Args:
        judge_from: The first sweep that removes ghosts.
        level: Also take the smooth background out of the images.
        apart: Fit each particle as if it were the only one, and leave the images as they are.
        lenient: Let a new particle be dark in one camera, as it is behind another particle.
        capacity: The least capacity to use, so that few are compiled.
    """
    count = len(particles.position)
    capacity = capacity_for(max(count, capacity))
    size = min(capacity // 16, 512) if on_cpu() else capacity // 8
    used = -(-count // size)

    def grouped(values: np.ndarray) -> np.ndarray:
        groups = np.zeros((capacity // size, *values.shape[1:], size), values.dtype)
        rows = np.moveaxis(groups, -1, 1)
        rows[: count // size] = values[: count - count % size].reshape(-1, *rows.shape[1:])
        rows[count // size : used, : count % size] = values[count - count % size :]
        return groups

    def listed(groups: Array) -> np.ndarray:
        rows = np.moveaxis(np.asarray(groups)[:used], -1, 1)
        return rows.reshape(used * size, *rows.shape[2:])[:count].copy()

    plan = np.array([used, sweeps, judge_from, level, not apart, lenient], np.int32)
    changed, residual = _refine(optics, images, jax.tree.map(grouped, particles), plan)
    return particles._replace(**jax.tree.map(listed, changed)), residual


@jax.jit
def _refine(
    optics: Optics, images: Array, groups: Particles, plan: Array
) -> tuple[dict[str, Array], Array]:
    used, sweeps, judge_from, level, together, lenient = plan
    cover = functools.partial(_cover, window=optics.window, size=images.shape)
    gain = optics.gain[:, None]

    def group(tree: Any, number: Array) -> Any:
        return jax.tree.map(lambda x: jax.lax.dynamic_index_in_dim(x, number, 0, False), tree)

    def store(tree: Any, number: Array, new: Any) -> Any:
        return jax.tree.map(
            lambda x, y: jax.lax.dynamic_update_index_in_dim(x, y, number, 0), tree, new
        )

    def add(residual: Array, pieces: Patches, brightness: Array) -> Array:
        light = held(pieces.spot * held(brightness * gain * together))
        return residual.at[pieces.place].add(
            light, mode="promise_in_bounds", wrap_negative_indices=False
        )

    def subtract(number: Array, state: tuple) -> tuple:
        own = group(groups, number)
        view = _view(optics, own.position)
        return add(state[0], cover(view, own), -own.brightness), store(state[1], number, view)

    one = jax.eval_shape(_view, optics, groups.position[0])
    views = jax.tree.map(lambda x: jnp.zeros((len(groups.position), *x.shape), x.dtype), one)
    residual, views = jax.lax.fori_loop(0, used, subtract, (images.ravel(), views))
    residual = jax.lax.fori_loop(
        0,
        level,
        lambda _, x: without_level(x.reshape(images.shape), optics.window).ravel(),
        residual,
    )

    def improve(turn: Array, state: tuple) -> tuple:
        residual, changed = state
        number = turn % used
        own, view = held((group(groups._replace(**changed), number), group(views, number)))
        before = cover(view, own)
        left = held(take(residual, before.place)) * (1 / gain)
        left -= before.spot * own.brightness * (1 - together)
        new = held(_step(optics, view, own, before, left, turn // used >= judge_from, lenient))

        def replace(_: Array, residual: Array) -> Array:
            after = cover(view, own._replace(**new))
            return add(add(residual, before, own.brightness), after, -new["brightness"])

        return jax.lax.fori_loop(0, together, replace, residual), store(changed, number, new)

    names = ("position", "brightness", "offset", "evidence", "clarity", "clutter")
    start = residual, {name: getattr(groups, name) for name in names}
    residual, changed = jax.lax.fori_loop(0, used * sweeps, improve, start)
    return changed, residual.reshape(images.shape)


def _view(optics: Optics, position: Float[Array, "3 n"]) -> _View:
    seen = (jnp.nan_to_num(jnp.moveaxis(x, 1, -1)) for x in linearise(optics.cameras, position.T))
    return _View(position, next(seen), next(seen), shape_at(optics, position.T))


def _shift(view: _View, move: Float[Any, "3 n"]) -> Float[Array, "camera 2 n"]:
    return sum(view.jacobian[:, :, axis] * move[axis] for axis in range(3))  # pyright: ignore


def _cover(view: _View, own: Particles, window: int, size: tuple) -> Patches:
    centre = view.pixel + _shift(view, own.position - view.start) + own.offset
    return patches(centre, view.shape, window, size)


def _total(values: Any) -> Array:
    """Over the first axis, as plain sums that fuse with what makes and uses them."""
    return functools.reduce(jnp.add, list(values)) if len(values) <= 16 else values.sum(axis=0)


def _step(
    optics: Optics,
    view: _View,
    own: Any,
    cover: Patches,
    left: Array,
    may_remove: Array,
    lenient: Array,
) -> dict[str, Array]:
    """One step for each particle of a group, from the residual `left` on its patches."""
    (a, b, c), spot = held(tuple(view.shape)), cover.spot
    slopes = spot * (a * cover.x + b * cover.y), spot * (b * cover.x + c * cover.y)
    energy = (spot * spot).sum(0)
    weight = (energy * jnp.sqrt(a * c) / jnp.pi).clip(0, 1)  # how much of the spot is in view
    is_seen, energy = weight > 0.15, energy + 1e-3
    seen = _total(is_seen.astype(spot.dtype))

    def mean(values: Array) -> Array:
        return _total(weight * is_seen * values) / (_total(weight * is_seen) + 1e-6)

    asked = own.brightness + (spot * left).sum(0) / energy
    is_brightest = asked == functools.reduce(jnp.maximum, jnp.where(is_seen, asked, -jnp.inf))
    others = weight * is_seen * jnp.where(is_brightest, 1e-3, 1)
    evidence = _total(others * asked) / (_total(others) + 1e-9)

    # Unexplained neighbours count as noise, so the cameras that have none count for more.
    unexplained = (left * left).sum(0) / optics.window**2
    variance = jnp.maximum(
        (unexplained + mean(unexplained)) / 2, optics.relative_noise[:, None] ** 2
    )
    variance += (SHAPE_ERROR * own.brightness) ** 2
    has_past = _total(own.usual) > 0
    usual = jnp.where(has_past, own.usual, evidence.clip(0))
    trust = (SPREAD * usual) ** 2 / ((SPREAD * usual) ** 2 + variance / energy)
    brightness = own.brightness + DAMPING * (usual + trust * (asked - usual) - own.brightness)

    pull = jnp.stack([(slope * left).sum(0) for slope in slopes], 1)
    stiffness = jnp.stack([(slope * slope).sum(0) for slope in slopes], 1)
    pull *= (own.brightness / variance)[:, None]
    stiffness *= (own.brightness**2 / variance)[:, None]
    share = 1 / (1 + optics.slack**2 * stiffness)  # the rest goes into the spots' offsets
    rows = view.jacobian.reshape(-1, 3, spot.shape[-1])
    firmness = own.precision + (0.3 / optics.region.pixel) ** 2
    matrix = _total(
        rows[:, None] * rows[:, :, None] * (share * stiffness).reshape(len(rows), 1, 1, -1)
    )
    matrix += np.eye(3, dtype=np.float32)[..., None] * firmness
    force = _total(rows * (share * (pull + stiffness * own.offset)).reshape(len(rows), 1, -1))
    force += own.precision * (own.expected - own.position)
    scale = optics.region.pixel**2  # keeps the determinant in range, whatever the unit of length
    move = solve3(jnp.moveaxis(matrix * scale, -1, 0), (force * scale).T).T
    longest = LONGEST_STEP * optics.window
    farthest = functools.reduce(jnp.maximum, jnp.abs(_shift(view, move)).reshape(len(rows), -1))
    move *= longest / jnp.maximum(farthest, longest)
    offset = optics.slack**2 * share * (pull + stiffness * (own.offset - _shift(view, move)))
    offset = own.offset + (offset - own.offset).clip(-longest, longest)

    error = jnp.sqrt(variance / energy)
    clarity = functools.reduce(jnp.minimum, jnp.where(is_seen, asked / error, jnp.inf))
    dark = _total((is_seen & (asked + error < DARKEST * evidence)).astype(spot.dtype))
    is_ghost = (evidence < own.least) | (seen < 2) | (~has_past & (dark > lenient * (seen > 3)))
    is_alive = (_total(own.brightness) > 0) & ~(is_ghost & may_remove)
    is_alive &= jnp.isfinite(_total(move) + _total(brightness))
    return {
        "position": jnp.where(is_alive, own.position + move, own.position),
        "brightness": jnp.where(is_alive, brightness.clip(1e-3), 0),
        "offset": jnp.where(is_alive, offset, 0),
        "evidence": evidence,
        "clarity": clarity,
        "clutter": jnp.sqrt(mean(unexplained)),
    }
