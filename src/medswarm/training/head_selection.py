"""The candidate classifiers on a fine-tuned backbone: its dense head, a Tree-CNN and the baseline heads."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from medswarm.config.classification import BaselineName, TreeParams
from medswarm.device.context import DeviceContext
from medswarm.inference.model_card import ClassifierCard
from medswarm.models.classifier import Classifier, SplitBackbone
from medswarm.models.cnn import FeatureExtractor
from medswarm.tasks.calibration import compute_balanced_log_loss
from medswarm.training.baseline_heads import MAX_SUPPORT_COUNT, fit_baseline
from medswarm.training.data_modules import ClassificationDataModule
from medswarm.training.feature_cache import FeatureCache
from medswarm.training.prototypes import Prototypes, assign_prototypes
from medswarm.training.tree_cnn import (
    FitFunction,
    TreeTrainer,
    add_classes,
    build_initial_table,
    name_children,
)
from medswarm.utils.hashing import derive_seed


class HeadCandidate(NamedTuple):
    card: ClassifierCard
    model: Classifier
    val_probabilities: np.ndarray  # [N, C]
    val_loss: float


def select_best_head(candidates: list[HeadCandidate]) -> HeadCandidate:
    """Return the shareable candidate with the highest validation score. The lower loss breaks a tie."""
    shareable = (candidate for candidate in candidates if not candidate.card.contains_patient_features)
    return max(shareable, key=lambda candidate: (candidate.card.validation, -candidate.val_loss))


@dataclass
class HeadTrainer:
    data: ClassificationDataModule
    cnn_card: ClassifierCard
    cnn: Classifier
    params: TreeParams
    device: DeviceContext
    seed: int

    def __post_init__(self) -> None:
        self.cnn_card.target.require_multiclass("Training the Tree-CNN and the baseline heads")

    @cached_property
    def pooled_features(self) -> FeatureCache:
        return self._cache_features(self.cnn.feature_extractors)

    @cached_property
    def prototypes(self) -> Prototypes:
        cache, indices = self.pooled_features, slice(MAX_SUPPORT_COUNT)
        assert cache.groups is not None
        return assign_prototypes(cache.features[0, indices], cache.labels[indices], cache.groups[indices])

    def calibrate_cnn(self) -> HeadCandidate:
        return self._create_candidate("cnn", self.cnn, self.pooled_features)

    def train_tree(self, fit_node: FitFunction) -> HeadCandidate:
        params, shared = self.params, self.params.shared
        initial_table = build_initial_table(params, self.cnn_card.classes, self.data.train.class_counts)
        backbones = [
            SplitBackbone.from_extractor(extractor, shared) for extractor in self.cnn.feature_extractors
        ]
        extractors = [backbone.extractor for backbone in backbones]
        cache = self.pooled_features if shared == 1 else self._cache_features(extractors)
        trainers = TreeTrainer.for_members(backbones, cache, params, self.device, fit_node)
        trees = add_classes(trainers, [trainer.train_tree(initial_table) for trainer in trainers])
        model, table = Classifier(extractors, trees), trees[0].table
        names = name_children(dict(zip(params.groups, initial_table, strict=False)), table)
        return self._create_candidate("tree", model, cache, branches=table, branch_names=names, shared=shared)

    def train_baseline(self, name: BaselineName, drop_constant: bool) -> HeadCandidate:
        cache = self.pooled_features
        labels, seed = cache.labels[:MAX_SUPPORT_COUNT], derive_seed(self.seed, name)
        heads = [
            fit_baseline(name, features[:MAX_SUPPORT_COUNT], labels, self.prototypes, drop_constant, seed)
            for features in cache.features
        ]
        model = Classifier(self.cnn.feature_extractors, map(self.device.prepare_model, heads))
        weights, cohort_size = self.prototypes
        return self._create_candidate(name, model, cache, support_count=len(weights), cohort_size=cohort_size)

    def _cache_features(self, extractors: list[FeatureExtractor]) -> FeatureCache:
        return FeatureCache.from_images(
            extractors, self.cnn_card.flips, self.data, self.params.images, self.device, self.seed
        )

    def _create_candidate(
        self, name: str, model: Classifier, cache: FeatureCache, **card_fields: Any
    ) -> HeadCandidate:
        counts = self.data.train.class_counts
        weights = self.cnn_card.calibration.training_shares if name == "cnn" else np.ones(len(counts))
        calibration, score, probabilities = cache.fit_postprocessing(model, weights, counts, self.device)
        card_fields |= {"name": name, "calibration": calibration, "validation": score}
        loss = compute_balanced_log_loss(cache.val_labels, probabilities / counts)
        return HeadCandidate(self.cnn_card.model_copy(update=card_fields), model, probabilities, loss)
