"""Boids at one density, beside all pairs in JAX."""

import functools
import math

import jax
import jax.numpy as jnp

import dynax
from benchmarks._case import Case, Job, jax_job, on_gpu
from dynax.systems import Boids, Flock

SETTLING_STEPS = 200


def all_pairs_run(system: Boids, flock: Flock, steps: int, batch: int | None = None) -> Flock:
    """Every agent looks at every other, `batch` agents at a time."""

    def step(_: int, agents: tuple) -> tuple:
        xs, ys, us, vs = agents

        def steer(agent: tuple) -> tuple:
            x, y, u, v = agent
            dx, dy = xs - x, ys - y
            squared = dx**2 + dy**2
            weight = jnp.maximum(1 - squared / system.radius**2, 0) ** 2
            close = squared / system.separation_radius**2
            push = jnp.maximum(1 - close, 0) ** 2 / (close + 0.04)
            thrust = system.speed / jnp.sqrt(u**2 + v**2 + (system.speed / 1000) ** 2) - 1
            return tuple(
                jnp.sum(weight * (system.cohesion * d + system.alignment * (others - own)))
                / weight.sum()
                - system.separation / system.separation_radius * jnp.sum(push * d)
                + system.propulsion * thrust * own
                for d, others, own in ((dx, us, u), (dy, vs, v))
            )

        def move(x: jax.Array, v: jax.Array, acceleration: jax.Array) -> tuple:
            v = v + system.dt * acceleration
            x = x + system.dt * v
            outside = jnp.abs(x) > system.box / 2
            return jnp.where(outside, jnp.sign(x) * system.box - x, x), jnp.where(outside, -v, v)

        ax, ay = jax.lax.map(steer, agents, batch_size=batch or len(xs))
        (xs, us), (ys, vs) = move(xs, us, ax), move(ys, vs, ay)
        return xs, ys, us, vs

    agents = jax.lax.fori_loop(0, steps, step, (*flock.position.T, *flock.velocity.T))
    return Flock(jnp.stack(agents[:2], -1), jnp.stack(agents[2:], -1))


def case(name: str, agents: int, steps: int, batches: tuple[int | None, ...]) -> Case:
    system = Boids(box=math.sqrt(1000 * agents))

    def flocks() -> Flock:
        scattered = system.initial_state(jax.random.key(0), (agents,))
        return dynax.simulate(system, scattered, SETTLING_STEPS).final

    def run(system: Boids, flock: Flock) -> jax.Array:
        return dynax.simulate(system, flock, steps).final.velocity

    def run_all_pairs(batch: int | None, flock: Flock) -> jax.Array:
        return all_pairs_run(system, flock, steps, batch).velocity

    def all_pairs() -> list[Job]:
        start = flocks()
        return [jax_job(functools.partial(run_all_pairs, batch), start) for batch in batches]

    work = f"{agents} agents in flocks, {steps} steps"
    peers = {"straightforward jax": all_pairs} if batches else {}
    return Case(name, work, agents * steps, lambda: jax_job(run, system, flocks()), peers)


CASES = [
    case("boids", 1000, 20, (None, 50)),
    case("boids-10k", 10_000, 20 if on_gpu() else 4, (None,) if on_gpu() else (10, 100)),
    # On a CPU, all pairs take half a minute a step.
    case("boids-100k", 100_000, 4, (2000,) if on_gpu() else ()),
]
