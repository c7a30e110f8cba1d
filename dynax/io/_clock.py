"""Find a series' times, and lay them on an even grid."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from dynax._errors import InputError
from dynax.io._table import Table

JITTER = 0.02
"""How far a time may lie off the even grid, as a share of its spacing."""
CLOCK_NAME = re.compile(
    r"(timestamp|datetime|time|date|year|month|week|day|hour|minute|second|frame|step)s?(?![a-z])"
)
ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?)?")

Times = Float[np.ndarray, " time"]


class Calendar(NamedTuple):
    """NumPy's units, such as "D", in which dates are counted from 1970, and were written."""

    counted: str
    written: str

    def dates(self, times: Times) -> Shaped[np.ndarray, " time"]:
        counts = np.round(times).astype(np.int64).astype(f"datetime64[{self.counted}]")
        return counts.astype(f"datetime64[{self.written}]")


def read_dates(path: Path, cells: Sequence[str]) -> tuple[Times, Calendar] | None:
    """Counted in the longest unit that loses nothing, so that months are evenly spaced."""
    cells = [cell.strip() for cell in cells]
    if not all(map(ISO_DATE.fullmatch, cells)):
        return None
    try:
        dates = np.array(cells, "datetime64")
    except ValueError as error:
        raise InputError(f"{path} has an impossible date ({error}); correct that row") from error
    counts = (dates.astype(f"datetime64[{unit}]") for unit in ("Y", "M", "D", "s", "ms", "us"))
    whole = next(count for count in counts if (count == dates).all())
    units = (np.datetime_data(x.dtype)[0] for x in (whole, dates))
    return whole.astype(np.int64).astype(float), Calendar(*units)


def named_clock(table: Table) -> int | None:
    """Letter case counts for t, since T is more often a temperature."""
    if (place := table.find("time", "times")) is not None:
        return place
    return next(
        (i for i, name in enumerate(table.names) if re.match(r"tt? *($|[(\[])", name)), None
    )


def is_clock(name: str, values: Times) -> bool:
    """Whether a table's first column holds its times. It may have no name."""
    if len(values) < 2 or not (np.diff(values) > 0).all():
        return False
    is_named = not name or name.startswith("t_") or CLOCK_NAME.match(name.lower())
    return bool(is_named) or _even_grid(values) is not None


def grid_places(path: Path, name: str, times: Times) -> tuple[Int[np.ndarray, " time"], float]:
    """Each time's place on an even grid, and its spacing."""
    steps = np.diff(times)
    if not (steps > 0).all():
        raise InputError(
            f"{path}: {name} does not increase after {times[np.argmin(steps > 0)]:g}; sort the "
            "rows, and remove those that repeat a time or have none"
        )
    if (grid := _even_grid(times)) is None:
        raise InputError(
            f"{path} is unevenly sampled: {name} advances by {steps.min():g} to {steps.max():g}; "
            "resample it at one rate, with NaN in the gaps"
        )
    return grid


def _even_grid(times: Times) -> tuple[Int[np.ndarray, " time"], float] | None:
    steps = np.diff(times)
    places = np.append(0, np.cumsum(np.round(steps / steps[steps < 1.5 * steps.min()].mean())))
    dt = (times[-1] - times[0]) / places[-1]
    slack = min(JITTER * dt + _rounding(times), dt / 4)
    is_even = np.abs(times[0] + dt * places - times).max() <= slack
    return (places.astype(int), float(dt)) if is_even and places[-1] <= 10 * len(times) else None


def _rounding(times: Times) -> float:
    """What the times lost in float32, or to their last printed digit."""
    single = np.spacing(np.float32(np.abs(times).max())) * (np.float32(times) == times).all()
    printed = (10.0**-n for n in range(10) if (times.round(n) == times).all())
    return max(float(single), next(printed, 0.0))
