"""Write a report's folder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from dynax import io
from dynax.studies import Report


def publish(make: Callable[[], Report], folder: Path, force: bool) -> tuple[dict[str, Any], str]:
    page, picture = folder / "report.md", folder / "figure.png"
    with io.new_files(page, picture, force=force) as drafts:
        report = make()
        text = f"{report.method}\n\n{report.table()}"
        drafts[0].write_text(f"# {report.title}\n\n{text}\n\n![]({picture.name})\n", "utf-8")
        report.figure.savefig(drafts[1])
    results = {"report": str(page), "figure": str(picture), "metrics": report.metrics}
    return results, f"{text}\n\nwrote {page}, {picture}"
