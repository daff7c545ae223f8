"""`medswarm grow`: write a copy of a model with additional classes."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from medswarm.config.params import Params
from medswarm.config.training import TrainingConfig
from medswarm.device.context import DeviceContext
from medswarm.errors import UserError
from medswarm.incremental.data import IncrementalData, load_incremental_data
from medswarm.incremental.evaluation import format_growth, score_growth
from medswarm.inference.model_card import ClassifierCard
from medswarm.inference.predictor import Predictor
from medswarm.inference.serialization import find_model_directory, load_model, read_card, save_model
from medswarm.models.classifier import Classifier, SplitBackbone
from medswarm.models.tree_cnn import Tree
from medswarm.training.data_modules import ClassificationDataModule, DataModule
from medswarm.training.feature_cache import FeatureCache
from medswarm.training.trainer import Trainer
from medswarm.training.tree_cnn import TreeTrainer, add_classes, name_children
from medswarm.utils.hashing import derive_seed
from medswarm.utils.io import create_output_directory, write_json


def get_initial_params(model_path: Path) -> dict[str, Any]:
    """Return the study's seed and split, so that its test images stay out of training."""
    provenance = read_card(find_model_directory(model_path)).provenance
    study = {key: value for key, value in provenance.items() if key in ("seed", "split")}
    return study | {"compute": {"threads": torch.get_num_threads()}}


def grow_model(
    model_path: Path, new_data: Path, old_data: Path | None, output_directory: Path, params: Params
) -> str:
    """Write the updated model and growth.json to `output_directory`. Return a summary for the user."""
    start_time, model_directory = time.perf_counter(), find_model_directory(model_path)
    original = load_model(model_directory, DeviceContext.from_config(params.compute))
    if not (old_card := original.card.classifier):
        raise UserError(f"{model_path} has no classifier to add classes to. Pass a model that classifies.")
    old_card.target.require_multiclass("medswarm grow")
    with create_output_directory(output_directory) as directory:
        data = load_incremental_data(original, model_directory, new_data, old_data, params, directory)
        before, after = _train_new_classes(original, old_card, data, params)
        growth = score_growth(data, before, after, params.seed)
        provenance = original.card.provenance
        history = [*provenance.get("grown", []), data.class_names[len(old_card.classes) :]]
        card = after.card.model_copy(update={"provenance": provenance | {"grown": history}})
        save_model(directory, card, **after.models)
        write_json(directory / "growth.json", growth | {"seconds": time.perf_counter() - start_time})
    return f"{format_growth(growth)}\nThe updated model is {output_directory}"


def _train_new_classes(
    predictor: Predictor, card: ClassifierCard, incremental: IncrementalData, params: Params
) -> tuple[Predictor, Predictor]:
    """Return the original and the updated predictor, which share their feature extractors."""
    device, tree, model = predictor.device, params.classify.tree, predictor.models["classifier"]
    extractors, heads = list(model.feature_extractors), list(model.heads)
    if card.shared < 1:  # the nodes already have copies of the later blocks, which fixes the split depth
        backbones = list(map(SplitBackbone, extractors, [head.root.backbone for head in heads], strict=True))
    else:
        backbones = [SplitBackbone.from_extractor(extractor, tree.shared) for extractor in extractors]
        heads = list(map(_attach_to_backbone, heads, backbones, strict=True))
    extractors = [backbone.extractor for backbone in backbones]
    train, val = incremental.datasets["train"], incremental.datasets["val"]
    data = ClassificationDataModule(train, val, card.augment, card.shape)
    cache = FeatureCache.from_images(extractors, card.flips, data, tree.images, device, params.seed)

    def fit_node(name: str, build: Callable[[], nn.Module], data: DataModule, config: TrainingConfig) -> Any:
        return Trainer(config, device, progress_label=name).fit(build, data, derive_seed(params.seed, name))

    trainers = TreeTrainer.for_members(backbones, cache, tree, device, fit_node)
    leaves = [[label] for label in range(len(card.classes))]
    initial_trees = heads if card.branches else [trainer.train_tree(leaves) for trainer in trainers]
    trees = add_classes(trainers, initial_trees)
    updated = Classifier(extractors, trees).eval()

    weights = np.ones(len(incremental.class_names))
    calibration, score, _ = cache.fit_postprocessing(updated, weights, incremental.class_counts, device)
    branches = zip(card.branch_names or [], card.branches or [], strict=False)
    named_branches = {name: labels for name, labels in branches if name}
    changes = {
        "name": "tree",
        "classes": incremental.class_names,
        "branches": trees[0].table,
        "branch_names": name_children(named_branches, trees[0].table),
        "shared": card.shared if card.shared < 1 else tree.shared,
        "support_count": 0,
        "cohort_size": None,
        "calibration": calibration,
        "validation": score,
    }
    before = predictor.replace_classifier(card, Classifier(extractors, heads).eval())
    return before, predictor.replace_classifier(card.model_copy(update=changes), updated)


def _attach_to_backbone(head: nn.Module, backbone: SplitBackbone) -> nn.Module:
    if not isinstance(head, Tree):
        return backbone.prepend_copied_blocks(head)
    branches = {int(child): backbone.prepend_copied_blocks(node) for child, node in head.branches.items()}
    return Tree(head.table, backbone.prepend_copied_blocks(head.root), branches)
