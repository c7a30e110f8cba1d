import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal
import scipy.special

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


@pytest.mark.parametrize(("kernel", "padded"), [(3, True), (2, True), (2, False)])
def test_a_convolution_is_the_same_in_a_loop(kernel, padded):
    conv, x = nn.Conv(2, 3, kernel, padded=padded, key=KEY), noise(5, 6, 2)
    np.testing.assert_allclose(conv.in_loop(x), conv(x), atol=1e-5)


def test_downsampling_is_a_strided_convolution():
    layer, x = nn.Downsample(1, 1, dimensions=1, key=KEY), noise(8, 1)
    wanted = np.correlate(np.pad(x[:, 0], 1), layer.conv.weight[:, 0])[::2]
    np.testing.assert_allclose(layer(x)[:, 0], wanted, atol=1e-6)


@pytest.mark.parametrize(("frames", "layers"), [(1, 32), (11, 5)])
def test_the_depth_networks_take_any_surface_movie_and_depth(frames, layers):
    def outputs(x):
        lstm = nn.STLSTM(2, 3, layers=layers, key=KEY)
        return lstm(x), nn.VolumeAutoencoder(2, 3, frames=frames, layers=layers, key=KEY)(x)

    for output in jax.eval_shape(outputs, noise(13, 30, 2 * frames)):
        assert output.shape == (13, 30, 3 * layers)


def test_the_st_lstm_matches_its_equations_written_out():
    """Two layers and two steps, so the zigzag memory both rises and comes back down."""
    network, x = nn.STLSTM(1, 1, layers=1, width=2, key=KEY), noise(4, 4, 1)
    sigmoid = scipy.special.expit

    def centre(conv, *parts):
        return np.concatenate(parts) @ np.split(np.asarray(conv.weight), 9)[4]

    h, c, m = np.zeros((2, 2)), np.zeros((2, 2)), np.zeros(2)
    signal = centre(network.entry, x.ravel())
    for stack in (network.encoder, network.decoder):
        for layer, cell in enumerate(stack):
            g, i, f, o = np.split(centre(cell.temporal, signal, h[layer]), 4)
            c[layer] = sigmoid(f + 1) * c[layer] + sigmoid(i) * np.tanh(g)
            g, i, f = np.split(centre(cell.spatial, signal, m), 3)
            m = sigmoid(f + 1) * m + sigmoid(i) * np.tanh(g)
            o = sigmoid(o + centre(cell.output_gate, c[layer], m))
            signal = h[layer] = o * np.tanh(np.concatenate([c[layer], m]) @ cell.merge.weight)
    found = eqx.filter_jit(network)(x)
    np.testing.assert_allclose(found.ravel(), centre(network.exit, signal), atol=1e-6)


def test_diffusion_with_the_exact_denoiser_draws_the_known_distribution(monkeypatch):
    def exact(self, mean, noisy, noise):
        return mean + 4 / (4 + noise**2) * (noisy - mean)

    monkeypatch.setattr(nn.Diffusion, "denoise", exact)
    model = nn.Diffusion(1, 1, dimensions=1, widths=(2,), steps=200, members=4, key=KEY)
    mean = np.full((20_000, 1), 0.5, np.float32)
    sample = model.sample(mean, KEY)
    assert (sample.mean(), sample.std()) == pytest.approx((0.5, 2), abs=0.07)

    def coverage(model, truth):
        summary = model.summary(mean, jax.random.key(1))
        return np.mean((summary.low <= truth) & (truth <= summary.high))

    seen, unseen = 0.5 + 2 * noise(2, *mean.shape)
    assert coverage(model, unseen) == pytest.approx(3 / 5, abs=0.02)
    calibrated = model.calibrated(mean[None], seen[None], KEY)
    assert coverage(calibrated, unseen) == pytest.approx(0.9, abs=0.015)
