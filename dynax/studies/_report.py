"""What a study hands back."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal

from matplotlib.figure import Figure

Scale = Literal["smoke", "cpu", "paper"]


@dataclasses.dataclass(frozen=True)
class Row:
    """One measured figure, beside the published one if there is any."""

    key: str
    label: str
    ours: float
    published: str = ""
    error: float | None = None


@dataclasses.dataclass(frozen=True)
class Table:
    """Figures for several methods or settings. Text stands for what was not measured here."""

    key: str
    caption: str
    columns: Mapping[str, str]
    """The heading of each column's key."""
    rows: Mapping[str, Mapping[str, float | str]]
    """By each row's key: its "label", and its figures by their columns' keys."""

    @property
    def metrics(self) -> dict[str, float]:
        return {
            f"{self.key}_{row}_{column}": float(value)
            for row, cells in self.rows.items()
            for column, value in cells.items()
            if not isinstance(value, str)
        }

    def text(self) -> str:
        lines = [["", *self.columns.values()]]
        for cells in self.rows.values():
            values = (cells.get(column, "") for column in ("label", *self.columns))
            lines.append([x if isinstance(x, str) else f"{x:.4g}" for x in values])
        return f"{self.caption}\n\n{_markdown(lines)}"


@dataclasses.dataclass(frozen=True)
class Report:
    title: str
    method: str
    rows: list[Row]
    figure: Figure
    reference: str = "Published"
    tables: Sequence[Table] = ()

    @property
    def metrics(self) -> dict[str, float]:
        cells = {key: value for table in self.tables for key, value in table.metrics.items()}
        return cells | {row.key: float(row.ours) for row in self.rows}

    def table(self) -> str:
        """The tables, then the rows."""
        lines = [["", "dynax", self.reference]]
        for row in self.rows:
            error = "" if row.error is None else f" ± {row.error:.2g}"
            lines.append([row.label, f"{row.ours:.5g}{error}", row.published])
        has_reference = any(row.published for row in self.rows)
        lines = lines if has_reference else [line[:2] for line in lines]
        rows = [_markdown(lines)] if self.rows else []
        return "\n\n".join([*(table.text() for table in self.tables), *rows])


def _markdown(lines: list[list[str]]) -> str:
    """Aligned, so that it also reads as plain text."""
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    ruled = [lines[0], ["-" * width for width in widths], *lines[1:]]
    return "\n".join(
        f"| {' | '.join(map(str.ljust, line, widths, strict=True))} |" for line in ruled
    )
