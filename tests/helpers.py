import jax
import numpy as np
import pytest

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
    rng, point = np.random.default_rng(seed), jax.device_get(point)
    direction = jax.tree.map(lambda x: x * rng.normal(size=np.shape(x)), point)
    evaluate = jax.jit(jax.value_and_grad(loss))
    parts = jax.tree.map(np.vdot, evaluate(point)[1], direction)
    above, below = (
        evaluate(jax.tree.map(lambda x, d, h=h: np.asarray(x + h * d), point, direction))[0]
        for h in (step, -step)
    )
    slope = sum(jax.tree.leaves(parts))
    assert slope != 0
    np.testing.assert_allclose(slope, (above - below) / (2 * step), rtol=tolerance)


def assert_both_derivatives_match_differences(loss, leaves, random, floor=None):
    """Leaf by leaf, for `loss(leaves, adjoint)` in forward and in reverse mode."""
    along = jax.jit(lambda *both: jax.jvp(lambda x: loss(x, "forward"), both[:1], both[1:]))
    gradient = jax.jit(jax.grad(loss))(leaves)
    for index, leaf in enumerate(leaves):
        direction = [np.zeros_like(other) for other in leaves]
        direction[index] = random.normal(size=leaf.shape) if leaf.ndim else leaf
        above, below = (
            float(along([x + h * d for x, d in zip(leaves, direction, strict=True)], direction)[0])
            for h in (1e-6, -1e-6)
        )
        forward = float(along(leaves, direction)[1])
        assert forward != 0
        assert forward == pytest.approx((above - below) / 2e-6, rel=1e-5, abs=floor)
        assert np.vdot(gradient[index], direction[index]) == pytest.approx(forward, rel=1e-8)


def spiral(system, cells, steps=1500):
    state = system.rest_state((cells, cells))
    state = state.at[0, : cells // 2].set(1).at[1, :, : cells // 2].set(0.6)
    return dynax.simulate(system, state, steps).final
