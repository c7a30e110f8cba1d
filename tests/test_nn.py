import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal

from dynax import InputError, nn

KEY = jax.random.key(0)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("space", [(9,), (6, 7), (4, 5, 6)])
def test_convolution_matches_scipy(space):
    conv, x = nn.Conv(2, 1, dimensions=len(space), key=KEY), noise(*space, 2)
    kernel = conv.weight.reshape(*conv.kernel, 2)
    wanted = sum(scipy.signal.correlate(x[..., c], kernel[..., c], "same") for c in range(2))
    np.testing.assert_allclose(conv(x)[..., 0], wanted, atol=1e-5)


def test_upsampling_is_a_transposed_convolution():
    layer, x = nn.Upsample(1, 1, dimensions=1, key=KEY), noise(6, 1)
    kernel = layer.conv.weight[::-1].ravel()
    wanted = scipy.signal.upfirdn(kernel, x[:, 0], up=2)[1:-1]
    np.testing.assert_allclose(layer(x)[:, 0], wanted, atol=1e-6)


def test_patches_lose_nothing_and_pooling_takes_the_largest():
    x = noise(4, 6, 8, 3)
    np.testing.assert_array_equal(nn.from_patches(nn.to_patches(x, 2), 2), x)
    image = x[0, :5]
    wanted = image[:4].reshape(2, 2, 4, 2, 3).max((1, 3))
    np.testing.assert_array_equal(nn.MaxPool()(image), wanted)


def test_dropout_keeps_the_mean_and_acts_only_in_training():
    x, layer = jnp.ones((200, 200, 1)), nn.Dropout(0.25)
    assert layer(x) is x
    assert (layer(x, KEY) == 0).mean() == pytest.approx(0.25, abs=0.01)
    assert layer(x, KEY).mean() == pytest.approx(1, abs=0.02)


def test_smelu_joins_relu_smoothly():
    x = jnp.array([-2.0, -1, 0, 1, 2])
    np.testing.assert_allclose(nn.smelu(x), [0, 0, 0.25, 1, 2])
    np.testing.assert_allclose(jax.vmap(jax.grad(nn.smelu))(x), [0, 0, 0.5, 1, 1])


@pytest.mark.parametrize("space", [(37,), (3, 50), (9, 10, 11)])
@pytest.mark.parametrize("kind", [nn.UNet, nn.Autoencoder])
def test_networks_keep_any_size(kind, space):
    def output(x):
        return kind(3, 2, dimensions=len(space), key=KEY)(x)

    assert jax.eval_shape(output, noise(*space, 3)).shape == (*space, 2)


def test_the_second_autoencoder_enlarges():
    network = eqx.filter_eval_shape(nn.Autoencoder, 1, 1, enlarge=8, key=KEY)
    assert eqx.filter_eval_shape(lambda n: n(noise(3, 5, 1)), network).shape == (24, 40, 1)
    with pytest.raises(InputError, match="powers of two"):
        nn.Autoencoder(1, 1, enlarge=3, key=KEY)
