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
# A t_min is more often the lowest temperature.
TIME_NAME = re.compile(r"(?!t_min)((?i:time)[_ /]?|t[_ /])(s|secs?|seconds|[mµun]s|min|h)")
COUNTER_NAME = re.compile(
    r"|#|no?\.|nr|id|idx|index|row|sample|frame|step|level_0|unnamed: ?\d+(\.\d+)?"
)
DATE_PARTS = ("year", "month", "day", "hour", "minute")
ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?)?")

Times = Float[np.ndarray, " time"]


class Calendar(NamedTuple):
    """NumPy's units, such as "D", in which dates are counted from 1970, and were written."""

    counted: str
    written: str
    offset: np.timedelta64 | None = None
    """From the start of the month, for monthly dates. It is negative for the ends of months."""

    def dates(self, times: Times) -> Shaped[np.ndarray, " time"]:
        counts = np.round(times).astype(np.int64).astype(f"datetime64[{self.counted}]")
        counts = counts if self.offset is None else counts + self.offset
        return counts.astype(f"datetime64[{self.written}]")


def read_dates(path: Path, cells: Sequence[str]) -> tuple[Times, Calendar] | None:
    cells = [cell.strip() for cell in cells]
    if not all(map(ISO_DATE.fullmatch, cells)):
        return None
    try:
        dates = np.array(cells, "datetime64")
    except ValueError as error:
        raise InputError(f"{path} has an impossible date ({error}); correct that row") from error
    return count_dates(dates)


def count_dates(dates: Shaped[np.ndarray, " time"]) -> tuple[Times, Calendar]:
    """Counted in the longest unit that loses nothing, so that months are evenly spaced."""
    counts = (dates.astype(f"datetime64[{unit}]") for unit in ("Y", "M", "D", "s", "ms", "us"))
    whole = next(count for count in counts if (count == dates).all())
    counted, written = (np.datetime_data(x.dtype)[0] for x in (whole, dates))
    is_irregular = counted not in ("Y", "M") and len(np.unique(np.diff(dates))) > 1
    if is_irregular and np.diff(dates).min() >= np.timedelta64(28, "D"):
        # Each at the same place in its month, or else at the end.
        for later, slack in ((0, 0), (1, 0), (0, 2)):
            months = dates.astype("datetime64[M]") + np.timedelta64(later, "M")
            if np.ptp(offsets := dates - months) <= np.timedelta64(slack, "D"):
                return months.astype(np.int64).astype(float), Calendar("M", written, offsets[-1])
    return whole.astype(np.int64).astype(float), Calendar(counted, written)


def named_clock(table: Table) -> int | None:
    """The column that is called the time. Letter case counts for t, since T is a temperature."""
    if (place := table.find("time", "times", "POSITION_T")) is not None:
        return place
    for place, name in enumerate(table.names):
        if re.match(r"tt? *($|[(\[])", name):
            return place
    return next((n for n, name in enumerate(table.names) if TIME_NAME.fullmatch(name)), None)


def likely_clock(path: Path, names: Sequence[str], columns: Sequence[Times]) -> int | None:
    """Of a table in which no column is called the time. Without a header, its names are empty."""
    plain = [name.lower() for name in names]
    if len(parts := [name for name in plain if name in DATE_PARTS]) > 1:
        raise InputError(
            f"{path} has its dates in the columns {', '.join(parts)}; join them into one, as in "
            "2020-01 or 2020-01-31, or choose a column of values with --variable and --time none"
        )
    for place, name in enumerate(plain):
        # Further along, a name such as time_to_peak is a measurement's.
        is_named = (CLOCK_NAME.fullmatch if place else CLOCK_NAME.match)(name.partition(" ")[0])
        if is_named and not name.startswith(("frame", "step")) and _rises(columns[place]):
            return place
    has_index = not names[0] and _rises(columns[0]) and not (columns[0] % 1).any()
    if has_index and len(names) > 2 and _is_clock(names[1], columns[1]):
        return 1
    is_named = CLOCK_NAME.match(plain[0]) or is_counter(names[0], columns[0])
    return 0 if _rises(columns[0]) and (is_named or _is_clock(names[0], columns[0])) else None


def is_counter(name: str, values: Times) -> bool:
    """Whether a column beside the times only numbers the rows."""
    if not _rises(values):
        return False
    if name.lower() in ("n", "no", "i"):  # or else a population, a gas or a current
        return bool(np.median(np.diff(values)) == 1 and not (values % 1).any())
    return bool(COUNTER_NAME.fullmatch(name.lower()))


def _rises(values: Times) -> bool:
    return len(values) > 1 and bool((np.diff(values) > 0).all())


def _is_clock(name: str, values: Times) -> bool:
    return _rises(values) and (name.startswith("t_") or _even_grid(values) is not None)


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
