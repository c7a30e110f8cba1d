"""The arguments of `dynax forecast`."""

from dynax.cli._options import Commands

COMMANDS: Commands = {}
