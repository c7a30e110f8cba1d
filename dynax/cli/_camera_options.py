"""The arguments of `dynax calibrate`."""

from dynax.cli._options import Commands

COMMANDS: Commands = {}
