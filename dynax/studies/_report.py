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


@dataclasses.dataclass(frozen=True)
class Report:
    title: str
    method: str
    rows: list[Row]
    figure: Figure

    @property
    def metrics(self) -> dict[str, float]:
        return {row.key: float(row.ours) for row in self.rows}
