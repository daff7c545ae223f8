"""Finding the header of a table and its ID column."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from medswarm.data.discovery.keywords import DEFINITE_MASK_WORDS, GROUP_WORDS, IMAGE_WORDS, split_words
from medswarm.data.discovery.known_datasets import Convention, find_convention
from medswarm.data.discovery.path_index import ImageIndex, ParsedPath, StemIndex, make_strict_key
from medswarm.data.discovery.table_reader import Grid
from medswarm.data.splits.groups import IdKind
from medswarm.utils.text import normalize_integer

FILE_WORDS = IMAGE_WORDS | {"file", "filename", "filepath", "fname", "path", "imageid", "imagename", "isic"}
ID_WORDS = {"id", "ids", "name", "no", "nr", "number", "code", "uid"}
_KEY = "(instance)?(u?u?ids?|identifier|key|hash|pseudonym)"
_SUFFIX = f"({_KEY}|name|no|nr|num|number|code)"
_ANONYMOUS = "(anon[a-z]*|pseudo[a-z]*|deid[a-z]*|hashed|original|unique)"
_PATIENT = "(patient|subject|subj|participant|person|pid|mrn)"
# Patterns over a heading without its separators. A bare `sequence` or `eye` is a property, and no ID.
_ID_HEADINGS = {
    IdKind.PATIENT: rf"{_ANONYMOUS}?{_PATIENT}{_ANONYMOUS}?{_SUFFIX}*|{_SUFFIX}{_PATIENT}|"
    rf"\w*{_PATIENT}{_ANONYMOUS}?{_SUFFIX}+(\d|{_ANONYMOUS})?|"
    rf"{_ANONYMOUS}?(pat|pt|donor|animal|mouse|volunteer|individual|family){_SUFFIX}+",
    IdKind.UNIT: rf"{_SUFFIX}?(case|lesion|video|slide|accession){_SUFFIX}*|(anon|pseudo){_KEY}|"
    rf"\w*(case|lesion|nodule|video|clip|sequence|seq|slide|wsi|volume|specimen){_KEY}",
    IdKind.GENERIC: rf"{_SUFFIX}?(study|group){_SUFFIX}*|"
    rf"\w*(study|series|exam|examination|visit|encounter|admission|eye){_KEY}",
}


@dataclass
class Table:
    name: str
    sheet: str
    headings: list[str]  # empty if the table has no header
    rows: Grid  # rows whose ID matches an image
    unmatched_rows: Grid
    id_column: int
    index: StemIndex | None  # None if each row describes a patient and all of their images

    @property
    def title(self) -> str:
        return f"{self.name} (sheet {self.sheet})" if self.sheet else self.name

    @property
    def value_columns(self) -> list[int]:
        return [column for column in range(len(self.rows[0])) if column != self.id_column]

    @cached_property
    def convention(self) -> Convention:
        return find_convention(self.name, self.headings, self.get_values(self.id_column))

    def get_heading(self, column: int) -> str:
        """Return the name of `column` in params: its heading, or else its number, counted from 1."""
        return (self.headings[column] if self.headings else "") or str(column + 1)

    def get_words(self, column: int) -> set[str]:
        """Return the words in the heading of `column`."""
        return set(split_words(self.headings[column])) if self.headings else set()

    def find_column(self, heading: str | None) -> int | None:
        """Return the index of the column with this heading or number, if there is one."""
        by_name = [
            i for i, text in enumerate(self.headings) if heading and split_words(text) == split_words(heading)
        ]
        by_number = [i for i in range(len(self.rows[0])) if str(i + 1) == heading]
        return next(iter(by_name + by_number), None)

    def get_values(self, column: int) -> list[str]:
        return [normalize_integer(row[column]) for row in self.rows]


def parse_id_heading(heading: str) -> IdKind | None:
    """Return the kind of IDs under a `heading` such as `Lesion ID`, `subjectid` or `anon_patient_id`."""
    text = "".join(split_words(heading))
    return next((kind for kind, pattern in _ID_HEADINGS.items() if re.fullmatch(pattern, text)), None)


def read_table(name: str, sheet: str, grid: Grid, images: ImageIndex, id_column: str | None) -> Table | None:
    """Find the header and ID column of `grid`. Return None if no column refers to any of the `images`."""

    def select_table(index: StemIndex | None) -> Table | None:
        def is_known(cell: str) -> bool:
            if index is None:
                return make_strict_key(cell) in images.by_patient
            return bool(key := index.make_key(ParsedPath.from_name(cell).stem)) and key in index.by_key

        columns = range(len(grid[0]) if grid else 0)
        tables = [table for i in columns if (table := _build_table(name, sheet, grid, i, index, is_known))]
        configured = [table for table in tables if table.find_column(id_column) == table.id_column]
        tables = configured or list(filter(_has_plausible_ids, tables))
        max_count = max(map(_count_ids, tables), default=0)
        return max(
            tables, key=lambda table: (2 * _count_ids(table) >= max_count, *_score_ids(table)), default=None
        )

    table = select_table(images.strict)
    if table and _has_file_ids(table):
        return table
    return max(filter(None, (select_table(None), table)), key=_count_ids, default=None) or select_table(
        images.loose
    )


def _build_table(
    name: str, sheet: str, grid: Grid, column: int, index: StemIndex | None, is_known: Callable[[str], bool]
) -> Table | None:
    ids = {
        cell for cell in {row[column] for row in grid} if cell and is_known(cell) and not _is_id_heading(cell)
    }
    if not ids:
        return None
    first_row = next(i for i, row in enumerate(grid) if row[column] in ids)
    rows = [row for row in grid[first_row:] if row[column] in ids]
    header_row = _find_header_row(grid[:first_row], column, rows)
    headings, body = ([], grid) if header_row is None else (grid[header_row], grid[header_row + 1 :])
    min_cells = min(sum(map(bool, row)) for row in rows)  # a title or a footnote has fewer cells
    unmatched_rows = [
        row
        for row in body
        if row[column] and row[column] not in ids and row != headings and sum(map(bool, row)) >= min_cells
    ]
    return Table(name, sheet, headings, rows, unmatched_rows, column, index)


def _is_id_heading(cell: str) -> bool:
    words = set(split_words(cell))
    return "." not in cell and bool(words) and words <= FILE_WORDS | ID_WORDS.union(GROUP_WORDS)


def _find_header_row(leading_rows: Grid, column: int, body: Grid) -> int | None:
    """Find the header among `leading_rows`, which also include titles and rows of missing images."""
    body_cells = {(i, cell) for row in body[:500] for i, cell in enumerate(row) if cell}
    min_cells = min(2, len(body[0]))

    def is_plausible_header(row: list[str]) -> bool:
        is_data = any(map(str.isdigit, row[column])) or ParsedPath.from_name(row[column]).suffix
        return not is_data and body_cells.isdisjoint(enumerate(row))

    indices = [
        i for i, row in enumerate(leading_rows) if sum(map(bool, row)) >= min_cells - (not row[column])
    ]
    with_id_heading = [i for i in indices if _is_id_heading(leading_rows[i][column])]
    return max(with_id_heading or [i for i in indices if is_plausible_header(leading_rows[i])], default=None)


def _has_plausible_ids(table: Table) -> bool:
    """Labels 0 and 1 are not the IDs of `0.png` and `1.png`, and class names are not patient IDs."""
    words = table.get_words(table.id_column)
    if table.index is None:
        return parse_id_heading(table.get_heading(table.id_column)) is not None or words == {"folder"}
    return not words & DEFINITE_MASK_WORDS and (
        _has_file_ids(table) or 2 * _count_ids(table) > len(table.rows)
    )


def _has_file_ids(table: Table) -> bool:
    first_id = table.rows[0][table.id_column]
    return bool(table.get_words(table.id_column) & FILE_WORDS or ParsedPath.from_name(first_id).suffix)


def _count_ids(table: Table) -> int:
    return len({row[table.id_column] for row in table.rows})


def _score_ids(table: Table) -> tuple[bool, bool, int, bool]:
    words = table.get_words(table.id_column)
    has_directories = "/" in table.rows[0][table.id_column].replace("\\", "/")
    return bool(words & FILE_WORDS), bool(words & ID_WORDS), _count_ids(table), has_directories
