"""The data audit section: counts per split, and findings."""

from collections import defaultdict
from typing import NamedTuple

from medswarm.data.sample import Finding
from medswarm.report.section import Section
from medswarm.report.tables import Table
from medswarm.report.text import JsonObject, list_sample_size_warnings
from medswarm.utils.text import capitalize_first, format_count, format_list

HEADINGS = {
    "train": "Training",
    "val": "Validation",
    "test": "Test",
    "left_out": "Excluded",
    "total": "Total",
}


class FindingGroup(NamedTuple):
    """All findings of one kind."""

    title: str
    severity: str
    file_count: int
    findings: list[Finding]


def build_section(audit: JsonObject, keep_leaks: bool, include_files: bool) -> Section:
    """Build from audit/summary.json. Messages name files, so they appear only if `include_files`."""
    counts, images = audit["counts"], audit["counts"]["images"]
    findings = [Finding(**finding) for finding in audit["findings"]]
    rows = {
        "Images": images,
        **{f"Class {name}": row for name, row in counts["classes"].items()},
        "With a mask": counts["masks"],
        "Groups": counts["groups"],
    }
    table = Table(
        "data_counts",
        "Images in each split. A group is a patient, a lesion, or the duplicates of one image.",
        ["", *HEADINGS.values()],
        [[name, *(row[column] for column in HEADINGS)] for name, row in rows.items()],
    )
    splits = (
        f"Of {format_count(images['total'], 'image')}, {images['train']:,} were used for training, "
        f"{images['val']:,} for validation and {images['test']:,} for testing"
        + (f"; {images['left_out']:,} were excluded." if images["left_out"] else ".")
    )
    separation = _describe_separation(findings, counts["groups"]["total"], keep_leaks)
    grouping = " ".join([*list_identity_evidence(findings), separation])
    return Section(
        "audit",
        "Data audit",
        findings=[splits, grouping],
        warnings=summarize_warnings(findings) + list_sample_size_warnings(counts["groups"]["test"]),
        methods=f"{splits} {grouping}",
        elements=[table],
        context={"groups": _group_findings(findings), "include_files": include_files, "grouping": grouping},
    )


def summarize_warnings(findings: list[Finding]) -> list[str]:
    """Return one sentence that lists the kinds of warnings among `findings`, or an empty list."""
    titles = [
        group.title.lower() + (f" ({format_count(group.file_count, 'file')})" if group.file_count else "")
        for group in _group_findings(findings)
        if group.severity == "warning"
    ]
    return [f"The data audit warns of: {format_list(titles)}."] if titles else []


def list_identity_evidence(findings: list[Finding]) -> list[str]:
    """Return the sentences that say which evidence formed the groups, or that there was none."""
    sentences = [finding.message for finding in findings if finding.kind == "groups"]
    if any(finding.kind == "no_groups" for finding in findings):
        sentences.append("There was no evidence of patient or lesion identity.")
    return sentences


def _describe_separation(findings: list[Finding], group_count: int, keep_leaks: bool) -> str:
    kinds = {finding.kind for finding in findings}
    if "no_groups" in kinds:
        return "So one patient's images may be in two splits."
    opening = f"The images formed {format_count(group_count, 'group')}"
    if "leak" in kinds and keep_leaks:
        return f"{opening}. Some groups were kept in two splits, which inflates the scores."
    missing = " Some images had no patient or lesion id." if "missing_groups" in kinds else ""
    return f"{opening}, and no group was used in two splits.{missing}"


def _group_findings(findings: list[Finding]) -> list[FindingGroup]:
    by_kind = defaultdict(list)
    for finding in findings:
        by_kind[capitalize_first(finding.kind.replace("_", " "))].append(finding)
    return [
        FindingGroup(title, group[0].severity, len({name for item in group for name in item.files}), group)
        for title, group in by_kind.items()
    ]
