"""Work that is written down as it goes, so that it can go on after an interruption."""

import contextlib
import hashlib
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from jaxtyping import ArrayLike

from dynax._errors import InputError
from dynax._version import __version__
from dynax.io._atomic import create, new_files, require_free

State = Mapping[str, Any]
"""Arrays and numbers by name. They must not be changed in place once they are handed over."""
Job = str | Sequence[str]
"""A `fingerprint`; or one for each count of steps done, from 0, of what those steps rest on."""

SECONDS_BETWEEN_SAVES = 2.0


def fingerprint(files: Iterable[str | Path], settings: object) -> str:
    """Changes whenever an input file, a setting's `repr` or dynax's version does."""
    facts = [(str(p.resolve()), p.stat().st_size, p.stat().st_mtime_ns) for p in map(Path, files)]
    return hashlib.sha256(repr((__version__, facts, settings)).encode()).hexdigest()


class Journal:
    """A growing file, and the state of the job that had written just so much of it."""

    def __init__(self, file: BinaryIO, job: Job) -> None:
        self.path = Path(file.name)
        self._file, self._job, self._checkpoint = file, job, self.path.with_name("state.npz")
        self._size, self._saved_at = 0, time.monotonic()
        self.done = 0
        """How many steps have been appended, in this run and those before."""
        self.state: State = {}
        """What came with the last step; empty before the first."""
        if self._checkpoint.exists():
            with np.load(self._checkpoint) as stored:
                is_same = stored["job"] == self._job_after(int(stored["done"]))
                if is_same and stored["size"] <= self.path.stat().st_size:
                    self._size, self.done = int(stored["size"]), int(stored["done"])
                    self.state = {k[1:]: stored[k] for k in stored.files if k.startswith(".")}
        if not self.done:
            self._checkpoint.unlink(missing_ok=True)
        file.truncate(self._size)
        self._whole = (self._size, self.done, self.state)

    def append(self, data: bytes, state: State) -> None:
        """Add one step's output, with all that the job needs to go on from there."""
        if os.fstat(self._file.fileno()).st_size != self._size:
            raise OSError(f"another run is writing {self.path.parent}; give each its own --out")
        self._file.write(data)
        self._file.flush()
        # One assignment, so that an interruption leaves the last whole step.
        self._whole = (self._size + len(data), self.done + 1, state)
        self._size, self.done, self.state = self._whole
        if time.monotonic() > self._saved_at + SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        size, done, state = self._whole
        os.fsync(self._file.fileno())
        arrays: dict[str, Any] = {f".{name}": value for name, value in state.items()}
        with new_files(self._checkpoint, force=True) as (draft,):
            np.savez(draft, job=self._job_after(done), size=size, done=done, **arrays)
        self._saved_at = time.monotonic()

    def _job_after(self, done: int) -> str:
        return self._job if isinstance(self._job, str) else self._job[min(done, len(self._job) - 1)]


@contextlib.contextmanager
def resuming(out: Path, job: Job) -> Iterator[Journal]:
    """The journal of the work towards `out`, as far as a run with the same `fingerprint` got.

    It lies in the folder OUT.partial, which outlasts anything but success, and bad input
    before the first step.
    """
    folder = out.with_name(f"{out.name}.partial")
    if folder.exists() and not (folder / "journal").exists():
        raise InputError(f"{folder} is in the way of the work on {out}; move or remove it")
    with contextlib.ExitStack() as cleanup:
        create(folder / "journal", out, cleanup)
        with (folder / "journal").open("ab") as file:
            journal = Journal(file, job)
            try:
                yield journal
            except KeyboardInterrupt:
                journal.save()
                raise
            except InputError as error:
                if not journal.done:
                    file.close()
                    shutil.rmtree(folder)
                    raise
                journal.save()
                raise InputError(
                    f"{error}. {folder} keeps the {journal.done} frames that are done, and the "
                    "same command goes on from there if their files are unchanged"
                ) from error
        shutil.rmtree(folder)


class TrackWriter:
    """Appends each frame's rows to a CSV table. `done` and `state` are its journal's."""

    def __init__(self, journal: Journal, columns: Sequence[str]) -> None:
        self._journal, self._columns = journal, columns
        self.path = journal.path
        """The table so far."""

    @property
    def done(self) -> int:
        return self._journal.done

    @property
    def state(self) -> State:
        return self._journal.state

    def append(self, rows: Mapping[str, ArrayLike], state: State) -> None:
        """One frame's rows, by column. A single value, such as `frame`, serves every row."""
        columns = np.broadcast_arrays(*(np.atleast_1d(rows[name]) for name in self._columns))
        # Several times faster than pandas, which matters beside a frame's few milliseconds.
        form = ",".join("%.8g" if column.dtype.kind == "f" else "%d" for column in columns) + "\n"
        text = "".join(map(form.__mod__, zip(*(c.tolist() for c in columns), strict=True)))
        header = "" if self.done else ",".join(self._columns) + "\n"
        self._journal.append((header + text).encode(), state)


@contextlib.contextmanager
def writing_tracks(
    out: str | Path, columns: Sequence[str], job: Job, *, force: bool = False
) -> Iterator[TrackWriter]:
    """Write a CSV table frame by frame. It takes its name when the block succeeds.

    After an interruption the same `job` finds `done` frames written, and the `state` after them.
    """
    out = Path(out)
    require_free(out, force=force)
    with resuming(out, job) as journal:
        yield TrackWriter(journal, columns)
        require_free(out, force=force)
        journal.path.replace(out)
