"""An ODE with the user's own vector field."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from dynax._errors import InputError
from dynax.core import Parameter, as_parameter, as_parameters
from dynax.systems._ode import AbstractODE
from dynax.systems._runge_kutta import Time


class ODE(AbstractODE):
    """A system whose vector field is a plain JAX function.

    The function takes the state, then the parameters by name, and returns the state's rate of
    change. If it has an argument named `t`, that gets the time. The state is any pytree:

        def pendulum(state, t, damping, drive):
            angle, speed = state
            return speed, drive * jnp.cos(t) - damping * speed - jnp.sin(angle)

        ODE(pendulum, {"damping": 0.1, "drive": 1.2}, dt=0.05)
    """

    rates: Callable[..., Any] = eqx.field(static=True)
    parameters: dict[str, Parameter] = eqx.field(default_factory=dict, converter=as_parameters)
    dt: Parameter = eqx.field(converter=as_parameter, kw_only=True)

    default_shape: ClassVar[tuple[int, ...]] = ()

    @property
    def free_parameters(self) -> tuple[str, ...]:
        return tuple(self.parameters)

    def __check_init__(self) -> None:
        try:
            inspect.signature(self.rates).bind("state", **self._time(0.0), **self.parameters)
        except TypeError as error:
            raise InputError(
                "the vector field must take the state, then any of the time `t` and the "
                f"parameters by name: {error}"
            ) from None

    def _time(self, t: Time) -> dict[str, Time]:
        return {"t": t} if "t" in inspect.signature(self.rates).parameters else {}

    def vector_field(self, state: PyTree[Array], t: Time = 0.0) -> PyTree[Array]:
        rates = self.rates(state, **self._time(t), **self.parameters)

        def like(leaf: Array, rate: Any) -> Array:
            return jnp.asarray(rate, leaf.dtype)

        try:
            found = jax.tree.map(like, state, rates)
        except TypeError, ValueError:
            found = None
        if _shapes(found) != _shapes(state):
            raise InputError(
                f"the vector field must return rates shaped like the state, {_shapes(state)}, "
                f"not {_shapes(rates)}"
            )
        return found

    def check_shape(self, shape: Sequence[int]) -> None:
        """Only the vector field knows which shapes it takes, and `check_state` asks it."""

    def check_state(self, state: PyTree[Array]) -> None:
        leaves = jax.tree.leaves(state)
        if not leaves or not all(map(eqx.is_inexact_array, leaves)):
            raise InputError("an ODE's state holds floating-point arrays only; write 1.0 for 1")
        try:
            jax.eval_shape(self.vector_field, state)
        except InputError:
            raise
        except (TypeError, ValueError, LookupError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"the vector field fails on a state of shape {_shapes(state)}; change the shape, "
                f"or the function, which must use jax.numpy: {cause}"
            ) from error

    def draw_state(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "*shape"]:
        return jax.random.normal(key, shape, jnp.float32)

    def rest_state(
        self, shape: Sequence[int], dtype: DTypeLike = jnp.float32
    ) -> Float[Array, "*shape"]:
        return jnp.zeros(shape, dtype)

    def outputs(self, state: PyTree[Array]) -> dict[str, Float[Array, "*shape"]]:
        """Each array by its name, or all in one vector `y` if their shapes differ."""
        named = {
            jax.tree_util.keystr(path, simple=True, separator="_"): leaf
            for path, leaf in jax.tree.leaves_with_path(state)
        }
        if len({jnp.shape(leaf) for leaf in named.values()}) > 1:
            return {"y": ravel_pytree(state)[0]}
        return {name if name.isidentifier() else f"y{name}": leaf for name, leaf in named.items()}


def _shapes(tree: PyTree) -> PyTree:
    return jax.tree.map(jnp.shape, tree)
