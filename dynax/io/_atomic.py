"""Outputs appear whole or not at all."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from dynax._errors import InputError


def require_free(*paths: Path, force: bool = False) -> None:
    """Refuse outputs that `new_files` would refuse, before long work."""
    for path in paths:
        if path.is_dir():
            raise InputError(f"{path} is a folder; give a file name")
        if path.exists() and not force:
            raise InputError(f"{path} already exists; choose another name, or use --force")
        if files := [parent for parent in path.parents if parent.is_file()]:
            raise InputError(f"{path} cannot be written: {files[0]} is a file; choose another name")


@contextlib.contextmanager
def new_files(*paths: str | Path, force: bool = False) -> Iterator[list[Path]]:
    """Drafts to write in place of the paths. They take those names once the block succeeds."""
    targets = [Path(path) for path in paths]
    drafts = [path.with_name(f".{path.stem}.{os.getpid()}{path.suffix}") for path in targets]
    require_free(*targets, force=force)
    with contextlib.ExitStack() as cleanup:
        for draft, target in zip(drafts, targets, strict=True):
            create(draft, target, cleanup)
            cleanup.callback(draft.unlink, missing_ok=True)
        yield drafts
        require_free(*targets, force=force)
        for draft, target in zip(drafts, targets, strict=True):
            draft.replace(target)


def create(draft: Path, target: Path, cleanup: contextlib.ExitStack) -> None:
    """Make a file on the way to `target`, in folders that go again if they end up empty."""
    try:
        for folder in reversed(draft.parents):
            if not folder.exists():
                folder.mkdir()
                cleanup.callback(_remove_if_empty, folder)
        draft.touch()
    except OSError as error:
        raise InputError(f"{target} cannot be written: {error.strerror}") from error


def _remove_if_empty(folder: Path) -> None:
    if folder.exists() and not any(folder.iterdir()):
        folder.rmdir()
