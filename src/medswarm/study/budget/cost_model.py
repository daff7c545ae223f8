"""The cost of each training run of a study on this machine, as configured and in cheaper variants."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from statistics import mean

import numpy as np

from medswarm.config.params import Params
from medswarm.config.search import TrialConfig
from medswarm.config.segmentation import SegmenterParams
from medswarm.config.training import TrainingBudget
from medswarm.models.cnn import Cnn
from medswarm.models.segmenter import build_segmenter
from medswarm.models.specs import Candidate, CnnSpec, create_unet_candidate
from medswarm.search.spaces import count_dimensions, decode_position
from medswarm.study.budget import constants
from medswarm.study.budget.allocation import Workload
from medswarm.study.budget.profiling import Profiler
from medswarm.study.budget.survey import Survey
from medswarm.training.data_modules import (
    MAX_POSTPROCESSING_IMAGES,
    ClassificationDataModule,
    SegmentationDataModule,
)
from medswarm.training.feature_cache import MAX_REPEATS
from medswarm.transforms.flips import FLIP_AXES

TIMED_CANDIDATE_COUNT = 4
Changes = dict[str, object]


def count_trials(params: Params, candidates: int) -> int:
    """Count the distinct trials. All search algorithms share the first generation."""
    shared = min(candidates, params.search.population)
    return shared + (candidates - shared) * len(params.search.searchers)


@dataclass
class CostModel:
    params: Params
    data: Survey
    profiler: Profiler
    fixed_keys: set[str]  # keys set by the user, which are never changed

    def create_variants(self) -> dict[str, Iterator[Workload]]:
        """Return the variants of each workload, most expensive first. Each is timed lazily."""
        variants = {"classify.cnn": self._iter_classifier_workloads()} if self.data.class_count > 1 else {}
        return variants | self._create_segmentation_variants() if self.data.has_masks else variants

    def _create_segmentation_variants(self) -> dict[str, Iterator[Workload]]:
        params, search = self.params, self.params.search
        positions = np.random.default_rng(0).random((TIMED_CANDIDATE_COUNT, count_dimensions(search.space)))
        searched = [decode_position(search.space, position, search.cap) for position in positions.tolist()]
        # On a CPU, a ResNet's last stage spends most of its time moving weights.
        unets = self._iter_cheaper_configs("segment.unet", params.segment.unet, flips="horizontal", depth=4)
        fcedns = self._iter_cheaper_configs("segment.searched", params.segment.searched, flips="none")
        estimate, trial_count = self._create_segmenter_workload, count_trials(params, search.candidates)
        return {
            "segment.unet": (estimate(unet, [create_unet_candidate(unet)], change) for unet, change in unets),
            "segment.searched": (estimate(config, searched, changes) for config, changes in fcedns),
            "search.trial": self._iter_trials(search.trial, searched, trial_count),
            "search.final": self._iter_trials(search.final, searched, search.finalists),
        }

    def _iter_trials(self, config: TrialConfig, models: list[Candidate], count: int) -> Iterator[Workload]:
        seconds = mean(self._time_candidate(candidate, config) for candidate in models)
        inference_cost = constants.VALIDATION_COST * min(self.data.val_count, config.val_images)
        yield Workload(config, seconds, inference_cost, count, constants.TRIAL_START_SECONDS)

    def _create_segmenter_workload(
        self, config: SegmenterParams, candidates: list[Candidate], changes: Changes
    ) -> Workload:
        flip_count, val_count = len(FLIP_AXES[config.flips]), self.data.val_count
        val_passes = config.checks * val_count + flip_count * min(val_count, MAX_POSTPROCESSING_IMAGES)
        inference_cost = self._estimate_inference_cost(val_passes, flip_count)
        seconds = mean(self._time_candidate(candidate, config) for candidate in candidates)
        return Workload(config, seconds, inference_cost, changes=changes)

    def _estimate_inference_cost(self, val_passes: int, flips: int) -> float:
        return constants.VALIDATION_COST * val_passes + constants.TEST_COST * flips * self.data.test_count

    def _time_candidate(self, candidate: Candidate, budget: TrainingBudget) -> float:
        noise, policy = self.profiler.dataset, self.params.augment.segment
        data = SegmentationDataModule.from_candidate(candidate, noise, noise, policy, budget.size)
        return self.profiler.time_image(candidate, partial(build_segmenter, candidate.network), data, budget)

    def _iter_classifier_workloads(self) -> Iterator[Workload]:
        data, classify = self.data, self.params.classify
        cnn, noise, policy = classify.cnn, self.profiler.dataset, self.params.augment.classify
        spec = CnnSpec(backbone=cnn.model, classes=data.class_count, frozen=cnn.frozen * cnn.pretrained)
        class_images = min(MAX_REPEATS * data.image_count // data.class_count, classify.tree.images)
        flip_count, crop_count = len(FLIP_AXES[classify.flips]), 2 if classify.input == "both" else 1
        val_passes = data.val_count * (cnn.checks + flip_count) + data.class_count * class_images
        # Inference uses the full input, and training only a random crop.
        inference_cost = self._estimate_inference_cost(val_passes, flip_count) / cnn.window**2
        for config, changes in self._iter_cheaper_configs("classify.cnn", cnn):
            data_module = ClassificationDataModule.from_config(config, noise, noise, policy)
            seconds = crop_count * self.profiler.time_image(spec, partial(Cnn, spec), data_module, config)
            yield Workload(config, seconds, inference_cost, cnn.members, constants.HEAD_FIT_SECONDS, changes)

    def _iter_cheaper_configs[Section: TrainingBudget](
        self, key: str, config: Section, **savings: object
    ) -> Iterator[tuple[Section, Changes]]:
        """Yield `config`, then apply `savings` cumulatively, then decrease the image size."""
        changes: Changes = {}
        smaller = [("size", size) for size in reversed(constants.REDUCED_SIZES) if size < config.size]
        yield config, changes
        for name, value in (*savings.items(), *smaller):
            if f"{key}.{name}" not in self.fixed_keys:
                changes = changes | {name: value}
                yield config.model_copy(update=changes), changes
