"""Samples and audit findings."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from medswarm.utils.io import read_json, write_json

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


@dataclass(slots=True)
class Sample:
    id: str
    image: str  # paths are relative to the data set
    mask: str | None = None
    label: str | None = None
    group: str | None = None
    split: Split | None = None
    left_out: str | None = None  # the exclusion reason
    width: int = 0  # after EXIF orientation; set by the audit
    height: int = 0
    mask_orientation: int = 1  # the image's EXIF orientation, if the masks need it as well; set by the audit
    more_masks: list[str] = field(default_factory=list)  # additional objects, merged with `mask`
    metadata: dict[str, str] = field(default_factory=dict)  # the tables' other columns, without identifiers

    @property
    def masks(self) -> list[str]:
        return [self.mask, *self.more_masks] if self.mask else []


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str  # the cause and the fix
    files: list[str] = field(default_factory=list)
    severity: Literal["note", "warning", "error"] = "warning"  # an error stops a study


def write_samples(path: Path, samples: list[Sample]) -> None:
    write_json(path, [asdict(sample) for sample in samples])


def read_samples(path: Path, split: Split) -> list[Sample]:
    """Return the samples of `split` from the JSON file `path`."""
    return [Sample(**row) for row in read_json(path) if row["split"] == split]
