"""Assemble the model with the best validation scores, and write its test predictions."""

import platform
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from medswarm import __version__
from medswarm.config.data import DataParams, SplitParams
from medswarm.data.sample import read_samples
from medswarm.data.sources.registry import SOURCES
from medswarm.inference.model_card import ModelCard
from medswarm.inference.writers import write_predictions
from medswarm.utils.io import read_json, write_atomically, write_json

LIBRARIES = (
    "torch",
    "timm",
    "segmentation-models-pytorch",
    "mealpy",
    "numpy",
    "opencv-python-headless",
    "pillow",
)
# Model cards are distributed, so they omit the data locations.
LOCATION_KEYS = {"source", "drawn", "path", "images", "labels", "masks", "ignore"}


def select_model(
    seed: int,
    data: DataParams,
    split: SplitParams,
    samples: Path,
    training_hashes: Path,
    fingerprint: Path,
    segmenters: list[Path],
    masks: list[Path],
    classifiers: list[Path],
    predictions: list[Path],
    model: Path,
    test: Path,
    served: Path,
) -> None:
    card: dict[str, Any] = {"provenance": _collect_provenance(seed, data, split, fingerprint.read_text())}
    best_cards = {}
    for component, paths in (("segmenter", segmenters), ("classifier", classifiers)):
        if paths:
            best_cards[component] = max(paths, key=lambda path: read_json(path)[component]["validation"])
            card |= {key: read_json(best_cards[component])[key] for key in ("preprocess", "frame", component)}
            _copy_file(best_cards[component].with_name(f"{component}.safetensors"), model)
    _copy_file(training_hashes, model)
    card = ModelCard.model_validate(card).model_dump(mode="json")
    write_json(model / "card.json", card)
    write_json(served, card)

    if segmenters:
        with ZipFile(masks[segmenters.index(best_cards["segmenter"])]) as archive:
            archive.extractall(test / "masks")
    if classifier := card["classifier"]:
        class_names, rows = classifier["classes"], read_json(predictions[0])[classifier["name"]]
    else:
        class_names, rows = [], {sample.image: {} for sample in read_samples(samples, "test")}
    write_predictions(test / "predictions.csv", class_names, rows)


def _copy_file(file: Path, directory: Path) -> None:
    with write_atomically(directory / file.name) as temporary_path:
        shutil.copyfile(file, temporary_path)


def _collect_provenance(seed: int, data: DataParams, split: SplitParams, data_hash: str) -> dict[str, Any]:
    return {
        "use": "For research only. This is not a medical device.",
        "seed": seed,
        "source": data.source,
        "synthetic": SOURCES[data.source].synthetic,
        "data_hash": data_hash,
        "data": data.model_dump(mode="json", exclude=LOCATION_KEYS, exclude_none=True),
        "split": split.model_dump(mode="json"),
        "versions": {"medswarm": __version__, "python": platform.python_version()}
        | {library: version(library) for library in LIBRARIES},
    }
