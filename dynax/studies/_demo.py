"""The main job at a small size: simulate, train, see beneath a surface, and forecast."""

import dataclasses

import jax
import numpy as np

from dynax import reconstruct
from dynax.core import simulate
from dynax.plot import layers_figure
from dynax.studies._report import Report, Row, Scale
from dynax.systems import Barkley

LAYERS, TRAINING_SIDE, TEST_SIDE = 20, 64, 80
STEPS = 1400
WINDOW, AHEAD = 32, 16
"""The frames of the movie, and from its end to the forecast."""


def run(scale: Scale = "cpu", seed: int = 0) -> Report:
    system, plan = Barkley(), reconstruct.plan_for(scale, "depth")
    training = test = reconstruct.medium_for(system, scale, seed)
    if scale != "smoke":
        slab = (LAYERS, TRAINING_SIDE, TRAINING_SIDE)
        training = dataclasses.replace(training, shape=slab, layers=LAYERS, held=16, fresh=2)
        test = dataclasses.replace(training, shape=(LAYERS, TEST_SIDE, TEST_SIDE))
        plan = dataclasses.replace(plan, widths=(40, 56, 64), crop=32)
        plan = plan.with_settings(steps=STEPS, batch=8, learning_rate=6e-3, check_every=STEPS // 4)
    key, test_key = jax.random.split(jax.random.key(seed))
    model = reconstruct.learn(
        reconstruct.depth(training, window=WINDOW), plan, key=key, progress=True
    ).model
    tested = reconstruct.evaluate(model, reconstruct.depth(test, window=WINDOW), plan, key=test_key)

    # The slab is estimated whole, so the simulator can carry the estimate forward.
    def u_after(frames: int, states: np.ndarray) -> np.ndarray:
        ends = [simulate(system, state, frames * test.every).final[0] for state in states]
        return np.stack(ends)

    future, forecast = (u_after(WINDOW - 1 + AHEAD, x) for x in (tested.truth, tested.estimate))
    truth, estimate = tested.truth[:, 0], tested.estimate[:, 0]
    pairs = {
        ("mae", "estimate"): (truth, estimate),
        ("mae_forecast", "forecast"): (future, forecast),
        ("mae_copied_surface", "copied surface"): (truth, truth[:, :1]),
        ("mae_constant", "constant"): (truth, np.median(truth)),
    }
    errors = {names: np.abs(a - b).mean((0, 2, 3)) for names, (a, b) in pairs.items()}
    rows = [
        Row(key, f"Mean absolute error of u: {name}", float(x.mean()))
        for (key, name), x in errors.items()
    ]
    volumes = {"true u": truth, "estimate": estimate, "true u, later": future, "forecast": forecast}
    figure = layers_figure(
        {name: volume[0] for name, volume in volumes.items()},
        {name: error for (_, name), error in errors.items()},
    )
    method = (
        f"A network learned from chaotic Barkley slabs, {test.layers} cells deep, to see beneath "
        f"one face from {WINDOW} frames of it. It was tested on {len(truth)} faces of unseen "
        f"slabs. The simulator then carried each estimate to {AHEAD} frames beyond the movie's end."
    )
    return Report("Beneath the surface", method, rows, figure)
