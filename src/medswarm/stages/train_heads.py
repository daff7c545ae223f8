"""Train and calibrate every classifier head on the fine-tuned backbone, and select the best one."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import nn

from medswarm.config.classification import BaselineName, ClassifierInput, Flips, TreeParams
from medswarm.config.training import TrainingConfig
from medswarm.inference.serialization import load_model, save_model
from medswarm.jobs.training_context import TrainingContext
from medswarm.models.tree_cnn import get_branch_classes
from medswarm.training.data_modules import ClassificationDataModule, DataModule
from medswarm.training.head_selection import HeadTrainer, select_best_head
from medswarm.training.tree_profiling import profile_split_depths
from medswarm.utils.hashing import derive_seed
from medswarm.utils.io import write_json


def train_heads(
    input: ClassifierInput,
    flips: Flips,
    tree: TreeParams,
    baselines: list[BaselineName],
    drop_constant: bool,
    setup: TrainingContext,
    trained: Path,
    best: Path,
    history: Path,
    split_profile: Path,
) -> None:
    predictor, results = load_model(trained.parent, device := setup.device), {}
    assert predictor.card.classifier
    cnn_card = predictor.card.classifier.model_copy(update={"input": input, "flips": flips})
    cnn, data = predictor.models["classifier"], ClassificationDataModule(*setup.data, cnn_card.shape)

    def fit_node(
        name: str, build_model: Callable[[], nn.Module], data: DataModule, config: TrainingConfig
    ) -> Any:
        node, result = setup.fit_model(
            "classify", f"tree {name}", build_model, data, config, derive_seed(setup.seed, name)
        )
        results[name] = asdict(result)
        results[name]["settings"] |= {"loss": "cross_entropy", "label_smoothing": data.task.label_smoothing}
        return node, result

    trainer = HeadTrainer(data, cnn_card, cnn, tree, device, setup.seed)
    candidates = [trainer.train_tree(fit_node), trainer.calibrate_cnn()]
    candidates += [trainer.train_baseline(name, drop_constant) for name in baselines]
    selected, labels = select_best_head(candidates), trainer.pooled_features.val_labels.tolist()
    for candidate in candidates:
        directory = best.parents[1] / candidate.card.name
        card = predictor.card.model_copy(update={"classifier": candidate.card})
        save_model(directory, card, heads=candidate.model.heads)  # the backbones are in `trained`
        write_json(
            directory / "validation.json",
            {"truth": labels, "probabilities": candidate.val_probabilities.tolist()},
        )
        if candidate is selected:
            save_model(best.parent, card, classifier=candidate.model)
    write_json(history, results)

    inputs, _ = next(data.iter_val_batches(device))
    node_count = 1 + len(get_branch_classes(candidates[0].card.branches or []))
    write_json(
        split_profile, profile_split_depths(cnn.feature_extractors[0], inputs[:1], node_count, tree, device)
    )
