"""Writes report.html, metrics.json, and a file for each figure and table."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from medswarm.config.params import Params
from medswarm.data.sample import Sample, read_samples
from medswarm.evaluation.cross_validation import CrossValidationResult
from medswarm.evaluation.experiments import ComparisonResult, SolverResult
from medswarm.evaluation.summary import EvaluationSummary, evaluate_test_set
from medswarm.evaluation.task_results import (
    ClassificationResult,
    ClassifierOutputs,
    SegmentationResult,
    SegmenterOutputs,
)
from medswarm.models.specs import create_unet_candidate
from medswarm.report.image_panels import ImageFigure
from medswarm.report.page import PageRenderer
from medswarm.report.publishing import publish_files
from medswarm.report.section import Section
from medswarm.report.sections import (
    audit,
    classification,
    classifier_training,
    comparison,
    convex,
    cross_validation,
    preprocessing,
    provenance,
    screening,
    search,
    segmentation,
    subgroups,
)
from medswarm.report.text import JsonObject
from medswarm.stages.report_overlays import draw_overlays
from medswarm.tasks.registry import create_task_from_card
from medswarm.utils.io import read_json, write_json, write_text

logger = logging.getLogger(__name__)


def write_report(
    params: Params,
    data_directory: Path,
    report_inputs: list[Path],
    samples: Path,
    card: Path,
    page: Path,
    figures: Path,
    metrics: list[Path],
) -> None:
    """Score the test predictions of the study that contains `page`, and render its results.

    Snakemake deletes the directory `figures` before each run, so users get copies in results/figures.
    """
    study = _StudyReader(
        params, data_directory, page.parent, report_inputs, read_json(card), read_samples(samples, "test")
    )
    sections = list(study.iter_sections())
    sections.append(provenance.build_section(sections, study.card["provenance"], params))
    is_synthetic = study.card["provenance"]["synthetic"]
    for directory in (figures, page.parent / "figures"):  # dvc.yaml lists the latter, even if it is empty
        directory.mkdir(parents=True, exist_ok=True)
    renderer = PageRenderer(is_synthetic, params.report.images, figures.parent)
    write_text(page, renderer.render_page("Study report", sections))
    if not params.report.images:  # release 0.3.0 kept no manifest, so its patient images are removed by name
        for element in (element for section in sections for element in section.elements):
            if isinstance(element, ImageFigure):
                (page.parent / f"figures/{element.name}.svg").unlink(missing_ok=True)
    publish_files(figures.parent, page.parent)
    for path in metrics:
        write_json(path, study.summary.to_json(is_synthetic))
    for warning in (warning for section in sections for warning in section.warnings):
        logger.warning("%s", warning)


def _get_crop_shape(card: JsonObject, history: JsonObject) -> tuple[int, int] | None:
    """Return the (height, width) of the training crop. A backbone with a fixed input size gets none."""
    if (fraction := history["settings"]["window"]) == 1:
        return None
    from medswarm.models.cnn import get_random_crop_shape  # imports timm, which takes seconds

    return get_random_crop_shape(card["network"]["backbone"], tuple(card["shape"]), fraction)


@dataclass
class _StudyReader:
    params: Params
    data_directory: Path
    results_directory: Path
    report_inputs: list[Path]
    card: JsonObject
    test_samples: list[Sample]

    def read_result(self, name: str) -> Any:
        return read_json(self.results_directory / name)

    def read_optional(self, name: str) -> Any:
        """Read `name` only if it is an input of the rule, since earlier params may have left a stale file."""
        return self.read_result(name) if self.results_directory / name in self.report_inputs else None

    def read_image(self, name: str) -> Image.Image:
        with Image.open(self.results_directory / name) as image:
            return image.convert("RGB")

    @cached_property
    def segmenter_stems(self) -> dict[str, str]:
        """The file name stem of each trained segmenter, by model name."""
        return {
            self.read_result(f"segment/{stem}/card.json")["segmenter"]["name"]: stem
            for stem in ("unet", "searched")
        }

    @cached_property
    def segmenter_outputs(self) -> SegmenterOutputs:
        stems = self.segmenter_stems | {"otsu": "otsu"}
        scores = {name: self.read_result(f"evaluation/{stem}.json") for name, stem in stems.items()}
        return SegmenterOutputs(create_task_from_card(card := self.card["segmenter"]), card["name"], scores)

    @cached_property
    def classifier_outputs(self) -> ClassifierOutputs:
        selected_model, class_names = self.card["classifier"]["name"], self.card["classifier"]["classes"]
        predictions = self.read_result("evaluation/classifiers.json")
        balance = self.read_result("augment/classify.json")["balance"]
        validation = self.read_result(f"classify/{selected_model}/validation.json")
        return ClassifierOutputs(
            create_task_from_card(self.card["classifier"]),
            selected_model,
            {name: predictions[name] for name in ("cnn", "tree", *predictions)},  # fixes the pairs' order
            {name: balance[name]["images"] for name in class_names},
            (np.array(validation["truth"]), np.array(validation["probabilities"]))
            if validation["truth"]
            else None,
            self.card["provenance"],
        )

    @cached_property
    def summary(self) -> EvaluationSummary:
        segmenters = self.card["segmenter"] and self.segmenter_outputs
        classifiers = self.card["classifier"] and self.classifier_outputs
        folds = self.read_optional("folds/summary.json")
        experiments = self.read_optional("compare/verdict.json")
        traces = benchmark["solvers"] if (benchmark := self.read_optional("compare/convex.json")) else {}
        return replace(
            evaluate_test_set(
                self.test_samples, segmenters, classifiers, self.params.report, self.params.seed
            ),
            folds=folds and CrossValidationResult.from_json(folds),
            comparison=experiments and ComparisonResult.from_json(experiments),
            solvers={name: SolverResult.from_trace(trace) for name, trace in traces.items()},
        )

    def iter_sections(self) -> Iterator[Section]:
        params, summary = self.params, self.summary
        yield audit.build_section(
            self.read_result("audit/summary.json"), params.split.keep_leaks, params.report.images
        )
        yield self.build_preprocessing_section()
        if summary.segmentation:
            yield from self.iter_segmentation_sections(summary.segmentation)
        if summary.classification:
            yield from self.iter_classification_sections(summary.classification)
        if params.report.by:
            yield subgroups.build_section(summary)
        if summary.folds:
            yield cross_validation.build_section(summary.folds)
        if summary.comparison:
            yield comparison.build_section(summary.comparison, params.compare)
        benchmark, booth = self.read_optional("compare/convex.json"), self.read_optional("compare/booth.json")
        if benchmark or booth:
            yield convex.build_section(benchmark, summary.solvers, booth)

    def build_preprocessing_section(self) -> Section:
        plans = {task: self.read_optional(f"augment/{task}.json") for task in preprocessing.TASK_TITLES}
        policies = {task: plan["policy"] for task, plan in plans.items() if plan}
        previews = {task: self.read_image(f"augment/{task}.png") for task in policies}
        step_names = self.read_result("preprocess/summary.json")["rows"]
        step_grid = self.read_image("preprocess/steps.png")
        return preprocessing.build_section(self.card, step_names, step_grid, policies, previews)

    def iter_segmentation_sections(self, result: SegmentationResult) -> Iterator[Section]:
        read, params, stems = self.read_result, self.params, self.segmenter_stems
        searches = {name: read(f"search/trials/{name}.json") for name in params.search.searchers}
        finalists, winner = read("search/finalists.json"), read("search/winner.json")
        yield search.build_section(searches, finalists, winner, self.card["frame"])
        cards = {name: read(f"segment/{stem}/card.json")["segmenter"] for name, stem in stems.items()}
        histories = {name: read(f"segment/{stem}/training.json") for name, stem in stems.items()}
        candidates = {"searched": winner, "unet": create_unet_candidate(params.segment.unet).model_dump()}
        for name, stem in stems.items():
            histories[name]["settings"] |= {key: candidates[stem][key] for key in ("loss", "pretrained")}
        archive = self.results_directory / f"evaluation/{stems[result.selected_model]}.zip"
        scores = self.segmenter_outputs.scores[result.selected_model]
        overlays = draw_overlays(self.data_directory, params.data, self.test_samples, scores, archive)
        section = segmentation.build_section(result, cards)
        segmentation.add_training_details(section, result.selected_model, cards, histories, overlays)
        yield section

    def iter_classification_sections(self, result: ClassificationResult) -> Iterator[Section]:
        read, params = self.read_result, self.params.report
        cards = {
            name: read(f"classify/{name}/card.json")["classifier"]
            for name in self.classifier_outputs.predictions
        }
        yield classification.build_section(result, cards, read("evaluation/timing.json"), params.grades)
        grad_cams = []
        if cases := read("explain/cases.json"):
            grad_cams.append(
                classifier_training.create_grad_cam_figure(cases, self.read_image("explain/cases.png"))
            )
        histories, balance = read("classify/cnn/training.json"), read("augment/classify.json")["balance"]
        for history in histories.values():
            history["settings"] |= {
                "loss": "cross_entropy",
                "random_crop_shape": _get_crop_shape(cards["cnn"], history),
            }
        nodes, costs = read("classify/tree/training.json"), read("classify/tree/sharing.json")
        yield classifier_training.build_section(result, cards, histories, nodes, balance, costs, grad_cams)
        if params.screens:
            yield screening.build_section(self.summary.screenings, result.predictions.class_names, params)
