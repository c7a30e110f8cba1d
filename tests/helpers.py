import jax
import jax.numpy as jnp
import numpy as np

import dynax


def assert_trees_close(found, expected, tolerance):
    """Each leaf to within a share of its own largest value."""
    for (path, a), b in zip(
        jax.tree.leaves_with_path(found), jax.tree.leaves(expected), strict=True
    ):
        scale = tolerance * np.abs(b).max(initial=0)
        np.testing.assert_allclose(a, b, rtol=0, atol=scale, equal_nan=False, err_msg=str(path))


def assert_gradient_matches_differences(loss, point, seed=0, step=1e-6, tolerance=1e-5):
    """Along a random direction in which each value moves in proportion to its size."""
    rng = np.random.default_rng(seed)
    direction = jax.tree.map(lambda x: x * rng.normal(size=np.shape(x)), point)
    evaluate = jax.jit(jax.value_and_grad(loss))
    parts = jax.tree.map(jnp.vdot, evaluate(point)[1], direction)
    above, below = (
        evaluate(jax.tree.map(lambda x, d, h=h: jnp.asarray(x + h * d), point, direction))[0]
        for h in (step, -step)
    )
    slope = sum(jax.tree.leaves(parts))
    assert slope != 0
    np.testing.assert_allclose(slope, (above - below) / (2 * step), rtol=tolerance)


def spiral(system, cells, steps=1500):
    state = system.rest_state((cells, cells))
    state = state.at[0, : cells // 2].set(1).at[1, :, : cells // 2].set(0.6)
    return dynax.simulate(system, state, steps).final
