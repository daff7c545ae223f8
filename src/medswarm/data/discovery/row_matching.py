"""Matching the rows of a table to images."""

from collections.abc import Sequence
from dataclasses import replace

from medswarm.data.discovery.keywords import MASK_WORDS
from medswarm.data.discovery.label_table import Table
from medswarm.data.discovery.messages import create_error, format_config_hint
from medswarm.data.discovery.path_index import ImageIndex, ParsedPath, find_common_prefix, make_strict_key
from medswarm.data.sample import Finding, Split
from medswarm.utils.text import format_count, format_truncated_list

type Matches = list[tuple[int, str]]  # row index and image path


def match_rows(
    table: Table,
    table_path: ParsedPath,
    splits: Sequence[Split | None],
    hints: list[list[str]],
    images: ImageIndex,
    findings: list[Finding],
) -> Matches:
    """Match rows to `images`. Equal stems are resolved by each row's split in `splits`, by `table_path`, and
    by `hints`: columns that may name an image's directory, such as its class."""
    hints = [hint for hint in hints if hint]
    hints += [
        table.get_values(i)
        for i in table.value_columns
        if table.get_words(i) & {"folder", "dir", "directory"}
    ]
    missing = [row[table.id_column] for row in table.unmatched_rows]
    scored: list[tuple[int, str, tuple[bool, ...]]] = []  # row, image and the exactness of the match
    ambiguous = {}
    for row, cells in enumerate(table.rows):
        cell = cells[table.id_column]
        if table.index is None:
            scored += [(row, image.name, ()) for image in images.by_patient[make_strict_key(cell)]]
            continue
        query = ParsedPath.from_name(cell)
        query.split = query.split or splits[row]
        matches = table.index.find_matches(query)
        for directories in (table_path.directories, tuple(hint[row] for hint in hints)):
            if len(matches) > 1:
                query = replace(query, directories=directories + query.directories)
                matches = table.index.find_matches(query) or matches
        if len(matches) == 1:
            scored.append((row, matches[0].name, _score_match(cell, matches[0])))
        elif matches:
            ambiguous[cell] = matches
        else:
            missing.append(cell)

    # The row of a missing `01.png` must not match `001.png` or `01.jpg` if that image has its own row.
    best_scores = {name: score for _, name, score in sorted(scored, key=lambda match: match[2])}
    missing += [table.rows[row][table.id_column] for row, name, score in scored if score < best_scores[name]]
    if ambiguous:
        cell, (first, second) = next(iter(ambiguous.items()))
        message = (
            f"In {table.title}, several images match {format_count(ambiguous, 'ID')}: {cell} matches "
            f"{first.name} and {second.name}. Write each image's path in the table, or ignore one of them. "
            + format_config_hint(_make_ignore_option(first, second), _make_ignore_option(second, first))
        )
        findings.append(create_error("ambiguous_rows", message, [table.name, first.name, second.name]))
    if missing:
        message = (
            f"No image for {format_count(missing, 'row')} of {table.title}: "
            f"{format_truncated_list(missing)}. These rows are skipped. Add the images or correct the IDs."
        )
        findings.append(Finding("unpaired_row", message, [table.name, *missing]))
    return [(row, name) for row, name, score in scored if score == best_scores[name]]


def _score_match(cell: str, image: ParsedPath) -> tuple[bool, ...]:
    """Return whether `cell` agrees with `image` in stem, extension and directory. An omitted part agrees."""
    query, parent = ParsedPath.from_name(cell), image.name.split("/")[-2:-1]
    directories = [name for name in query.directories if name != "."][-1:]
    return query.stem == image.stem, query.suffix in ("", image.suffix), directories in ([], parent)


def read_mask_columns(table: Table, matches: Matches, image_files: ImageIndex) -> dict[str, str]:
    """Return the mask path of each image whose row names one of `image_files` in a mask column."""
    masks: dict[str, str] = {}
    for column in (column for column in table.value_columns if table.get_words(column) & MASK_WORDS):
        for row, image in matches:
            query = ParsedPath.from_name(table.rows[row][column])
            paths = image_files.strict.find_matches(query) if query.suffix else []
            if len(paths) == 1 and paths[0].name != image and paths[0].suffix == query.suffix:
                # With one mask column per format, the mask that shares most of the image's path is its own.
                options = paths[0].name, masks.get(image, paths[0].name)
                masks[image] = max(
                    options, key=lambda mask: len(find_common_prefix([mask.split("/"), image.split("/")]))
                )
    return masks


def _make_ignore_option(ignored: ParsedPath, retained: ParsedPath) -> tuple[str, str]:
    directories = ignored.subtract_directories(retained)
    return "ignore", directories[-1] if directories else f"*.{ignored.name.rpartition('.')[2]}"
