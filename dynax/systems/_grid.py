"""What systems on a regular grid have in common."""

import abc
import math
from collections.abc import Sequence
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from dynax._errors import InputError
from dynax.core import Parameter, Stepper, require_count, require_positive

State = Float[Array, "fields *grid"]


class AbstractGridSystem(Stepper):
    """A system whose state is one array, fields first."""

    dx: eqx.AbstractVar[Parameter]
    periodic: eqx.AbstractVar[bool]
    fields: eqx.AbstractVar[tuple[str, ...]]
    default_shape: ClassVar[tuple[int, ...]] = (128, 128)
    dimensions: ClassVar[tuple[int, ...]] = (1, 2, 3)

    def __check_init__(self) -> None:
        require_positive(dt=self.dt, dx=self.dx)

    @abc.abstractmethod
    def draw_state(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> State:
        """The system's recipe for a random start."""

    def initial_state(
        self, key: PRNGKeyArray, shape: Sequence[int] | None = None, dtype: DTypeLike = jnp.float32
    ) -> State:
        """A random start by the published recipe. The same key gives the same in any precision."""
        shape = self.default_shape if shape is None else shape
        shape = tuple(require_count("each grid size", size) for size in shape)
        self.check_state(jax.ShapeDtypeStruct((len(self.fields), *shape), dtype))
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise InputError("a float64 state needs jax.config.update('jax_enable_x64', True)")
        return self.draw_state(key, shape).astype(dtype)

    def rest_state(self, shape: Sequence[int], dtype: DTypeLike = jnp.float32) -> State:
        """The uniform state in which nothing happens."""
        return jnp.zeros((len(self.fields), *shape), dtype)

    def bounds(self) -> tuple[tuple[float, float], ...]:
        """The range in which a fit keeps each field of the starting state."""
        return ((-math.inf, math.inf),) * len(self.fields)

    def check_state(self, state: State | jax.ShapeDtypeStruct) -> None:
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
