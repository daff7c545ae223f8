"""Plots of segmentation and classification results."""

import numpy as np
from matplotlib.axes import Axes

from medswarm.evaluation.operating_points import ReliabilityCurve, ThresholdCurve
from medswarm.evaluation.results import Estimate
from medswarm.report.plot_style import (
    BASELINE_STYLE,
    COLORS,
    GRAY,
    WIDTH,
    Style,
    add_legend,
    create_axes,
    get_line_style,
    shorten_label,
)
from medswarm.report.text import JsonObject, get_model_title


def create_unit_axes(x_label: str, y_label: str, height: float = 3.4, diagonal: bool = True) -> Axes:
    """Create axes that span 0 to 1, with a dashed reference line if `diagonal`."""
    axes = create_axes(x_label, y_label, height)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    if diagonal:
        axes.plot([0, 1], [0, 1], **BASELINE_STYLE)
    return axes


def plot_losses(histories: dict[str, JsonObject]) -> Axes:
    axes = create_axes("Step", "Training loss")
    for index, (name, history) in enumerate(histories.items()):
        steps, losses = np.reshape(history["curves"].get("loss", []), (-1, 2)).T
        axes.plot(steps, losses, label=get_model_title(name), **get_line_style(index))
    return add_legend(axes)


def plot_jaccard_distribution(jaccards: dict[str, np.ndarray]) -> Axes:
    """Plot the complementary CDF of each model's `jaccards` [images]."""
    axes = create_unit_axes("Jaccard", "Fraction of images that reach it", 3.2, diagonal=False)
    for index, (name, values) in enumerate(jaccards.items()):
        style = BASELINE_STYLE if name == "otsu" else get_line_style(index)
        axes.ecdf(values, complementary=True, label=get_model_title(name), **style)
    return add_legend(axes)


def draw_heatmap(
    axes: Axes, values: np.ndarray, min_value: float, max_value: float, line_width: float
) -> None:
    """Shade one cell for each of `values` [rows, columns], with the first row at the top."""
    axes.pcolormesh(
        values, cmap="Blues", vmin=min_value, vmax=max_value, edgecolors="white", linewidth=line_width
    )
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)


def plot_confusion_matrix(confusion: list[list[int]], class_names: list[str]) -> Axes:
    labels, counts = list(map(shorten_label, class_names)), np.array(confusion)
    label_length = max(map(len, labels))
    side = max(3.4, 1 + 0.22 * len(labels)) + 0.06 * label_length
    axes = create_axes("Predicted", "True", side, max(WIDTH, side + 0.3))
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    draw_heatmap(axes, fractions, 0, 1, line_width=0.5)
    centers, is_rotated = np.arange(len(labels)) + 0.5, len(labels) * label_length > 42
    alignment = "right" if is_rotated else "center"
    axes.set_xticks(centers, labels, rotation=45 * is_rotated, ha=alignment, rotation_mode="anchor")
    axes.set_yticks(centers, labels)
    is_small = len(labels) <= 10
    for (row, column), count in np.ndenumerate(counts):
        if count or is_small:
            color = "white" if fractions[row, column] > 0.55 else "black" if count else GRAY
            style: Style = {"color": color, "fontsize": 9 if is_small else 7, "in_layout": False}
            axes.text(column + 0.5, row + 0.5, str(count), ha="center", va="center", **style)
    return axes


def plot_class_curves(curves: dict[str, ThresholdCurve], highlighted: list[str]) -> tuple[Axes, Axes]:
    """Plot the ROC and precision-recall `curves`. Only the `highlighted` classes get a color and a label."""
    roc = create_unit_axes("False positive rate", "Sensitivity")
    precision_recall = create_unit_axes("Sensitivity (recall)", "Precision", diagonal=False)
    styles = {
        name: {"label": shorten_label(name), **get_line_style(index)}
        for index, name in enumerate(name for name in curves if name in highlighted)
    }
    for name, curve in curves.items():
        style = styles.get(name, {"color": "#d1d5db", "linewidth": 0.8, "zorder": 1})
        roc.plot([0, *curve.fpr], [0, *curve.sensitivity], **style)
        precision_recall.step([0, *curve.sensitivity], [curve.precision[0], *curve.precision], **style)
    return add_legend(roc, max_columns=4), add_legend(precision_recall, max_columns=4)


def plot_reliability(curve: ReliabilityCurve) -> Axes:
    axes = create_unit_axes("Largest probability", "Accuracy of its class", 3.6)
    axes.plot(curve.confidence, curve.accuracy, linewidth=1)
    sizes = 10 + 200 * curve.image_counts / curve.image_counts.max()
    axes.scatter(curve.confidence, curve.accuracy, sizes, zorder=3, clip_on=False)
    return axes


def plot_intervals(estimates: dict[str, Estimate], x_label: str, reference: float | None) -> Axes:
    """Plot one row for each of `estimates`, and a vertical line at `reference`."""
    axes = create_axes(x_label, height=0.9 + 0.27 * len(estimates))
    for row, estimate in enumerate(estimates.values()):
        if estimate.interval:
            axes.plot(estimate.interval, [row, row], color=COLORS[0])
        axes.plot(np.array(estimate.value, dtype=float), row, "o", color=COLORS[0])
    if reference is not None:
        axes.axvline(reference, **BASELINE_STYLE)
    axes.locator_params(axis="x", nbins=6)
    axes.set_yticks(range(len(estimates)), [shorten_label(name, 30) for name in estimates])
    axes.set_ylim(len(estimates) - 0.5, -0.5)
    return axes


def plot_tree(branches: list[list[str]], branch_names: list[str]) -> Axes:
    """Draw a Tree-CNN with its root on the left and one class of `branches` per row."""
    leaf_count = sum(map(len, branches))
    axes = create_axes(height=0.6 + 0.3 * leaf_count)
    box = {"boxstyle": "round,pad=0.4", "facecolor": "#e3f0f9", "edgecolor": COLORS[0]}
    root_y, first_row = (leaf_count - 1) / 2, 0

    def draw_edge(x: float, start_y: float, end_y: float) -> None:
        bend_x = x + 0.5 + 0.12 * x
        axes.plot([x, bend_x, bend_x, x + 1], [start_y, start_y, end_y, end_y], color=GRAY, linewidth=1)

    for name, class_names in zip(branch_names, branches, strict=True):
        branch_y = first_row + (len(class_names) - 1) / 2
        draw_edge(0, root_y, branch_y)
        for row, class_name in enumerate(class_names, first_row):
            draw_edge(1, branch_y, row)
            axes.text(2.05, row, shorten_label(class_name), va="center")
        if len(class_names) > 1:
            axes.text(1, branch_y, shorten_label(name, 12), ha="center", va="center", bbox=box, fontsize=9)
        first_row += len(class_names)
    axes.text(0, root_y, "root", ha="center", va="center", bbox=box, fontsize=9)
    axes.set(xlim=(-0.3, 3.6), ylim=(leaf_count - 0.5, -0.5))
    axes.set_axis_off()
    return axes
