"""Parsing a text file or a workbook into rows of cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from io import BytesIO, StringIO
from itertools import dropwhile

from bs4 import UnicodeDammit

from medswarm.data.discovery.keywords import IMAGE_SUFFIXES
from medswarm.errors import UserError

Grid = list[list[str]]

SEPARATORS = "\t;|,"  # the comma is last because it may be a decimal separator
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_LEADING_FILE_NAME = re.compile(rf"^([^\"\n]+?\.(?:{'|'.join(sorted(IMAGE_SUFFIXES))}))(?= |$)", re.I | re.M)


def read_sheets(name: str, data: bytes) -> dict[str, Iterable[Grid]]:
    """Return the candidate parses of each sheet in `data`, likeliest first. Text is one unnamed sheet."""
    if data.startswith(WORKBOOK_SIGNATURES):
        return {title: [grid] for title, grid in _read_workbook(name, data).items()}
    # The first encoding that is valid wins, after a byte order mark. Empty input would log a warning.
    text = UnicodeDammit(data or b"\n", user_encodings=["utf-8", "windows-1252"]).unicode_markup
    return {"": _parse_text(name, text or "")}


def _read_workbook(name: str, data: bytes) -> dict[str, Grid]:
    import pandas as pd

    try:
        sheets = pd.read_excel(BytesIO(data), sheet_name=None, header=None, dtype=str, na_filter=False)
    except Exception as error:  # each Excel reader raises its own exception types
        raise UserError(
            f"{name} cannot be read as a workbook ({error}). Save it again, or as CSV."
        ) from error
    return {str(title): _normalize_grid(sheet.to_numpy().tolist()) for title, sheet in sheets.items()}


def _parse_text(name: str, text: str) -> Iterator[Grid]:
    lines = StringIO(text, newline=None).readlines()
    separators = [separator for separator in SEPARATORS if separator in text]
    try:
        for separator in sorted(
            separators, key=lambda separator: -_count_regular_lines(lines[:200], separator)
        ):
            yield _normalize_grid(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        yield _split_at_spaces(lines)
        yield _normalize_grid([line] for line in lines)
    except csv.Error as error:
        raise UserError(f"{name} cannot be read as a table ({error}). Look for an unclosed quote.") from error


def _count_regular_lines(lines: list[str], separator: str) -> int:
    """Count the `lines` that `separator` splits into the most common number of cells."""
    widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator) if len(row) > 1)
    return max(widths.values(), default=0)


def _split_at_spaces(lines: list[str]) -> Grid:
    """Split `lines` at spaces, except those inside a leading file name or the last cell."""
    quoted = (_LEADING_FILE_NAME.sub(r'"\1"', line.replace("\t", " ").strip()) for line in lines)
    rows = [row for row in csv.reader(quoted, delimiter=" ", skipinitialspace=True) if row]
    column_count = Counter(map(len, rows[::-1])).most_common(1)[0][0] if rows else 0
    # A title would otherwise be split into cells and mistaken for the header.
    rows = list(dropwhile(lambda row: len(row) != column_count and not re.search(r"[\d.]", row[0]), rows))
    two_cell_count = sum(len(row) == 2 for row in rows)
    if 10 * two_cell_count > len(rows) and not any(
        re.search(r"\d", cell) for row in rows for cell in row[2:]
    ):
        rows = [[row[0], " ".join(row[1:])] for row in rows]  # "a.png Viral Pneumonia"
    return _normalize_grid(rows)


def _normalize_grid(rows: Iterable[Iterable[object]]) -> Grid:
    """Strip each cell, drop blank rows and columns, and pad `rows` to equal length."""
    grid = [row for row in ([str(cell).strip() for cell in row] for row in rows) if any(row)]
    columns = sorted({column for row in grid for column, cell in enumerate(row) if cell})
    return [[row[column] if column < len(row) else "" for column in columns] for row in grid]
