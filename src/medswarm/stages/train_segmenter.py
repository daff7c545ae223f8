"""Train the segmenter that the architecture search selected, and the U-Net baseline."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from medswarm.config.segmentation import SegmenterParams, UnetParams
from medswarm.inference.inference_model import InferenceModel
from medswarm.inference.model_card import ModelCard, SegmenterCard
from medswarm.inference.serialization import save_model
from medswarm.jobs.training_context import TrainingContext, require_converged
from medswarm.models.segmenter import build_segmenter
from medswarm.models.specs import Candidate, create_unet_candidate
from medswarm.training.data_modules import MAX_POSTPROCESSING_IMAGES, SegmentationDataModule
from medswarm.utils.io import read_json, write_json


def train_searched_segmenter(
    config: SegmenterParams, context: TrainingContext, winner: Path, preprocessing: Path, history: Path
) -> None:
    candidate = Candidate.model_validate(read_json(winner))
    config = config.model_copy(update={"lr": candidate.lr or config.lr})
    _train_segmenter(candidate.network.kind, candidate, config, context, preprocessing, history)


def train_unet(config: UnetParams, context: TrainingContext, preprocessing: Path, history: Path) -> None:
    _train_segmenter("unet", create_unet_candidate(config), config, context, preprocessing, history)


def _train_segmenter(
    name: str,
    candidate: Candidate,
    config: SegmenterParams,
    context: TrainingContext,
    preprocessing: Path,
    history: Path,
) -> None:
    data = SegmentationDataModule.from_candidate(candidate, *context.data, config.size)
    build_model = partial(build_segmenter, candidate.network, candidate.pretrained, data.task.output_channels)
    model, result = context.fit_model(
        "segment", name, build_model, data, config, candidate=candidate.model_dump_json()
    )
    require_converged(result, f"segment.{history.parent.name}")
    batches = replace(data, max_val_images=MAX_POSTPROCESSING_IMAGES).iter_val_batches(context.device)
    with context.device.create_autocast():
        logits = InferenceModel(model, data.task, config.flips).iter_logits(batches)
        postprocessing, score = data.task.fit_postprocessing(
            logits, data.sampling_weights, data.train.class_counts
        )
    card = SegmenterCard(
        name=name,
        network=candidate.network,
        shape=data.input_shape,
        target_kind=data.task.target.kind,
        postprocessing=postprocessing,
        validation=score,
    )
    save_model(history.parent, ModelCard(**read_json(preprocessing), segmenter=card), segmenter=model)
    write_json(history, asdict(result))
