"""`medswarm evaluate`: scores a saved model on all of another data set."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

from medswarm.commands.label_mapping import inherit_label_params
from medswarm.commands.mask_mapping import inherit_mask_param
from medswarm.commands.predict import load_for_command, write_prediction_files
from medswarm.config.data import DataParams
from medswarm.config.params import Params
from medswarm.data.audit.inspection import audit_dataset
from medswarm.data.audit.training_overlap import find_training_images
from medswarm.data.io.file_source import FileSource, open_dataset
from medswarm.data.io.sample_masks import read_target_mask
from medswarm.data.sample import Finding, Sample
from medswarm.errors import UserError
from medswarm.evaluation.results import LabelPrediction, MaskScores
from medswarm.evaluation.summary import EvaluationSummary, evaluate_test_set
from medswarm.evaluation.task_results import ClassifierOutputs, SegmenterOutputs
from medswarm.inference.predictor import Prediction, Predictor
from medswarm.inference.serialization import find_model_directory, read_card
from medswarm.report.external_evaluation import render_evaluation_report
from medswarm.report.sections.audit import summarize_warnings
from medswarm.report.text import JsonObject, format_number
from medswarm.tasks.registry import create_task_from_card
from medswarm.utils.io import create_output_directory, write_csv, write_json, write_text
from medswarm.utils.text import format_count, format_truncated_list, normalize_label

COLUMNS = ("id", "label", "group", "left_out", "image", "mask")


def evaluate_model(model_path: Path, data_path: Path, output_directory: Path, params: Params) -> str:
    """Write the predictions, metrics and report to `output_directory`, and return a message to print."""
    model_directory = find_model_directory(model_path)
    with (
        open_dataset(data_path, params.data, read_card(model_directory).input_labels) as files,
        create_output_directory(output_directory) as directory,
    ):
        predictor = load_for_command(model_directory)
        card = predictor.card.model_dump(mode="json")
        class_names = card["classifier"]["classes"] if card["classifier"] else []
        stored = card["provenance"].get("data", {})
        # The suffix separates masks from images, and the label table may name the masks.
        data, suffix_notes = inherit_mask_param("mask_suffix", files, params.data, stored)
        data, label_notes = inherit_label_params(files, data, stored, class_names)
        data, foreground_notes = inherit_mask_param("foreground", files, data, stored)
        inspection = audit_dataset(files, data, params.split)
        inspection.raise_errors()
        all_samples = _match_label_spelling(inspection.samples, class_names)
        included = [sample for sample in all_samples if not sample.left_out]
        samples, target_notes = _select_targets(included, card, data_path)
        notes = suffix_notes + label_notes + foreground_notes + target_notes
        notes += _list_audit_notes(inspection.findings)
        overlap = find_training_images(model_directory, files, samples, predictor.card.intensity_scaling)
        predictions, mask_scores = _predict_samples(directory, predictor, files, samples, data)
        is_synthetic = bool(card["provenance"].get("synthetic"))

        def write_report(name: str, subset: list[Sample], notes: list[str]) -> EvaluationSummary:
            summary = score_samples(card, subset, predictions, mask_scores, params)
            page = render_evaluation_report(card, subset, summary, params.report, notes, inspection.findings)
            write_text(directory / name, page)
            return summary

        overlap_note, held_out_metrics = _describe_overlap(overlap, samples), None
        if overlap and (held_out := [sample for sample in samples if sample.image not in overlap]):
            warning = "These results exclude the images that the model was trained or validated on."
            summary = write_report("report-unseen.html", held_out, [warning, *notes])
            overlap_note += f" Without them: {_format_main_metrics(summary)} (report-unseen.html)."
            held_out_metrics = summary.to_json(is_synthetic)
        summary = write_report("report.html", samples, notes if overlap == set() else [overlap_note, *notes])
        extras = {"images_in_training": None if overlap is None else len(overlap), "unseen": held_out_metrics}
        write_json(directory / "metrics.json", summary.to_json(is_synthetic) | extras)
        _write_sample_table(directory / "samples.csv", all_samples, overlap, mask_scores)
    result = f"On {format_count(samples, 'image')}: {_format_main_metrics(summary)}."
    return "\n".join([*notes, result, overlap_note, f"The report is {output_directory / 'report.html'}."])


def score_samples(
    card: JsonObject,
    samples: list[Sample],
    predictions: dict[str, LabelPrediction],
    mask_scores: MaskScores,
    params: Params,
) -> EvaluationSummary:
    """Score the outputs of the model `card` for each task of which `samples` have targets."""
    segmenters = classifiers = None
    if any(sample.mask for sample in samples):
        task, name = create_task_from_card(card["segmenter"]), card["segmenter"]["name"]
        segmenters = SegmenterOutputs(task, name, {name: mask_scores})
    if any(sample.label is not None for sample in samples):
        classifier = card["classifier"]
        priors = dict(zip(classifier["classes"], classifier["calibration"]["natural_shares"], strict=True))
        task, name = create_task_from_card(classifier), classifier["name"]
        classifiers = ClassifierOutputs(
            task, name, {name: predictions}, priors, provenance=card["provenance"]
        )
    return evaluate_test_set(samples, segmenters, classifiers, params.report, params.seed)


def _list_audit_notes(findings: list[Finding]) -> list[str]:
    others = [finding for finding in findings if finding.kind != "no_groups"]
    no_groups = "There are no patient or lesion ids. If images share patients, the intervals are too narrow."
    notes = [f"{warning} `medswarm inspect` gives the details." for warning in summarize_warnings(others)]
    return [no_groups, *notes] if len(others) < len(findings) else notes


def _match_label_spelling(samples: list[Sample], class_names: list[str]) -> list[Sample]:
    spellings = {normalize_label(name): name for name in class_names}
    return [
        sample
        if sample.label is None or sample.label in class_names
        else replace(sample, label=spellings.get(normalize_label(sample.label), sample.label))
        for sample in samples
    ]


def _select_targets(
    samples: list[Sample], card: JsonObject, data_path: Path
) -> tuple[list[Sample], list[str]]:
    """Drop the labels and masks that the model cannot be scored on, and describe mismatched classes."""
    class_names = card["classifier"]["classes"] if card["classifier"] else []
    labels = {sample.label for sample in samples if sample.label is not None} if class_names else set()
    has_known_labels, notes = not labels.isdisjoint(class_names), []
    if unknown := sorted(labels.difference(class_names)):
        effect = "Their images count as errors" if has_known_labels else "So labels are not scored"
        notes.append(
            f"The model's classes are {format_truncated_list(class_names, 20)}, and not "
            f"{format_truncated_list(unknown, 10)}. {effect}. "
            "Map them with --set 'data.rename_labels={OLD: NEW}', or exclude them with data.leave_out."
        )
    if has_known_labels and (absent := [name for name in class_names if name not in labels]):
        notes.append(f"No image is labeled {format_truncated_list(absent, 10)}, so macro averages omit them.")
    samples = [
        replace(
            sample, label=sample.label if has_known_labels else None, mask=card["segmenter"] and sample.mask
        )
        for sample in samples
    ]
    if not any(sample.mask or sample.label is not None for sample in samples):
        required = ["masks (--masks)"] * bool(card["segmenter"]) + ["labels (--labels)"] * bool(class_names)
        cause = f"{data_path} has nothing to score this model on. It needs {' or '.join(required)}."
        raise UserError(" ".join([cause, *notes]))
    return samples, notes


def _predict_samples(
    directory: Path, predictor: Predictor, files: FileSource, samples: list[Sample], data: DataParams
) -> tuple[dict[str, LabelPrediction], MaskScores]:
    """Write the predictions to `directory`, and return the labels and the mask scores by image."""
    by_image, mask_scores = {sample.image: sample for sample in samples}, {}

    def score_prediction(image: str, prediction: Prediction) -> None:
        if (sample := by_image[image]).mask and prediction.mask is not None:
            task = predictor.inference_models["segmenter"].task
            mask_scores[image] = task.score_prediction(read_target_mask(files, sample, data), prediction.mask)

    readers = {image: partial(files.read_bytes, image) for image in by_image}
    rows = write_prediction_files(directory, predictor, readers, observe=score_prediction)
    for image, row in rows.items():
        if "error" in row:  # the audit has just read it
            raise UserError(f"{image}: {row['error']}")
    return cast(dict[str, LabelPrediction], rows), mask_scores


def _describe_overlap(overlap: set[str] | None, samples: list[Sample]) -> str:
    if overlap is None:
        return "This model has no hashes of its training images, so overlap with this set cannot be checked."
    if not overlap:
        return "None of these images was used to train or validate the model."
    return (
        f"The model's training and validation sets contained {len(overlap):,} of these "
        f"{format_count(samples, 'image')}, which inflates the scores. samples.csv marks them."
    )


def _format_main_metrics(summary: EvaluationSummary) -> str:
    tasks = (summary.segmentation, ["jaccard"]), (summary.classification, ["accuracy", "balanced_accuracy"])
    values = {name: result.selected[name].value for result, names in tasks if result for name in names}
    texts = [f"{name.replace('_', ' ')} {format_number(value)}" for name, value in values.items()]
    return ", ".join(texts) or "nothing to score"


def _write_sample_table(
    path: Path, samples: list[Sample], overlap: set[str] | None, scores: MaskScores
) -> None:
    rows = (
        [
            *(getattr(sample, column) for column in COLUMNS),
            None if overlap is None or sample.left_out else int(sample.image in overlap),
            scores.get(sample.image, {}).get("jaccard"),
        ]
        for sample in samples
    )
    write_csv(path, [*COLUMNS, "in_training", "jaccard"], rows)
