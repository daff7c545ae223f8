"""The cross-validation section."""

import numpy as np

from medswarm.evaluation.cross_validation import FOLD_METRICS, CrossValidationResult
from medswarm.evaluation.results import Estimate, TaskMetrics
from medswarm.report.plot_style import BASELINE_STYLE, COLORS, GRAY, Plot, add_legend, create_axes
from medswarm.report.section import Headline, Section
from medswarm.report.tables import Cell, Table
from medswarm.report.text import format_estimate, format_number, get_metric_title


def build_section(result: CrossValidationResult) -> Section:
    fold_count = len(result.folds)
    section = Section(
        "cross_validation",
        "Cross-validation",
        methods=f"The entire procedure was also cross-validated in {fold_count} stratified folds that kept "
        "groups together. Each fold had its own validation split, on which it made every choice. The "
        "out-of-fold predictions were pooled, and intervals came from a bootstrap over groups.",
        context={"fold_count": fold_count},
    )
    for task, pooled in result.pooled.items():
        metric = FOLD_METRICS[task][0]
        title, estimates = get_metric_title(metric), [fold.metrics[task][metric] for fold in result.folds]
        values = [estimate.value for estimate in estimates if estimate.value is not None]
        description = f"{pooled.image_count:,} images in {fold_count} folds"
        section.headlines.append(Headline(f"{title}, cross-validated", pooled[metric], description))
        section.findings.append(
            f"{title} under cross-validation is {format_estimate(pooled[metric])}, over {description}. "
            f"Single folds range from {format_number(min(values))} to {format_number(max(values))}."
        )
        section.elements += [_create_fold_table(result, task), _plot_folds(metric, estimates, pooled[metric])]
    if classification := result.pooled.get("classification"):
        section.elements.append(_create_class_table(classification))
    return section


def _create_fold_table(result: CrossValidationResult, task: str) -> Table:
    columns = FOLD_METRICS[task]

    def get_cells(metrics: TaskMetrics) -> list[Cell]:
        return [metrics.image_count, *(metrics[metric] for metric in columns)]

    rows = [
        [f"Fold {number}", fold.selected_models[task], *get_cells(fold.metrics[task])]
        for number, fold in enumerate(result.folds, 1)
    ]
    rows.append(["Pooled", "", *get_cells(result.pooled[task])])
    rows.append(["SD over folds", "", "", *(result.standard_deviations[task][metric] for metric in columns)])
    header = ["Fold", "Selected model", "Images", *map(get_metric_title, columns)]
    return Table(f"folds-{task}", f"Cross-validated {task}, with 95% intervals.", header, rows)


def _plot_folds(metric: str, estimates: list[Estimate], pooled: Estimate) -> Plot:
    title = get_metric_title(metric)
    axes = create_axes("Fold", title, 2.6)
    for number, estimate in enumerate(estimates, 1):
        axes.plot(number, np.array(estimate.value, dtype=float), "o", color=COLORS[0])
        if estimate.interval:
            axes.plot([number, number], estimate.interval, color=COLORS[0])
    axes.axhline(pooled.value or 0, label="Pooled", **BASELINE_STYLE)
    if pooled.interval:
        axes.axhspan(pooled.interval[0], pooled.interval[1], color=GRAY, alpha=0.15, linewidth=0)
    axes.set(xticks=range(1, len(estimates) + 1), xlim=(0.5, len(estimates) + 0.5))
    return Plot(f"folds-{metric}", f"{title} in each fold and pooled, with 95% intervals.", add_legend(axes))


def _create_class_table(pooled: TaskMetrics) -> Table:
    columns = ("sensitivity", "specificity", "auc")
    rows: list[list[Cell]] = [
        [name, metrics.image_count, *(metrics[metric].value for metric in columns)]
        for name, metrics in pooled.by_class.items()
    ]
    header = ["Class", "Images", *map(get_metric_title, columns)]
    return Table("folds-classes", "Each class against the rest, pooled.", header, rows)
