"""`dynax train`."""

import contextlib
import json
from argparse import Namespace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dynax import io, plot, reconstruct
from dynax.cli._examples import examples_for
from dynax.reconstruct import Task, Tested
from dynax.training import CHECKPOINTS, DESCRIPTION, WEIGHTS, Checkpoints


def run(options: Namespace) -> tuple[dict[str, Any], str]:
    out = options.out or Path(f"{options.task}-model")
    figure = out / "training.png"
    plan = reconstruct.plan_for(options.scale, _kind(options), options.method)
    plan = plan.with_settings(steps=options.steps or plan.settings.steps)
    key, test_key = jax.random.split(jax.random.key(options.seed))
    with contextlib.ExitStack() as files:
        examples = examples_for(options, plan, files)
        checkpoints = Checkpoints(out / CHECKPOINTS, _job(options), replace=options.force)
        # Unfinished training has already been allowed to replace what is there.
        force = options.force or checkpoints.can_resume(checkpoints.as_begun(plan.settings)[1])
        io.require_free(out / DESCRIPTION, out / WEIGHTS, figure, force=force)
        model, history = reconstruct.learn(
            examples, plan, method=options.method, key=key, checkpoints=checkpoints, progress=True
        )
        model.save(out, force=force)
        tested = reconstruct.evaluate(model, examples, plan, key=test_key)
    with io.new_files(figure, force=force) as (draft,):
        plot.training_figure(_images(model.task, tested), history).savefig(draft)
    checkpoints.remove()

    errors, plain = (
        dict(zip(model.task.outputs, x.tolist(), strict=True)) for x in tested.errors()
    )
    results: dict[str, Any] = {"model": str(out), "figure": str(figure), "method": options.method}
    results |= {"test_mae": errors, "baseline_mae": plain}
    lines = [
        f"  {name}: {errors[name]:.4g} (without the model {plain[name]:.4g})" for name in errors
    ]
    against = " against noisy frames, in standard deviations" * model.task.is_blind
    lines.insert(0, f"mean absolute error on unseen data{against}:")
    if model.task.layers:
        results["mae_by_depth"] = tested.by_depth().tolist()
    if history is not None:
        results |= {"steps": int(history.step[-1]), "seconds": float(history.seconds[-1])}
        lines.insert(0, f"trained for {results['steps']} steps, in {results['seconds']:.0f} s")
    return results, "\n".join([*lines, f"wrote {out}, {figure}"])


def _kind(options: Namespace) -> str:
    if options.task != "restore":
        return options.task
    return "restore" if options.blur or options.undersample or options.electrodes else "noise"


def _job(options: Namespace) -> dict[str, Any]:
    """What must be the same for training to resume."""

    def describe(value: Any) -> Any:
        if isinstance(value, Path):
            return [value.resolve().name, value.stat().st_size, value.stat().st_mtime_ns]
        return str(value)

    chosen = {k: v for k, v in vars(options).items() if k not in ("out", "force", "json")}
    return json.loads(json.dumps(chosen, default=describe))


def _images(task: Task, tested: Tested) -> dict[str, np.ndarray]:
    name, pick = task.outputs[0], (slice(None), 0)
    if task.layers:
        name, pick = f"{name} at depth {task.layers // 3}", (*pick, task.layers // 3)
    frames = {
        f"input: {task.inputs[0]}": tested.measured[:, 0],
        f"target: {name}": tested.truth[pick],
        f"estimate: {name}": tested.estimate[pick],
    }
    return {title: np.asarray(plot.picture_of(some)) for title, some in frames.items()}
