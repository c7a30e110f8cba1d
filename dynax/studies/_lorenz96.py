"""Forecast horizons on Lorenz-96 (Herzog 2021, chapter 3)."""

import dataclasses
import functools

import jax.numpy as jnp
from jaxtyping import Array, Float

from dynax.core import Parameter, Stepper, parameter
from dynax.studies._chaos_runs import Case
from dynax.studies._horizons import Effort, compare
from dynax.studies._lyapunov import PUBLISHED
from dynax.studies._report import Report, Scale
from dynax.systems import Lorenz96
from dynax.systems._runge_kutta import unfused

Ring = Float[Array, "1 sites"]

ORDER = 16
THESIS = {32: "15.48", 64: "15.03", 128: "15.00", 256: "14.86"}
EFFORTS: dict[Scale, Effort] = {
    "smoke": Effort(cases=1, starts=4, training=300, lyapunov_times=4, cases_for_networks=0),
    "cpu": Effort(cases=4, cases_for_networks=1),
    "paper": Effort(cases=4, cases_for_networks=4),
}


class TaylorLorenz96(Stepper):
    """Lorenz-96 by its Taylor series, exact to rounding and unlike any Runge-Kutta step."""

    forcing: Parameter = parameter(8.0)
    dt: Parameter = parameter(0.01)

    def step(self, state: Ring, t: Float[Array, ""] | float = 0.0) -> Ring:
        terms, rings = [state[0]], []

        def next_term(order: int) -> Array:
            pairs = zip(rings, reversed(rings), strict=True)
            product = sum(a[1:-2] * (b[3:] - b[:-3]) for a, b in pairs)
            return (product - terms[-1] + (order == 1) * self.forcing) * (self.dt / order)

        for order in range(1, ORDER + 1):
            rings.append(unfused(t, lambda: jnp.pad(terms[-1], (2, 1), "wrap")))
            terms.append(unfused(t, functools.partial(next_term, order)))
        return sum(reversed(terms[1:])) + state


def run(scale: Scale, method: str | None = None) -> Report:
    cases = [
        Case(
            key=f"n{sites}",
            label=f"N = {sites}",
            draw=Lorenz96(),
            points=sites,
            data=(TaylorLorenz96(), 1),
            equations=(TaylorLorenz96(dt=0.005), 2),
            exponent=PUBLISHED[sites][0],
            threshold=0.35,
            thesis=thesis,
        )
        for sites, thesis in THESIS.items()
    ]
    report = compare("Lorenz-96", cases, EFFORTS[scale], method)
    scheme = (
        f" The data come from a Taylor series of order {ORDER}, which no model uses. The true "
        "equations take that series in two half steps, so they too differ from it by rounding."
    )
    return dataclasses.replace(report, method=report.method + scheme)
