"""Reading another data set's labels the way that a model's study read its own."""

from typing import Any

from medswarm.config.data import DataParams, to_list
from medswarm.data.discovery.samples import discover_samples
from medswarm.data.io.file_source import FileSource
from medswarm.utils.text import format_list, normalize_label

PATH_LABEL_KEYS = ("label_pattern", "class_level", "labels_from")
LAYOUT_KEYS = ("id_column", "label_column", *PATH_LABEL_KEYS, "group_column", "group_pattern")


def inherit_label_params(
    files: FileSource, params: DataParams, stored: dict[str, Any], class_names: list[str]
) -> tuple[DataParams, list[str]]:
    """Add the `stored` data params that fit `files` to `params`, and return notes on those that do not.

    Keys that were set explicitly in `params` take precedence.
    """
    overridden = set(params.model_fields_set)
    if params.labels or params.label_column or params.labels_from == "table":  # these request a table
        overridden.update(PATH_LABEL_KEYS)
    if params.label_pattern or params.class_level:  # and these the paths
        overridden.update(("label_column", "label_pattern"))
    inherited = {key: value for key, value in stored.items() if key not in overridden}
    classes = set(map(normalize_label, class_names))
    if params.rename_labels:  # stored renames remain for labels that are neither renamed here nor classes
        explicit = classes.union(map(normalize_label, params.rename_labels))
        renames = {
            old: new
            for old, new in stored.get("rename_labels", {}).items()
            if normalize_label(old) not in explicit
        }
        params = params.model_copy(update={"rename_labels": renames | params.rename_labels})
    if not inherited.keys() & {*LAYOUT_KEYS, "rename_labels", "leave_out"}:
        return params, []

    def read_labels(values: dict[str, Any]) -> set[str] | None:
        """Return the normalized labels, or None if `values` name a column or pattern that `files` lack."""
        samples, findings = discover_samples(files, params.model_copy(update=values))
        if any(finding.kind == "params" and finding.severity == "error" for finding in findings):
            return None
        return {normalize_label(sample.label) for sample in samples if sample.label}

    def is_applicable(keys: list[str]) -> bool:
        labels = read_labels(values | {key: inherited[key] for key in keys})
        # Any data set has directories, so those count as labels only if they include one of the classes.
        selects_paths = any(key in PATH_LABEL_KEYS for key in keys)
        return labels is not None and not (selects_paths and classes and classes.isdisjoint(labels))

    values = {key: inherited[key] for key in ("rename_labels",) if key in inherited}
    layout_keys, skipped = [key for key in LAYOUT_KEYS if key in inherited], []
    is_same_layout = not layout_keys or is_applicable(layout_keys)
    for key in layout_keys:
        if is_same_layout or is_applicable([key]):
            values[key] = inherited[key]
        else:
            skipped.append(key)
    labels = read_labels(values) or set()
    if classes.intersection(map(normalize_label, values.get("rename_labels", ()))):
        # A chain such as {a: b, b: c} would merge classes in a set that already uses the model's names.
        original_labels = read_labels(values | {"rename_labels": None}) or set()
        if labels & classes < original_labels & classes and original_labels <= classes:
            labels = original_labels
            skipped.append("rename_labels")
            del values["rename_labels"]
    if excluded := [name for name in to_list(inherited.get("leave_out")) if normalize_label(name) in labels]:
        values["leave_out"] = excluded
    names = format_list(f"data.{key}={inherited[key]!r}" for key in skipped)
    notes = [f"Not applied, because it does not fit this data set: the study's {names}."] if skipped else []
    return params.model_copy(update=values), notes
