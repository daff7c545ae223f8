"""Auditing a data set: discovery, scan, checks, groups and splits."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from medswarm.config.data import DataParams, SplitParams
from medswarm.data.audit import checks
from medswarm.data.audit.duplicates import find_duplicates
from medswarm.data.audit.mask_orientation import resolve_orientations
from medswarm.data.audit.scan import scan_samples
from medswarm.data.audit.similarity import Fingerprint
from medswarm.data.discovery.samples import read_layout
from medswarm.data.io.file_source import FileSource
from medswarm.data.sample import Finding, Sample
from medswarm.data.splits.groups import IdKind, IdSource, merge_groups, report_groups
from medswarm.data.splits.holdout import assign_splits
from medswarm.errors import UserError

_SEVERITIES = ("error", "warning", "note")
_SAMPLE_KEYS = ("id", "image", "mask", "label", "group", "split")
_MAX_LISTED_FILES = 20


@dataclass(frozen=True)
class Inspection:
    samples: list[Sample]  # one per image, with a split or an exclusion reason
    findings: list[Finding]  # the most severe first

    def raise_errors(self) -> None:
        """Raise one UserError that lists every finding of severity "error", if there is any."""
        errors = [finding for finding in self.findings if finding.severity == "error"]
        if errors:
            lines = [
                line for error in errors for line in (f"- {error.message}", *format_file_lines(error.files))
            ]
            raise UserError("\n".join(["The data cannot be used as it is.", *lines]))

    def to_json(self) -> dict[str, list[dict[str, Any]]]:
        return {
            "samples": [{key: getattr(sample, key) for key in _SAMPLE_KEYS} for sample in self.samples],
            "findings": [{"kind": f.kind, "message": f.message, "files": f.files} for f in self.findings],
        }


def format_file_lines(files: list[str], max_count: int = _MAX_LISTED_FILES) -> list[str]:
    remainder = [f"and {len(files) - max_count:,} more"] if len(files) > max_count else []
    return [f"    {name}" for name in files[:max_count] + remainder]


def inspect_dataset(files: FileSource, data: DataParams, split: SplitParams, seed: int) -> Inspection:
    """Audit `files` and assign splits, as a study with these params and `seed` does."""
    audit = audit_dataset(files, data, split)
    return _sort_findings(audit.samples, audit.findings + assign_splits(audit.samples, split, seed))


def audit_dataset(files: FileSource, data: DataParams, split: SplitParams) -> Inspection:
    """Audit `files` without assigning splits. Usable samples keep their supplied split."""
    samples, id_sources, findings = read_layout(files, data)
    scanned = list(zip(samples, scan_samples(files, samples, data.foreground), strict=True))
    included = [(sample, scan) for sample, scan in scanned if sample.left_out is None]
    evidence = {sample.image: item for sample, scan in included if (item := scan.orientation_evidence)}
    orientations, orientation_findings = resolve_orientations(evidence, data.mask_orientation)
    findings += orientation_findings
    for sample, scan in scanned:
        sample.width, sample.height = scan.size
        sample.mask_orientation = orientations.get(sample.image, 1)
        if scan.failure and sample.left_out is None:
            role = "image" if scan.failure.file == sample.image else "mask"
            sample.left_out = f"{role}: {scan.failure.cause}"
        if sample.label is None and sample.mask is None and sample.left_out is None:
            sample.left_out = "no label or mask"
        if sample.left_out:
            sample.split = None
    usable = [(sample, scan) for sample, scan in included if sample.left_out is None]

    fingerprints = {sample.image: scan.fingerprint for sample, scan in scanned if scan.fingerprint}
    duplicates = find_duplicates(fingerprints, split.near_copies)
    id_sources += _find_dicom_sources(scanned) if split.dicom_groups else []
    id_sources = merge_groups(samples, [*id_sources, *_find_duplicate_sources(duplicates, fingerprints)])
    findings = [
        *report_groups([sample for sample, _ in usable], id_sources),
        *findings,
        *checks.check_read_failures(included, split.max_unreadable),
        *(() if data.labels_from or data.images else checks.check_mask_classes(usable)),
        *checks.check_label_shortcuts(usable),
        *checks.check_content(usable),
        *checks.report_duplicates(samples, duplicates, fingerprints),
    ]
    if not usable and all(finding.severity != "error" for finding in findings):
        message = "No image is usable. Add class directories, or set `data.labels` or `data.masks`."
        findings.append(Finding("no_data", message, severity="error"))
    return _sort_findings(samples, findings)


def _find_dicom_sources(scanned: checks.Scanned) -> list[IdSource]:
    patients = [(sample.image, scan.patient_id) for sample, scan in scanned if scan.patient_id]
    studies = [(sample.image, scan.study_uid) for sample, scan in scanned if scan.study_uid]
    # Converters give each file a new study UID, which then says nothing about patients.
    studies = studies if len({uid for _, uid in studies}) < len(studies) else []
    return [
        IdSource("DICOM patient IDs", IdKind.PATIENT, patients, is_private=True),
        IdSource("DICOM study UIDs", IdKind.UNIT, studies, is_private=True),
    ]


def _find_duplicate_sources(
    duplicates: list[list[str]], fingerprints: dict[str, Fingerprint]
) -> Iterator[IdSource]:
    """Identical images are a source of their own, so that they stay grouped if similar ones are rejected."""
    identical, similar = [], []
    for names in duplicates:
        digests = {name: fingerprints[name].digest.hex() for name in names}
        counts = Counter(digests.values())
        identical += [(name, digest) for name, digest in digests.items() if counts[digest] > 1]
        similar += [(name, names[0]) for name in names if len(counts) > 1]
    yield IdSource("identical images", IdKind.IDENTICAL, identical)
    yield IdSource("near duplicates", IdKind.SIMILAR, similar)


def _sort_findings(samples: list[Sample], findings: list[Finding]) -> Inspection:
    return Inspection(samples, sorted(findings, key=lambda finding: _SEVERITIES.index(finding.severity)))
