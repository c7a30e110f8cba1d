"""Herzog (2021), chapter 2: the voltage of contracting tissue, from its change of area."""

import jax

from dynax import reconstruct
from dynax.plot import comparison_figure
from dynax.studies._methods import DATA_SEED, LABELS, chosen_methods, trained
from dynax.studies._report import Report, Row, Scale
from dynax.systems import ElectroMechanics

METHODS = ("esn", "autoencoder", "unet")
MOVIE = reconstruct.window_offsets(17, before=4)
"""Contraction follows excitation, so most of the frames come after the target."""
THESIS = {"esn": "0.1963", "autoencoder": "0.0164"}
SHARE_OF_STEPS = {"autoencoder": 0.3, "unet": 0.3, "unet_movie": 2.5}


def run(scale: Scale = "cpu", method: str | None = None) -> Report:
    columns = list(chosen_methods(method, METHODS))
    columns += ["unet_movie"] * ("unet" in columns)
    system = ElectroMechanics()  # pyright: ignore[reportCallIssue]
    simulation = reconstruct.simulation_for(system, scale, DATA_SEED)
    rows, images = [], {}
    for column in columns:
        own, offsets = column.removesuffix("_movie"), MOVIE if column == "unet_movie" else (0,)
        plan = reconstruct.plan_for(scale, "deformation", own)
        examples = reconstruct.from_simulation(
            simulation, ["area_change"], ["u"], offsets, name="deformation"
        )
        share = SHARE_OF_STEPS.get(column, 1) if scale == "cpu" else 1
        model = trained(examples, plan, own, share).model
        tested = reconstruct.evaluate(model, examples, plan, key=jax.random.key(1))
        label = f"{LABELS[column]}: mean absolute error of u"
        rows.append(
            Row(f"mae_{column}", label, float(tested.errors()[0][0]), THESIS.get(column, ""))
        )
        images[LABELS[column]] = {"truth": tested.truth[0, 0], "estimate": tested.estimate[0, 0]}
    text = (
        f"Aliev-Panfilov waves drive a mass-spring lattice of {simulation.shape[0]}² cells. The "
        f"test frames come from unseen runs. A movie is {len(MOVIE)} frames, {simulation.every} "
        "steps apart; the echo state network reads the last 4, and the others one."
    )
    return Report("Voltage from deformation", text, rows, comparison_figure(images), "Thesis")
