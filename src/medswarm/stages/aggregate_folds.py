"""Pools the out-of-fold predictions of each fold's selected model."""

from collections.abc import Mapping
from pathlib import Path
from zipfile import ZipFile

from medswarm.data.sample import SPLITS, read_samples
from medswarm.evaluation.cross_validation import FoldOutputs, evaluate_folds
from medswarm.inference.writers import assign_mask_names, write_predictions
from medswarm.tasks.registry import create_task_from_card
from medswarm.utils.hashing import derive_seed
from medswarm.utils.io import read_json, write_atomically, write_csv, write_json

COLUMNS = ("id", "label", "group", "image", "mask")


def aggregate_folds(seed: int, cards: list[Path], summary: Path, table: Path, test: Path) -> None:
    """Write the metrics `summary`, the sample `table`, and the predictions in the directory `test`."""
    folds = list(map(_read_fold, cards))
    samples = [(sample, index) for index, fold in enumerate(folds) for sample in fold.test_samples]
    samples.sort(key=lambda pair: pair[0].image)
    rows = ([*(getattr(sample, column) for column in COLUMNS), index + 1] for sample, index in samples)
    write_csv(table, [*COLUMNS, "fold"], rows)

    predictions: dict[str, Mapping[str, object]] = {
        sample.image: folds[index].predictions.get(sample.image, {}) for sample, index in samples
    }
    write_predictions(test / "predictions.csv", folds[0].class_names, predictions)
    pooled_names = assign_mask_names(list(predictions))  # stems may clash across folds
    for fold, card in zip(folds, cards, strict=True):
        if segmenter := fold.selected_models.get("segmentation"):
            with ZipFile(_get_evaluation_path(card, segmenter, ".zip")) as archive:
                for image, name in assign_mask_names([sample.image for sample in fold.test_samples]).items():
                    with write_atomically(test / "masks" / pooled_names[image]) as temporary_path:
                        temporary_path.write_bytes(archive.read(name))
    write_json(summary, evaluate_folds(folds, derive_seed(seed, "bootstrap")).to_json())


def _read_fold(card_path: Path) -> FoldOutputs:
    directory, card = card_path.parent, read_json(card_path)
    splits = {split: read_samples(directory / "audit/samples.json", split) for split in SPLITS}
    fold = FoldOutputs(splits["test"], {split: len(splits[split]) for split in SPLITS})
    if segmenter := card["segmenter"]:
        fold.selected_models["segmentation"] = segmenter["name"]
        fold.tasks["segmentation"] = create_task_from_card(segmenter)
        fold.mask_scores = read_json(_get_evaluation_path(card_path, segmenter["name"], ".json"))
    if classifier := card["classifier"]:
        fold.selected_models["classification"], fold.class_names = classifier["name"], classifier["classes"]
        fold.tasks["classification"] = create_task_from_card(classifier)
        fold.predictions = read_json(directory / "evaluation/classifiers.json")[classifier["name"]]
    return fold


def _get_evaluation_path(card_path: Path, segmenter: str, suffix: str) -> Path:
    return card_path.parent / "evaluation" / f"{'unet' if segmenter == 'unet' else 'searched'}{suffix}"
