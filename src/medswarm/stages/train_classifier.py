"""Fine-tune the CNN, or each member of a CNN ensemble."""

from dataclasses import asdict
from functools import partial
from pathlib import Path

from medswarm.config.classification import CnnParams
from medswarm.inference.model_card import ClassifierCard, ModelCard
from medswarm.inference.serialization import save_model
from medswarm.jobs.training_context import TrainingContext, require_converged
from medswarm.models.classifier import Classifier, SplitBackbone
from medswarm.models.cnn import Cnn
from medswarm.models.specs import CnnSpec
from medswarm.training.data_modules import ClassificationDataModule
from medswarm.training.history import TrainingResult
from medswarm.training.sample_pruning import prune_hardest_samples
from medswarm.utils.io import read_json, write_json

SCORING_STEP_FRACTION = 0.25  # of `config.steps`, for the model that ranks samples by difficulty


def train_classifier(
    config: CnnParams, context: TrainingContext, preprocessing: Path, card: Path, history: Path
) -> None:
    """Train `config.members` CNNs and save them, uncalibrated, beside `card`."""
    train, _, policy = context.data
    data = ClassificationDataModule.from_config(config, *context.data)
    spec = CnnSpec(
        backbone=config.model,
        classes=data.task.output_channels,
        frozen=config.frozen if config.pretrained else 0,  # never freeze random weights
        views=train.images.shape[3] // 3,
        **config.model_dump(include={"hidden", "dropout", "drop_path"}),
    )
    results: dict[str, TrainingResult] = {}

    def fit_model(name: str, data: ClassificationDataModule, steps: int) -> Cnn:
        build, run_config = partial(Cnn, spec, config.pretrained), config.model_copy(update={"steps": steps})
        model, results[name] = context.fit_model("classify", name, build, data, run_config)
        require_converged(results[name], "classify.cnn")
        return model

    if config.drop_hardest:
        scoring_model = fit_model("judge", data, max(1, round(SCORING_STEP_FRACTION * config.steps)))
        data = prune_hardest_samples(data, scoring_model, config.drop_hardest, context.device)
    names = [f"cnn {index + 1}" for index in range(config.members)] if config.members > 1 else ["cnn"]
    members = [fit_model(name, data, config.steps) for name in names]

    classifier_card = ClassifierCard(
        name="cnn",
        network=spec,
        shape=data.input_shape,
        target_kind=data.task.target.kind,
        classes=train.class_names,
        members=config.members,
        augment=policy,
        calibration=data.task.create_postprocessing(data.sampling_weights, train.class_counts),
        validation=max(results[name].score or 0 for name in names),
    )
    extractors = [SplitBackbone.from_extractor(cnn).extractor for cnn in members]
    model_card = ModelCard(**read_json(preprocessing), classifier=classifier_card)
    save_model(card.parent, model_card, classifier=Classifier(extractors, [cnn.head for cnn in members]))
    write_json(history, {name: asdict(result) for name, result in results.items()})
