"""The state of unfinished training, on disk."""

import contextlib
import dataclasses
import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from jaxtyping import PyTree

from dynax._errors import InputError
from dynax.io import naming_damage
from dynax.training._leaves import named_arrays, with_arrays
from dynax.training._settings import Settings

FORMAT_VERSION = 2

Curve = list[list[float]]


@dataclasses.dataclass(frozen=True)
class Checkpoints:
    """A folder of Orbax checkpoints, of which the last whole one counts."""

    folder: str | Path
    job: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """JSON values that identify the data. Checkpoints of another job are refused."""
    replace: bool = False
    """Discard checkpoints of another job, or damaged ones, instead."""
    format: int = FORMAT_VERSION
    """The version in which the job was begun, and is saved to its end."""

    def as_begun(self, settings: Settings) -> tuple["Checkpoints", Settings]:
        """With format 1 and its own learning rate, if this job was begun in that format."""
        with contextlib.suppress(InputError):  # `resume` reports it
            if (notes := self._last_notes()) and notes["format"] == 1:
                begun = dataclasses.replace(settings, learning_rate=notes["job"]["learning_rate"])
                self._check(notes, begun)
                return dataclasses.replace(self, format=1), begun
        return self, settings

    def can_resume(self, settings: Settings) -> bool:
        """Whether this job has a whole checkpoint. Another job's is refused."""
        return bool(self._notes(settings))

    def resume[Tree](self, start: Tree, settings: Settings) -> tuple[Tree, Curve]:
        """The last saved state and its loss curve; or else `start`, and an empty one."""
        try:
            return self._restore(start, settings)
        except InputError:
            if not self.replace:
                raise
            self.remove()
            return start, []

    def save(self, state: PyTree, curve: Curve, settings: Settings) -> None:
        import orbax.checkpoint as ocp

        notes = {"format": self.format, "job": self._job(settings), "curve": curve}
        items = ocp.args.Composite(
            arrays=ocp.args.StandardSave(named_arrays(state)), notes=ocp.args.JsonSave(notes)
        )
        with self._manager() as manager:
            manager.save(int(curve[-1][0]), args=items)

    def remove(self) -> None:
        """Delete the checkpoints, and their folder if nothing else is in it."""
        folder = Path(self.folder)
        if jax.process_index() > 0 or not folder.is_dir():
            return
        for entry in sorted(folder.glob("step_[0-9]*"), key=lambda entry: entry.stat().st_mtime):
            # Under this name, one that is half deleted is never taken for a whole one.
            shutil.rmtree(entry.rename(folder / f"{entry.name}.orbax-checkpoint-tmp"))
        if not any(folder.iterdir()):
            folder.rmdir()

    def _restore[Tree](self, start: Tree, settings: Settings) -> tuple[Tree, Curve]:
        notes = self._notes(settings)
        if not notes:
            return start, []
        import orbax.checkpoint as ocp

        arrays = self._read(arrays=ocp.args.StandardRestore(named_arrays(start)))["arrays"]
        return with_arrays(start, arrays), notes["curve"]

    def _notes(self, settings: Settings) -> Mapping[str, Any]:
        if notes := self._last_notes():
            self._check(notes, settings)
        return notes

    def _last_notes(self) -> Mapping[str, Any]:
        if not any(re.fullmatch(r"step_\d+", path.name) for path in Path(self.folder).glob("*")):
            return {}
        import orbax.checkpoint as ocp

        return self._read(notes=ocp.args.JsonRestore())["notes"]

    def _read(self, **items: Any) -> Any:
        import orbax.checkpoint as ocp

        damage = naming_damage(Path(self.folder), "a checkpoint", "use --force to start afresh")
        with self._manager() as manager, damage:
            return manager.restore(manager.latest_step(), args=ocp.args.Composite(**items))

    def _check(self, notes: Mapping[str, Any], settings: Settings) -> None:
        if notes["format"] > FORMAT_VERSION:
            raise InputError(f"{self.folder} was written by a newer dynax; upgrade it")
        job, saved = self._job(settings), notes["job"]
        changed = [name for name in job | saved if job.get(name) != saved.get(name)]
        if changed:
            raise InputError(
                f"{self.folder} holds unfinished training that differs in {', '.join(changed)}; "
                "repeat it as it was to resume, or use --force to start afresh"
            )

    def _job(self, settings: Settings) -> dict[str, Any]:
        return json.loads(json.dumps({**self.job, **dataclasses.asdict(settings)}))

    def _manager(self) -> Any:
        import orbax.checkpoint as ocp  # takes seconds

        options = ocp.CheckpointManagerOptions(
            max_to_keep=1,
            step_prefix="step",
            cleanup_tmp_directories=True,
            enable_async_checkpointing=False,
        )
        return ocp.CheckpointManager(Path(self.folder).resolve(), options=options)
