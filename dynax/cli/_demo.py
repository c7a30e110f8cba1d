"""`dynax demo`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from dynax import studies
from dynax.cli._reports import publish


def run(options: Namespace) -> tuple[dict[str, Any], str]:
    folder = options.out or Path("dynax-demo")
    return publish(lambda: studies.demo(seed=options.seed), folder, options.force)
