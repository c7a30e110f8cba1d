"""Restoration: the time to train, beside the thesis's autoencoder, and the rate of frames."""

import dataclasses
import functools

import jax
import numpy as np

from benchmarks._case import Case, Job, on_gpu
from dynax import observe, reconstruct
from dynax.systems import Barkley, BuenoOrovio

SCALE = "paper" if on_gpu() else "cpu"
PLAN = reconstruct.plan_for(SCALE)
OUR_SHARE_OF_STEPS = 0.2
SIDE, FRAMES = 512, 1024 if on_gpu() else 16
KEY = jax.random.key(0)


def training(method: str, share: float) -> Job:
    """On blur, where our network starts with no advantage. The runs are simulated beforehand."""
    waves = reconstruct.simulation_for(BuenoOrovio(hard_gates=True), SCALE)
    waves = dataclasses.replace(waves, pools_per_draw=None)
    for split in ("training", "validation", "test"):
        waves.movies(("u",), split)
    examples = reconstruct.restoration(waves, observe.LowPass(10, SIDE))
    plan = PLAN.with_settings(steps=round(share * PLAN.settings.steps))

    def job() -> np.ndarray:
        model = reconstruct.learn(examples, plan, method=method, key=KEY).model
        return reconstruct.evaluate(model, examples, plan, key=KEY).errors()[0]

    return job


def restoring(task: str, camera: observe.Observer) -> Job:
    """From the host's memory and back. The rate does not depend on the weights."""
    examples = reconstruct.restoration(reconstruct.simulation_for(Barkley(), "smoke"), camera)
    plan = reconstruct.plan_for(SCALE, task).with_settings(steps=1)
    model = reconstruct.learn(examples, dataclasses.replace(plan, cells=2**14), key=KEY).model
    movie = np.asarray(camera.sample_movie(jax.random.uniform(KEY, (FRAMES, SIDE, SIDE)), KEY))
    return lambda: reconstruct.apply(model, movie, units="model").whole()


CASES = [
    Case(
        "restore-training",
        "training on blurred waves, to the autoencoder's final error or less",
        updates=PLAN.settings.steps * PLAN.settings.batch * PLAN.crop**2,
        dynax=functools.partial(training, "unet", OUR_SHARE_OF_STEPS),
        peers={"The thesis's autoencoder": functools.partial(training, "autoencoder", 1)},
        is_training=True,
    ),
    *(
        Case(
            f"restore-frames-{name}",
            f"{FRAMES} frames of {SIDE}²; a frame is 0.262 M updates",
            updates=FRAMES * SIDE**2,
            dynax=functools.partial(restoring, task, camera),
            peers={},
        )
        for name, task, camera in [
            ("noise", "noise", observe.ImpulseNoise(0.5)),
            ("blur", "restore", observe.LowPass(100, SIDE)),
        ]
    ),
]
