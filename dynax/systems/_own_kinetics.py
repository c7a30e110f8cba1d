"""Reaction-diffusion with the user's own kinetics."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from dynax._errors import InputError
from dynax.core import Parameter, as_parameter, as_parameters
from dynax.systems._grid import State, random_blocks
from dynax.systems._reaction_diffusion import (
    AbstractReactionDiffusion,
    Diffusion,
    Scalar,
    as_diffusion,
)


class ReactionDiffusion(AbstractReactionDiffusion):
    """A medium whose kinetics are a plain JAX function of one cell.

    The function takes each field, then the parameters by name, and returns each field's rate:

        def fitzhugh_nagumo(u, v, a, eps):
            return u * (1 - u) * (u - a) - v, eps * (u - 2 * v)

        ReactionDiffusion(fitzhugh_nagumo, {"a": 0.1, "eps": 0.01}, diffusion=1, dx=1, dt=0.1)
    """

    rates: Callable[..., Any] = eqx.field(static=True)
    parameters: dict[str, Parameter] = eqx.field(default_factory=dict, converter=as_parameters)
    diffusion: Diffusion = eqx.field(converter=as_diffusion, kw_only=True)
    dx: Parameter = eqx.field(converter=as_parameter, kw_only=True)
    dt: Parameter = eqx.field(converter=as_parameter, kw_only=True)

    @property
    def fields(self) -> tuple[str, ...]:
        """The function's positional arguments that are not parameters."""
        arguments = inspect.signature(self.rates).parameters.values()
        return tuple(
            argument.name
            for argument in arguments
            if argument.kind is argument.POSITIONAL_OR_KEYWORD
            and argument.default is argument.empty
            and argument.name not in self.parameters
        )

    @property
    def free_parameters(self) -> tuple[str, ...]:
        return tuple(name for name, value in self.parameters.items() if not jnp.ndim(value))

    def __check_init__(self) -> None:
        try:
            inspect.signature(self.rates).bind(*self.fields, **self.parameters)
        except TypeError as error:
            raise InputError(
                f"the kinetics must take each field, then the parameters by name: {error}"
            ) from None

    def kinetics(self, *fields: Scalar) -> Sequence[Scalar]:
        rates = self.rates(*fields, **self.parameters)
        rates = list(rates) if isinstance(rates, tuple | list) or jnp.ndim(rates) else [rates]
        if len(rates) != len(fields) or any(map(jnp.ndim, rates)):
            raise InputError(
                f"the kinetics must return one number for each of {', '.join(self.fields)}, not "
                f"shapes {[jnp.shape(rate) for rate in rates]}; an argument without a value in "
                "`parameters` counts as a field, and a per-cell parameter has the grid's shape"
            )
        return rates

    def decay_rates(self, state: State) -> Sequence[Parameter]:
        """Nothing is known of these kinetics' range, so the state at hand stands for it."""
        per_cell, at_cell = self.split_cells(state.shape[1:])

        def decay(cell: Sequence[Scalar], per_cell: Any) -> list[Scalar]:
            def rates(cell: Sequence[Scalar]) -> list[Scalar]:
                return [jnp.asarray(r, state.dtype) for r in at_cell(per_cell).kinetics(*cell)]

            return [-row[field] for field, row in enumerate(jax.jacfwd(rates)(cell))]

        cells = jax.tree.map(jnp.ravel, (list(state), per_cell))
        return [jnp.where(jnp.isfinite(rate), rate, 0) for rate in jax.vmap(decay)(*cells)]

    def draw_state(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> State:
        keys = jax.random.split(key, len(self.fields))
        return jnp.stack([random_blocks(key, shape, 8) for key in keys])
