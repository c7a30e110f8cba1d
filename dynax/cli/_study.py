"""`dynax study`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from dynax import studies
from dynax.cli._reports import publish


def run(options: Namespace) -> tuple[dict[str, Any], str]:
    study = getattr(studies, options.name.replace("-", "_"))
    folder = options.out or Path(f"dynax-{options.name}")
    return publish(lambda: study(options.scale), folder, options.force)
