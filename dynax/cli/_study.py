"""`dynax study`."""

import inspect
from argparse import Namespace
from pathlib import Path
from typing import Any

from dynax import studies
from dynax._errors import InputError
from dynax.cli._reports import publish


def run(options: Namespace) -> tuple[dict[str, Any], str]:
    study = getattr(studies, options.name.replace("-", "_"))
    folder = options.out or Path(f"dynax-{options.name}")
    chosen = {"method": options.method} if options.method else {}
    if chosen and "method" not in inspect.signature(study).parameters:
        raise InputError(f"the {options.name} study has no methods to choose from; drop --method")
    return publish(lambda: study(options.scale, **chosen), folder, options.force)
