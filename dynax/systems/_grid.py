"""What systems on a regular grid have in common."""

import math
from collections.abc import Sequence
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from dynax._errors import InputError
from dynax.core import Parameter, require_positive
from dynax.systems._system import AbstractSystem

State = Float[Array, "fields *grid"]
Bounds = tuple[tuple[Parameter, Parameter], ...]


class AbstractGridSystem(AbstractSystem):
    """A system whose state is one array, fields first."""

    dx: eqx.AbstractVar[Parameter]
    periodic: eqx.AbstractVar[bool]
    fields: eqx.AbstractVar[tuple[str, ...]]
    is_smooth: ClassVar[bool] = True
    """Whether neighbouring cells are alike, so that a fit should spread its corrections."""

    def __check_init__(self) -> None:
        require_positive(dx=self.dx)

    def outputs(self, state: State) -> dict[str, Float[Array, "*grid"]]:
        return dict(zip(self.fields, state, strict=True))

    def rest_state(self, shape: Sequence[int], dtype: DTypeLike = jnp.float32) -> State:
        return jnp.zeros((len(self.fields), *shape), dtype)

    def bounds(self) -> Bounds:
        """The range in which a fit keeps each field of the starting state."""
        return ((-math.inf, math.inf),) * len(self.fields)

    def check_state(self, state: State) -> None:
        shape = getattr(state, "shape", None)
        if (
            shape is None
            or len(shape) - 1 not in self.dimensions
            or shape[0] != len(self.fields)
            or 0 in shape
        ):
            axes = " or ".join(map(str, self.dimensions))
            raise InputError(
                f"{type(self).__name__} needs one array of shape ({len(self.fields)}, *grid), with "
                f"fields {', '.join(self.fields)} on a grid of {axes} axes, not "
                f"{type(state).__name__ if shape is None else shape}"
            )
        if state.dtype not in (jnp.float32, jnp.float64):
            raise InputError(f"the state must be float32 or float64, not {state.dtype}")


def random_blocks(key: PRNGKeyArray, shape: tuple[int, ...], size: int) -> Float[Array, "*grid"]:
    """Independent uniform values, constant on blocks of `size` cells along each axis."""
    values = jax.random.uniform(key, [math.ceil(n / size) for n in shape], jnp.float32)
    return values[jnp.ix_(*(jnp.arange(n) // size for n in shape))]
