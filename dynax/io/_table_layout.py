"""Work out how a text table is laid out, from its first lines."""

import collections
import csv
import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from dynax._errors import InputError

SEPARATORS = ("\t", ";", "|", ",", " ")
MISSING = frozenset(("", "nan", "na", "n/a", "#n/a", "<na>", "null", "none"))
NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf)", re.IGNORECASE)
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
GROUPED = re.compile(r"[+-]?\d{1,3}([ '’\xa0\u202f]\d{3})+([.,]\d+)?")
# A mistyped number, a date, or a spreadsheet's error: neither a name nor a unit.
VALUE = re.compile(r"[+−-]?[.,]?\d+([-:/.,]+\d|[\W\d]*$)|#.*[!?]$")
UNIT = re.compile(
    r"[(\[].*[)\]]|-|%|a\.?u\.?|(1/)?([pnuµμmcdhkMG\udcb5]?"
    r"([mgsAKNJWCVFSTLlMΩhd]|mol|Hz|Pa|bar|rad|min|sec|px|(°|\udcb0|deg)[CF]?)"
    r"(\^?-?\d|[²³])?([ /*·]|$))+"
)


class Layout(NamedTuple):
    separator: str
    """A space stands for any run of spaces and tabs."""
    decimal: str
    header: tuple[str, ...] | None
    is_numeric: tuple[bool, ...]
    """For each column, whether most of its cells are numbers."""
    skipped: int
    """The lines before the first row of data."""


def split(lines: Iterable[str], separator: str) -> Any:
    """A reader of each row's cells, which counts lines in `line_num`."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def find_layout(path: Path, lines: list[str]) -> Layout:
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty; save or copy it again")
    if any("\0" in line for line in lines):
        raise InputError(f"{path} is not a text table, or is in UTF-16; export it as CSV in UTF-8")
    readings = [_Reading(lines, separator) for separator in SEPARATORS]
    best = max(readings, key=_Reading.merit)
    if not any(best.is_numeric):
        raise InputError(f"{path} has no rows of numbers; check the export")
    header, skipped = best.header_and_start()
    _refuse_split_numbers(path, lines, best, header, skipped)
    if best.width == 1:
        _refuse_skipped_value(path, best, header, skipped)
    cells = [cell for line, row in best.rows.items() if line >= skipped for cell in row]
    decimal = _decimal_mark(path, list(filter(NUMBER.fullmatch, cells)), best.separator)
    return Layout(best.separator, decimal, header, best.is_numeric, skipped)


def _is_text(cell: str) -> bool:
    return cell.lower() not in MISSING and not NUMBER.fullmatch(cell)


class _Reading:
    """The first lines, as one separator splits them."""

    def __init__(self, lines: list[str], separator: str) -> None:
        self.separator, self.rows, self.comments = separator, dict[int, list[str]](), set[int]()
        for number, line in enumerate(lines):
            if re.match(r"\s*[#%]+(?!N/A|\d|[A-Z/0]+[!?])", line):
                self.comments.add(number)
            bare = line.lstrip("#% ") if number in self.comments else line
            cells = [cell.strip() for cell in next(split([bare], separator), [])]
            if any(cells):
                self.rows[number] = cells
        rows = [row for line, row in self.rows.items() if line not in self.comments]
        rows = [row for row in rows if any(map(NUMBER.fullmatch, row))]
        widths = collections.Counter(len(row) for row in reversed(rows))
        self.width = widths.most_common(1)[0][0] if rows else 0
        columns = list(zip(*(row for row in rows if len(row) == self.width), strict=True))
        numbers = [sum(bool(NUMBER.fullmatch(cell)) for cell in column) for column in columns]
        texts = [sum(map(_is_text, column)) for column in columns]
        self.is_numeric = tuple(n >= max(t, 1) for n, t in zip(numbers, texts, strict=True))
        self.share = sum(numbers) / max(1, sum(numbers) + sum(texts))
        self.coverage = widths[self.width] / max(1, len(self.rows))

    def merit(self) -> tuple[float, bool, int]:
        """A wrong separator leaves few cells that are numbers, or a header that does not fit."""
        header = self.header_and_start()[0] if any(self.is_numeric) else None
        # Under "a,b", the cell 3,15 is two numbers.
        share = 0.5 * self.share if header and self.width == 1 and "," in header[0] else self.share
        return round(share * min(1, 4 * self.coverage), 2), header is not None, self.width

    def header_and_start(self) -> tuple[tuple[str, ...] | None, int]:
        data = (n for n, row in self.rows.items() if n not in self.comments and self._is_data(row))
        first = next(data, max(self.rows))
        if self._numbers_the_columns(first):
            return tuple(self.rows[first]), first + 1
        above = [n for n, row in self.rows.items() if n < first and self._may_be_header(row)]
        if not above:
            # A damaged first row must be complained of, not skipped as a title.
            start = min(
                n for n, row in self.rows.items()
                if n == first or (n not in self.comments
                and (self._is_mostly_numbers(row) or self._has_only_values(row)))
            )  # fmt: skip
            return None, start

        def fit(line: int) -> tuple[bool, int, int]:
            is_comment, names = line in self.comments, sum(map(bool, self.rows[line]))
            return not is_comment, names, line if is_comment else -line

        top = max(above, key=fit)
        start = next(
            n for n, row in self.rows.items()
            if n == first or (n > top and n not in self.comments and not self._is_units(row))
        )  # fmt: skip
        names = self.rows[top]
        if len(names) < self.width:
            # Either rows end with a separator, or R has left its row names without a heading.
            names = ["", *names] if self.rows[first][-1] else [*names, ""]
        return tuple(names[: self.width]), start

    def _in_numeric_columns(self, row: list[str]) -> list[str]:
        return [cell for cell, is_numeric in zip(row, self.is_numeric, strict=False) if is_numeric]

    def _is_mostly_numbers(self, row: list[str]) -> bool:
        cells = [c for c in self._in_numeric_columns(row) if c and not _is_text(c)]
        return 2 * len(cells) > sum(self.is_numeric)

    def _is_data(self, row: list[str]) -> bool:
        return self._is_mostly_numbers(row) and not any(
            map(_is_text, self._in_numeric_columns(row))
        )

    def _has_only_values(self, row: list[str]) -> bool:
        return len(row) == self.width and all(map(VALUE.match, row))

    def _is_units(self, row: list[str]) -> bool:
        if len(row) == self.width and any(_is_text(cell) and VALUE.match(cell) for cell in row):
            return False
        cells = [cell for cell in self._in_numeric_columns(row) if cell]
        words = sum(map(_is_text, cells))
        # The unit of a pure number may be written as 1.
        return words > 0 and words + cells.count("1") == len(cells)

    def _may_be_header(self, row: list[str]) -> bool:
        names = [cell for cell in row if cell]
        numbers = [cell for cell in names if NUMBER.fullmatch(cell)]
        return (
            len(row) >= self.width - 1
            and not any(row[self.width :])
            and not (self.width == 1 and self._has_only_values(row))
            and (2 * len(names) > self.width or (len(row) == self.width and not row[0]))
            and (not numbers or (len(numbers) > 1 and _counts_up(numbers)))
        )

    def _numbers_the_columns(self, line: int) -> bool:
        """pandas heads an array's columns 0, 1, 2, which the fractions below set apart."""
        row, below = self.rows[line], [row for n, row in self.rows.items() if n > line]
        names = row[1:] if row[0] == "" else row
        return (
            line == min(self.rows)
            and len(row) == self.width > 1
            and names[0] == "0"
            and _counts_up(names)
            and bool(below)
            and not any(cell.isdigit() for row in below for cell in row[-len(names) :])
        )


def _refuse_split_numbers(
    path: Path, lines: list[str], reading: _Reading, header: tuple[str, ...] | None, skipped: int
) -> None:
    """A separator inside a number would make two columns of it."""
    for number, line in enumerate(lines[skipped:], skipped + 1):
        cells = re.split("[\t;]", line.strip())
        grouped = list(filter(GROUPED.fullmatch, cells)) if len(cells) > 1 else []
        if grouped:
            raise InputError(
                f"{path}, line {number}: {grouped[0]!r} has a separator of thousands; save it "
                "without"
            )
    lacks_name = header and not header[0] and list(header[1:]) in reading.rows.values()
    # R leaves its row names without a heading, but it quotes them.
    if reading.separator == "," and lacks_name and not lines[skipped].startswith('"'):
        raise InputError(
            f"{path} has {reading.width - 1} names for rows of {reading.width} cells; name every "
            "column, and save numbers with decimal points and no separator of thousands"
        )


def _refuse_skipped_value(
    path: Path, reading: _Reading, header: tuple[str, ...] | None, skipped: int
) -> None:
    """In a single column, no neighbour tells a row of units from a damaged first value."""
    above = [(n, row) for n, row in reading.rows.items() if n < skipped]
    from_header = itertools.dropwhile(lambda entry: tuple(entry[1]) != header, above)
    for number, row in itertools.islice(from_header, 1, None):
        if number not in reading.comments and not UNIT.fullmatch(row[0]):
            raise InputError(
                f"{path}, line {number + 1}: {row[0]!r} may be a damaged value; correct it, or "
                "put a unit in brackets, or start a title with #"
            )


def _counts_up(cells: list[str]) -> bool:
    return any(cells == [str(n + start) for n in range(len(cells))] for start in (0, 1))


def _decimal_mark(path: Path, numbers: list[str], separator: str) -> str:
    commas = [cell for cell in numbers if "," in cell]
    if not commas:
        return "."
    points = [cell for cell in numbers if "." in cell]
    if points:
        raise InputError(
            f"{path} has numbers with commas ({commas[0]}) and with points ({points[0]}); "
            "save it with one decimal mark and no separator of thousands"
        )
    if separator != ";" and all(map(THOUSANDS.fullmatch, commas)):
        raise InputError(
            f"{path} has numbers such as {commas[0]}, whose comma may mark decimals or thousands; "
            "save it with decimal points and no separator of thousands"
        )
    return ","
