"""All test results of a study or of `medswarm evaluate`, and their serialization as metrics.json."""

from dataclasses import dataclass, field
from typing import Any

from medswarm.config.report import ReportParams
from medswarm.data.discovery.keywords import split_words
from medswarm.data.sample import Sample
from medswarm.evaluation.cross_validation import FOLD_METRICS, CrossValidationResult
from medswarm.evaluation.experiments import ComparisonResult, SolverResult
from medswarm.evaluation.operating_points import ScreeningResult, evaluate_screening, match_classes
from medswarm.evaluation.subgroups import SubgroupResult, evaluate_subgroup, split_into_subgroups
from medswarm.evaluation.task_results import (
    MAJORITY_BASELINE,
    ClassificationResult,
    ClassifierOutputs,
    SegmentationResult,
    SegmenterOutputs,
    evaluate_classifiers,
    evaluate_segmenters,
)
from medswarm.utils.hashing import derive_seed

# Timings are omitted, so that metrics.json is reproducible.
_EXPERIMENT_KEYS = ("optimizer", "schedule", "lr", "diverged", "validation", "test", "gradient_evaluations")


@dataclass(frozen=True)
class EvaluationSummary:
    segmentation: SegmentationResult | None
    classification: ClassificationResult | None
    screenings: dict[str, ScreeningResult]  # those of `report.screens` that apply to the classes
    subgroups: dict[str, dict[str, SubgroupResult]]  # by column and value
    missing_columns: list[str]  # those of `report.by` that no sample has
    available_columns: list[str]
    folds: CrossValidationResult | None = None
    comparison: ComparisonResult | None = None
    solvers: dict[str, SolverResult] = field(default_factory=dict)

    def to_json(self, is_synthetic: bool) -> dict[str, Any]:
        """Serialize as metrics.json."""
        sections = {
            "segmentation": self.segmentation and self.segmentation.to_json(),
            "classification": self.classification and self.classification.to_json(),
            "screens": {
                name: {
                    "classes": ", ".join(result.positive_classes),
                    **result.model.to_json(),
                    MAJORITY_BASELINE: result.baseline.to_json(),
                }
                for name, result in self.screenings.items()
            },
            "subgroups": {
                column: {value: result.to_json() for value, result in results.items()}
                for column, results in self.subgroups.items()
            },
            "folds": self.folds and _serialize_folds(self.folds),
            "comparison": self.comparison and _serialize_comparison(self.comparison),
            "convex": {
                name: {"gradients_to_target": result.gradients_to_target, "distance": result.final_distance}
                for name, result in self.solvers.items()
            },
        }
        return {"synthetic": is_synthetic} | {key: content for key, content in sections.items() if content}


def evaluate_test_set(
    samples: list[Sample],
    segmenters: SegmenterOutputs | None,
    classifiers: ClassifierOutputs | None,
    params: ReportParams,
    study_seed: int,
) -> EvaluationSummary:
    """Score the model outputs on `samples`, with the screenings and subgroups that `params` requests."""
    seed = derive_seed(study_seed, "bootstrap")
    segmentation = evaluate_segmenters(samples, segmenters, seed) if segmenters else None
    classification, screenings = None, {}
    if classifiers:
        classification = evaluate_classifiers(samples, classifiers, seed, params.grades)
        test = classification.predictions
        for name, requested in params.screens.items():
            is_positive = match_classes(test.class_names, requested)
            if is_positive.any() and not is_positive.all():
                screenings[name] = evaluate_screening(
                    is_positive,
                    test,
                    classifiers.validation,
                    classifiers.majority_class,
                    params.specificity,
                    seed,
                )
    columns = sorted({column for sample in samples for column in sample.metadata})
    subgroups, missing_columns = {}, []
    for query in params.by:
        if matches := [name for name in columns if split_words(name.lower()) == split_words(query.lower())]:
            subgroups[matches[0]] = {
                value: evaluate_subgroup(members, segmenters, classifiers, seed)
                for value, members in split_into_subgroups(samples, matches[0]).items()
            }
        else:
            missing_columns.append(query)
    return EvaluationSummary(segmentation, classification, screenings, subgroups, missing_columns, columns)


def _serialize_folds(result: CrossValidationResult) -> dict[str, Any]:
    content: dict[str, Any] = {"count": len(result.folds)}
    for task, pooled in result.pooled.items():
        by_fold = {
            str(number): {name: fold.metrics[task][name].value for name in FOLD_METRICS[task]}
            for number, fold in enumerate(result.folds, 1)
        }
        content[task] = pooled.to_json() | {"by_fold": by_fold}
    return content


def _serialize_comparison(result: ComparisonResult) -> dict[str, Any]:
    return {
        model: {
            "leader": ranking["leader"],
            "winner": ranking["winner"],
            "cells": {
                name: {key: row[key] for key in _EXPERIMENT_KEYS} for name, row in ranking["cells"].items()
            },
        }
        for model, ranking in result.to_json()["models"].items()
    }
