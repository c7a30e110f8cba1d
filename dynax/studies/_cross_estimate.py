"""Herzog (2021), chapter 3: some Bueno-Orovio variables from the others."""

import jax
import numpy as np

from dynax import reconstruct
from dynax.analysis import jensen_shannon, mae
from dynax.plot import comparison_figure
from dynax.studies._methods import LABELS, chosen_methods, trained
from dynax.studies._report import Report, Scale, Table
from dynax.studies._restore import waves

METHODS = ("esn", "autoencoder", "unet")
CASES = ("u", "w", "uv", "ws", "vws")
"""The measured variables. The rest are estimated."""
SHARE_OF_STEPS = {"smoke": 1, "cpu": 0.4, "paper": 0.5}


def run(scale: Scale = "cpu", method: str | None = None) -> Report:
    methods, simulation = chosen_methods(method, METHODS), waves(scale)
    fields = simulation.system.output_names()
    divergences: dict[str, dict[str, float | str]] = {}
    errors: dict[str, dict[str, float | str]] = {}
    images = {}
    for inputs in CASES[: 1 if scale == "smoke" else None]:
        outputs = [name for name in fields if name not in inputs]
        examples = reconstruct.from_simulation(simulation, list(inputs), outputs)
        for own in methods:
            plan = reconstruct.plan_for(scale, "cross-estimate", own)
            model = trained(examples, plan, own, SHARE_OF_STEPS[scale]).model
            tested = reconstruct.evaluate(model, examples, plan, key=jax.random.key(1))
            for index, name in enumerate(outputs):
                truth, estimate = tested.truth[:, index], tested.estimate[:, index]
                key, label = f"{name}_from_{inputs}", f"{name} from {', '.join(inputs)}"
                divergences.setdefault(key, {"label": label}).update(
                    {own: _divergence(truth, estimate)},
                    constant=_divergence(truth, np.ones_like(truth)),
                )
                errors.setdefault(key, {"label": label}).update(
                    {own: float(mae(truth, estimate))},
                    constant=float(mae(truth, np.median(truth))),
                )
                if inputs == "u":
                    images[label] = {"truth": truth[0], LABELS[own]: estimate[0]}
    headings = {"constant": "Constant"} | {own: LABELS[own] for own in methods}
    tables = [
        Table(
            "js", "Jensen-Shannon divergence in bits, averaged over frames.", headings, divergences
        ),
        Table("mae", "Mean absolute error.", headings, errors),
    ]
    text = (
        f"Hard-gated Bueno-Orovio waves on {simulation.shape[0]}² cells, tested on pieces of "
        "unseen runs. The echo state network reads the last 4 frames, and the others one."
    )
    return Report("Cross-estimation", text, [], comparison_figure(images), tables=tables)


def _divergence(truth: np.ndarray, estimate: np.ndarray) -> float:
    return float(np.mean(jensen_shannon(truth, estimate, (1, 2))))
