"""Text tables, as programs and people save them."""

import contextlib
import csv
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import numpy as np
from jaxtyping import Float

from dynax._errors import InputError
from dynax.core import require_memory
from dynax.io._damage import refuse_pickle
from dynax.io._table_layout import MISSING, THOUSANDS, Layout, find_layout, split

if TYPE_CHECKING:
    from pandas import DataFrame

SAMPLE_LINES = 200
CELLS_PER_PIECE = 200_000


@dataclasses.dataclass(frozen=True)
class Table:
    """A table that stays in its file, and is read a piece at a time."""

    path: Path
    layout: Layout
    least_rows: int
    """Half of what the file's size and the longest of its first lines suggest."""

    @property
    def names(self) -> tuple[str, ...]:
        """The header. Without one, the columns are "0", "1", and so on."""
        return self.layout.header or tuple(map(str, range(len(self.layout.is_numeric))))

    def find(self, *spellings: str) -> int | None:
        """The place of the column with the first of these names that is there.

        Letter case and a unit in brackets count only where they tell two columns apart.
        """
        for name, simplify in itertools.product(spellings, (str, _without_unit, _plain)):
            places = [n for n, own in enumerate(self.names) if simplify(own) == simplify(name)]
            if len(places) > 1:
                raise InputError(f"{self.path} has several columns named {name}; rename one")
            if places:
                return places[0]
        return None

    def require(self, *spellings: str) -> int:
        """Like `find`, for a column that must be there."""
        if (place := self.find(*spellings)) is not None:
            return place
        if self.layout.header is None:
            raise InputError(
                f"{self.path} has no header that fits its {len(self.names)} columns, so no "
                f"column is named {spellings[0]}; add a line with one name for each"
            )
        raise InputError(
            f"{self.path} has no column named {spellings[0]}; it has {', '.join(self.names)}"
        )

    def require_room(self, bytes_per_row: int) -> None:
        needed = self.least_rows * bytes_per_row
        require_memory(needed, f"reading {self.path}", "split it into parts", platform="cpu")

    def pieces(self) -> Iterator["DataFrame"]:
        """The cells as text. Rows are labelled by line number, and columns by place."""
        import pandas

        width = len(self.names)

        def piece(cells: list[str], lines: list[int]) -> "DataFrame":
            rows = np.array(cells, object).reshape(-1, width)
            return pandas.DataFrame(rows, np.array(lines), dtype=object)

        with _open_text(self.path) as file:
            text = itertools.islice(file, self.layout.skipped, None)
            if width == 1:  # pandas quotes a lone missing value, to tell it from an empty line
                text = (line.replace('""', "NaN") for line in text)
            reader = split(text, self.layout.separator)
            # One flat list: a list for each row would keep the garbage collector busy.
            cells, lines = [], []
            for row in reader:
                if not "".join(row).strip():
                    continue
                line = self.layout.skipped + reader.line_num
                if len(row) != width:
                    if row[0].startswith(("#", "%")):
                        continue
                    row = self._fitted(row, line)
                cells += row
                lines.append(line)
                if len(cells) >= CELLS_PER_PIECE:
                    yield piece(cells, lines)
                    cells, lines = [], []
            if cells:
                yield piece(cells, lines)

    def numbers(
        self, piece: "DataFrame", place: int, *, missing: bool = False
    ) -> Float[np.ndarray, " rows"]:
        """One column of a piece. With `missing`, an empty cell is NaN, and not an error."""
        written = cells = piece[place].to_numpy()
        if self.layout.decimal == ",":
            # A point then separates thousands, or is a slip: it must not pass as a number.
            swap = str.maketrans(",.", ".,")
            cells = np.array([cell.translate(swap) for cell in cells], object)
        try:
            values = cells.astype(float)
        except ValueError:
            values = np.array([_number(cell) for cell in cells])
        is_bad = np.isinf(values) if missing else ~np.isfinite(values)
        if is_bad.any():
            row = np.argmax(is_bad)
            found = (
                f"{written[row]!r}, which is not a finite number" if written[row] else "no value"
            )
            raise InputError(
                f"{self.path}, line {piece.index[row]}: column {self.names[place]} has {found}; "
                "correct or remove that row"
            )
        if (row := _first_in_thousands(cells, values)) is not None:
            raise InputError(
                f"{self.path}, line {piece.index[row]}: column {self.names[place]} has "
                f"{written[row]!r} among whole hundreds, so its mark may separate thousands; save "
                "it with no separator of thousands, or with the same decimals in every row"
            )
        return values

    def _fitted(self, row: list[str], line: int) -> list[str]:
        """Separators at the end of a line are harmless, but cells out of place are not."""
        width = len(self.names)
        lacks_only_unnamed = not any(self.names[len(row) :])
        if "".join(row[width:]).strip() or not lacks_only_unnamed:
            raise InputError(
                f"{self.path}, line {line}: {len(row)} cells, where other rows have {width}; "
                "correct or remove that row"
            )
        return [*row, *[""] * width][:width]


def open_table(path: str | Path) -> Table:
    """Find a table's separator, decimal mark and header, past any title and rows of units."""
    path = Path(path)
    if not path.is_file():
        cause = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {cause}; check the path")
    refuse_pickle(path)
    with _open_text(path) as file:
        lines = list(itertools.islice(file, SAMPLE_LINES))
        layout = find_layout(path, lines)
    return Table(path, layout, path.stat().st_size // (2 * max(map(len, lines))))


def read_table(
    source: str | Path | Table, columns: Sequence[str] | None = None, *, missing: bool = False
) -> "DataFrame":
    """Read a CSV or other text table. Its rows are labelled with their line numbers.

    Args:
        source: The file.
        columns: The names of the columns to read, all as float64. By default every column that
            is not empty, with text left as text. Without a header they are "0", "1", and so on;
            `attrs["has_header"]` says which.
        missing: Let empty cells of numeric columns be NaN. Otherwise they are an error.
    """
    table = source if isinstance(source, Table) else open_table(source)
    places = range(len(table.names)) if columns is None else [table.require(c) for c in columns]
    table.require_room(8 * len(places))
    data = gather(table, table.pieces(), places, missing=missing, as_numbers=columns is not None)
    if columns is not None:
        data.columns = list(columns)
    data.attrs["has_header"] = table.layout.header is not None
    return data


def gather(
    table: Table,
    pieces: Iterable["DataFrame"],
    places: Sequence[int],
    *,
    missing: bool,
    as_numbers: bool = False,
) -> "DataFrame":
    """These columns of all pieces. Unless `as_numbers`, text stays text and empty ones go."""
    import pandas

    def convert(piece: "DataFrame") -> "DataFrame":
        for place in set(places):
            if as_numbers or table.layout.is_numeric[place]:
                piece[place] = table.numbers(piece, place, missing=missing)
        return piece.reindex(columns=places)

    data = pandas.concat(map(convert, pieces))
    if not as_numbers:
        data = data.loc[:, (data != "").any()]
        for place in data.columns[data.dtypes == "object"]:
            # A column of numbers may be empty in the lines that showed the layout.
            if missing and not any(np.isinf(_number(cell)) for cell in data[place]):
                data[place] = table.numbers(data, place, missing=True)
    data.columns = [table.names[place] for place in data.columns]
    return data


@contextlib.contextmanager
def _open_text(path: Path) -> Iterator[TextIO]:
    try:
        # Bytes of an older code page, such as the µ of a unit, pass through unchanged.
        with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            yield file
    except csv.Error as error:
        raise InputError(f"{path} is not a text table ({error}); export it as CSV") from error


def _number(cell: str) -> float:
    """Infinite for what is neither a number nor a mark for a missing one."""
    try:
        return float(cell.replace("−", "-"))
    except ValueError:
        return np.nan if cell.strip().lower() in MISSING else np.inf


def _first_in_thousands(cells: np.ndarray, values: np.ndarray) -> int | None:
    """Where 997 is followed by 1.004, and no cell has other than three decimals or none."""
    is_whole, sizes = values == np.round(values), np.abs(values)
    is_small = ~is_whole & (sizes < 100)
    is_hundreds = is_whole & (sizes >= 100)
    if not is_small.any() or not is_hundreds.any() or (sizes >= 1000).any():
        return None
    if not all(THOUSANDS.fullmatch(c.strip().replace(".", ",")) for c in cells if "." in c):
        return None
    return int(np.argmax(is_small)) if any("." not in c for c in cells[is_hundreds]) else None


def _without_unit(name: str) -> str:
    return re.sub(r"\s*[(\[].*[)\]]$", "", name)


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", _without_unit(name).casefold())
