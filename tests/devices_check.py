"""Compares runs on all devices with runs on one. Arguments: [coordinator, process number]."""

import dataclasses
import sys

import jax
import numpy as np

jax.config.update("jax_enable_x64", True)
if len(sys.argv) > 1:
    jax.config.update("jax_num_cpu_devices", 1)
    jax.distributed.initialize(
        sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1]
    )
else:
    jax.config.update("jax_num_cpu_devices", 4)

from jax.experimental.multihost_utils import process_allgather  # noqa: E402

import dynax  # noqa: E402
from dynax import nn, training  # noqa: E402
from dynax.systems import AlievPanfilov, Barkley, pacing  # noqa: E402
from tests.helpers import assert_trees_close  # noqa: E402


def compare(shared, alone, *arguments):
    def results(compute):
        def loss(*arguments):
            records = compute(*arguments)
            return (records**2).sum(), records

        return jax.jit(jax.grad(loss, (0, 1), has_aux=True))(*arguments)

    found = results(shared)
    assert len(found[0][1].sharding.device_set) == jax.device_count() > 1
    assert_trees_close(process_allgather(found, tiled=True), results(alone), 1e-11)


def records(system, state, devices=None):
    return dynax.simulate(dataclasses.replace(system, devices=devices), state, 42, every=21).ys


rng, shape = np.random.default_rng(0), (40, 7)
tissue = AlievPanfilov(
    diffusion=rng.random(shape),
    mask=rng.random(shape) > 0.2,
    fibres=rng.normal(size=(2, *shape)),
    anisotropy=0.3,
    stimuli=pacing(rng.random(shape), 1.0, 3, duration=0.3),
)
cases = [(tissue, shape), (Barkley(periodic=True), (12, 4, 5)), (AlievPanfilov(), (8, 5))]
for system, grid in cases[: 1 if jax.process_count() > 1 else None]:
    compare(lambda *run: records(*run, jax.device_count()), records, system, rng.random((2, *grid)))

compare(
    lambda system, states: dynax.ensemble(lambda state: records(system, state))(states),
    jax.vmap(records, (None, 0)),
    Barkley(),
    rng.random((7, 2, 9)),
)


def squared(model, example, key):
    return ((model(example[0], key) - example[1]) ** 2).mean()


rng = np.random.default_rng(1)
key, data = jax.random.key(0), (rng.normal(size=(32, 6, 2)), rng.normal(size=(32, 6, 1)))
layers = [nn.BatchNorm(2), nn.Dropout(0.2), nn.Conv(2, 1, dimensions=1, key=key)]
network = jax.tree.map(lambda leaf: np.asarray(leaf, float), nn.Sequential(layers))
settings = training.Settings(steps=6, batch=8, check_every=3, optimiser="adam")
shared = training.train(network, squared, data, data, settings, key=key).model
assert not np.allclose(shared.layers[2].weight, network.layers[2].weight)
if jax.process_count() == 1:
    alone = training.train(network, squared, data, data, settings, key=key, devices=1).model
    assert_trees_close(shared, alone, 1e-9)
print("agree", f"{sum(float(np.sum(np.abs(leaf))) for leaf in jax.tree.leaves(shared)):.8f}")
