"""Flow past a cylinder, beside XLB and plain JAX.

The peers get the cheapest scheme that solves the problem: BGK collisions, halfway bounce-back
and ends held at equilibrium. All start from uniform flow, and return the change in `ux`.
"""

import contextlib
import functools
import io
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.ndimage

import dynax
from benchmarks._case import Case, Job, jax_job, on_gpu
from dynax.systems import CylinderFlow, Obstacle

SPEED = 0.04
# Time does not depend on the viscosity. At this one the two collisions damp sound alike.
VISCOSITY = 0.15
RATE = 1 / (3 * VISCOSITY + 0.5)
VELOCITIES = [(y, x) for y in (0, 1, -1) for x in (0, 1, -1)]
PLAIN_SETTINGS = (
    [("stacked", 8), ("roll", 2), ("roll", 8)]
    if on_gpu()
    else [("stacked", 1), ("roll", 1), ("rows", 1), ("rows", 2)]
)
XLB_UNROLLS = (1, 2) if on_gpu() else (1,)
Shape = tuple[int, int]


def cylinder(shape: Shape) -> np.ndarray:
    return np.asarray(Obstacle.one_cylinder(shape).mask)


def ours(shape: Shape, steps: int) -> Job:
    obstacle = Obstacle(cylinder(shape))
    flow = CylinderFlow(obstacle, reynolds=SPEED * obstacle.radius / VISCOSITY, speed=SPEED)

    def run(flow: CylinderFlow, state: jax.Array) -> jax.Array:
        return dynax.simulate(flow, state, steps).final[0] - state[0]

    return jax_job(run, flow, flow.rest_state(shape))


def equilibrium(density: Any, ux: Any, uy: Any) -> list[Any]:
    base = 1 - 1.5 * (ux * ux + uy * uy)
    along = [3 * (x * ux + y * uy) for y, x in VELOCITIES]
    weights = [4 / 9 / 4 ** (x * x + y * y) for y, x in VELOCITIES]
    return [w * density * (base + a * (1 + 0.5 * a)) for w, a in zip(weights, along, strict=True)]


def plain(shape: Shape, steps: int) -> list[Job]:
    solid = cylinder(shape)
    far = equilibrium(1.0, SPEED, 0.0)
    opposite = [VELOCITIES.index((-y, -x)) for y, x in VELOCITIES]
    # One bit per blocked direction, so that the geometry costs a byte per cell.
    blocked = sum(np.roll(solid, c, (0, 1)) << i for i, c in enumerate(VELOCITIES[1:]))
    is_end = np.isin(np.arange(shape[1]), (0, shape[1] - 1))

    def moments(f: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
        density = sum(f[1:], f[0])
        ux, uy = (
            sum(c[axis] * f[i] for i, c in enumerate(VELOCITIES) if c[axis]) for axis in (1, 0)
        )
        return density, ux / density, uy / density

    def run(f: Any, blocked: jax.Array, solid: jax.Array, style: str, unroll: int) -> jax.Array:
        def stream(f: jax.Array, y: int, x: int) -> jax.Array:
            if style == "rows" and y:
                f, y = f.at[(jnp.arange(len(f)) - y) % len(f)].get(mode="promise_in_bounds"), 0
            return jnp.roll(f, (y, x), (0, 1))

        def step(f: Any, _: None) -> tuple[Any, None]:
            arrived = [f[0]] + [
                jnp.where(blocked & (1 << i - 1), f[opposite[i]], stream(f[i], *VELOCITIES[i]))
                for i in range(1, 9)
            ]
            pairs = zip(arrived, equilibrium(*moments(arrived)), far, strict=True)
            f = [jnp.where(is_end, end, now + RATE * (goal - now)) for now, goal, end in pairs]
            return jax.lax.optimization_barrier(jnp.stack(f) if style == "stacked" else f), None

        f = jax.lax.scan(step, f if style == "stacked" else list(f), length=steps, unroll=unroll)[0]
        return jnp.where(solid, 0, moments(f)[1] - SPEED)

    start = np.broadcast_to(np.array(far, np.float32)[:, None, None], (9, *shape))
    arguments = jax.device_put((start, np.asarray(blocked, np.uint8), solid))
    return [
        jax_job(functools.partial(run, style=s, unroll=n), *arguments) for s, n in PLAIN_SETTINGS
    ]


def with_xlb(backend_name: str, shape: Shape, steps: int) -> Job | list[Job]:
    import warp
    import xlb
    from xlb.operator.boundary_condition import EquilibriumBC, HalfwayBounceBackBC
    from xlb.operator.stepper import IncompressibleNavierStokesStepper

    solid = cylinder(shape)
    # Its set-up compares every cell with every listed one, so the cylinder is hollow.
    shell = solid & ~scipy.ndimage.binary_erosion(solid, np.ones((3, 3)))
    backend, policy = xlb.ComputeBackend[backend_name], xlb.PrecisionPolicy.FP32FP32
    warp.config.quiet = True
    with contextlib.redirect_stdout(io.StringIO()):
        lattice = xlb.velocity_set.D2Q9(policy, backend)
        xlb.init(lattice, backend, policy)
        grid = xlb.grid.grid_factory(shape[::-1])
        box = grid.bounding_box_indices()
        ends = [left + right for left, right in zip(box["left"], box["right"], strict=True)]
        conditions = [
            EquilibriumBC(1.0, (SPEED, 0.0), indices=ends),
            HalfwayBounceBackBC(indices=[index.tolist() for index in np.nonzero(shell.T)]),
        ]
        stepper = IncompressibleNavierStokesStepper(grid, conditions, "BGK")
        first, second, *masks = stepper.prepare_fields()

    cx, cy = np.asarray(lattice._c).tolist()
    far = dict(zip(VELOCITIES, equilibrium(1.0, SPEED, 0.0), strict=True))
    start = np.array([np.full(shape[::-1], far[c], np.float32) for c in zip(cy, cx, strict=True)])

    @jax.jit
    def change_in_ux(f: jax.Array, solid: jax.Array) -> jax.Array:
        ux = sum(c * part for c, part in zip(cx, f, strict=True)) / f.sum(axis=0)
        return jnp.where(solid, 0, ux.reshape(shape[::-1]).T - SPEED)

    if backend_name == "JAX":

        def run(f: jax.Array, masks: Any, solid: jax.Array, unroll: int) -> jax.Array:
            def step(index: jax.Array, f: jax.Array) -> jax.Array:
                return jax.lax.optimization_barrier(stepper(f, f, *masks, RATE, index)[1])

            return change_in_ux(jax.lax.fori_loop(0, steps, step, f, unroll=unroll), solid)

        return [jax_job(functools.partial(run, unroll=n), start, masks, solid) for n in XLB_UNROLLS]

    start, solid = warp.array(start[..., None], dtype=first.dtype), jnp.asarray(solid)

    def job() -> jax.Array:
        now, spare = first, second
        warp.copy(now, start)
        for index in range(steps):
            spare, now = stepper(now, spare, *masks, RATE, index)
        warp.synchronize()
        return change_in_ux(warp.to_jax(now), solid).block_until_ready()

    return job


def case(name: str, shape: Shape, steps: int) -> Case:
    peers = {
        "xlb (warp)": functools.partial(with_xlb, "WARP", shape, steps),
        "xlb (jax)": functools.partial(with_xlb, "JAX", shape, steps),
        "plain jax": functools.partial(plain, shape, steps),
    }
    return Case(
        name,
        f"{shape[1]} × {shape[0]} cells, {steps} steps",
        shape[0] * shape[1] * steps,
        functools.partial(ours, shape, steps),
        peers,
        # The limit for nine populations. Our five moments and their slot take 44 bytes.
        bytes_per_update=72,
        # The peers' equilibrium is the compressible one, and their collision is another.
        tolerance=0.05,
    )


CASES = [
    case("cylinder", (180, 520), 192),
    case("cylinder-large", (4096, 4096), 576)
    if on_gpu()
    else case("cylinder-large", (1024, 1024), 16),
]
