"""Run a command, and turn what can go wrong into one line."""

import atexit
import contextlib
import gc
import importlib
import json
import math
import os
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import platformdirs

from dynax._errors import InputError, SimulationError
from dynax.cli._parser import build_parser

BAD_INPUT, INTERRUPTED = 2, 130
CACHE_BYTES = 2**28
OUT_OF_MEMORY = re.compile("resource.exhausted|out.of.memory|allocate memory", re.IGNORECASE)


def main(arguments: Sequence[str] | None = None) -> int:
    """Each command is a module whose `run` returns its results, and the same as text."""
    # Unwinding, unlike the default, removes unfinished outputs.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        options = build_parser().parse_args(arguments)
        _keep_compiled_code()
        # Without arguments, the process is the command's own.
        with _sparing_collection() if arguments is None else contextlib.nullcontext():
            command = importlib.import_module(f"dynax.cli._{options.command}")
        results, text = command.run(options)
    except (InputError, SimulationError, OSError) as error:
        return _fail(str(error))
    except (MemoryError, RuntimeError, ValueError) as error:
        if not isinstance(error, MemoryError) and not OUT_OF_MEMORY.search(str(error)):
            raise
        cause = str(error).strip().partition("\n")[0][:160] or "an allocation failed"
        return _fail(f"memory ran out ({cause}); use a smaller grid or scale, or fewer frames")
    except KeyboardInterrupt:
        return _fail("interrupted", INTERRUPTED)
    finally:
        signal.signal(signal.SIGTERM, previous)
    print(json.dumps(_finite(results)) if options.json else text)
    return 0


def _keep_compiled_code() -> None:
    """So that a repeated command starts sooner. JAX reads these when it is first imported."""
    folder = platformdirs.user_cache_path("dynax")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ or "jax" in sys.modules:
        return
    with contextlib.suppress(OSError):  # a home that is read-only costs only time
        folder.mkdir(parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(CACHE_BYTES))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")


@contextlib.contextmanager
def _sparing_collection() -> Iterator[None]:
    """Imported modules hold no garbage, and searching them for it takes a fifth of a short run."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)


def _fail(message: str, code: int = BAD_INPUT) -> int:
    print(f"dynax: {' '.join(message.split())}", file=sys.stderr)
    return code


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _finite(entry) for key, entry in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
