"""Diffrax's solvers as steps. Diffrax is slow to import, so only a chosen solver loads this."""

import functools
import numbers
from collections.abc import Callable
from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from dynax._errors import InputError
from dynax.core import Adjoint, Parameter, all_finite
from dynax.systems._runge_kutta import EULER, Rates, Tableau, Time, explicit_step

ADAPTIVE = "controller=diffrax.PIDController(rtol=1e-5, atol=1e-7)"


def check_method(solver: Any, controller: Any) -> None:
    """Refuse a solver and a controller that cannot advance an ODE together."""
    if not isinstance(solver, diffrax.AbstractSolver):
        raise InputError(f"solver must be an instance such as diffrax.Tsit5(), not {solver!r}")
    core = _unwrapped(solver)
    name = type(core).__name__
    if isinstance(core, diffrax.LeapfrogMidpoint):
        raise InputError(f"{name} needs the two last states; choose a one-step solver")
    if core.term_structure is not diffrax.AbstractTerm and not isinstance(
        core, diffrax.AbstractRungeKutta | diffrax.SemiImplicitEuler
    ):
        raise InputError(f"{name} needs a noise term; choose a solver for ODEs")
    if controller is None:
        if isinstance(core, diffrax.AbstractImplicitSolver) and not _has_tolerance(core):
            raise InputError(f"{name} is implicit and needs tolerances; add {ADAPTIVE}")
    elif not isinstance(controller, diffrax.AbstractAdaptiveStepSizeController):
        raise InputError(f"the controller must be adaptive, as in {ADAPTIVE}, or None")
    elif isinstance(controller, diffrax.ClipStepSizeController):
        raise InputError("a controller cannot hold times; put each jump on a multiple of dt")
    elif not isinstance(solver, diffrax.AbstractAdaptiveSolver):
        raise InputError(f"{name} has no error estimate; drop the controller or change solver")


def solver_step(
    solver: diffrax.AbstractSolver,
    controller: diffrax.AbstractAdaptiveStepSizeController | None,
    max_substeps: int,
    adjoint: Adjoint,
    rates: Rates,
    dt: Parameter,
) -> Callable[[PyTree[Array], Time], PyTree[Array]]:
    """A function from a state and its time to the state `dt` later; NaN if the solver fails."""
    if controller is None and (tableau := _explicit_tableau(solver)):
        return functools.partial(explicit_step, tableau, rates, dt)
    forward = adjoint == "forward"
    core = _unwrapped(solver)
    if forward and core is not solver and isinstance(core, diffrax.AbstractRungeKutta):
        raise InputError(
            f"Diffrax has no forward mode for a wrapped {type(core).__name__}; use it bare"
        )

    def step(state: PyTree[Array], t: Time) -> PyTree[Array]:
        solution = diffrax.diffeqsolve(
            _terms(core, state),
            solver,
            # Time counts from the step's start, since `t + dt` would round `dt` in a long run.
            t0=jnp.zeros_like(dt),
            # A run that has already failed would spend `max_substeps` on each remaining step.
            t1=jnp.where(all_finite(state), dt, 0),
            # Trying all of `dt` first can overflow, from which a controller never recovers.
            dt0=None if controller else dt,
            y0=state,
            args=_Field(rates, t, state),
            stepsize_controller=controller or diffrax.ConstantStepSize(),
            max_steps=max_substeps if controller else 1,
            adjoint=diffrax.ForwardMode() if forward else diffrax.RecursiveCheckpointAdjoint(),
            throw=False,
        )
        solved = solution.result == diffrax.RESULTS.successful
        return jax.tree.map(lambda ys: jnp.where(solved, ys[0], jnp.nan), solution.ys)

    return step


class _Field(eqx.Module):
    """The vector field during one step."""

    rates: Rates
    start_time: Time
    start: PyTree[Array]

    def __call__(self, elapsed: Any, state: PyTree[Array]) -> PyTree[Array]:
        return self.rates(state, self.start_time + elapsed)

    def half(self, index: int, elapsed: Any, other: PyTree[Array]) -> PyTree[Array]:
        """The rate of one member of a pair, given the other."""
        return self(elapsed, eqx.tree_at(lambda pair: pair[1 - index], self.start, other))[index]


def _terms(solver: diffrax.AbstractSolver, state: PyTree[Array]) -> PyTree[diffrax.AbstractTerm]:
    whole = diffrax.ODETerm(lambda t, y, field: field(t, y))
    if isinstance(solver, diffrax.SemiImplicitEuler):
        if type(state) is not tuple or len(state) != 2:
            raise InputError("SemiImplicitEuler needs a state that is a tuple (position, momentum)")
        return (
            diffrax.ODETerm(lambda t, y, field: field.half(0, t, y)),
            diffrax.ODETerm(lambda t, y, field: field.half(1, t, y)),
        )
    tableau = getattr(solver, "tableau", None)
    if isinstance(tableau, diffrax.MultiButcherTableau):
        nothing = diffrax.ODETerm(lambda t, y, field: jax.tree.map(jnp.zeros_like, y))
        return diffrax.MultiTerm(*(whole if t.implicit else nothing for t in tableau.tableaus))
    return whole


def _explicit_tableau(solver: diffrax.AbstractSolver) -> Tableau | None:
    if type(solver) is diffrax.Euler:
        return EULER
    tableau = getattr(solver, "tableau", None)
    if isinstance(solver, diffrax.AbstractERK) and isinstance(tableau, diffrax.ButcherTableau):
        return Tableau([(), *(row.tolist() for row in tableau.a_lower)], tableau.b_sol.tolist())
    return None


def _unwrapped(solver: diffrax.AbstractSolver) -> diffrax.AbstractSolver:
    wraps = isinstance(solver, diffrax.AbstractWrappedSolver)
    return _unwrapped(solver.solver) if wraps else solver


def _has_tolerance(solver: diffrax.AbstractImplicitSolver) -> bool:
    """By default a root finder holds a marker that stands for the controller's tolerance."""
    return isinstance(solver.root_finder.rtol, numbers.Real)
