"""What a study hands back."""

import dataclasses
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
class Report:
    title: str
    method: str
    rows: list[Row]
    figure: Figure
    reference: str = "Published"

    @property
    def metrics(self) -> dict[str, float]:
        return {row.key: float(row.ours) for row in self.rows}

    def table(self) -> str:
        """In Markdown, aligned so that it also reads as plain text."""
        lines = [("", "dynax", self.reference)]
        for row in self.rows:
            error = "" if row.error is None else f" ± {row.error:.2g}"
            lines.append((row.label, f"{row.ours:.5g}{error}", row.published))
        widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, tuple("-" * width for width in widths))  # pyright: ignore
        return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
