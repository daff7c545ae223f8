"""Collecting the labels, groups, splits and metadata that tables assign to images."""

import re
from dataclasses import dataclass, field
from posixpath import basename

from medswarm.config.data import DataParams, to_list
from medswarm.data.discovery import column_inference
from medswarm.data.discovery.file_inventory import Inventory
from medswarm.data.discovery.keywords import parse_split, split_words
from medswarm.data.discovery.label_table import ID_WORDS, Table, read_table
from medswarm.data.discovery.messages import create_error, format_config_hint
from medswarm.data.discovery.path_index import ImageIndex, ParsedPath
from medswarm.data.discovery.row_matching import match_rows, read_mask_columns
from medswarm.data.discovery.table_reader import read_sheets
from medswarm.data.io.file_source import FileSource
from medswarm.data.sample import Finding
from medswarm.data.splits.groups import IdKind
from medswarm.errors import UserError, suggest_choice
from medswarm.utils.text import format_truncated_list

MISSING_LABELS = {"", "?", "-", "nan", "#n/a"}  # NA and None may be class names
MISSING_SPLITS = MISSING_LABELS | {"na", "n/a", "none", "null", "unknown", "-1"}
_NOTE_OR_LEGEND = re.compile(r"\.txt$|(^|/)(_classes|class_dict|label_?map)\.\w+$", re.I)
# Ranks of a split that only the table's name gives. A training list often includes the validation files.
TABLE_NAME_RANKS = {"test": 2, "val": 3, "train": 4}


@dataclass
class Annotation:
    """Labels, groups or splits from one table. For each image, the lowest rank takes precedence."""

    table: str
    source: str
    values: list[tuple[str, str]]  # image and value
    rank: int = 0
    is_confident: bool = True


@dataclass
class TableAnnotations:
    labels: list[Annotation] = field(default_factory=list)
    groups: dict[str, list[Annotation]] = field(default_factory=dict)  # by namespace; the rank is an IdKind
    splits: list[Annotation] = field(default_factory=list)
    used_tables: set[str] = field(default_factory=set)
    masks: dict[str, str] = field(default_factory=dict)
    metadata: dict[str, dict[str, str]] = field(default_factory=dict)  # by image, then by heading
    excluded_labels: set[str] = field(default_factory=set)  # by the publisher's convention
    deferred_errors: list[Finding] = field(default_factory=list)  # errors only if no labels are found


def read_annotations(
    files: FileSource, inventory: Inventory, images: ImageIndex, params: DataParams, findings: list[Finding]
) -> TableAnnotations:
    """Read every table of `inventory` and match its rows to `images`. Append problems to `findings`."""
    annotations, tables = TableAnnotations(), []
    for name in inventory.tables:
        is_configured = name in inventory.configured["labels"]
        errors = findings if is_configured else annotations.deferred_errors
        try:
            sheets = _read_tables(name, files.read_bytes(name), images, params.id_column)
        except UserError as error:
            errors.append(create_error("unreadable_table", str(error), [name]))
            continue
        if not sheets and (is_configured or not _NOTE_OR_LEGEND.search(name)):
            message = (
                f"No column of {name} refers to any of the images, such as {images.paths[0].name}. "
                "If it is a label table, add a column of file names."
            )
            errors.append(create_error("unpaired_table", message, [name]))
        for table in sheets:
            _add_table(annotations, table, inventory, images, params, findings)
        tables += sheets
    annotations.used_tables = {table.name for table in tables}
    headings = {table.get_heading(i): 0 for table in tables for i in (table.id_column, *table.value_columns)}
    for key in ("id_column", "label_column", "group_column", "split_column"):
        for heading in to_list(getattr(params, key)):
            if all(table.find_column(heading) is None for table in tables):
                fix = suggest_choice(heading, headings) if tables else "No table was found; set data.labels."
                findings.append(
                    create_error("params", f"data.{key}: no table has a column {heading!r}. {fix}")
                )
    return annotations


def _read_tables(name: str, data: bytes, images: ImageIndex, id_column: str | None) -> list[Table]:
    sheets = read_sheets(name, data)
    tables = []
    for sheet, grids in sheets.items():
        parses = (
            read_table(name, sheet if len(sheets) > 1 else "", grid, images, id_column) for grid in grids
        )
        if table := next(filter(None, parses), None):
            tables.append(table)
    return tables


def _get_namespace(table: Table, column: int) -> str:
    """Return one name for `Patient ID`, `patientid` and `patient`, so that IDs match across tables."""
    words = split_words(table.get_heading(column))
    return "".join(word for word in words if word not in ID_WORDS).removesuffix("id")


def _add_table(
    annotations: TableAnnotations,
    table: Table,
    inventory: Inventory,
    images: ImageIndex,
    params: DataParams,
    findings: list[Finding],
) -> None:
    path = ParsedPath.from_name(table.name, inventory.root)
    stem = basename(table.name).rpartition(".")[0]
    table_split = parse_split(table.sheet, True) or parse_split(stem, stem.islower()) or path.split
    no_split = None, [None] * len(table.rows)
    split_column, row_splits = column_inference.find_split_column(table, params.split_column) or no_split
    groups = column_inference.find_group_columns(table, params.group_column)
    groups = {column: kind for column, kind in groups.items() if column != split_column}
    is_label_table = not params.labels or table.name in inventory.configured["labels"]
    labels = column_inference.LabelColumn()
    if is_label_table:
        labels = column_inference.infer_labels(table, params, {*groups, split_column})
    splits = [split or table_split for split in row_splits]
    matches = match_rows(
        table, path, splits, [labels.values, *map(table.get_values, groups)], images, findings
    )

    annotations.masks |= read_mask_columns(table, matches, ImageIndex(inventory.image_files))
    for heading, cells in column_inference.find_metadata_columns(table, set(groups)).items():
        for row, name in matches:
            if cells[row].lower() not in MISSING_LABELS:
                annotations.metadata.setdefault(name, {}).setdefault(heading, cells[row])

    def make_annotation(source: str, values: list[str], missing: set[str], rank: int) -> Annotation:
        pairs = [(name, values[row]) for row, name in matches if values[row].lower() not in missing]
        return Annotation(table.name, f"{source} of {table.title}", pairs, rank)

    convention, is_per_patient = table.convention, table.index is None
    # A text file that mentions few of the images is more likely a note than a label table.
    is_note = table.name.lower().endswith(".txt") and not table_split and 2 * len(matches) < len(images.paths)
    is_confident = labels.is_confident and not (is_note and not table.headings)
    is_confident |= bool(params.labels or params.label_column)
    if labels.error:
        errors = (
            findings
            if is_confident and params.labels_from in (None, "table")
            else annotations.deferred_errors
        )
        errors.append(create_error("ambiguous_labels", labels.error, [table.name]))
    elif labels.values and (is_confident or not is_note):
        values = [convention.class_names.get(value, value) for value in labels.values]
        annotations.labels.append(make_annotation(labels.source, values, MISSING_LABELS, is_per_patient))
        annotations.labels[-1].is_confident = is_confident
        if labels.warning and not (params.rename_labels or params.leave_out):
            findings.append(Finding("unmarked_rows", labels.warning, [table.name]))
        annotations.excluded_labels.update(filter(None, [convention.excluded_label]))

    if is_per_patient and not params.group_column:
        groups[table.id_column] = IdKind.PATIENT
    namespaces = {column: _get_namespace(table, column) for column in groups}
    for column, kind in groups.items():
        namespace = "" if params.group_column else namespaces[column]
        if list(namespaces.values()).count(namespace) > 1:  # `patient_id` beside `patient_no`
            namespace = table.get_heading(column)
        annotation = make_annotation(
            f"column {table.get_heading(column)}", table.get_values(column), {""}, kind
        )
        annotations.groups.setdefault(namespace, []).append(annotation)
    if (pattern := convention.patient_pattern) and not params.group_column:
        id_matches = (re.search(pattern, basename(cell)) for cell in table.get_values(table.id_column))
        patients = [match[0] if match else "" for match in id_matches]
        annotations.groups.setdefault(pattern, []).append(
            make_annotation("the image names", patients, {""}, IdKind.PATIENT)
        )

    if split_column is not None:
        source = f"column {table.get_heading(split_column)}"
        values = [split or "" for split in row_splits]
        annotations.splits.append(make_annotation(source, values, {""}, not is_label_table))
        unparsed = {
            cell for cell, split in zip(table.get_values(split_column), values, strict=True) if not split
        }
        invalid = sorted(cell for cell in unparsed if cell.lower() not in MISSING_SPLITS)
        if invalid and params.split_from in (None, "table"):
            message = (
                f"In {source} of {table.title}, {format_truncated_list(invalid)} is not a split. Write "
                f"train, val or test, or generate a split. {format_config_hint(('split_from', 'none'))}"
            )
            findings.append(create_error("ambiguous_split", message, [table.name]))
    elif table_split:
        values = [table_split] * len(table.rows)
        annotations.splits.append(make_annotation("the name", values, set(), TABLE_NAME_RANKS[table_split]))
