"""The `dynax` command."""

from dynax.cli._main import main

__all__ = ["main"]
