"""The arguments of `dynax track` and `dynax link`."""

from dynax.cli._options import Commands

COMMANDS: Commands = {}
