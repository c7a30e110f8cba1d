"""Where waves rotate: phase, its singularities in 2D, and their filaments in 3D."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, ArrayLike, Float, Int

from dynax._errors import InputError
from dynax.analysis._cells import map_cells

Phase = Float[ArrayLike, "*space"]


def phase(movie: Float[ArrayLike, "time *space"]) -> Float[Array, "time *space"]:
    """Each cell's place in its cycle, from -π to π and 0 at the peak, by the Hilbert transform.

    It is least reliable within half a period of the movie's ends. With two fields of a model,
    `arctan2(v - v₀, u - u₀)` about a point inside their loop needs only one frame.
    """
    return _phase(jnp.asarray(movie))


@jax.jit
def _phase(movie: Float[Array, "time *space"]) -> Float[Array, "time *space"]:
    # Padding keeps the movie's end from wrapping around into its start.
    length = 2 * scipy.fft.next_fast_len(len(movie), real=True)

    def angles(trace: Float[Array, " time"]) -> Float[Array, " time"]:
        signal = trace - jnp.nanmean(trace)
        modes = jnp.fft.rfft(jnp.nan_to_num(signal), length)
        return jnp.arctan2(jnp.fft.irfft(-1j * modes, length)[: len(trace)], signal)

    return map_cells(angles, movie)


def winding(phase: Phase, axes: tuple[int, int] = (-2, -1)) -> Int[Array, "*squares"]:
    """The turns of the phase around each square of four cells: ±1 at a singularity, else 0."""
    return _winding(jnp.asarray(phase), tuple(axes))


@jax.jit(static_argnums=1)
def _winding(phase: Array, axes: tuple[int, int]) -> Int[Array, "*squares"]:
    y, x = axes
    down, across = (_wrap(jnp.diff(phase, axis=axis)) for axis in axes)
    turns = (jnp.diff(down, axis=x) - jnp.diff(across, axis=y)) / (-2 * jnp.pi)
    return jnp.nan_to_num(turns).round().astype(jnp.int32)


def _wrap(angle: Array) -> Array:
    """Not with `%`, which a CPU takes one value at a time."""
    return angle - 2 * jnp.pi * jnp.floor(angle / (2 * jnp.pi) + 0.5)


def phase_singularities(
    phase: Float[ArrayLike, "y x"],
) -> tuple[Float[np.ndarray, "points 2"], Int[np.ndarray, " points"]]:
    """The (y, x) of each spiral tip, in cells, and its sense of rotation."""
    if np.ndim(phase) != 2:
        raise InputError(
            f"singularities are points of one 2D frame, not of shape {np.shape(phase)}"
        )
    turns = np.asarray(winding(phase))
    return np.argwhere(turns) + 0.5, turns[turns != 0]


@dataclasses.dataclass(frozen=True)
class Filament:
    points: Float[np.ndarray, "points 3"]
    """The (z, y, x), in cells, where it pierces the grid's squares, in order along it."""
    closed: bool
    """Whether it is a ring. Otherwise it ends at the medium's surface."""


def filaments(phase: Float[ArrayLike, "z y x"]) -> list[Filament]:
    """The lines around which scroll waves turn, longest first. Lines that touch count as one."""
    if np.ndim(phase) != 3:
        raise InputError(f"filaments are lines in one 3D frame, not in shape {np.shape(phase)}")
    points, cubes = [], []
    for normal, axes in enumerate([(1, 2), (0, 2), (0, 1)]):
        squares, step = np.argwhere(np.asarray(winding(phase, axes))), np.eye(3, dtype=int)[normal]
        points.append(squares + 0.5 * (1 - step))
        sides = np.stack([squares + 1, squares + 1 - step], axis=-1)
        cubes.append(np.ravel_multi_index(tuple(sides.swapaxes(0, 1)), np.add(np.shape(phase), 1)))
    points, cubes = np.concatenate(points), np.concatenate(cubes)
    if not len(points):
        return []

    # Two pierced squares are neighbours on a filament when they bound the same cube.
    labels = np.unique(cubes.ravel(), return_inverse=True)[1]
    touches = scipy.sparse.csr_array((np.ones(labels.size), (np.arange(labels.size) // 2, labels)))
    links = touches @ touches.T
    degrees = np.diff(links.indptr) - 1
    owners = scipy.sparse.csgraph.connected_components(links, directed=False)[1]
    by_degree = np.lexsort((degrees, owners))
    starts = np.flatnonzero(np.diff(owners[by_degree], prepend=-1))
    ends = by_degree[starts]
    order = _depth_first(links, ends)
    lines = np.split(points[order[np.argsort(owners[order], kind="stable")]], starts[1:])
    found = map(Filament, lines, (degrees[ends] > 1).tolist(), strict=True)
    return sorted(found, key=lambda filament: -len(filament.points))


def _depth_first(links: "scipy.sparse.csr_array", ends: np.ndarray) -> np.ndarray:
    """Each line from its end, in one search, since every search pays for the whole graph."""
    count, lines = len(links.indptr) - 1, len(ends)
    # A chain of added nodes, each of which leads to one end and then to the next of the chain.
    onward = np.column_stack([ends, count + (np.arange(lines) + 1) % lines]).ravel()
    indices = np.append(links.indices, onward)
    rows = np.append(links.indptr, links.nnz + 2 * np.arange(1, lines + 1))
    graph = scipy.sparse.csr_array((np.ones(len(indices)), indices, rows), (count + lines,) * 2)
    order = scipy.sparse.csgraph.depth_first_order(graph, count, return_predecessors=False)
    return order[order < count]
