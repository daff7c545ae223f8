"""Inferring which columns of a table hold the label, group, split and metadata."""

import re
from dataclasses import dataclass, field, replace
from posixpath import basename

from medswarm.config.data import DataParams, to_list
from medswarm.data.discovery.keywords import (
    GROUP_WORDS,
    PATIENT_WORDS,
    SPLIT_WORDS,
    make_word_set,
    parse_split,
    split_words,
    strip_stopwords,
)
from medswarm.data.discovery.label_table import FILE_WORDS, ID_WORDS, Table, parse_id_heading
from medswarm.data.discovery.messages import format_config_hint
from medswarm.data.discovery.path_index import ParsedPath
from medswarm.data.sample import Split
from medswarm.data.splits.groups import IdKind
from medswarm.utils.text import format_truncated_list, normalize_integer, normalize_label, parse_number

LABEL_WORDS = make_word_set(
    "label labels class classes classname target dx diagnosis category finding y gt groundtruth truth "
    "classification"
)
HINT_WORDS = LABEL_WORDS - {"y", "dx"} | make_word_set(
    "grade level stage severity pathology disease condition outcome"
)
DISEASE_WORDS = make_word_set(
    "melanoma malignant malignancy benign cancer carcinoma tumor tumour lesion metastasis pneumonia covid "
    "tuberculosis fracture glaucoma cataract retinopathy dr dme amd gleason isup kl birads normal abnormal "
    "healthy clinical histological"
)
QUALITY_WORDS = make_word_set("quality qc gradability noise blur focus exposure zoom magnification artifact")
SPLIT_HEADINGS = make_word_set("split set subset partition phase usage")
METADATA_WORDS = make_word_set(
    "age sex gender site localization location anatom view side laterality modality source hospital "
    "date time width height size x y xmin xmax ymin ymax weight index unnamed fold mask url dataset "
    "note notes comment comments confirm confidence verified scanner device folder dir directory format "
    "remark remarks"
)
PERSONAL_WORDS = make_word_set(
    "surname forename firstname lastname fullname patientname initials birth birthdate birthday dob address "
    "postcode zip zipcode phone telephone email ssn nhs mrn accession uid identifier"
)
# A heading made only of these identifies a person or a file: `full name` or `record no`, but not `site id`.
IDENTIFIER_WORDS = ID_WORDS.union(
    FILE_WORDS, GROUP_WORDS, make_word_set("first last full family given record medical hospital chart exam")
)
TRUE_VALUES = make_word_set("1 true yes x")
BINARY_VALUES = TRUE_VALUES | {"0", "false", "no", ""}
ALL_ZERO_CLASS = "other"
MAX_CLASSES = 50
_RUN_LENGTHS = re.compile(r"\d+( \d+){9,}")  # more numbers than a list of class indices has


@dataclass
class LabelColumn:
    values: list[str] = field(default_factory=list)  # one per row
    source: str = ""
    is_confident: bool = True  # False if no heading indicates that the values are labels
    error: str = ""  # why the values cannot be used
    warning: str = ""  # what was assumed


def find_split_column(table: Table, configured: str | None) -> tuple[int, list[Split | None]] | None:
    """Return the split column and each row's split. `configured` is `data.split_column`."""
    for column in table.value_columns:
        values, words = table.get_values(column), table.get_words(column)
        distinct = set(values) - {""}
        if configured:
            is_selected = column == table.find_column(configured)
        elif (
            words & SPLIT_WORDS.keys() and words - SPLIT_WORDS.keys() == {"is"} and _is_binary(table, column)
        ):
            true_split = parse_split(table.get_heading(column))  # as in `is_valid`
            false_split: Split = "test" if true_split == "train" else "train"
            return column, [true_split if value.lower() in TRUE_VALUES else false_split for value in values]
        else:
            is_split = [
                bool(parse_split(value, bool(words & SPLIT_HEADINGS))) and len(split_words(value)) <= 2
                for value in list(distinct)[:50]
            ]
            has_heading = words == {"split"} or (bool(words & SPLIT_HEADINGS) and any(is_split))
            is_selected = has_heading or (
                bool(distinct) and all(is_split) and not any(map(strip_stopwords, distinct))
            )
        if is_selected:
            return column, [parse_split(value, expects_split=True) for value in values]
    return None


def find_group_columns(table: Table, configured: str | None) -> dict[int, IdKind]:
    """Return the kind of each column that holds group IDs. `configured` is `data.group_column`."""
    if configured:
        return {} if (column := table.find_column(configured)) is None else {column: IdKind.CONFIGURED}
    if not table.headings:  # patients.csv
        words = {word.removesuffix("s") for word in split_words(basename(table.name))}
        names_groups = words & (PATIENT_WORDS | {"group"}) and not words & LABEL_WORDS
        return (
            dict.fromkeys(table.value_columns, IdKind.PATIENT)
            if names_groups and len(table.value_columns) == 1
            else {}
        )
    return {
        column: kind
        for column in table.value_columns
        if (kind := parse_id_heading(table.get_heading(column))) is not None
        and (table.get_words(column) & ID_WORDS or not _has_class_names(table, column))
    }


def find_metadata_columns(table: Table, group_columns: set[int]) -> dict[str, list[str]]:
    """Return values by heading, without identifiers and free text, which no output may show."""
    return {
        table.get_heading(column): table.get_values(column)
        for column in table.value_columns
        if column not in group_columns
        and not _is_identifier(table, column)
        and sum(parse_number(value) is None for value in set(table.get_values(column))) <= MAX_CLASSES
    }


def infer_labels(table: Table, params: DataParams, excluded_columns: set[int | None]) -> LabelColumn:
    """Read labels from `params.label_column`, or else from the likeliest column not in `excluded_columns`."""
    if headings := to_list(params.label_column) or table.convention.label_columns:
        columns = [column for heading in headings if (column := table.find_column(heading)) is not None]
        if len(columns) < len(headings):
            return LabelColumn()
        return _read_column(table, columns[0]) if len(columns) == 1 else _read_one_hot(table, columns)

    words = {
        column: table.get_words(column)
        for column in table.value_columns
        if column not in excluded_columns
        and any(table.get_values(column))
        and not ParsedPath.from_name(table.rows[0][column]).suffix  # a mask path
    }
    if not table.headings:
        return _infer_headerless_labels(table, list(words))
    label_words = LABEL_WORDS if table.find_column("x") is None else LABEL_WORDS - {"y"}
    other_roles = METADATA_WORDS.union(FILE_WORDS, GROUP_WORDS)
    unclassified = [i for i in words if words[i] - ID_WORDS and not words[i] & other_roles]
    exact = [
        i
        for i in words
        if words[i] & label_words
        and words[i] - ID_WORDS - {"idx", "index"} <= LABEL_WORDS
        and not table.get_heading(i).lower().startswith("no")  # `No Finding` is a class, unlike `class no`
    ]
    binary = [i for i in unclassified if _is_binary(table, i)]
    one_hot = _complete_one_hot(table, binary, list(words))
    one_hot_labels = _read_one_hot(table, one_hot) if len(one_hot) > 1 else LabelColumn(is_confident=False)
    is_one_hot = one_hot_labels.is_confident and not one_hot_labels.error
    if exact and not (is_one_hot and len(one_hot) > 2 and set(exact) <= set(one_hot)):
        return _select_column(table, exact)

    hinted = [i for i in words if words[i] & HINT_WORDS and not words[i] & METADATA_WORDS]
    hinted = [i for i in hinted if len(one_hot) < 2 or i not in one_hot]
    # A heading such as `quality_grade` or `smoking_level` grades something, but perhaps not the disease.
    specific = [
        i
        for i in hinted
        if words[i] <= HINT_WORDS | DISEASE_WORDS | ID_WORDS | FILE_WORDS | {"final", "true"}
    ]
    if len(one_hot) > 1 and (not hinted or (is_one_hot and not specific)):
        return one_hot_labels
    others = [i for i in unclassified if i not in hinted and _is_categorical(table, i)]
    if hinted:
        diseases = [i for i in others if words[i] & DISEASE_WORDS and i in binary]
        if diseases or specific:
            hinted = [i for i in hinted if not words[i] & QUALITY_WORDS]
        others = [i for i in others if len(set(table.get_values(i))) > 1]
        return _select_column(table, hinted + (diseases if specific or not hinted else others))
    # The last resort is a `group` column of cases and controls, or a `lesion type`.
    columns = others or [i for i in words if words[i] & {"group", "lesion"}]
    return replace(_select_column(table, columns), is_confident=False)


def _complete_one_hot(table: Table, columns: list[int], candidates: list[int]) -> list[int]:
    """Add the binary `candidates` that are positive only where `columns` are not, such as `Lung Lesion`."""

    def find_positives(column: int) -> set[int]:
        return {row for row, value in enumerate(table.get_values(column)) if value.lower() in TRUE_VALUES}

    result, covered = list(columns), set[int]().union(*map(find_positives, columns))
    for column in candidates if columns else ():
        if _is_binary(table, column) and (rows := find_positives(column)) and rows.isdisjoint(covered):
            result.append(column)
            covered |= rows
    return sorted(result) if len(covered) == len(table.rows) else columns


def _infer_headerless_labels(table: Table, columns: list[int]) -> LabelColumn:
    has_box = len(columns) >= 5 and all(
        value.isdigit() for i in columns[-4:] for value in table.get_values(i)
    )
    if has_box and not all(_is_binary(table, column) for column in columns):
        columns = columns[:-4]
    if len(columns) > 1 and all(_is_binary(table, column) for column in columns):
        return _read_one_hot(table, columns)
    return _select_column(table, [column for column in columns if _is_categorical(table, column)] or columns)


def _read_column(table: Table, column: int) -> LabelColumn:
    for row in table.rows:
        if "\n" in row[column]:
            return LabelColumn(
                error=f"In {table.title}, the label of {row[table.id_column]} spans lines. Close its quote."
            )
    cells = [row[column] for row in table.rows]
    if any(map(_RUN_LENGTHS.fullmatch, cells)):
        return LabelColumn(
            error=f"In {table.title}, column {table.get_heading(column)} holds run-length masks, not labels. "
            "Convert the masks to PNG files, and remove the column."
        )
    decimals = {cell for cell in cells if "." in cell}
    are_codes = any("." in value for value in table.get_values(column))  # 250.0 and 250.00 differ in ICD-9
    are_codes &= len(set(map(normalize_integer, decimals))) < len(decimals)
    return LabelColumn(
        cells if are_codes else table.get_values(column), f"column {table.get_heading(column)}"
    )


def _read_one_hot(table: Table, columns: list[int]) -> LabelColumn:
    headings = [table.get_heading(column) for column in columns]
    prefix = headings[0].partition("_")[0] + "_"  # as pandas.get_dummies names them
    has_prefix = all(heading.startswith(prefix) for heading in headings)
    classes = [heading.removeprefix(prefix) if has_prefix else heading for heading in headings]
    labels = LabelColumn(source=f"one-hot columns {format_truncated_list(classes)}")
    single_label_count = 0
    for row, cells in zip(table.rows, zip(*map(table.get_values, columns), strict=True), strict=True):
        positives = [i for i, cell in enumerate(cells) if cell.lower() in TRUE_VALUES]
        single_label_count += len(positives) == 1
        if invalid := [cell for cell in cells if cell.lower() not in BINARY_VALUES]:
            labels.error = (
                f"In {table.title}, the row of {row[table.id_column]} holds {invalid[0]!r}. Write 0 or 1."
            )
        elif len(positives) > 1:
            names = " and ".join(classes[i] for i in positives)
            labels.error = (
                f"In {table.title}, {row[table.id_column]} is positive for {names}, "
                "but an image has one class. Correct the row, or train on one column. "
                + format_config_hint(*(("label_column", headings[i]) for i in positives[:2]))
            )
        default = (table.convention.all_zero_class or ALL_ZERO_CLASS) if any(cells) else ""
        labels.values.append(classes[positives[0]] if positives else default)
    if ALL_ZERO_CLASS in labels.values and ALL_ZERO_CLASS not in classes:
        hint = format_config_hint(
            ("rename_labels", {ALL_ZERO_CLASS: "normal"}), ("leave_out", ALL_ZERO_CLASS)
        )
        labels.warning = f"In {table.title}, all-zero rows are read as a class named {ALL_ZERO_CLASS}. {hint}"
    labels.is_confident = bool(table.convention.all_zero_class) or single_label_count >= 0.8 * len(table.rows)
    return labels


def _select_column(table: Table, columns: list[int]) -> LabelColumn:
    """Read the first of `columns` if all partition the rows alike, as a class name and its number do."""
    if not columns:
        return LabelColumn()
    values = [list(map(normalize_label, table.get_values(column))) for column in columns]
    combination_count = len(set(zip(*values, strict=True)))
    if all(len(set(column_values)) == combination_count for column_values in values):
        return _read_column(table, columns[0])
    examples = {
        table.get_heading(i): format_truncated_list(sorted(set(table.get_values(i))), 3) for i in columns
    }
    options = " or ".join(f"{heading} ({text})" for heading, text in examples.items())
    hint = format_config_hint(*(("label_column", heading) for heading in examples))
    return LabelColumn(error=f"In {table.title} the label could be column {options}. {hint}")


def _is_binary(table: Table, column: int) -> bool:
    """Tolerate a few invalid cells, so that one typo does not silently drop the column's class."""
    values = table.get_values(column)
    invalid = [value for value in values if value.lower() not in BINARY_VALUES]
    is_graded = any(value.isascii() and value.isdigit() for value in invalid)
    return 4 * len(invalid) <= sum(map(bool, values)) and not is_graded


def _is_categorical(table: Table, column: int) -> bool:
    """Values must repeat to be classes, unless `column` is the only value column."""
    max_count = len(table.rows) if len(table.value_columns) == 1 else max(2, len(table.rows) // 2)
    return len(set(table.get_values(column))) <= min(max_count, MAX_CLASSES)


def _has_class_names(table: Table, column: int) -> bool:
    """A `group` column may hold control or treated, and a `lesion` column nevus or melanoma."""
    values = set(table.get_values(column)) - {""}
    if values and values <= {"0", "1"} and table.get_words(column) == {"lesion"}:
        return True
    are_words = all(len(value) > 2 and not any(map(str.isdigit, value)) for value in values)
    has_label = any(table.get_words(other) & LABEL_WORDS for other in table.value_columns)
    are_few = 1 < len({value[:3] for value in values}) <= (3 if has_label else 10)  # patA and patB are IDs
    return bool(table.get_words(column) & {"group", "lesion", "case", "study"}) and are_words and are_few


def _is_identifier(table: Table, column: int) -> bool:
    words = table.get_words(column)
    if words & PERSONAL_WORDS:
        return True
    if words & ID_WORDS:
        return words <= IDENTIFIER_WORDS and words != {"hospital", "name"}
    return words not in ({"group"}, {"lesion"}) and parse_id_heading(table.get_heading(column)) is not None
