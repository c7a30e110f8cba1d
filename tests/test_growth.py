"""The sweep of `python -m benchmarks growth`. No time is judged here."""

import argparse

import jax
import jax.numpy as jnp

from benchmarks._growth.commands import COMMANDS
from benchmarks._growth.sweep import sweep
from benchmarks._growth.timing import time_job
from dynax.cli._parser import build_parser


def commands_of(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            return {(k, *rest) for k, own in action.choices.items() for rest in commands_of(own)}
    return {()}


def test_the_sweep_has_every_command_with_arguments_that_it_takes():
    parser = build_parser()
    rows = [vars(parser.parse_args(row.run.format(n=7).split())) for row in COMMANDS.values()]
    swept = {tuple(row[name] for name in ("command", "task") if name in row) for row in rows}
    assert swept == commands_of(parser)


def test_only_a_new_shape_counts_as_a_compilation():
    double, short, long = jax.jit(lambda x: 2 * x), jnp.ones(3), jnp.ones(5)
    counts = [time_job(lambda x=x: double(x)).compilations for x in (short, short, long)]
    assert counts == [1, 0, 1]


def test_a_row_reports_each_size_and_its_growth():
    lines = []
    found = sweep("growth-region-centres", lines.append)
    small, usual, large = found["sizes"]
    assert (small["n"], usual["n"], large["n"]) == (63, 1021, 10211)
    assert found["growth"] == large["seconds"] / usual["seconds"]
    assert usual["compilations"] == usual["compile_seconds"] == 0
    assert len(lines) == 5
