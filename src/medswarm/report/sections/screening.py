"""The section on screening tasks, such as melanoma against the rest."""

from medswarm.config.report import ReportParams
from medswarm.evaluation.operating_points import OperatingPoint, ScreeningResult, match_classes
from medswarm.report.figures import create_unit_axes
from medswarm.report.plot_style import Plot, add_legend, get_line_style, get_marker_style, shorten_label
from medswarm.report.section import Section
from medswarm.report.tables import Cell, Table
from medswarm.report.text import format_estimate, get_metric_title
from medswarm.utils.text import format_list

METRICS = ("auc", "sensitivity", "specificity", "precision")


def build_section(
    results: dict[str, ScreeningResult], class_names: list[str], params: ReportParams
) -> Section:
    """Build from `results`, and explain each of `params.screens` that does not apply to `class_names`."""
    specificity = f"{params.specificity * 100:g}%"
    section = Section("screening", "Screening", context={"specificity": specificity})
    for name, requested in params.screens.items():
        if name in results:
            section.findings.append(_describe_result(name, results[name].model, specificity))
        elif match_classes(class_names, requested).any():
            section.findings.append(f"The screen for {name} does not apply: it includes every class.")
        else:
            section.findings.append(
                f"The screen for {name} does not apply: no class is called {format_list(requested, 'or')}. "
                f"The classes are {format_list(class_names)}."
            )
    if results:
        section.elements = [_create_table(results), _plot_roc_curves(results)]
        section.methods = f"Each screen ({format_list(results)}) summed its classes' probabilities."
        if any(result.model.threshold is not None for result in results.values()):
            section.methods += f" The threshold was fixed on validation for a specificity of {specificity}."
    return section


def _describe_result(name: str, point: OperatingPoint, specificity: str) -> str:
    metrics = point.metrics
    if metrics["auc"].value is None:
        return f"The screen for {name} has no AUC: the test images lack positives or negatives."
    opening = f"Screening for {name} has an AUC of {format_estimate(metrics['auc'])}."
    if point.threshold is None:
        return f"{opening} No threshold could be fixed on validation."
    return (
        f"{opening} At the threshold for {specificity} specificity on validation, it detects "
        f"{metrics['sensitivity'].value:.1%} of the {point.positive_count:,} positive test images, "
        f"with a specificity of {metrics['specificity'].value:.1%}."
    )


def _create_table(results: dict[str, ScreeningResult]) -> Table:
    rows: list[list[Cell]] = []
    for name, result in results.items():
        model, classes = result.model, ", ".join(result.positive_classes)
        rows.append(
            [name, classes, model.positive_count, model.threshold, *(model.metrics[key] for key in METRICS)]
        )
        rows.append(
            [f"{name}, baseline", "", "", "", *(result.baseline.metrics[key].value for key in METRICS)]
        )
    caption = "Screens on the test images, with 95% intervals, and the majority-class baseline."
    header = ["Screen", "Positive classes", "Positives", "Threshold", *map(get_metric_title, METRICS)]
    return Table("screens", caption, header, rows, {"Threshold": ".3g"})


def _plot_roc_curves(results: dict[str, ScreeningResult]) -> Plot:
    axes = create_unit_axes("False positive rate", "Sensitivity")
    for index, (name, result) in enumerate(results.items()):
        if curve := result.curve:
            axes.plot(
                [0, *curve.fpr], [0, *curve.sensitivity], label=shorten_label(name), **get_line_style(index)
            )
            sensitivity, specificity = (
                result.model.metrics[key].value for key in ("sensitivity", "specificity")
            )
            if sensitivity is not None and specificity is not None:
                axes.plot(1 - specificity, sensitivity, markersize=8, **get_marker_style(index))
    caption = "ROC curves of the screens. A marker is the threshold fixed on validation."
    return Plot("screens_roc", caption, add_legend(axes))
