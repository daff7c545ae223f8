"""The audit stage: discovering, checking and splitting the samples."""

import logging
from dataclasses import asdict
from pathlib import Path

from medswarm.config.data import DataParams, SplitParams
from medswarm.data.audit.inspection import inspect_dataset
from medswarm.data.audit.summary import count_samples, format_inspection
from medswarm.data.io.file_source import open_dataset
from medswarm.data.sample import SPLITS, Sample, read_samples, write_samples
from medswarm.data.splits.cross_validation import make_folds
from medswarm.utils.io import write_csv, write_json, write_text

log = logging.getLogger(__name__)
COLUMNS = ("id", "label", "group", "split", "left_out", "image", "mask")


def audit_data(
    data_directory: Path,
    data: DataParams,
    split: SplitParams,
    seed: int,
    table: Path,
    samples: Path,
    summary: Path,
) -> None:
    """Audit `data_directory`. Write `table` (CSV), `samples` (JSON) and the findings in `summary`."""
    with open_dataset(data_directory, data) as files:
        inspection = inspect_dataset(files, data, split, seed)
    inspection.raise_errors()
    log.info("%s", format_inspection(inspection))
    _save_samples(inspection.samples, table, samples)
    findings = list(map(asdict, inspection.findings))
    write_json(summary, {"counts": count_samples(inspection.samples), "findings": findings})


def split_for_fold(
    fold: int,
    folds: int,
    val: float,
    seed: int,
    audited: Path,
    data_hash: Path,
    table: Path,
    samples: Path,
    fingerprint: Path,
) -> None:
    """Write the `audited` samples with the splits of fold number `fold` (from 1) out of `folds`."""
    usable = [sample for split in SPLITS for sample in read_samples(audited, split)]
    usable.sort(key=lambda sample: sample.image)
    _save_samples(make_folds(usable, folds, val, seed)[fold - 1], table, samples)
    write_text(fingerprint, data_hash.read_text())


def _save_samples(samples: list[Sample], csv_path: Path, json_path: Path) -> None:
    write_csv(csv_path, COLUMNS, ([getattr(sample, column) for column in COLUMNS] for sample in samples))
    write_samples(json_path, samples)
