"""Lorenz-96 by classical RK4, beside a plain `diffeqsolve` of the same method and step."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import dynax
from benchmarks._case import Case, Job, jax_job
from dynax.systems import Lorenz96

MEMBERS, SITES, STEPS, DT, FORCING = 100, 256, 2000, 0.01, 8.0
# Chaos magnifies rounding to order one within the run, so an early record is compared.
EVERY = 200
SYSTEM = Lorenz96(forcing=FORCING, dt=DT)


def run(system: Lorenz96, states: jax.Array) -> jax.Array:
    return jax.vmap(lambda state: dynax.simulate(system, state, STEPS, every=EVERY).ys)(states)


def starts() -> jax.Array:
    keys = jax.random.split(jax.random.key(0), MEMBERS)
    return run(SYSTEM, jax.vmap(lambda key: SYSTEM.initial_state(key, (SITES,)))(keys))[:, -1]


def first_record(job: Job) -> Job:
    return lambda: job()[:, 0].block_until_ready()


def rolled(t: object, x: jax.Array, args: None) -> jax.Array:
    return (jnp.roll(x, -1, -1) - jnp.roll(x, 2, -1)) * jnp.roll(x, 1, -1) - x + FORCING


def sliced(t: object, x: jax.Array, args: None) -> jax.Array:
    wide = jnp.concatenate([x[..., -2:], x, x[..., :1]], axis=-1)
    return (wide[..., 3:] - wide[..., :-3]) * wide[..., 1:-2] - x + FORCING


def with_diffrax() -> list[Job]:
    import diffrax

    class RK4(diffrax.AbstractERK):
        tableau = diffrax.ButcherTableau(
            c=np.array([0.5, 0.5, 1.0]),
            b_sol=np.array([1, 2, 2, 1]) / 6,
            b_error=np.zeros(4),
            a_lower=(np.array([0.5]), np.array([0.0, 0.5]), np.array([0.0, 0.0, 1.0])),
        )
        interpolation_cls = diffrax.ThirdOrderHermitePolynomialInterpolation.from_k

        def order(self, terms: object) -> int:
            return 4

    def solve(field: Callable[..., jax.Array]) -> Callable[[jax.Array], Any]:
        term, saveat = diffrax.ODETerm(field), diffrax.SaveAt(steps=EVERY)
        return lambda x: (
            diffrax.diffeqsolve(
                term, RK4(), 0, STEPS * DT, DT, x, saveat=saveat, max_steps=STEPS
            ).ys
        )

    runs = [jax.vmap(solve(rolled)), jax.vmap(solve(sliced))]
    runs.append(lambda states: solve(sliced)(states).swapaxes(0, 1))
    states = starts()
    return [first_record(jax_job(run, states)) for run in runs]


CASES = [
    Case(
        "lorenz96",
        f"{MEMBERS} × {SITES} sites, {STEPS} steps",
        MEMBERS * SITES * STEPS,
        lambda: first_record(jax_job(run, SYSTEM, starts())),
        {"diffeqsolve": with_diffrax},
    )
]
