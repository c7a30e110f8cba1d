"""The paths that keep large inputs quick give the plain results."""

import jax
import numpy as np
import pytest
from scipy import ndimage, signal

from dynax import analysis, observe, tracking
from dynax.analysis._cells import VALUES_AT_ONCE


def test_phase_is_the_hilbert_transforms_in_every_block_of_cells():
    shape = (500, VALUES_AT_ONCE // 500 + 7)
    movie = np.random.default_rng(0).standard_normal(shape, np.float32)
    analytic = signal.hilbert(movie - movie.mean(axis=0), 1000, axis=0)[:500]
    found = np.abs(analytic) * np.exp(1j * np.asarray(analysis.phase(movie)))
    np.testing.assert_allclose(found, analytic, atol=1e-4)


def test_tangled_filaments_share_out_the_pierced_squares():
    noise = np.random.default_rng(0).normal(size=(2, 21, 31, 29))
    phase = np.arctan2(*ndimage.gaussian_filter(noise, (0, 2, 2, 2))).astype(np.float32)
    lines = analysis.filaments(phase)
    points = np.concatenate([line.points for line in lines])
    pierced = sum(np.count_nonzero(analysis.winding(phase, a)) for a in [(0, 1), (0, 2), (1, 2)])
    assert len(lines) > 20 and len(points) == len(np.unique(points, axis=0)) == pierced
    steps = [np.linalg.norm(np.diff(line.points, axis=0), axis=1) for line in lines]
    # Only where lines touch does the order jump.
    assert np.mean(np.concatenate(steps) <= 1) > 0.98


def test_cells_that_are_always_missing_are_filled_like_those_that_nearly_are():
    movie = np.random.default_rng(0).random((30, 9, 11))
    movie[:, :, 5:] = np.nan
    nearly = movie.copy()
    nearly[-1, 0, 0] = np.nan
    steady, general = (analysis.smooth_known(values, 0.5)[:20] for values in (movie, nearly))
    assert np.isfinite(steady).all()
    np.testing.assert_allclose(steady, general)


def test_the_blur_of_a_long_axis_is_scipys_and_its_own_adjoint():
    image = np.random.default_rng(0).random((601, 3), np.float32)
    blurred, pull_back = jax.vjp(lambda x: observe.gaussian_blur(x, 2.0), image)
    np.testing.assert_allclose(blurred, ndimage.gaussian_filter(image, 2.0), atol=1e-6)
    np.testing.assert_allclose(pull_back(image)[0], blurred, atol=1e-6)


@pytest.mark.parametrize("shape", [(23, 31), (7, 9, 11)])
def test_regions_of_any_outline_are_scipys(shape):
    labels = np.random.default_rng(0).choice([0, 0, 0, 0, 0, 1, 2, 5], shape)
    expected = []
    for value in (1, 2, 5):
        regions, count = ndimage.label(labels == value, np.ones((3,) * len(shape)))
        expected += ndimage.center_of_mass(labels, regions, range(1, count + 1))
    np.testing.assert_allclose(tracking.region_centres(labels).position[:, ::-1], expected)
