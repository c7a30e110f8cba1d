import json

import equinox as eqx
import jax
import numpy as np
import pytest

from dynax import InputError
from dynax.nn import _esn_fit
from dynax.nn._esn_fit import fit_esn, search_esn
from dynax.nn._local_esn import LocalESN
from dynax.nn._reservoir import Reservoir

KEY = jax.random.key(0)
SETTINGS = {"units": 22, "density": 0.2, "width": 3, "leak": 0.4, "input_scale": 0.7, "bias": 0.5}


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def with_random_readout(network):
    return eqx.tree_at(lambda n: n.readout, network, noise(*network.readout.shape, seed=9))


def features(network, movie, width=3, spacing=1):
    """[1; state; input] of each frame and pixel, from the thesis's equations in float64."""
    axes = tuple(range(1, movie.ndim - 1))
    margins = [(0, 0), *[(width // 2, width // 2)] * len(axes), (0, 0)]
    padded = np.pad(movie.astype(float), margins, "wrap" if network.periodic else "symmetric")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (width,) * len(axes), axes)
    windows = windows[(..., *[slice(None, None, spacing)] * len(axes))]
    r = jax.tree.map(lambda leaf: np.asarray(leaf, float), network.reservoir)
    matrix = np.asarray(network.reservoir.matrix)
    state, rows = np.zeros((*movie.shape[1:-1], r.units)), []
    for u in windows.reshape(*movie.shape[:-1], -1):
        drive = state @ matrix.T + r.input_scale * u @ r.input_weights.T + r.bias * r.bias_weights
        state = (1 - r.leak) * state + r.leak * np.tanh(drive)
        rows.append(np.concatenate([np.ones_like(u[..., :1]), state, u], axis=-1))
    return np.stack(rows)


def ridge_regression(x, y, ridge):
    penalty = np.sqrt(ridge * len(x)) * np.eye(x.shape[1])[1:]
    zeros = np.zeros((len(penalty), y.shape[1]))
    return np.linalg.lstsq(np.vstack([x, penalty]), np.vstack([y, zeros]))[0].T


def test_reservoir_has_its_radius_and_density_and_forgets_its_start():
    reservoir = Reservoir(9, 22, spectral_radius=0.6, density=0.2, key=KEY)
    matrix = np.asarray(reservoir.matrix)
    assert np.abs(np.linalg.eigvals(matrix)).max() == pytest.approx(0.6, rel=1e-4)
    assert ((matrix != 0).sum(axis=1) == 4).all()

    @jax.jit
    @jax.vmap
    def final(state):
        return jax.lax.scan(lambda s, u: (reservoir(s, u), None), state, noise(100, 9))[0]

    np.testing.assert_allclose(*final(noise(2, 22)), atol=1e-5)


@pytest.mark.parametrize(
    ("space", "options"),
    [
        ((25, 21), {}),  # more pixels than one block holds
        ((7,), {"dimensions": 1, "periodic": True, "width": 5, "spacing": 2}),
        ((2, 3, 4), {"dimensions": 3, "width": 7, "spacing": 6}),  # wider than the frame
    ],
)
def test_network_follows_the_equations(space, options):
    settings = SETTINGS | options
    network = with_random_readout(LocalESN(2, 3, **settings, key=KEY))
    movie = noise(6, *space, 2)
    expected = features(network, movie, settings["width"], settings.get("spacing", 1))
    np.testing.assert_allclose(network(movie), expected @ network.readout.T, atol=1e-4)


def test_streaming_gives_the_same_movie_and_gradients_pass():
    network, movie = with_random_readout(LocalESN(**SETTINGS, key=KEY)), noise(6, 5, 4, 1)
    whole = network(movie)
    state, first = network.run(None, movie[:3])
    np.testing.assert_allclose(np.vstack([first, network.run(state, movie[3:])[1]]), whole, 1e-5)
    stepped = jax.lax.scan(lambda s, x: network.step(s, x), network.initial_state((5, 4)), movie)
    np.testing.assert_allclose(stepped[1], whole, atol=1e-5)

    push = noise(*movie.shape, seed=1)
    slope = np.vdot(jax.jit(jax.grad(lambda x: network(x).sum()))(movie), push)
    change = np.sum(network(movie + 0.01 * push)) - np.sum(network(movie - 0.01 * push))
    assert slope == pytest.approx(float(change) / 0.02, rel=1e-2)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-3), (np.float64, 1e-7)])
def test_fit_matches_least_squares_despite_offsets_gaps_and_pieces(dtype, tolerance):
    # With a radius of one half, the reference's float32 matrix is exact.
    options = {"units": 110, "input_scale": 0.02, "spectral_radius": 0.5}
    network = LocalESN(1, 2, **SETTINGS | options, key=KEY)
    inputs = 50 + noise(2, 70, 17, 16, 1).astype(dtype)
    targets = 100 + np.cumsum(inputs - 50, axis=1) / 8 + noise(2, 70, 17, 16, 2, seed=1)
    targets[noise(*targets.shape, seed=2) > 1.5] = np.nan
    fitted = fit_esn(network, inputs, targets, ridge=1e-5, washout=5, every=2, key=KEY)

    x = np.stack([features(network, run) for run in inputs])[:, 5::2].reshape(-1, 120)
    y = targets[:, 5::2].reshape(-1, 2)
    x, y = (part[~np.isnan(y).any(axis=1)] for part in (x, y))
    assert fitted.readout.dtype == dtype
    gap = x @ (np.asarray(fitted.readout) - ridge_regression(x, y, 1e-5)).T
    assert gap.std() + abs(gap.mean()) < tolerance


def delayed(seed):
    """The target is what lay two pixels along, one frame before."""
    movie = noise(40, 9, 8, 1, seed=seed)
    return movie, np.roll(movie, (1, 2), (0, 1))


def test_search_finds_the_stencil_and_memory_that_the_task_needs():
    def search(seed):
        return search_esn(
            delayed(seed),
            delayed(1),
            stencils=[(3, 1), (5, 2)],
            leaks=[0.05, 1.0],
            spectral_radii=[0.0, 0.5],
            input_scales=[0.1],
            ridges=[1e-6, 1.0],
            draws=2,
            units=22,
            density=0.2,
            periodic=True,
            key=KEY,
        )

    found = search(0)
    assert found.errors.shape == (2, 2, 2, 2, 1, 2)
    assert (found.settings["width"], found.ridge) == (5, 1e-6)
    assert found.errors[0].min() > 0.9
    assert found.errors[1, :, 1, 0].min() > 0.9  # full leak and no recurrence: no memory
    inputs, targets = delayed(1)
    error = np.mean((np.asarray(found.network(inputs)) - targets)[10:] ** 2)
    assert error == pytest.approx(found.errors.min(), rel=1e-3)
    assert error < 0.1

    rebuilt = LocalESN(**json.loads(json.dumps(found.settings)), key=KEY)
    assert jax.tree.structure(rebuilt) == jax.tree.structure(found.network)
    assert eqx.filter_eval_shape(LocalESN, **found.settings, key=KEY).outputs == 1
    assert rebuilt.reservoir.leak == found.network.reservoir.leak

    compiled = _esn_fit._for_each._cache_size()
    search(2)
    assert _esn_fit._for_each._cache_size() == compiled


def test_bad_input_is_refused():
    network, (x, y) = LocalESN(**SETTINGS, key=KEY), delayed(0)
    for message, call in {
        "odd width": lambda: LocalESN(width=7, spacing=4, key=KEY),
        "leak must be": lambda: LocalESN(leak=0, key=KEY),
        "space axes": lambda: network(x[..., 0]),
        "state of shape": lambda: network.run(np.zeros((22, 3, 3)), x),
        "share the shape": lambda: fit_esn(network, x, y[1:], key=KEY),
        "washout=40": lambda: fit_esn(network, x, y, washout=40, key=KEY),
        "inputs must be finite": lambda: fit_esn(network, x * np.nan, y, key=KEY),
        "is NaN": lambda: fit_esn(network, x, y * np.nan, key=KEY),
        "takes no 'leak'": lambda: search_esn((x, y), (x, y), leak=0.1, key=KEY),
    }.items():
        with pytest.raises(InputError, match=message):
            call()
