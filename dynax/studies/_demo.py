"""The main job on built-in data: from a poor view of a spiral wave to its model and its future."""

import jax
from jaxtyping import Array, Float

from dynax.analysis import r_squared
from dynax.assimilation import assimilate
from dynax.core import get_parameters, simulate
from dynax.observe import Coarsen, Field, GaussianNoise
from dynax.plot import comparison_figure
from dynax.studies._report import Report, Row, Scale
from dynax.systems import Barkley

CELLS, DX = 60, 0.07
FRAMES, EVERY = 64, 16
FORECAST_STEPS = 1200
NOISE = 0.1


def spiral(system: Barkley, cells: int) -> Float[Array, "2 cells cells"]:
    """A broken wave, after it has curled up."""
    middle = cells // 2
    state = system.rest_state((cells, cells))
    state = state.at[0, :middle].set(1).at[1, :, :middle].set(0.6)
    return simulate(system, state, 3000).final


def run(scale: Scale = "cpu", seed: int = 0) -> Report:
    truth = Barkley(eps=0.05, dx=DX)  # at the default eps, spirals break up
    camera = Field(0) >> Coarsen(3) >> GaussianNoise(NOISE)
    past = simulate(truth, spiral(truth, CELLS), FRAMES * EVERY, every=EVERY).ys
    recording = jax.vmap(camera.sample)(past, jax.random.split(jax.random.key(seed), FRAMES))

    guess = Barkley(a=0.95, b=0.035, eps=0.08, diffusion=0.035, dx=DX)
    iterations = 8 if scale == "smoke" else 400
    fit = assimilate(
        guess, recording, every=EVERY, observe=camera, iterations=iterations, progress=True
    )
    future = simulate(truth, past[-1], FORECAST_STEPS).final
    forecast = simulate(fit.system, fit.final, FORECAST_STEPS).final

    true, first = (get_parameters(system, fit.parameters) for system in (truth, guess))
    rows = [
        Row(
            name,
            f"{name} (first guess {first[name]:g})",
            float(value),
            f"{true[name]:g}",
            float(fit.uncertainty[name]),
        )
        for name, value in fit.parameters.items()
    ]
    scores = {
        ("r2_u", "R² of u, on the full grid"): r_squared(past[:, 0], fit.states[:, 0]),
        ("r2_v", "R² of v, never measured"): r_squared(past[:, 1], fit.states[:, 1]),
        ("r2_forecast", f"R² of u, {FORECAST_STEPS} steps ahead"): r_squared(
            future[0], forecast[0]
        ),
    }
    rows += [Row(*names, float(score)) for names, score in scores.items()]
    figure = comparison_figure(
        {
            "camera": {"first frame": recording[0], "last frame": recording[-1]},
            "u, last frame": {"truth": past[-1, 0], "estimate": fit.final[0]},
            "hidden v": {"truth": past[-1, 1], "estimate": fit.final[1]},
            f"u, {FORECAST_STEPS} steps on": {"truth": future[0], "forecast": forecast[0]},
        }
    )
    method = (
        f"A Barkley spiral on {CELLS}² cells was recorded for {FRAMES} frames: u alone, "
        f"averaged over 3×3 cells, with noise of {NOISE:g} on a signal of 1."
    )
    return Report("A spiral wave from a noisy, coarse view", method, rows, figure, "Truth")
