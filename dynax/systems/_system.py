"""What every physical model offers beyond being a stepper."""

import abc
from collections.abc import Sequence
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from dynax._errors import InputError
from dynax.core import Parameter, Stepper, cast_floats, require_count, require_positive


class AbstractSystem(Stepper):
    """A model that can make its own states, and name what is worth recording of them."""

    free_parameters: eqx.AbstractVar[tuple[str, ...]]
    """What a fit estimates unless it is told otherwise."""
    default_shape: ClassVar[tuple[int, ...]] = (128, 128)
    dimensions: ClassVar[tuple[int, ...]] = (1, 2, 3)

    def __check_init__(self) -> None:
        require_positive(dt=self.dt)

    @abc.abstractmethod
    def draw_state(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> PyTree[Array]:
        """The system's recipe for a random start."""

    @abc.abstractmethod
    def rest_state(self, shape: Sequence[int], dtype: DTypeLike = jnp.float32) -> PyTree[Array]:
        """The plainest state, from which a fit sets out."""

    @abc.abstractmethod
    def outputs(self, state: PyTree[Array]) -> dict[str, Float[Array, "*shape"]]:
        """The quantities that files hold, all of one shape, with the usual measurement first."""

    def output_names(self) -> list[str]:
        def names() -> None:
            found.extend(self.outputs(self.rest_state(self.default_shape)))

        found: list[str] = []
        jax.eval_shape(names)
        return found

    def guess_parameters(
        self, frames: Float[Array, "time *shape"], interval: Parameter
    ) -> dict[str, Float[Array, ""]]:
        """Rough values read straight off a movie of the first output, which may hold NaN."""
        return {}

    def useful_outputs(self, unknowns: Sequence[str]) -> Sequence[str]:
        """The outputs that a fit of these unknowns reads together, where a file has them."""
        return self.output_names()[:1]

    def check_measured(self, outputs: Sequence[str], unknowns: Sequence[str]) -> None:
        """Raise `InputError` if a movie of these outputs cannot determine the unknowns."""

    def complete_correction(self, change: PyTree[Array], interval: Parameter) -> PyTree[Array]:
        """Add what a correction of the measured part implies for the rest of the state, given
        that the error built up over `interval`."""
        return change

    def accurate_dt(self) -> Parameter:
        """A time step whose error does not disturb a fit of these parameters."""
        return self.dt

    def resolving_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """A coarser periodic grid on which the solution is the same, if `shape` is wasteful."""
        return shape

    def initial_state(
        self, key: PRNGKeyArray, shape: Sequence[int] | None = None, dtype: DTypeLike = jnp.float32
    ) -> PyTree[Array]:
        """A random start by the published recipe. The same key gives the same in any precision."""
        shape = self.default_shape if shape is None else shape
        shape = tuple(require_count("each size in the shape", size) for size in shape)
        self.check_shape(shape)
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise InputError("a float64 state needs jax.config.update('jax_enable_x64', True)")
        state = cast_floats(self.draw_state(key, shape), jnp.dtype(dtype))
        self.check_state(state)
        return state

    def check_shape(self, shape: Sequence[int]) -> None:
        if len(shape) not in self.dimensions:
            axes = " or ".join(map(str, self.dimensions))
            raise InputError(
                f"{type(self).__name__} needs a grid with {axes} axes, not {tuple(shape)}"
            )
