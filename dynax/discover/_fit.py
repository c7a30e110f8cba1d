"""Fit one structure to tracks."""

import dataclasses
from typing import Literal

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from threadpoolctl import threadpool_limits

from dynax._errors import InputError
from dynax.core import (
    on_host,
    precision_of,
    random_generator,
    require_count,
    require_memory,
    require_positive,
)
from dynax.discover._build import EQUATIONS, ORDERS, blank_structure, sized_model
from dynax.discover._descent import RateLoss, WindowLoss, descend
from dynax.discover._diffusion import rate_and_chord, with_diffusion
from dynax.discover._examples import Examples
from dynax.discover._field import STEPS
from dynax.discover._goal import Goal
from dynax.discover._least_squares import Search, least_squares
from dynax.discover._model import Layout, NeuralODE, in_precision
from dynax.discover._motion import Motion
from dynax.discover._rollouts import LEAST_PAST, Course
from dynax.discover._shooting import rate_misses, weights_of, window_misses
from dynax.discover._solve import Adjoint
from dynax.discover._structures import AbstractStructure, Equations
from dynax.discover._trajectories import Trajectories
from dynax.systems import AbstractODE
from dynax.training import Settings

Target = Literal["both", "derivatives", "trajectories"]

MOST_WEIGHTS = 2500
"""For least squares, whose cost grows with their square."""
SAMPLES, SHOTS = 2048, 128
RATES, WINDOWS = Search(50, first_batch=256), Search(20)
ROUGH_RATES = RATES._replace(is_rough=True)
LAST_WINDOWS = WINDOWS._replace(damping=1e-3)
"""Where one follows the other."""
RANDOM_RATES, RANDOM_WINDOWS = (Search(n, corrections=0, caution=1000) for n in (50, 20))
"""Where noise dominates, stopping in time needs small steps."""
REPEATS, MOST_EXAMPLES = 3, 2**18
"""How often gradient descent meets each example, unless that would take more of them."""
RATE_DESCENT = Settings(steps=2000, batch=256, learning_rate=0.01, bfloat16=False)
WINDOW_DESCENT = Settings(steps=600, batch=64, learning_rate=0.02, bfloat16=False)
THESIS_DESCENT = Settings(
    steps=8000, batch=256, optimiser="adam", check_every=100, patience=15, bfloat16=False
)
THESIS_PENALTY, THESIS_WIDTH = 0.3, 128
WIDTHS = {1: 10, 2: 16}
"""By a network's inputs."""
CHORD_ROUNDS, CHORD_ERROR = 4, 0.02
PLENTY, POOR = 1000, 0.03


def fit(
    data: Trajectories,
    structure: str | AbstractODE = "free",
    *,
    key: PRNGKeyArray,
    on: Target | None = None,
    separable: bool = True,
    momenta: bool = False,
    width: int | None = None,
    depth: int | None = None,
    window: int = STEPS,
    step: float | None = None,
    adjoint: Adjoint | None = None,
    settings: Settings | None = None,
    target: float | None = None,
    samples: int = 50,
    held_out: Trajectories | None = None,
    progress: bool = False,
) -> NeuralODE:
    """Learn a vector field from tracks, in their precision.

    Args:
        data: From `trajectories` or `from_table`.
        structure: "hamiltonian", "friction" or "free" for a state of q and p; "drift" or
            "divergence-free" for q alone; "thesis" for the Hamiltonian network and loss of
            Herzog (2021); or a `dynax.systems.ODE` with first guesses of its parameters.
        key: Draws the first weights, and any batches.
        on: Match "derivatives", or "trajectories" by multiple shooting, or by default one and then
            the other. Random walks and the thesis's setting use derivatives alone.
        separable: Whether an energy is a kinetic part of p plus a potential of q.
        momenta: Learn q' too, even where a measured p looks like the velocity.
        width: The units in each hidden layer of the networks.
        depth: How many such layers.
        window: The solver's steps in each stretch that is shot.
        step: The longest of those steps. By default it resolves the fastest motion.
        adjoint: Train by gradient descent, through Diffrax with this adjoint. By default up to
            2500 weights are fitted by least squares, which is faster and more precise.
        settings: Train by gradient descent, with these settings in each phase.
        target: Stop once free runs have this RMSE of q, as `rollouts` measures it. A fit that
            cannot reach it ends as it would without.
        samples: In each of those runs.
        held_out: The tracks for those runs. By default, the sixth of the data that is kept aside.
        progress: Show a progress bar during gradient descent.
    """
    if on not in (None, "both", "derivatives", "trajectories"):
        raise InputError(f"`on` must be 'both', 'derivatives' or 'trajectories', not {on!r}")
    require_positive(step=1 if step is None else step, target=1 if target is None else target)
    if target is None and held_out is not None:
        raise InputError("held-out tracks serve only to check a target; give `target` too")
    motion = dataclasses.replace(
        Motion.of(data, order_of(structure, data)), given_step=step, may_be_velocity=not momenta
    )
    examples = Examples(motion, require_count("window", window))
    options = {"on": on, "adjoint": adjoint, "settings": settings, "progress": progress}
    if target is not None:
        checked = motion.data.select(examples.is_validation) if held_out is None else held_out
        past = LEAST_PAST * Motion.of(checked, motion.order).lacks_p
        course = Course.of(checked, require_count("samples", samples), motion.step, past=past)
        options["goal"] = Goal(course, target)
    with precision_of(data.values):
        model = untrained(examples.motion, structure, key, separable, width, depth)
        return on_host(trained(model, examples, key, **options))


def untrained(
    motion: Motion,
    structure: str | AbstractODE,
    key: PRNGKeyArray,
    separable: bool = True,
    width: int | None = None,
    depth: int | None = None,
) -> NeuralODE:
    name = structure if isinstance(structure, str) else EQUATIONS
    is_thesis, axes = name == "thesis", motion.data.axes
    inputs = axes if separable and name in ("hamiltonian", "friction") else len(motion.names)
    if width is None:
        width = THESIS_WIDTH if is_thesis else WIDTHS.get(inputs, 24)
    layout = Layout(
        structure=name,
        names=motion.names,
        axes=axes,
        p_is_velocity=name not in ("thesis", EQUATIONS) and motion.p_is_velocity,
        separable=separable and not is_thesis,
        width=require_count("width", width),
        depth=require_count("depth", 2 + is_thesis if depth is None else depth),
    )
    if isinstance(structure, str):
        weights = (layout.depth - 1) * layout.width**2
        job = f"training a network of width {layout.width}"
        require_memory(3 * 4 * weights, job, "choose a smaller width")
    random = random_generator(key)
    law: AbstractStructure = (
        blank_structure(layout, random) if isinstance(structure, str) else Equations(structure)
    )
    return in_precision(sized_model(law, layout, motion), motion.data.values.dtype)


# NumPy and SciPy each keep threads spinning, and on small matrices those only fight for the cores.
@threadpool_limits.wrap(1, "blas")
def trained(
    model: NeuralODE,
    examples: Examples,
    key: PRNGKeyArray,
    *,
    on: Target | None = None,
    adjoint: Adjoint | None = None,
    settings: Settings | None = None,
    progress: bool = False,
    goal: Goal | None = None,
) -> NeuralODE:
    motion, layout, goal = examples.motion, model.layout, goal or Goal()
    is_thesis = layout.structure == "thesis"
    on = on or ("derivatives" if is_thesis or motion.is_random else "both")
    is_descent = adjoint or settings or is_thesis or len(weights_of(model)[0]) > MOST_WEIGHTS
    for_rates, for_windows = (ROUGH_RATES, LAST_WINDOWS) if on == "both" else (RATES, WINDOWS)
    if motion.is_random:
        for_rates, for_windows = RANDOM_RATES, RANDOM_WINDOWS

    def descended(loss: RateLoss | WindowLoss, usual: Settings) -> NeuralODE:
        is_rates, own = isinstance(loss, RateLoss), settings or usual
        data = (examples.samples if is_rates else examples.windows)(_enough(own))
        batches = jax.random.split(key, 3)[0 if is_rates else 1]
        return descend(model, loss, *data, own, batches, progress, goal.is_met)

    if on != "trajectories" and is_descent:
        loss, usual = (THESIS_PENALTY, THESIS_DESCENT) if is_thesis else (0.0, RATE_DESCENT)
        model = descended(RateLoss(loss), usual)
    elif on != "trajectories":
        model = _match_rates(model, examples, for_rates, goal if on == "derivatives" else Goal())
    if on != "derivatives" and not is_descent and not goal.is_met(model):
        taught, held = examples.windows(SHOTS)
        model = least_squares(model, window_misses, taught, held, for_windows, goal)
        # Where much is left to chance, it takes more examples than least squares can hold.
        is_plentiful = (
            len(motion.data) > PLENTY * examples.steps * motion.step / motion.data.interval
        )
        if model.structure.is_network and is_plentiful:
            is_descent = np.sqrt(np.mean(window_misses(model, held).values ** 2)) > POOR
    if on != "derivatives" and is_descent and not goal.is_met(model):
        model = descended(WindowLoss(adjoint, motion.is_uncertain), WINDOW_DESCENT)
    model = with_diffusion(model, motion, key) if layout.order == 1 else model
    return in_precision(model, motion.data.values.dtype)


def _match_rates(model: NeuralODE, examples: Examples, search: Search, goal: Goal) -> NeuralODE:
    """A random walk's steps are chords, which understate a drift that changes along them. So the
    last fit's own difference between chord and rate is added, and the fit repeated."""
    first, samples, previous = model, examples.samples(SAMPLES), 0.0
    rates = [own.rate for own in samples]
    for _ in range(CHORD_ROUNDS):
        corrected = (own._replace(rate=rate) for own, rate in zip(samples, rates, strict=True))
        model = least_squares(first, rate_misses, *corrected, search, goal)
        if not examples.motion.is_random or goal.is_reached:
            break
        rate, chord = zip(*(rate_and_chord(model, own) for own in samples), strict=True)
        rates = [own.rate + a - b for own, a, b in zip(samples, rate, chord, strict=True)]
        size = np.linalg.norm(rate[0] - chord[0])
        if not abs(size - previous) > CHORD_ERROR * np.linalg.norm(rate[0]):
            break
        previous = size
    return model


def _enough(settings: Settings) -> int:
    return min(max(settings.steps * settings.batch // REPEATS, SHOTS), MOST_EXAMPLES)


def order_of(structure: str | AbstractODE, data: Trajectories) -> int:
    if isinstance(structure, AbstractODE):
        return _order_of_equations(structure, data)
    if not isinstance(structure, str) or structure not in ORDERS:
        raise InputError(
            f"the structure must be one of {', '.join(ORDERS)}, or a dynax.systems.ODE, "
            f"not {structure!r}"
        )
    if structure == "divergence-free" and data.axes < 2:
        raise InputError("a divergence-free flow needs at least two coordinates; fit a drift")
    return ORDERS[structure]


def _order_of_equations(system: AbstractODE, data: Trajectories) -> int:
    """By the length of state that the equations take."""
    failures = []
    for order in (2, 1) if data.has_p else (1, 2):
        state = jax.ShapeDtypeStruct((order * data.axes,), np.float32)
        try:
            eqx.filter_eval_shape(system.vector_field, state)
        except (ValueError, TypeError, IndexError) as error:
            failures.append(error)
        else:
            return order
    raise InputError(
        f"the equations must take and return {data.axes} values (q) or {2 * data.axes} (q and p): "
        f"{failures[0]}"
    )
