"""The plan for each scale, task and method."""

import dataclasses

from dynax._errors import InputError
from dynax.reconstruct._plan import Plan, Scale
from dynax.training import Settings

FRAMES: dict[Scale, Plan] = {
    "smoke": Plan(
        settings=Settings(steps=60, batch=4, learning_rate=1e-2, check_every=30),
        widths=(12,), filters=4, units=16, tile=32, cells=16 * 32**2, crop=16,
        sampling_steps=4, members=4,
    ),
    "cpu": Plan(
        settings=Settings(steps=4000, batch=4, learning_rate=8e-3, weight_decay=0.02),
        widths=(24, 32, 32, 32), filters=12, units=96, tile=256, cells=36 * 256**2, crop=64,
        reuse=3, sampling_steps=8, members=8,
    ),
    "paper": Plan(
        settings=Settings(steps=10_000, batch=8, learning_rate=2e-3, weight_decay=0.02),
        widths=(48, 96, 160, 256, 256, 256), blocks=2, filters=32, units=500, tile=512,
        cells=256 * 512**2, crop=512,
    ),
}  # fmt: skip

# Noise is undone from the nearest pixels, so the work goes into the finest level.
NOISE: dict[Scale, Plan] = {
    "smoke": FRAMES["smoke"],
    "cpu": dataclasses.replace(
        FRAMES["cpu"], widths=(24, 32), patch=1, crop=32, reuse=1,
        settings=Settings(steps=10_000, batch=4, learning_rate=3.5e-3, weight_decay=0.01),
    ),
    "paper": dataclasses.replace(FRAMES["paper"], widths=(32, 48, 64), blocks=1, patch=1),
}  # fmt: skip

# Noisy targets make noisy weights, so these are averaged, and the inputs' noise is not amplified.
DENOISE: dict[Scale, Plan] = {
    scale: dataclasses.replace(plan, whitening_floor=1).with_settings(
        steps=2500 if scale == "cpu" else plan.settings.steps,
        learning_rate=4e-3 if scale == "cpu" else plan.settings.learning_rate,
        weight_decay=0.1,
        averaging=0.99,
    )
    for scale, plan in NOISE.items()
}

# Aliev-Panfilov's fronts are one cell wide, and show in the faintest changes between frames.
DEFORMATION: dict[Scale, Plan] = {
    "smoke": FRAMES["smoke"],
    "cpu": dataclasses.replace(
        FRAMES["cpu"], widths=(32, 32, 48), patch=1, crop=48, cells=256 * 100**2, reuse=1,
        settings=Settings(steps=12_000, batch=2, learning_rate=6e-3, weight_decay=0.02),
        whitening_floor=1e-5,
    ),
    "paper": dataclasses.replace(
        FRAMES["paper"], widths=(64, 96, 128, 192), patch=1, cells=4096 * 100**2,
        settings=Settings(steps=20_000, batch=16, learning_rate=2e-3, weight_decay=0.02),
        whitening_floor=1e-5,
    ),
}  # fmt: skip

DEPTH: dict[Scale, Plan] = {
    "smoke": dataclasses.replace(FRAMES["smoke"], widths=(24,), rim=1, whitening_floor=1),
    "cpu": dataclasses.replace(
        FRAMES["cpu"], widths=(48, 64, 80), rim=1, filters=8, crop=48, cells=96 * 64**2, reuse=3,
        settings=Settings(steps=6000, batch=4, learning_rate=3e-3, weight_decay=0.03),
        whitening_floor=1, half_depth=12,
    ),
    "paper": dataclasses.replace(
        FRAMES["paper"], widths=(128, 192, 256, 256), rim=1, cells=768 * 120**2, reuse=3,
        settings=Settings(steps=12_000, batch=16, learning_rate=1.5e-3, weight_decay=0.03),
        whitening_floor=1, half_depth=32,
    ),
}  # fmt: skip


def plan_for(scale: Scale, task: str = "restore", method: str = "unet") -> Plan:
    """For "noise", "denoise", "deformation", "depth", or any other task.

    Methods whose steps cost more take fewer, so that all train for about as long.
    """
    if scale not in FRAMES:
        raise InputError(f"the scale must be one of {', '.join(FRAMES)}, not {scale!r}")
    plan = {"noise": NOISE, "denoise": DENOISE, "deformation": DEFORMATION, "depth": DEPTH}.get(
        task, FRAMES
    )[scale]
    steps, rate = plan.settings.steps, plan.settings.learning_rate
    if method == "diffusion":
        return plan.with_settings(averaging=0.99)
    if method == "st-lstm" and scale != "smoke":
        return plan.with_settings(steps=steps // 6, learning_rate=4 * rate)
    if method == "autoencoder" and task == "depth":
        return plan.with_settings(
            steps=steps // (1 + (scale == "cpu")), optimiser="lamb", learning_rate=2e-2
        )
    return plan
