"""Barkley and Bueno-Orovio runs and gradients. A GPU gets the full ensembles, a CPU small ones."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import dynax
from benchmarks import _plain
from benchmarks._case import Case, Contender, Job, jax_job, on_gpu
from dynax.systems import AbstractReactionDiffusion, Barkley, BuenoOrovio

SETTINGS = (
    [("concatenate", 8), ("where", 8), ("pad", 8)]
    if on_gpu()
    else [("concatenate", 1), ("concatenate", 2), ("where", 1), ("pad", 1)]
)


def starts(system: AbstractReactionDiffusion, members: int, shape: tuple[int, ...]) -> jax.Array:
    """(member, field, *grid), by the papers' recipes, which start waves everywhere."""
    keys = jax.random.split(jax.random.key(0), members)
    return jax.vmap(lambda key: system.initial_state(key, shape))(keys)


def final_u(system: AbstractReactionDiffusion, states: jax.Array, steps: int) -> jax.Array:
    return jax.vmap(lambda state: dynax.simulate(system, state, steps).final[0])(states)


def py_pde(shape: tuple[int, ...], steps: int) -> Job:
    import pde

    grid = pde.CartesianGrid([(0, 0.1 * size) for size in shape], shape)
    fields = [
        pde.ScalarField(grid, np.array(f), dtype=np.float32) for f in starts(Barkley(), 1, shape)[0]
    ]
    start = pde.FieldCollection(fields, dtype=np.float32)
    rates = {
        "u": "0.02 * laplace(u) + u * (1 - u) * (u - (v + 0.06) / 0.75) / 0.08",
        "v": "u**3 - v",
    }
    solver = pde.EulerSolver(pde.PDE(rates, bc={"derivative": 0}), backend="jax", adaptive=False)
    advance = solver.make_stepper(start, 0.01)

    def job() -> np.ndarray:
        state = start.copy()
        advance(state, 0, 0.01 * steps)
        return state.data[0]

    return job


def run_case(
    name: str, system: Any, update: _plain.Update, members: int, shape: tuple[int, ...], steps: int
) -> Case:
    def plain() -> list[Job]:
        def run(fields: Any, style: str, unroll: int) -> jax.Array:
            return _plain.run(update, fields, steps, style, unroll)[0]

        fields = jnp.unstack(starts(system, members, shape), axis=1)
        return [jax_job(functools.partial(run, style=s, unroll=n), fields) for s, n in SETTINGS]

    def ours() -> Job:
        return jax_job(
            functools.partial(final_u, steps=steps), system, starts(system, members, shape)
        )

    def torch() -> Job:
        return _plain.torch_job(update, np.array(starts(system, members, shape)), steps)

    peers: dict[str, Contender] = {"tuned plain JAX": plain}
    if on_gpu():
        peers["torch.compile, CUDA graph"] = torch
    work = f"{members} × {'×'.join(map(str, shape))}, {steps} steps"
    # Rounding flips hard gates, after which runs part.
    tolerance = 0.05 if getattr(system, "hard_gates", False) else 1e-3
    updates = members * math.prod(shape) * steps
    return Case(name, work, updates, ours, peers, 8 * len(system.fields), tolerance)


def py_pde_case(shape: tuple[int, ...], steps: int) -> Case:
    case = run_case("barkley-py-pde", Barkley(), _plain.barkley, 1, shape, steps)
    return Case(**vars(case) | {"peers": {"py-pde, JAX back end": lambda: py_pde(shape, steps)}})


def gradient_case(members: int, shape: tuple[int, ...], steps: int = 512, piece: int = 16) -> Case:
    def gradient_job(run: Any) -> Job:
        gradient = jax.grad(lambda states: jnp.sum(run(states) ** 2))
        return jax_job(gradient, starts(Barkley(), members, shape))

    def plain(states: jax.Array, style: str, unroll: int) -> jax.Array:
        def stepwise(xp: Any, _: Any, *fields: Any) -> Any:
            # Keeps each step's state alone, and recomputes the stencil from it.
            step = lambda *f: _plain.barkley(xp, _plain.stencil_sum(f[0], style), *f)  # noqa: E731
            return jax.checkpoint(step, prevent_cse=False)(*fields)

        @jax.checkpoint
        def advance(fields: Any, _: None) -> tuple[Any, None]:
            return _plain.run(stepwise, fields, piece, style, unroll), None

        return jax.lax.scan(advance, tuple(jnp.unstack(states, axis=1)), length=steps // piece)[0][
            0
        ]

    def with_diffrax() -> Job:
        import diffrax

        def rates(t: Any, fields: Any, _: None) -> Any:
            new = _plain.barkley(jnp, _plain.stencil_sum(fields[0], "concatenate"), *fields)
            return tuple((after - before) / 0.01 for after, before in zip(new, fields, strict=True))

        def run(states: jax.Array) -> jax.Array:
            start = tuple(jnp.unstack(states, axis=1))
            solution = diffrax.diffeqsolve(
                *(diffrax.ODETerm(rates), diffrax.Euler(), 0, 0.01 * steps, 0.01, start),
                adjoint=diffrax.RecursiveCheckpointAdjoint(64),
                max_steps=steps + 1,
            )
            return solution.ys[0][-1]

        return gradient_job(run)

    peers = {
        "tuned plain JAX": lambda: [
            gradient_job(functools.partial(plain, style=s, unroll=n)) for s, n in SETTINGS
        ],
        "diffrax": with_diffrax,
    }
    return Case(
        "barkley-gradient",
        f"{members} × {'×'.join(map(str, shape))}, gradient of {steps} steps",
        members * math.prod(shape) * steps,
        lambda: gradient_job(lambda states: final_u(Barkley(), states, steps)),
        peers,
    )


def cases() -> list[Case]:
    cube, sheet = (120, 120, 120), (512, 512)
    cubes, sheets, few, many = (32, 64, 192, 1920) if on_gpu() else (2, 4, 64, 256)
    found = [
        run_case("barkley-ensemble", Barkley(), _plain.barkley, cubes, cube, few),
        run_case("barkley-single", Barkley(), _plain.barkley, 1, cube, many // 2),
        run_case("barkley-small", Barkley(), _plain.barkley, 1, (77, 53), 1920),
        gradient_case(8, cube) if on_gpu() else gradient_case(1, (64, 64, 64)),
    ]
    for gates, smooth in (("hard", False), ("smooth", True)):
        model = (
            BuenoOrovio(hard_gates=not smooth),
            functools.partial(_plain.bueno_orovio, smooth=smooth),
        )
        found.append(run_case(f"bueno-orovio-{gates}-ensemble", *model, sheets, sheet, few))
        found.append(run_case(f"bueno-orovio-{gates}-single", *model, 1, sheet, many))
    return found if on_gpu() else [*found, py_pde_case(cube, 512)]


CASES = cases()
