"""The classification section: all classifiers compared, and the selected one per class."""

from medswarm.evaluation.grades import get_grades
from medswarm.evaluation.results import TaskMetrics
from medswarm.evaluation.task_results import MAJORITY_BASELINE, ClassificationResult
from medswarm.models.specs import MIN_COHORT_SIZE
from medswarm.report import figures
from medswarm.report.plot_style import COLORS, Plot
from medswarm.report.section import Headline, ReportElement, Section
from medswarm.report.tables import Cell, Table
from medswarm.report.text import (
    TEN_METRICS,
    JsonObject,
    describe_difference,
    format_estimate,
    format_number,
    get_metric_title,
    get_model_name,
    get_model_title,
    interpret_difference,
)
from medswarm.utils.text import capitalize_first, format_count, format_list

SUMMARY_METRICS = ("balanced_accuracy", "accuracy", "auc", "f1", "quadratic_kappa", "calibration_error")


def build_section(
    result: ClassificationResult,
    cards: dict[str, JsonObject],
    milliseconds: dict[str, float],
    class_order: list[str] | None = None,
) -> Section:
    """Build from `result`, each classifier's card and time per image, and `report.grades`."""
    model_name, metrics = get_model_name(result.selected_model), result.selected
    elements: list[ReportElement] = [
        _create_model_table(result, cards, milliseconds),
        _create_class_table(result),
    ]
    section = Section(
        "classification", "Classification", elements=elements, context={"model_name": model_name}
    )
    if exclusion := describe_exclusion(result.selected_model, cards):
        section.findings.append(exclusion)
    if not metrics.image_count:
        section.findings += ["No test image has a label, so the scores are undefined."]
        return section
    baseline = format_number(result.models[MAJORITY_BASELINE]["balanced_accuracy"].value)
    description = (
        f"{capitalize_first(model_name)}, on {format_count(metrics.image_count, 'image')}. "
        f"The majority-class baseline scores {baseline}."
    )
    section.headlines = [Headline("Balanced accuracy", metrics["balanced_accuracy"], description)]
    section.findings = _list_findings(result) + section.findings
    is_numbered = len(metrics.by_class) > 2 and all(map(str.isdecimal, metrics.by_class))
    if is_numbered and class_order is None and "quadratic_kappa" not in metrics.overall:
        section.findings.append(
            "The numbered classes are treated as unordered. For kappa, set report.grades."
        )
    elements += _create_class_plots(result)
    if others := [name for name in cards if name != result.selected_model]:
        elements += _create_difference_elements(result, others)
    if unknown := [name for name in metrics.by_class if name not in cards[result.selected_model]["classes"]]:
        section.warnings.append(
            f"The model was not trained on {format_list(unknown)}. Those images count as errors."
        )
    if ungraded := [name for name in metrics.by_class if class_order and not get_grades([name], class_order)]:
        section.warnings.append(
            f"report.grades lacks {format_list(ungraded)}, so there is no kappa. List every class."
        )
    return section


def describe_exclusion(selected_model: str, cards: dict[str, JsonObject]) -> str:
    """Say why classifiers with a higher validation score than `selected_model` were not selected, if any."""
    excluded = [
        get_model_name(name)
        for name, card in cards.items()
        if card["validation"] > cards[selected_model]["validation"]
        and (card["cohort_size"] or MIN_COHORT_SIZE) < MIN_COHORT_SIZE
    ]
    if not excluded:
        return ""
    return (
        f"{capitalize_first(get_model_name(selected_model))} was selected although {format_list(excluded)} "
        f"scored higher on validation: with fewer than {MIN_COHORT_SIZE} training patients per class "
        "prototype, a baseline head could reveal one patient's features, so none is selected."
    )


def _get_present_classes(metrics: TaskMetrics) -> dict[str, TaskMetrics]:
    return {name: row for name, row in metrics.by_class.items() if row.image_count}


def _list_findings(result: ClassificationResult) -> list[str]:
    model, metrics, baseline = result.selected_model, result.selected, result.models[MAJORITY_BASELINE]
    findings = [
        f"{capitalize_first(get_model_name(model))} has an accuracy of {metrics['accuracy'].value:.1%} and a "
        f"balanced accuracy of {metrics['balanced_accuracy'].value:.1%}. The majority-class baseline scores "
        f"{baseline['accuracy'].value:.1%} and {baseline['balanced_accuracy'].value:.1%}."
    ]
    if interpret_difference(result.get_difference(model, MAJORITY_BASELINE)) != "better":
        findings.append(describe_difference(result, model, MAJORITY_BASELINE, "balanced accuracy"))
    if kappa := metrics.overall.get("quadratic_kappa"):
        findings.append(
            f"With the classes as ordered grades, its quadratic kappa is {format_estimate(kappa)}."
        )
    classes, class_names = _get_present_classes(metrics), list(metrics.by_class)
    worst_class = min(classes, key=lambda name: classes[name]["sensitivity"].value or 0)
    errors = dict(zip(class_names, metrics.confusion[class_names.index(worst_class)], strict=True))
    correct_count, image_count = errors.pop(worst_class), classes[worst_class].image_count
    if any(errors.values()):
        findings.append(
            f"Sensitivity is lowest for {worst_class}: {correct_count:,} of {image_count:,} "
            f"are correct, and the most frequent error is {max(errors, key=errors.__getitem__)}."
        )
    return findings


def _create_model_table(
    result: ClassificationResult, cards: dict[str, JsonObject], milliseconds: dict[str, float]
) -> Table:
    columns = [metric for metric in SUMMARY_METRICS if metric in result.selected.overall]
    timing_columns = ["Milliseconds per image"] if milliseconds else []
    rows: list[list[Cell]] = [
        [
            get_model_title(name, result.selected_model),
            cards[name]["validation"] if name in cards else "",
            *(metrics[metric] for metric in columns),
            *(milliseconds.get(name, "") for _ in timing_columns),
        ]
        for name, metrics in result.models.items()
    ]
    caption = (
        f"Classification of {format_count(result.selected.image_count, 'test image')}, with 95% intervals."
    )
    header = ["Classifier", "Validation balanced accuracy", *map(get_metric_title, columns), *timing_columns]
    return Table("classification_scores", caption, header, rows, dict.fromkeys(timing_columns, ".1f"))


def _create_class_table(result: ClassificationResult) -> Table:
    columns = (*TEN_METRICS, "auc")
    totals = [
        ("Overall", result.selected),
        (get_model_title(MAJORITY_BASELINE), result.models[MAJORITY_BASELINE]),
    ]
    rows: list[list[Cell]] = [
        [name, metrics.image_count, *(metrics[metric].value for metric in columns)]
        for name, metrics in [*result.selected.by_class.items(), *totals]
    ]
    caption = (
        f"{capitalize_first(get_model_name(result.selected_model))}: each class against the rest. Overall is "
        "their macro average, except for accuracy and MCC, which come from the full confusion matrix."
    )
    return Table(
        "classification_by_class", caption, ["Class", "Images", *map(get_metric_title, columns)], rows
    )


def _create_class_plots(result: ClassificationResult) -> list[ReportElement]:
    metrics, class_names = result.selected, result.predictions.class_names
    sensitivities = {name: row["sensitivity"] for name, row in _get_present_classes(metrics).items()}
    plots = {
        "confusion": (
            "Test images by true and predicted class, shaded by their fraction of the row.",
            figures.plot_confusion_matrix(metrics.confusion, class_names),
        ),
        "sensitivity": (
            "The sensitivity for each class, with 95% intervals. The dashed line is their mean.",
            figures.plot_intervals(sensitivities, "Sensitivity", metrics["balanced_accuracy"].value),
        ),
        "reliability": (
            "Reliability: the dashed line is perfect calibration. Larger markers contain more images.",
            figures.plot_reliability(result.reliability),
        ),
    }
    if result.curves:
        by_auc = sorted(result.curves, key=lambda name: metrics.by_class[name]["auc"].value or 0)
        roc, precision_recall = figures.plot_class_curves(result.curves, by_auc[: len(COLORS)])
        note = " Those with the lowest AUC are named; the others are gray." if by_auc[len(COLORS) :] else ""
        plots["roc"] = f"ROC curves of each class against the rest.{note}", roc
        plots["precision_recall"] = f"Precision against recall for each class.{note}", precision_recall
    header = ["True class", *(f"Predicted {name}" for name in class_names)]
    rows: list[list[Cell]] = [[name, *row] for name, row in zip(class_names, metrics.confusion, strict=True)]
    return [
        *(Plot(f"classification_{name}", *plot) for name, plot in plots.items()),
        Table("classification_counts", "The confusion matrix as a table.", header, rows, collapsed=True),
    ]


def _create_difference_elements(result: ClassificationResult, others: list[str]) -> list[ReportElement]:
    differences = {
        get_model_title(name): result.get_difference(name, result.selected_model) for name in others
    }
    caption = (
        f"Balanced accuracy minus that of {get_model_name(result.selected_model)}, with paired 95% intervals."
    )
    rows: list[list[Cell]] = [
        [name, value, interpret_difference(value)] for name, value in differences.items()
    ]
    axes = figures.plot_intervals(differences, "Difference in balanced accuracy", 0)
    return [
        Table(
            "classification_gaps",
            caption,
            ["Classifier", "Difference", "Result"],
            rows,
            {"Difference": "+.3f"},
        ),
        Plot("classification_differences", caption, axes),
    ]
