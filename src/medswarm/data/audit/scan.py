"""One pass over all images and masks that collects the per-sample statistics of the audit."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import batched, chain
from multiprocessing.pool import ThreadPool

import cv2
import numpy as np
from tqdm import tqdm

from medswarm.data.audit.mask_orientation import OrientationEvidence, measure_orientation
from medswarm.data.audit.similarity import THUMBNAIL_SIDE, Fingerprint, compute_fingerprint
from medswarm.data.io.file_source import FileSource
from medswarm.data.io.images import (
    check_aspect_ratio,
    decode_image,
    decode_mask,
    has_same_aspect_ratio,
    merge_masks,
)
from medswarm.data.io.masks import AmbiguousMaskError, Foreground
from medswarm.data.sample import Sample
from medswarm.errors import UserError

_MAX_THREADS = 8  # each holds a full decoded image
_MAX_PROCESSES = 4  # each also holds its own libraries
_MIN_PROCESS_SAMPLES = 2000  # the sample count that amortizes process startup
_BATCH_SIZE = 64
_SMALL_SAMPLE_BYTES = 2**19
# Idle thread pools spin, and glibc would release and page-fault the memory of each mask.
_WORKER_ENV = {"OPENCV_FOR_THREADS_NUM": "1", "OPENBLAS_NUM_THREADS": "1", "MALLOC_TOP_PAD_": str(2**24)}


@dataclass(frozen=True)
class ReadFailure:
    kind: str
    file: str
    cause: str


@dataclass(slots=True)
class Scan:
    failure: ReadFailure | None = None
    size: tuple[int, int] = (0, 0)
    format: str = ""
    mode: str = ""
    fingerprint: Fingerprint | None = None
    patient_id: str | None = field(default=None, repr=False)  # DICOM identifiers must reach no output
    study_uid: str | None = field(default=None, repr=False)
    foreground_fraction: float | None = None  # of the merged mask
    border_fraction: float = 0  # the foreground fraction of the border pixels
    mask_resized: bool = False
    orientation_evidence: OrientationEvidence | None = None


def scan_samples(files: FileSource, samples: list[Sample], foreground: Foreground) -> list[Scan]:
    """Decode all `samples` in parallel, and return one Scan for each, in order."""
    core_count = cv2.getNumberOfCPUs()  # it respects what a scheduler or container grants
    iter_scans = (
        _scan_in_processes if core_count > 1 and _has_many_small_files(files, samples) else _scan_in_threads
    )
    scans = iter_scans(files, samples, foreground, core_count)
    return list(tqdm(scans, "Reading", len(samples), leave=False, unit=" images", disable=None))


def _scan_in_threads(
    files: FileSource, samples: list[Sample], foreground: Foreground, core_count: int
) -> Iterator[Scan]:
    with ThreadPool(min(_MAX_THREADS, core_count)) as threads:
        yield from threads.imap(
            lambda sample: _scan_sample(_read_files(files, sample), foreground), samples, 8
        )


def _scan_in_processes(
    files: FileSource, samples: list[Sample], foreground: Foreground, core_count: int
) -> Iterator[Scan]:
    """Scan in worker processes. Each thread submits one batch at a time, which bounds memory use."""
    # Unlike the standard library's, these workers neither fork nor run the caller's script again.
    from joblib.externals.loky import ProcessPoolExecutor

    process_count = min(_MAX_PROCESSES, core_count)
    with (
        ProcessPoolExecutor(process_count, env=_WORKER_ENV) as processes,
        ThreadPool(2 * process_count) as threads,
    ):

        def submit_batch(batch: tuple[Sample, ...]) -> list[Scan]:
            return processes.submit(
                _scan_batch, [_read_files(files, sample) for sample in batch], foreground
            ).result()

        yield from chain.from_iterable(
            threads.imap(submit_batch, batched(samples, _BATCH_SIZE, strict=False))
        )


def _scan_batch(batch: list[dict[str, bytes] | ReadFailure], foreground: Foreground) -> list[Scan]:
    return [_scan_sample(contents, foreground) for contents in batch]


def _has_many_small_files(files: FileSource, samples: list[Sample]) -> bool:
    """Return whether processes are faster than threads, which contend for the GIL on small files."""
    if len(samples) < _MIN_PROCESS_SAMPLES:
        return False
    probes = (_read_files(files, sample) for sample in samples[:: len(samples) // 20 + 1])
    return all(
        isinstance(probe, ReadFailure) or sum(map(len, probe.values())) < _SMALL_SAMPLE_BYTES
        for probe in probes
    )


def _read_files(files: FileSource, sample: Sample) -> dict[str, bytes] | ReadFailure:
    """Read the image of `sample`, then its masks."""
    contents = {}
    for name in (sample.image, *sample.masks):
        try:
            contents[name] = files.read_bytes(name)
        except UserError as error:
            return ReadFailure("unreadable", name, str(error))
    return contents


def _scan_sample(contents: dict[str, bytes] | ReadFailure, foreground: Foreground) -> Scan:
    if isinstance(contents, ReadFailure):
        return Scan(contents)
    image, *mask_names = contents
    try:
        decoded = decode_image(contents[image], min_long_side=2 * THUMBNAIL_SIDE)
    except UserError as error:
        return Scan(ReadFailure("unreadable", image, str(error)))
    scan = Scan(None, decoded.size, decoded.format, decoded.mode, compute_fingerprint(decoded.pixels))
    scan.patient_id, scan.study_uid = decoded.patient_id, decoded.study_uid
    merged, has_own_orientation = None, False
    for name in mask_names:
        kind = "unreadable"
        try:
            mask, orientation = decode_mask(contents[name], foreground)
            has_own_orientation |= orientation != 1
            kind, size = "mask_aspect", (mask.shape[1], mask.shape[0])
            may_be_transposed = decoded.orientation > 4 and not has_own_orientation
            if not (may_be_transposed and has_same_aspect_ratio(size[::-1], decoded.size)):
                check_aspect_ratio(size, decoded.size)
            merged = mask if merged is None else merge_masks([merged, mask])
        except UserError as error:
            kind = "mask_classes" if isinstance(error, AmbiguousMaskError) else kind
            scan.failure = ReadFailure(kind, name, str(error))
            return scan
    if merged is not None:
        scan.foreground_fraction = np.count_nonzero(merged) / merged.size
        scan.border_fraction = float(np.append(merged[[0, -1]], merged[:, [0, -1]]).mean())
        scan.mask_resized = sorted(merged.shape) != sorted(decoded.size)
        scan.orientation_evidence = None if has_own_orientation else measure_orientation(decoded, merged)
    return scan
