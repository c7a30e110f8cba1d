"""The electromechanical model, beside the thesis's equations written straight into JAX."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import dynax
from benchmarks._case import Case, Job, jax_job
from dynax.systems import ElectroMechanics, Muscle

PADDING = 10
CORNERS = (np.s_[:-1, :-1], np.s_[:-1, 1:], np.s_[1:, 1:], np.s_[1:, :-1])


def plain_run(start: Muscle, eta: jax.Array | float, steps: int, axis: int = 0) -> jax.Array:
    """The area change after some steps. `axis`, 0 or -1, holds the two components of a vector."""
    grid = start.stress.shape
    eta = jnp.pad(eta, PADDING, mode="edge") if jnp.ndim(eta) else eta
    k_cell = np.pad(np.full(grid, 13.0), PADDING, constant_values=23.0)
    k_active = np.pad(np.full(grid, 9.0), PADDING, constant_values=23.0)
    k_around = np.pad(k_cell, 1, mode="edge")
    k_rows = (k_around[:-1, 1:-1] + k_around[1:, 1:-1]) / 2
    k_columns = (k_around[1:-1, :-1] + k_around[1:-1, 1:]) / 2
    free = np.pad(np.ones(np.subtract(k_cell.shape, 1), bool), 1)
    axial_length, h = jnp.hypot(0.5, eta - 0.5), 0.08 / 5
    drag = 6.86 * h / (2 * 0.2)

    def at(index: tuple) -> tuple:
        return (slice(None), *index) if axis == 0 else index

    def scalar(value: jax.Array | float) -> jax.Array | float:
        return jnp.expand_dims(value, axis) if jnp.ndim(value) else value

    def spring(d: jax.Array, k: jax.Array | float, rest: jax.Array | float) -> jax.Array:
        length = jnp.sqrt(jnp.sum(d * d, axis, keepdims=True))
        return -scalar(k) * (length - scalar(rest)) * d / length

    def forces(x: jax.Array, stress: jax.Array) -> jax.Array:
        total = jnp.zeros_like(x)
        for a, b, k in (
            (np.s_[:, 1:], np.s_[:, :-1], k_rows),
            (np.s_[1:, :], np.s_[:-1, :], k_columns),
        ):
            pull = spring(x[at(a)] - x[at(b)], k, 1.0)
            total = total.at[at(a)].add(pull).at[at(b)].add(-pull)
        corners, share = [x[at(corner)] for corner in CORNERS], scalar(eta)
        centre, pulls = sum(corners) / 4, []
        for i in range(4):
            d = share * corners[i] + (1 - share) * corners[(i + 1) % 4] - centre
            active = (k_active, axial_length / (1 + 10 * stress))
            pulls.append(spring(d, *(active if i % 2 else (2.0, axial_length))))
        for i, corner in enumerate(CORNERS):
            total = total.at[at(corner)].add(share * pulls[i] + (1 - share) * pulls[i - 1])
        return total

    def step(_: int, state: tuple) -> tuple:
        u, v, stress, x, before = state
        p = jnp.pad(u, 1, mode="edge")
        faces = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]
        laplacian = (4 * faces + p[:-2, :-2] + p[:-2, 2:] + p[2:, :-2] + p[2:, 2:] - 20 * u) / 6
        du = 0.22 / 1.25**2 * laplacian - 8 * u * (u - 0.05) * (u - 1) - u * v
        dv = (0.002 + 0.2 * v / (0.3 + u)) * (-v - 8 * u * (u - 1.05))
        stress += 0.08 * (1 - 0.9 * jnp.exp(-jnp.exp(-30 * (u - 0.1)))) * (3 * u - stress)
        padded = jnp.pad(jnp.pad(stress, 2, mode="edge"), PADDING - 2)

        def verlet(_: int, pair: tuple) -> tuple:
            x, before = pair
            after = (2 * x - (1 - drag) * before + h * h / 0.2 * forces(x, padded)) / (1 + drag)
            return jnp.where(scalar(free), after, x), x

        x, before = jax.lax.fori_loop(0, 5, verlet, (x, before))
        return u + 0.08 * du, v + 0.08 * dv, stress, x, before

    x = start.displacement + np.indices(free.shape)
    pair = [jnp.moveaxis(nodes, 0, axis) for nodes in (x, x - h * start.velocity)]
    x = jax.lax.fori_loop(0, steps, step, (*start.electrical, start.stress, *pair))[3]
    a, b = (jnp.moveaxis(x[at(CORNERS[i + 2])] - x[at(CORNERS[i])], axis, 0) for i in range(2))
    return ((a[1] * b[0] - a[0] * b[1]) / 2 - 1)[PADDING:-PADDING, PADDING:-PADDING]


def case(name: str, size: int, steps: int, curved: bool) -> Case:
    slope = 0.3 * np.sin(np.indices((size, size)).sum(axis=0) / 20)
    eta = jnp.float32(0.5 - slope / 2) if curved else 0.5
    system = ElectroMechanics(fibres=np.stack([slope, np.ones_like(slope)]) if curved else None)

    def run(system: ElectroMechanics, state: Muscle) -> jax.Array:
        return system.area_change(dynax.simulate(system, state, steps).final)

    def start() -> Muscle:
        return system.initial_state(jax.random.key(0), (size, size))

    def plain() -> list[Job]:
        runs = [functools.partial(plain_run, eta=eta, steps=steps, axis=axis) for axis in (0, -1)]
        return [jax_job(run, start()) for run in runs]

    work = f"{size}² cells, {'curved' if curved else 'straight'} fibres, {steps} steps"
    peers = {"straightforward jax": plain}
    updates = size**2 * steps
    # The peer's float32 positions round small moves: it is 4e-3 from float64, and dynax 1e-6.
    return Case(name, work, updates, lambda: jax_job(run, system, start()), peers, tolerance=0.01)


CASES = [
    case("electromechanics", 100, 200, curved=False),
    case("electromechanics-fibres", 100, 200, curved=True),
]
