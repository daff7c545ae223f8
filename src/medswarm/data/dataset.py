"""The preprocessed images of one split, memory-mapped from disk."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from hashlib import sha256
from math import prod
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np
from numpy.lib.format import write_array_header_1_0

from medswarm.data.sample import Sample
from medswarm.data.targets import Targets, TargetSpec
from medswarm.utils.io import read_json, write_atomically, write_json


@dataclass(frozen=True)
class ArrayDataset:
    images: np.ndarray  # uint8 [N, H, W, 3]
    masks: np.ndarray  # uint8 coverage [N, H, W], or [0, H, W] if no image has one
    mask_indices: np.ndarray  # the samples that have a mask
    labels: np.ndarray  # [N] indices into `class_names`, -1 for none
    targets: Targets
    digest: str
    groups: np.ndarray | None = None  # [N] patient indices; None if each image is its own group

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        index = read_json(directory / "index.json")
        images, masks = (np.load(directory / f"{name}.npy", mmap_mode="r") for name in ("images", "masks"))
        mask_indices, labels = (np.array(index[name], dtype=np.int64) for name in ("mask_indices", "labels"))
        targets = {
            key: TargetSpec(spec["kind"], tuple(spec["class_names"]))
            for key, spec in index["targets"].items()
        }
        return cls(images, masks, mask_indices, labels, targets, index["digest"], np.array(index["groups"]))

    @property
    def image_size(self) -> tuple[int, int]:
        """Return the width and height in pixels."""
        return self.images.shape[2], self.images.shape[1]

    @property
    def class_names(self) -> list[str]:
        return _get_class_names(self.targets)

    @property
    def label_indices(self) -> np.ndarray:
        """Return the indices of the samples that have a label."""
        return np.flatnonzero(self.labels >= 0)

    @property
    def class_counts(self) -> np.ndarray:
        return np.bincount(self.labels[self.label_indices], minlength=len(self.class_names))


def write_array_dataset(
    directory: Path,
    samples: list[Sample],
    targets: Targets,
    image_size: tuple[int, int],
    preprocessed: Iterable[tuple[np.ndarray, np.ndarray | None]],
) -> None:
    """Write `samples`. `preprocessed` yields their uint8 images [H, W, 3] and masks [H, W], in order."""
    mask_indices = [index for index, sample in enumerate(samples) if sample.mask]
    class_names = _get_class_names(targets)
    class_indices: dict[str | None, int] = {name: index for index, name in enumerate(class_names)}
    labels = [class_indices.get(sample.label, -1) for sample in samples]
    digest = sha256(repr((mask_indices, labels, class_names, image_size)).encode())
    (width, height), mask_count = image_size, len(samples) if mask_indices else 0
    with (
        _open_array_file(directory / "images.npy", len(samples), height, width, 3) as images,
        _open_array_file(directory / "masks.npy", mask_count, height, width) as masks,
    ):
        for image, mask in preprocessed:
            images.write(pixels := image.tobytes())
            digest.update(pixels)
            if mask is not None:
                masks.write(pixels := mask.tobytes())
                digest.update(pixels)
            elif mask_indices:
                masks.write(bytes(height * width))
    group_ids = [repr(sample.group or index) for index, sample in enumerate(samples)]
    specs = {key: asdict(target) for key, target in targets.items()}
    index = {
        "digest": digest.hexdigest(),
        "classes": class_names,
        "targets": specs,
        "mask_indices": mask_indices,
        "labels": labels,
        "groups": np.unique(group_ids, return_inverse=True)[1].tolist(),
    }
    write_json(directory / "index.json", index)


def _get_class_names(targets: Targets) -> list[str]:
    return list(targets["classification"].class_names) if "classification" in targets else []


@contextmanager
def _open_array_file(path: Path, *shape: int) -> Iterator[BinaryIO]:
    """Open a uint8 .npy file for sequential writes. A memory map would raise SIGBUS on a full disk."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
        start = file.tell()
        yield file
        assert file.tell() - start == prod(shape), f"the arrays for {path} are not uint8 of shape {shape}"
