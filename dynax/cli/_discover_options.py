"""The arguments of `dynax discover`."""

from pathlib import Path

from dynax.cli._options import Add, Commands, count, positive, whole

STRUCTURES = ("hamiltonian", "friction", "free", "drift", "divergence-free", "thesis")


def _discover(add: Add) -> None:
    columns = {"nargs": "+", "action": "extend", "default": [], "metavar": "COLUMN"}
    add("table", type=Path, help="a row for each sample, such as `dynax track` writes")
    add("--time", metavar="COLUMN", help="default: time, t or frame")
    add("--q", help="the positions (default: x, y and z)", **columns)
    add("--p", help="a momentum or velocity for each (default: from the positions)", **columns)
    add("--track", metavar="COLUMN", help="tells tracks apart (default: particle, track or run)")
    add(
        "--dt", type=positive, default=1.0, help="multiplies the times, as frames need (default: 1)"
    )
    add(
        "--structure", choices=STRUCTURES, nargs="+", action="extend",
        help="the candidates (default: those that suit the data, but for thesis)",
    )  # fmt: skip
    add("--samples", type=count, help="in each held-out run (default: 50, or as many as succeed)")
    add("--width", type=count, help="of the networks (default: 10 to 24); more fits finer detail")
    add("--seed", type=whole, default=0, help="draws the first weights (default: 0)")


COMMANDS: Commands = {
    "discover": (
        "learn vector fields from tracks, rank their assumptions, and look for a formula",
        "a folder for the models and the figure (default: TABLE-field)",
        _discover,
    )
}
