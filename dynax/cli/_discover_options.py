"""The arguments of `dynax discover`."""

from dynax.cli._options import Commands

COMMANDS: Commands = {}
