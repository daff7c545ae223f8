"""Sample counts and the text report of an inspection."""

from collections import Counter
from textwrap import fill
from typing import Any

from medswarm.data.audit.inspection import Inspection, format_file_lines
from medswarm.data.sample import SPLITS, Finding, Sample
from medswarm.data.splits.groups import group_samples

COLUMNS = (*SPLITS, "left_out", "total")
_MAX_FINDINGS, _MAX_FILES = 3, 4  # per kind, and per finding


def count_samples(samples: list[Sample]) -> dict[str, Any]:
    """Return counts by COLUMNS for `images`, `masks`, `unlabelled`, `groups` and each class in `classes`."""
    classes: dict[str, list[Sample]] = {}
    for sample in samples:
        if sample.label is not None:
            classes.setdefault(sample.label, []).append(sample)
    groups = group_samples(samples)
    group_counts = Counter(column for group in groups for column in {_get_column(sample) for sample in group})
    return {
        "images": _count_by_column(samples),
        "masks": _count_by_column([sample for sample in samples if sample.mask is not None]),
        "unlabelled": _count_by_column([sample for sample in samples if sample.label is None]),
        "groups": {column: group_counts[column] for column in COLUMNS} | {"total": len(groups)},
        "classes": {label: _count_by_column(members) for label, members in sorted(classes.items())},
    }


def format_inspection(inspection: Inspection) -> str:
    """Format the sample counts and findings of `inspection` for a terminal."""
    by_kind: dict[tuple[str, str], list[Finding]] = {}
    for finding in inspection.findings:
        by_kind.setdefault((finding.severity, finding.kind), []).append(finding)
    blocks = [_format_counts(count_samples(inspection.samples)), *map(_format_findings, by_kind.values())]
    if any(finding.severity == "error" for finding in inspection.findings):
        blocks.append("A study would stop at the errors above.")
    if any(len(finding.files) > _MAX_FILES for finding in inspection.findings):
        blocks.append("Add --json to list every file.")
    return "\n\n".join(blocks)


def _get_column(sample: Sample) -> str:
    return sample.split or "left_out"


def _count_by_column(samples: list[Sample]) -> dict[str, int]:
    counts = Counter(map(_get_column, samples)) + Counter(total=len(samples))
    return {column: counts[column] for column in COLUMNS}


def _format_counts(counts: dict[str, Any]) -> str:
    rows = [("images", counts["images"]), *((f"  {name}", row) for name, row in counts["classes"].items())]
    if counts["classes"] and counts["unlabelled"]["total"]:
        rows.append(("  (no label)", counts["unlabelled"]))
    rows += [("masks", counts["masks"]), ("groups", counts["groups"])]
    width = max(len(name) for name, _ in rows)
    heading = " " * width + "".join(f"{column.replace('_', ' '):>10}" for column in COLUMNS)
    lines = (name.ljust(width) + "".join(f"{count:>10,}" for count in row.values()) for name, row in rows)
    return "\n".join([heading, *lines])


def _format_findings(findings: list[Finding]) -> str:
    """Format findings of one kind under one heading. Errors are never truncated."""
    severity, total = findings[0].severity, len({name for finding in findings for name in finding.files})
    file_count = f" ({total:,} file{'s' * (total > 1)})" if total else ""
    lines = [f"{severity.upper()}: {findings[0].kind.replace('_', ' ')}{file_count}"]
    listed = findings if severity == "error" else findings[:_MAX_FINDINGS]
    for finding in listed:
        for line in finding.message.splitlines():
            lines.append(fill(line, 110, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False))
        lines += format_file_lines(finding.files, _MAX_FILES)
    if len(listed) < len(findings):
        lines.append(f"  {len(findings) - len(listed):,} more like these; --json lists them.")
    return "\n".join(lines)
