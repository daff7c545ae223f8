"""Writing predictions.csv and masks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any
from unicodedata import normalize

import cv2
import numpy as np

from medswarm.utils.io import write_csv

PREDICTIONS_FILE, MASK_DIRECTORY, OVERLAY_DIRECTORY = "predictions.csv", "masks", "overlays"
_MAX_STEM_BYTES = 240  # file systems allow 255 bytes per name
# PNG filters do not improve the compression of long constant runs.
_MASK_PNG = (cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE)


def assign_mask_names(images: Sequence[str]) -> dict[str, str]:
    """Map each image path to `<stem>.png`. Only stems that collide, ignoring case, get longer names."""
    stems = {image: _truncate_stem(PurePosixPath(image).stem) for image in images}
    counts = Counter(map(_normalize_name, stems.values()))
    used_names = {stem for stem, count in counts.items() if count == 1}
    names = {}
    for image, name in stems.items():
        if counts[_normalize_name(name)] > 1:
            name = flattened = _truncate_stem(image.replace("/", "_").replace(".", "_"))
            repeat = 1
            while _normalize_name(name) in used_names:
                name, repeat = f"{flattened}_{repeat if repeat > 1 else ''}", repeat + 1
            used_names.add(_normalize_name(name))
        names[image] = f"{name}.png"
    return names


def _normalize_name(name: str) -> str:
    """Normalize `name` as macOS and Windows do when they compare file names."""
    return normalize("NFD", name).casefold()


def _truncate_stem(name: str) -> str:
    return name.encode()[-_MAX_STEM_BYTES:].decode(errors="ignore")


def encode_mask(mask: np.ndarray) -> bytes:
    """Encode the bool `mask` [H, W] as a PNG of 0 and 255."""
    return cv2.imencode(".png", mask.view(np.uint8) * 255, _MASK_PNG)[1].tobytes()


def write_predictions(
    path: Path, class_names: Sequence[str], predictions: Mapping[str, Mapping[str, Any]]
) -> None:
    """Write one row per image. Each of `predictions` has `label` and `probabilities`, or `error`."""
    rows = (
        [
            image,
            prediction.get("label"),
            *map((prediction.get("probabilities") or {}).get, class_names),
            prediction.get("error"),
        ]
        for image, prediction in predictions.items()
    )
    write_csv(path, ["image", "label", *(f"p_{name}" for name in class_names), "error"], rows)
