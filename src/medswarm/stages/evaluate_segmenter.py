"""Predict and score masks for the raw test images with a saved segmenter."""

from pathlib import Path
from zipfile import ZipFile, ZipInfo

from medswarm.config.data import DataParams
from medswarm.config.training import ComputeParams
from medswarm.data.io.file_source import open_dataset
from medswarm.data.io.sample_masks import read_target_mask
from medswarm.data.sample import read_samples
from medswarm.device.context import DeviceContext
from medswarm.inference.serialization import load_model
from medswarm.inference.writers import assign_mask_names, encode_mask
from medswarm.utils.io import write_atomically, write_json
from medswarm.utils.progress import track_progress


def evaluate_segmenter(
    data_directory: Path,
    data: DataParams,
    compute: ComputeParams,
    samples: Path,
    card: Path,
    scores: Path,
    masks: Path,
) -> None:
    predictor = load_model(card.parent, DeviceContext.from_config(compute))
    task = predictor.inference_models["segmenter"].task
    test_samples = read_samples(samples, "test")
    mask_names, scores_by_image = assign_mask_names([sample.image for sample in test_samples]), {}
    with (
        open_dataset(data_directory, data) as files,
        write_atomically(masks) as temporary_path,
        ZipFile(temporary_path, "w") as archive,
    ):
        stream = predictor.stream(files.read_bytes(sample.image) for sample in test_samples)
        predictions = track_progress(stream, "test", len(test_samples))
        for sample, prediction in zip(test_samples, predictions, strict=True):
            assert prediction.mask is not None
            archive.writestr(ZipInfo(mask_names[sample.image]), encode_mask(prediction.mask))
            if sample.mask:
                target_mask = read_target_mask(files, sample, data)
                scores_by_image[sample.image] = task.score_prediction(target_mask, prediction.mask)
    write_json(scores, scores_by_image)
