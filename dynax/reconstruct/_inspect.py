"""Read an encoding off the first examples."""

import dataclasses

import numpy as np
from jaxtyping import Float

from dynax._errors import InputError
from dynax.reconstruct._encoding import Encoding, Instrument, Scaling
from dynax.reconstruct._task import Targets, Task, Windows

MOST_SAMPLES = 100_000
LEAST_STUCK_SHARE = 0.002
LEAST_DENSE_SHARE, RELAXATIONS = 0.2, 50
LEAST_SATURATED_SHARE = 0.02

Samples = Float[np.ndarray, "samples fields"]


def fit_encoding(
    task: Task, windows: Windows, targets: Targets, *, is_raw: bool, whitening_floor: float
) -> Encoding:
    windows, targets = np.asarray(windows), np.asarray(targets)
    enlarge, count = targets.shape[-1] // windows.shape[-1], len(task.inputs)
    coarse = targets[(..., *[slice(None, None, enlarge)] * task.dimensions)]
    frames, wanted = _sample(windows, 2), _sample(coarse, 1)
    measured = frames[:, task.offsets.index(0)]
    for name, values in {"inputs": measured, "targets": wanted}.items():
        if np.isnan(values).all(axis=0).any() or np.nanmin(values) == np.nanmax(values):
            raise InputError(f"the {name} are constant or missing, so there is nothing to learn")

    instrument = Instrument(enlarge=enlarge, is_raw=is_raw)
    if task.channels >= count and not (task.layers and count > 1):
        same = wanted[:, :count]
        stuck = () if task.is_blind else _stuck_values(measured, same)
        errors = np.abs(np.where(np.isin(measured, stuck), np.nan, measured) - same)
        errors, spread = errors[~np.isnan(errors)], np.nanstd(same)
        if task.outputs[:count] == task.inputs or (errors.size and errors.mean() < 0.7 * spread):
            is_exact = bool(errors.size and errors.max() <= 1e-5 * spread)
            share = errors.size / same.size / enlarge**task.dimensions
            is_dense = is_exact and share > LEAST_DENSE_SHARE and task.channels == count
            instrument = dataclasses.replace(
                instrument,
                stuck=stuck,
                restores=True,
                is_exact=is_exact,
                is_dense=is_dense and not is_raw,
                relaxations=RELAXATIONS * (is_dense and not is_raw),
            )
    has_gaps = enlarge > 1 or bool(instrument.stuck) or bool(np.isnan(windows).any())
    instrument = dataclasses.replace(instrument, has_gaps=has_gaps)

    by_field = wanted.reshape(len(wanted), len(task.outputs), -1).swapaxes(1, 2)
    offset, scale = (x.repeat(task.layers or 1) for x in _moments(by_field))
    own = (offset[:count], scale[:count]) if instrument.restores else _moments(measured)
    scaled = (np.where(np.isin(frames, instrument.stuck), np.nan, frames) - own[0]) / own[1]
    whitening = _whitening(scaled.reshape(len(scaled), -1), whitening_floor)
    limits = _limits((wanted - offset) / scale, len(task.outputs), is_simulated=bool(task.fields))
    # In float64 only for such data, since a float32 transformation cannot hold them otherwise.
    dtype = np.result_type(windows, targets)
    inputs, outputs = (Scaling(*np.array(pair, dtype)) for pair in (own, (offset, scale)))
    return Encoding(task, instrument, inputs, outputs, whitening, limits)  # pyright: ignore


def _sample(examples: np.ndarray, inner: int) -> np.ndarray:
    """The same cells of any examples on one grid, with the `inner` axes before space kept."""
    cells = examples.reshape(*examples.shape[: 1 + inner], -1)
    rng = np.random.default_rng(0)
    rows, places = (rng.integers(n, size=MOST_SAMPLES) for n in (len(cells), cells.shape[-1]))
    return cells[rows, ..., places].astype(np.float64)


def _moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values = values.reshape(-1, values.shape[-1])
    spread = np.nanstd(values, axis=0)
    return np.nanmean(values, axis=0), np.where(spread > 0, spread, 1)


def _limits(scaled: Samples, fields: int, *, is_simulated: bool) -> Float[np.ndarray, "2 channels"]:
    """A simulated field's extremes, where it dwells at them. Real data may go beyond its own."""
    limits = np.array([[-np.inf], [np.inf]], np.float32).repeat(fields, 1)
    if is_simulated:
        values = scaled.reshape(len(scaled), fields, -1)
        ends = np.stack([values.min((0, 2)), values.max((0, 2))])
        shares = [(np.abs(values - end[:, None]) < 0.1).mean((0, 2)) for end in ends]
        limits = np.where(np.array(shares) > LEAST_SATURATED_SHARE, ends, limits)
    return limits.repeat(scaled.shape[1] // fields, 1).astype(np.float32)


def _stuck_values(measured: Samples, truth: Samples) -> tuple[float, ...]:
    """Common readings that say nothing of the truth, where the other readings say much."""
    both = ~np.isnan(measured + truth)
    measured, truth = measured[both], truth[both]
    values, counts = np.unique(measured, return_counts=True)
    stuck = [
        float(values[index])
        for index in np.argsort(counts)[-2:]
        if counts[index] > max(10, LEAST_STUCK_SHARE * len(measured))
        and truth[measured == values[index]].std() > 0.6 * truth.std()
    ]
    others = ~np.isin(measured, stuck)
    is_telling = others.any() and (measured - truth)[others].std() < 0.4 * truth.std()
    return tuple(sorted(stuck)) if is_telling else ()


def _whitening(features: Samples, floor: float) -> Float[np.ndarray, "features features"]:
    """From the cells that every frame has, where there are enough of them."""
    whole = features[~np.isnan(features).any(axis=1)]
    if len(whole) < 20 * features.shape[1]:
        return np.eye(features.shape[1], dtype=np.float32)
    variances, directions = np.linalg.eigh(whole.T @ whole / len(whole))
    gains = (np.maximum(variances, 0) + floor * variances.max()) ** -0.5
    return ((directions * gains) @ directions.T).astype(np.float32)
