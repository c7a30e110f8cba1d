"""Ordinary differential equations as steppers."""

import abc
import functools
from typing import Any

import equinox as eqx
from jaxtyping import Array, PyTree

from dynax._errors import InputError
from dynax.core import Adjoint, Loop, cast_floats, float_dtype, require_count, scan_steps
from dynax.systems._runge_kutta import RK4, Time, explicit_step
from dynax.systems._system import AbstractSystem


class AbstractODE(AbstractSystem):
    """A system given by its vector field. Each step is one of classical RK4 by default."""

    solver: Any = eqx.field(default=None, static=True, kw_only=True)
    """A Diffrax solver, such as `diffrax.Tsit5()` or `diffrax.Kvaerno5()`."""
    controller: Any = eqx.field(default=None, static=True, kw_only=True)
    """A `diffrax.PIDController`, which divides each `dt` into adaptive substeps."""
    max_substeps: int = eqx.field(default=4096, static=True, kw_only=True)
    """The most substeps that the controller may try in one `dt`, after which the run fails."""

    def __check_init__(self) -> None:
        require_count("max_substeps", self.max_substeps)
        if self.solver is not None:
            from dynax.systems._diffrax import check_method

            check_method(self.solver, self.controller)
        elif self.controller is not None:
            raise InputError("a controller needs an adaptive solver; add solver=diffrax.Tsit5()")

    @abc.abstractmethod
    def vector_field(self, state: PyTree[Array], t: Time = 0.0) -> PyTree[Array]:
        """The state's rate of change, with the state's structure, shapes and types."""

    def step(self, state: PyTree[Array], t: Time = 0.0) -> PyTree[Array]:
        return cast_floats(self, float_dtype(state)).loop(state, "checkpointed").step(state, t)

    def loop(self, state: PyTree[Array], adjoint: Adjoint) -> Loop:
        if self.solver is None:
            step = functools.partial(explicit_step, RK4, self.vector_field, self.dt)
        else:
            from dynax.systems._diffrax import solver_step

            step = solver_step(
                self.solver, self.controller, self.max_substeps, adjoint, self.vector_field, self.dt
            )
        return Loop(scan_steps(step))
