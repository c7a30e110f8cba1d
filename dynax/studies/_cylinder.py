"""Schäfer and Turek's cylinder in a channel, and the wakes of Herzog (2021)."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from matplotlib.figure import Figure
from tqdm import tqdm

from dynax.core import stream
from dynax.studies._report import Report, Row, Scale
from dynax.systems._cylinder_flow import CylinderFlow
from dynax.systems._obstacle import Obstacle

HEIGHT, LENGTH, CENTRE = 4.1, 22.0, 2.0  # in diameters
RECORD_EVERY = 10


@dataclasses.dataclass(frozen=True)
class Settings:
    rows: int
    """Cells across the channel."""
    speed: float
    duration: float
    """In units of diameter/speed. Figures come from the last fifth."""
    wake_steps: int = 0


SETTINGS: dict[Scale, Settings] = {
    "smoke": Settings(rows=50, speed=0.05, duration=45),
    "cpu": Settings(rows=82, speed=0.05, duration=60),
    "paper": Settings(rows=164, speed=0.04, duration=75, wake_steps=200_000),
}


def channel_flow(rows: int, speed: float, reynolds_by_diameter: float) -> CylinderFlow:
    diameter = rows / HEIGHT
    centre = CENTRE * diameter - 0.5  # the walls and the inlet are at −0.5
    shape = (rows, round(LENGTH * diameter))
    obstacle = Obstacle.cylinders(shape, [(centre, centre, diameter / 2)])
    return CylinderFlow(
        obstacle=obstacle, reynolds=reynolds_by_diameter / 2, speed=speed, channel=True
    )


def frequency(signal: Float[np.ndarray, " time"]) -> float:
    """Cycles per sample, from the upward crossings of the mean. NaN without a whole cycle."""
    signal = signal - signal.mean()
    before = np.flatnonzero((signal[:-1] < 0) & (signal[1:] >= 0))
    crossings = before + signal[before] / (signal[before] - signal[before + 1])
    return float(1 / np.diff(crossings).mean()) if len(before) > 1 else np.nan


def wake_rows(steps: int, shape: tuple[int, int] = (180, 520)) -> list[Row]:
    """The fastest fluid in each of the thesis's runs. One that blows up raises."""
    one, three = Obstacle.one_cylinder(shape), Obstacle.three_cylinders([2 * n for n in shape])
    cases = [("one", one, re, speed) for re in (100, 500, 1000) for speed in (0.02, 0.05)]
    rows = []
    for count, obstacle, reynolds, speed in [*cases, ("three", three, 750, 0.04)]:
        flow = CylinderFlow(obstacle=obstacle, reynolds=reynolds, speed=speed)
        name = f"{count} cylinder{'s' * (obstacle is three)}, Re {reynolds}, u {speed}"
        start = flow.initial_state(jax.random.key(0))
        peaks, _ = _follow(flow, start, steps, _peak_speed, name)
        key = f"peak_speed_{count}_{reynolds}_{speed}"
        rows.append(Row(key, f"Peak speed over the inflow's: {name}", peaks.max() / speed))
    return rows


def run(scale: Scale) -> Report:
    settings = SETTINGS[scale]
    diameter = settings.rows / HEIGHT
    # A round number divides into equal pieces, which compile once.
    steps = int(round(settings.duration * diameter / settings.speed, -3))
    times = np.arange(RECORD_EVERY, steps + 1, RECORD_EVERY) * settings.speed / diameter
    figure = Figure(figsize=(10, 7), layout="constrained")
    panels = figure.subplot_mosaic("aa;bb;dl", height_ratios=(1, 1, 1.5))

    settled = {}
    for reynolds, panel in ((20, "a"), (100, "b")):
        flow = channel_flow(settings.rows, settings.speed, reynolds)
        start = flow.initial_state(jax.random.key(0))
        forces, final = _follow(flow, start, steps, flow.force_coefficients, f"Re {reynolds}")
        settled[reynolds] = forces[-len(forces) // 5 :].T
        vorticity = flow.outputs(final)["vorticity"] * diameter / settings.speed
        panels[panel].imshow(vorticity, cmap="RdBu_r", vmin=-5, vmax=5, origin="lower")
        panels[panel].set(title=f"Vorticity at Re {reynolds}", xticks=[], yticks=[])
        for panel, coefficient in zip("dl", forces.T, strict=True):
            panels[panel].plot(times, coefficient, label=f"Re {reynolds}")
    panels["d"].set(xlabel="time (D/U)", ylabel="drag coefficient", ylim=(2.5, 6.5))
    panels["l"].set(xlabel="time (D/U)", ylabel="lift coefficient", ylim=(-1.5, 1.5))
    panels["d"].legend()

    drag, lift = settled[100]
    rows = [
        Row("drag", "Drag coefficient at Re 20", settled[20][0].mean(), "5.5795"),
        Row("strouhal", "Strouhal number at Re 100", frequency(lift) / times[0], "0.295–0.305"),
        Row("peak_drag", "Peak drag coefficient at Re 100", drag.max(), "3.23"),
    ]
    rows += wake_rows(settings.wake_steps) if settings.wake_steps else []
    method = f"D2Q9, {diameter:.3g} cells per diameter, mean inflow {settings.speed}, {steps} steps"
    return Report("Flow past a cylinder (Schäfer and Turek 1996)", method, rows, figure)


def _peak_speed(state: Float[Array, "fields y x"]) -> Float[Array, ""]:
    return jnp.hypot(state[0], state[1]).max()


def _follow(
    flow: CylinderFlow, state: Array, steps: int, observe: Callable[[Array], Array], name: str
) -> tuple[np.ndarray, Array]:
    """The records of a run, and its last state."""
    records = []
    with tqdm(total=steps, desc=name, unit="step", disable=None) as progress:
        for piece in stream(flow, state, steps, every=RECORD_EVERY, observe=observe):
            records.append(np.asarray(piece.ys))
            state = piece.final
            progress.update(len(piece.ts) * RECORD_EVERY)
    return np.concatenate(records), state
