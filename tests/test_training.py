import dataclasses
import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from dynax import InputError, SimulationError, nn
from dynax.training import Checkpoints, Settings, Stream, load_model, save_model, train
from dynax.training._settings import Amounts

KEY = jax.random.key(0)
TRUE = np.array([[2.0], [-1.0], [0.5]], np.float32)


def line(seed, offset=3.0):
    x = np.random.default_rng(seed).normal(size=(64, 3)).astype(np.float32)
    return x, x @ TRUE + offset


def squared(model, example, key):
    return jnp.mean((model(example[0], key) - example[1]) ** 2)


def fit(settings, data=None, validation=None, model=None, **options):
    model = model or nn.Dense(3, 1, key=KEY)
    return train(
        model, squared, data or line(0), validation or line(1), settings, key=KEY, **options
    )


@pytest.mark.parametrize(
    "choice",
    [
        {"optimiser": "muon"},
        {"optimiser": "lamb", "averaging": 0.9},
        {"optimiser": "adam", "bfloat16": True},
    ],
)
def test_a_line_is_recovered(choice):
    trained = fit(Settings(steps=600, learning_rate=0.1, **choice))
    np.testing.assert_allclose(trained.model.weight, TRUE, atol=0.03)
    np.testing.assert_allclose(trained.model.bias, 3, atol=0.03)
    assert trained.model.weight.dtype == np.float32
    assert list(trained.history.step) == list(range(30, 601, 30))


def test_the_rate_follows_optax_and_other_amounts_compile_nothing(caplog):
    amounts, steps = Amounts.of(Settings(steps=200, learning_rate=0.5)), np.arange(210)
    expected = optax.warmup_cosine_decay_schedule(0.05, 0.5, 6, 200)(steps)
    np.testing.assert_allclose(amounts.rate(steps), expected, atol=1e-6)
    fit(Settings(steps=2))
    with jax.log_compiles():
        fit(Settings(steps=3, learning_rate=0.1, weight_decay=0.1, averaging=0.5))
    assert "Compiling" not in caplog.text


def test_early_stopping_keeps_the_best_weights_and_plateaus_slow_the_descent():
    """The validation data want an offset of 1, which training passes on its way to 3."""
    settings = Settings(
        steps=2000, learning_rate=0.02, optimiser="adam", schedule="plateau", check_every=5,
        patience=9, plateau=3,
    )  # fmt: skip
    trained = fit(settings, validation=line(1, offset=1.0))
    history = trained.history
    assert len(history.step) == history.validation.argmin() + 10
    kept = np.mean([squared(trained.model, one, None) for one in [line(1, offset=1.0)]])
    assert kept == pytest.approx(history.validation.min(), rel=1e-4)
    unslowed = fit(dataclasses.replace(settings, plateau=100), validation=line(1, offset=1.0))
    assert history.validation[-1] < unslowed.history.validation[-1]


def test_batch_norm_learns_the_statistics_of_its_input():
    x, y = line(0)
    x = x * [1, 2, 3] + [5, 0, -5]
    model = nn.Sequential([nn.BatchNorm(3), nn.Dense(3, 1, key=KEY)])
    data = (x.astype(np.float32), y)
    settings = Settings(steps=300, batch=256, learning_rate=0.1, check_every=300)
    trained = fit(settings, data, data, model)
    mean, variance = trained.model.layers[0].statistics
    np.testing.assert_allclose(mean, x.mean(0), atol=0.15)
    np.testing.assert_allclose(variance, x.var(0), rtol=0.1)
    assert trained.history.validation[-1] < 0.02


RESUMED = Settings(steps=12, learning_rate=0.1, averaging=0.9, check_every=4)


def interrupted_at(pool):
    def load(number):
        if number == pool:
            raise KeyboardInterrupt
        return line(10 + number)

    return Stream(load, steps_per_pool=3)


def test_interrupted_training_resumes_to_the_same_weights(tmp_path):
    whole = fit(RESUMED, interrupted_at(None))
    checkpoints = Checkpoints(tmp_path / "run", {"data": "a"})
    with pytest.raises(KeyboardInterrupt):
        fit(RESUMED, interrupted_at(3), checkpoints=checkpoints)
    with pytest.raises(InputError, match="differs in data"):
        fit(RESUMED, interrupted_at(None), checkpoints=Checkpoints(tmp_path / "run", {"data": "b"}))
    resumed = fit(RESUMED, interrupted_at(1), checkpoints=checkpoints)  # never needs that pool
    assert eqx.tree_equal(resumed.model, whole.model)
    np.testing.assert_array_equal(resumed.history.training, whole.history.training)

    for file in (tmp_path / "run").glob("*/notes/*"):
        file.write_text("{")
    with pytest.raises(InputError, match="--force"):
        fit(RESUMED, interrupted_at(None), checkpoints=checkpoints)
    afresh = dataclasses.replace(checkpoints, replace=True)
    assert eqx.tree_equal(fit(RESUMED, interrupted_at(None), checkpoints=afresh).model, whole.model)


def test_bad_data_and_settings_are_named():
    x, y = line(0)
    with pytest.raises(SimulationError, match="by step 4"):
        fit(RESUMED, (x, y * np.nan))
    with pytest.raises(InputError, match="one entry per example"):
        fit(RESUMED, (x, y[:5]))
    with pytest.raises(InputError, match="steps"):
        Settings(steps=0)
    with pytest.raises(InputError, match="muon, adam or lamb"):
        Settings(optimiser="sgd")


def test_a_saved_model_opens_whole_or_says_why_not(tmp_path):
    def load():
        return load_model(tmp_path, lambda text: nn.Dense(text["inputs"], 1, key=KEY))

    def edit(**changes):
        (tmp_path / "model.json").write_text(json.dumps(saved | changes))

    with pytest.raises(InputError, match="is not a model"):
        load()
    model = nn.Dense(3, 1, key=jax.random.key(5))
    save_model(tmp_path, model, {"inputs": 3})
    assert eqx.tree_equal(load(), model)
    with pytest.raises(InputError, match="already exists"):
        save_model(tmp_path, model, {"inputs": 3})

    saved = json.loads((tmp_path / "model.json").read_text())
    edit(format=saved["format"] + 1)
    with pytest.raises(InputError, match="upgrade dynax"):
        load()
    edit(inputs=4)
    with pytest.raises(InputError, match="does not describe"):
        load()
    edit()
    weights = tmp_path / "weights.npz"
    weights.write_bytes(weights.read_bytes()[:-20])
    with pytest.raises(InputError, match="has changed since"):
        load()
