"""What each part of the eCRF adds: `python -m benchmarks._hybrid_ablations`."""

import math
import sys
import time

import equinox as eqx
import jax
import numpy as np

from dynax.forecast import Hybrid, Phases, fit_hybrid
from dynax.forecast._skill import frames_within, scaled_errors
from dynax.studies._chaos_runs import Case, Data, draw_data
from dynax.studies._lorenz96 import TaylorLorenz96
from dynax.systems import KuramotoSivashinsky, Lorenz96

LORENZ, FLAME = (TaylorLorenz96(), 1), (KuramotoSivashinsky(), 1)
CASES = [
    Case("lorenz96", "", Lorenz96(), 32, LORENZ, LORENZ, 1.64, 0.35, ""),
    Case("kuramoto-sivashinsky", "", FLAME[0], 64, FLAME, FLAME, 0.043, 0.07, ""),
]
LONGEST = 26
"""In Lyapunov times."""
HALVED = {
    "lorenz96": {"block": 4, "channels": 2, "memory": 2},
    "kuramoto-sivashinsky": {"patch": 4, "channels": 2},
}
"""Autoencoders with half as many values in the latent as in the frames."""


def variants(case: Case) -> dict[str, dict]:
    halved = HALVED[case.key] | {"steps": Phases(autoencoder=300), "batch": 16}
    noise = {"drafts": 0, "steps": Phases(likelihood=150), "batch": 16}
    return {
        "linear": {"latent": "linear", "steps": 0},
        "base features": {"products": 0, "steps": 0},
        "induction": {"drafts": 0, "steps": 0},
        "halved, linear": halved | {"latent": "linear"},
        "halved, induction": halved | {"drafts": 0},
        "α(x)": noise,
        "two hidden states": noise | {"states": 2},
        "learned features": {"products": 0, "steps": Phases(features=1000), "batch": 16},
        "induction and drafts": {"steps": 0},
    }


def horizon(model: Hybrid, case: Case, data: Data) -> float:
    """Ever longer forecasts, until most have failed."""
    for frames in map(case.frames_in, (LONGEST / 4, LONGEST)):
        forecasts = model.predict_each(data.pasts, frames)
        errors = scaled_errors(data.futures[:, :frames], forecasts, np.ones(1))
        if (median := np.median(frames_within(errors, case.threshold))) < frames:
            break
    return float(median) * case.dt * case.exponent


def likelihood(model: Hybrid, data: Data) -> float:
    """In nats for each value of the latent, at ten moments of each test run."""
    windows = np.concatenate(np.split(data.pasts, 10, axis=1))
    each = eqx.filter_jit(lambda model: jax.vmap(model.log_likelihood)(windows))(model)
    return float(each.mean()) / math.prod(model.layout.sites) / model.layout.channels


def uncoupled(model: Hybrid) -> Hybrid:
    """With β = 0, at which α = 1 is most likely."""
    terms = model.ecrf.pairwise.log_coupling, model.ecrf.observation.log_precision
    return eqx.tree_at(
        lambda m: (m.ecrf.pairwise.log_coupling, m.ecrf.observation.log_precision),
        model,
        (np.full_like(terms[0], -np.inf), np.zeros_like(terms[1])),
    )


def main(names: list[str]) -> None:
    for case in (case for case in CASES if case.key in names or not names):
        data = draw_data(case, 100, 5000, case.frames_in(LONGEST), jax.random.key(0))
        print(f"{case.key}: horizon in Lyapunov times, log-likelihood, CPU seconds to fit")
        for name, options in variants(case).items():
            began, key = time.process_time(), jax.random.key(0)
            model = fit_hybrid(list(data.training), case.dt, periodic=True, key=key, **options)
            seconds = time.process_time() - began
            scores = f"{horizon(model, case, data):7.2f}{likelihood(model, data):8.2f}"
            print(f"  {name:24}{scores}{seconds:6.0f}", flush=True)
            if name == "induction":
                print(f"  {'… without pairwise terms':31}{likelihood(uncoupled(model), data):8.2f}")


if __name__ == "__main__":
    with jax.enable_x64(True):
        main(sys.argv[1:])
