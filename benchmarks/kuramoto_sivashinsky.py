"""Kuramoto-Sivashinsky by ETDRK4, beside Exponax."""

import jax

import dynax
from benchmarks._case import Case, Job, jax_job
from dynax.systems import KuramotoSivashinsky


def case(name: str, members: int, points: int, length: float, steps: int) -> Case:
    system = KuramotoSivashinsky(dx=length / points)

    def run(system: KuramotoSivashinsky, states: jax.Array, steps: int = steps) -> jax.Array:
        return jax.vmap(lambda state: dynax.simulate(system, state, steps).final)(states)

    def starts() -> jax.Array:
        keys = jax.random.split(jax.random.key(0), members)
        return run(system, jax.vmap(lambda key: system.initial_state(key, (points,)))(keys), 400)

    def with_exponax() -> list[Job]:
        import exponax

        stepper = exponax.stepper.KuramotoSivashinskyConservative(1, length, points, 0.25, order=4)
        in_fourier_space = exponax.RepeatedStepper(stepper, steps)
        runs = [exponax.repeat(stepper, steps), lambda state: in_fourier_space(state)]
        return [jax_job(jax.vmap(run), starts()) for run in runs]

    work = f"{members} × {points} points, {steps} steps"
    updates = members * points * steps
    peers = {"exponax": with_exponax}
    # Exponax filters the top third of the modes, and chaos magnifies the difference.
    return Case(name, work, updates, lambda: jax_job(run, system, starts()), peers, tolerance=0.02)


CASES = [
    case("kuramoto-sivashinsky", 100, 512, 200.0, 200),
    case("kuramoto-sivashinsky-small", 1, 64, 22.0, 400),
]
