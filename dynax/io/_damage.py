"""Files that cannot be used, and how to say so."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from dynax._errors import InputError

PICKLED = "which dynax never loads, since a pickle can run code; save plain arrays of numbers"


@contextlib.contextmanager
def naming_damage(path: Path, kind: str, remedy: str) -> Iterator[None]:
    """Turn a library's complaint about a file, which should be of this kind, into a clear one."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        cause = str(error).strip().partition("\n")[0][:160] or type(error).__name__
        raise InputError(
            f"{path} cannot be read, and may be truncated or not {kind} ({cause}); {remedy}"
        ) from error


def reading_numbers(path: Path) -> contextlib.AbstractContextManager[None]:
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty; save or copy it again")
    return naming_damage(path, f"a {path.suffix} file of numbers", "save or copy it again")


def refuse_pickle(path: Path) -> None:
    with path.open("rb") as file:
        if re.fullmatch(rb"\x80[\x02-\x05]", file.read(2)):
            raise InputError(f"{path} is a Python pickle, {PICKLED}")
