import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon

import dynax
from dynax import analysis
from tests.helpers import spiral

rng = np.random.default_rng(0)


def test_errors_match_their_definitions_and_skip_what_is_missing():
    truth, estimate = rng.random((2, 5, 30), np.float32)
    truth[:, -1] = np.nan
    known, guess = truth[:, :-1], estimate[:, :-1]
    squares = ((known - guess) ** 2).mean(axis=1)
    expected = {
        analysis.mae: abs(known - guess).mean(axis=1),
        analysis.rmse: squares**0.5,
        analysis.rnmse: (squares / ((known - known.mean()) ** 2).mean(axis=1)) ** 0.5,
        analysis.jensen_shannon: jensenshannon(known, guess, base=2, axis=1) ** 2,
    }
    for score, values in expected.items():
        np.testing.assert_allclose(score(truth, estimate, axis=1), values, rtol=1e-4)
    assert analysis.r_squared(truth, estimate) == pytest.approx(1 - squares.mean() / known.var())
    assert float(analysis.rmse(np.ones(3), np.ones(3) + 1e-9)) == pytest.approx(1e-9)
    assert analysis.mae(np.uint8([1]), np.uint8([3])) == 2
    assert analysis.jensen_shannon(np.array([1, 0, 0]), np.array([0, 1, 0])) == pytest.approx(1)
    with pytest.raises(dynax.InputError, match="alike"):
        analysis.mae(truth, estimate[0])


@pytest.mark.parametrize(
    ("errors", "horizon"), [([0, 0.1, 0.4, 0], 1), ([0, np.nan, 0], 0.5), ([0, 0], 1), ([1], 0)]
)
def test_the_horizon_ends_at_the_first_failure(errors, horizon):
    forecast = np.float32(errors)[:, None] * np.ones(3, np.float32)
    assert analysis.forecast_horizon(np.zeros_like(forecast), forecast, 0.35, dt=0.5) == horizon


@pytest.mark.parametrize("period", [7.3, 41.7, 113.0])
def test_the_period_is_found_between_the_spectrums_bins(period):
    t = np.arange(500)[:, None]
    movie = np.sin(2 * np.pi * t / period + 6 * rng.random(20)) + 0.01 * t + rng.random((500, 20))
    assert analysis.dominant_period(movie, 0.1) == pytest.approx(0.1 * period, rel=0.005)


def beats(onset, period, frames):
    """Rises over 4 frames through a half at the onset, and falls over 40."""
    age = (np.arange(frames).reshape(-1, 1, 1) - onset + 2) % period
    return np.interp(age, [0, 4, 44], [0, 1, 0])


@pytest.mark.parametrize(("frames", "period"), [(700, 0.0975), (90, np.nan)])
def test_maps_of_a_plane_wave_seen_by_a_drifting_camera(frames, period):
    y, x = np.indices((20, 24))
    onset = 10 + 0.3 * y + 0.4 * x
    gain = 1000 * (1 + rng.random(onset.shape)) * (x < 22)
    drift = 0.4 * np.arange(frames).reshape(-1, 1, 1)
    counts = 30000 - gain * beats(onset, 97.5, frames) - drift * (x < 22)
    counts = (counts + 30 * rng.normal(size=counts.shape)).astype(np.uint16)
    voltage = analysis.normalise_optical(counts, invert=True)
    with pytest.raises(dynax.InputError, match="upside down"):
        analysis.normalise_optical(counts)
    assert np.isnan(voltage[:, :, 22:]).mean() > 0.9 and not np.isnan(voltage[:, :, :22]).any()
    maps, inner = analysis.wave_maps(voltage, dt=0.001, dx=0.2), np.s_[3:-3, 3:-5]
    np.testing.assert_allclose(maps.period, period, rtol=0.003)
    assert np.std((maps.activation - onset / 1000)[inner]) < 1e-4
    np.testing.assert_allclose(np.median(maps.apd50[inner]), 0.022, rtol=0.08)
    np.testing.assert_allclose(np.median(maps.apd80[inner]), 0.034, rtol=0.08)
    velocity = [np.median(part[inner]) for part in maps.velocity]
    np.testing.assert_allclose(velocity, [240, 320], rtol=0.03)
    assert np.median(abs(maps.singularities()).sum((1, 2))) == 0


def test_whole_counts_give_the_maps_and_blur_of_their_floats():
    counts = np.round(50 * beats(np.indices((9, 11)).sum(0), 97.5, 400)).astype(np.uint8)
    given, floats = (analysis.wave_maps(x) for x in (counts, counts.astype(np.float32)))
    np.testing.assert_array_equal(given.activation, floats.activation)
    blur = dynax.observe.gaussian_blur
    np.testing.assert_array_equal(blur(counts[30], 1.0), blur(counts[30].astype(np.float32), 1.0))


def test_a_simulated_spiral_has_one_tip_and_its_fronts_speed():
    system = dynax.systems.Barkley(eps=0.05, dx=0.07)
    u = np.asarray(dynax.simulate(system, spiral(system, 60, 3000), 2400, every=8).ys[:, 0])
    maps = analysis.wave_maps(u, dt=0.08, dx=0.07)
    assert np.median(abs(maps.singularities()).sum((1, 2))) == 1
    ((y, x),), _ = analysis.phase_singularities(maps.phase[150])
    assert np.ptp(u[:, int(y), int(x)]) < np.ptp(u[:, 5, 5])
    assert np.nanmax(maps.activation) == pytest.approx(maps.period, rel=0.05)
    assert np.nanstd(maps.speed[:10]) < 0.2 * np.nanmean(maps.speed[:10])


def test_singularities_have_places_and_senses():
    y, x = np.indices((20, 30))
    points, senses = analysis.phase_singularities(
        np.angle((x - 5.5 + 1j * (y - 8.5)) / (x - 20.5 + 1j * (y - 12.5)))
    )
    assert points.tolist() == [[8.5, 5.5], [12.5, 20.5]] and senses[0] == -senses[1]


def test_filaments_are_traced_in_order():
    z, y, x = np.indices((16, 30, 40))
    ring = np.hypot(y - 14.2, x - 14.3) - 8 + 1j * (z - 7.4)
    line = x - 33.3 + 1j * (y - 5.2 - z / 2)
    found = analysis.filaments(np.angle(ring * line))
    assert [filament.closed for filament in found] == [True, False]
    np.testing.assert_allclose(np.hypot(*(found[0].points[:, 1:] - [14.2, 14.3]).T), 8, atol=0.8)
    assert {found[1].points[0, 0], found[1].points[-1, 0]} == {0, 15}
    assert all(np.linalg.norm(np.diff(f.points, axis=0), axis=1).max() <= 1 for f in found)
    assert analysis.filaments(np.zeros((3, 3, 3))) == []


def test_the_divergence_survives_masses_that_nearly_underflow():
    truth = np.array([1, 1.5e-38], np.float32)
    assert dynax.analysis.jensen_shannon(truth, np.array([1, 0], np.float32)) == pytest.approx(0)
