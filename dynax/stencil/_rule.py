"""One explicit step of one cell, and its adjoint. Both paths trace these."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dynax.stencil._hoist import hoist
from dynax.stencil._laplacian import Offset

Values = Sequence[Float[Array, "..."]]
Taps = Sequence[dict[Offset, Float[Array, "..."]]]
"""For each field that diffuses, its values in a cell's neighbourhood."""


class Inputs(NamedTuple):
    """What a step reads besides the state."""

    constants: Sequence[Any]
    """The same in every cell and at every step."""
    maps: Sequence[Any]
    """One value per cell."""
    signals: Sequence[Any]
    """One value per step."""


@dataclasses.dataclass(frozen=True, eq=False)
class Rule:
    """A step `new = react(cell) + diffuse(taps)`, where `diffuse` is a symmetric linear operator.

    `terms(cell, taps, inputs)` gives both parts, the second for the first `diffusing` fields.
    """

    terms: Callable[[Values, Taps, Inputs], tuple[Values, Values]]
    fields: int
    diffusing: int
    offsets: tuple[Offset, ...]
    periodic: bool

    def on_grid(self, ndim: int) -> "Rule":
        """The same rule for whole fields."""
        terms = self.terms
        for _ in range(ndim):
            terms = jax.vmap(terms, in_axes=(0, 0, Inputs(None, 0, None)))  # pyright: ignore
        return dataclasses.replace(self, terms=terms)

    def forward(self, cell: Values, taps: Taps, inputs: Inputs) -> Values:
        return _add_leading(*self.terms(cell, taps, inputs))

    def backward(
        self, cotangent: Values, cotangent_taps: Taps, cell: Values, inputs: Inputs, wanted: Inputs
    ) -> tuple[Values, Inputs]:
        """The cotangent of the state `cell` before a step, and of the inputs marked in `wanted`.

        Diffusion is its own adjoint, so it is applied to the cotangent. By the same symmetry its
        coefficients' gradient is that of `cell · diffuse(cotangent)`, so that no neighbour of
        the stored state is read, and the adjoint is a stencil like the step itself.
        """

        def terms(cell: Values, chosen: Inputs) -> tuple[Values, Values]:
            merged = jax.tree.map(lambda x, new: x if new is None else new, inputs, chosen)
            return self.terms(cell, cotangent_taps, merged)

        (_, diffused), pull_back = jax.vjp(terms, list(cell), select(inputs, wanted))
        reacted, gradients = pull_back((list(cotangent), list(cell[: self.diffusing])))
        return _add_leading(reacted, diffused), gradients


def select(inputs: Inputs, wanted: Inputs) -> Inputs:
    """The inputs, with None for each that is not wanted."""
    return jax.tree.map(lambda value, keep: value if keep else None, inputs, wanted)


def _add_leading(every: Values, leading: Values) -> Values:
    return [a + b for a, b in zip(every, leading, strict=False)] + list(every[len(leading) :])


def blank_cell(
    fields: int, diffusing: int, offsets: Sequence[Offset], dtype: Any
) -> tuple[Any, Any]:
    """The shapes of a cell and of its taps, for tracing."""
    scalar = jax.ShapeDtypeStruct((), dtype)
    return [scalar] * fields, [dict.fromkeys(offsets, scalar)] * diffusing


def trace_rule(
    react: Callable[[Values, Values, Values], Values],
    diffuse: Callable[[Taps, Values], Values],
    *,
    fields: int,
    diffusing: int,
    offsets: tuple[Offset, ...],
    periodic: bool,
    maps: int,
    signals: int,
    dtype: np.dtype,
) -> tuple[Rule, list[Array]]:
    """A rule and its constants, from `react(cell, maps, signals)` and `diffuse(taps, maps)`."""

    def terms(cell: Values, taps: Taps, maps: Values, signals: Values) -> tuple[Values, Values]:
        parts = list(react(cell, maps, signals)), list(diffuse(taps, maps))
        return jax.tree.map(lambda value: jnp.asarray(value, dtype), parts)

    cell, taps = blank_cell(fields, diffusing, offsets, dtype)
    rest, constants = hoist(terms, cell, taps, cell[:1] * maps, cell[:1] * signals)

    def hoisted(cell: Values, taps: Taps, inputs: Inputs) -> tuple[Values, Values]:
        return rest(inputs.constants, cell, taps, inputs.maps, inputs.signals)

    return Rule(hoisted, fields, diffusing, offsets, periodic), constants
