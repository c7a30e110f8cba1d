"""Which pairs of units get feedback."""

from typing import Literal

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dynax._errors import InputError
from dynax.core import is_traced, raise_if
from dynax.feedback._units import Widths


class UnitEntropies(eqx.Module):
    bits: Float[Array, "units units"]
    """From the row's unit to the column's. It is zero unless the column's layer is later."""
    widths: Widths = eqx.field(static=True, converter=tuple)


class Links(eqx.Module):
    """Each link leads from a source unit back to a target in an earlier layer.

    Units are numbered through the layers, which have `widths` units each.
    """

    sources: Int[Array, " links"] = eqx.field(converter=jnp.asarray)
    targets: Int[Array, " links"] = eqx.field(converter=jnp.asarray)
    widths: Widths = eqx.field(static=True, converter=tuple)

    def __check_init__(self) -> None:
        if self.sources.ndim != 1 or self.sources.shape != self.targets.shape or not len(self):
            raise InputError("links need two equally long, non-empty lists of units")
        if is_traced(self.sources) or is_traced(self.targets):
            return
        ends = np.stack([self.sources, self.targets])
        if ends.dtype.kind not in "iu" or ends.min() < 0 or ends.max() >= sum(self.widths):
            raise InputError(f"units are whole numbers from 0 to {sum(self.widths) - 1}")
        if (self.layer_of(self.sources) <= self.layer_of(self.targets)).any():
            raise InputError("each link's source must be in a later layer than its target")

    def __len__(self) -> int:
        return len(self.sources)

    def layer_of(self, units: Int[Array, " links"]) -> Int[Array, " links"]:
        return jnp.asarray(np.repeat(range(len(self.widths)), self.widths))[units]


def select_links(
    entropies: UnitEntropies, threshold: float = 0.9, *, by: Literal["rank", "largest"] = "rank"
) -> Links:
    """Link back the pairs whose transfer entropy, normalised to [0, 1], exceeds `threshold`.

    By "rank", it is normalised to its quantile among the pairs of the same two layers, so the
    number of links depends on the widths alone. By "largest", it is divided by the largest of all
    pairs; the number then depends on the data, which rules out `jit`.
    """
    if not 0 <= threshold < 1:
        raise InputError(f"the threshold must be from 0 to just under 1, not {threshold}")
    if by not in ("rank", "largest"):
        raise InputError(f"links are selected by 'rank' or 'largest', not by {by!r}")
    bits = raise_if(entropies.bits, ~jnp.isfinite(entropies.bits).all(), _not_finite)
    if by == "rank":
        return _by_rank(UnitEntropies(bits, entropies.widths), float(threshold))
    if is_traced(bits):
        raise InputError("by='largest' cannot be compiled; select outside jit, or by 'rank'")
    targets, sources = np.nonzero(bits > threshold * bits.max())
    return Links(sources, targets, entropies.widths)


def _not_finite() -> InputError:
    return InputError("the transfer entropies are not finite; check inputs and weights for NaN")


@eqx.filter_jit
def _by_rank(entropies: UnitEntropies, threshold: float) -> Links:
    widths = np.array(entropies.widths)
    sizes = np.triu(np.outer(widths, widths), 1).ravel()
    counts = np.maximum(sizes > 0, np.round((1 - threshold) * sizes)).astype(int)
    return highest_links(entropies, jnp.asarray(np.repeat(range(len(sizes)), counts)))


def highest_links(entropies: UnitEntropies, wanted: Int[Array, " links"]) -> Links:
    """For each entry of `wanted`, the highest pair not yet taken between the two layers it names.

    An entry is the target's layer × the number of layers + the source's layer.
    """
    # One sort ranks within every pair of layers, and compiles much faster than one for each.
    layers, wanted = len(entropies.widths), jnp.sort(wanted)
    depth = np.repeat(range(layers), entropies.widths)
    pairs = np.argwhere(depth[:, None] < depth)
    blocks = depth[pairs] @ (layers, 1)
    order = jnp.lexsort((-entropies.bits[*pairs.T], jnp.asarray(blocks)))
    starts = jnp.asarray(np.searchsorted(np.sort(blocks), range(layers**2)))
    ranks = jnp.arange(len(wanted)) - jnp.searchsorted(wanted, wanted)
    targets, sources = jnp.asarray(pairs)[order[starts[wanted] + ranks]].T
    return Links(sources, targets, entropies.widths)
