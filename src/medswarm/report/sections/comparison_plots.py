"""The comparison's plots for one model. Color identifies the optimizer, and dash the schedule."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from medswarm.evaluation.experiments import ExperimentResult, ModelRanking
from medswarm.report.figures import draw_heatmap
from medswarm.report.plot_style import (
    BASELINE_STYLE,
    COLORS,
    Plot,
    Style,
    add_legend,
    create_axes,
    get_line_style,
    get_marker_style,
)

Experiments = dict[str, ExperimentResult]
SCORE_LABEL = "Validation balanced accuracy"


def iter_plots(name: str, model: str, ranking: ModelRanking, chance_level: float) -> Iterator[Plot]:
    """Yield the plots of `ranking`, with file names that start with `name`."""
    experiments = ranking.experiments
    schedules = sorted({row.schedule for row in experiments.values()})
    if len(experiments) > 1:
        caption = f"Mean validation balanced accuracy on {model}."
        yield Plot(f"{name}-map", caption, _plot_heatmap(experiments, schedules))

    plotted, scope = experiments, model
    if len(experiments) > len(COLORS):
        best_labels = {row.optimizer: label for label, row in reversed(experiments.items())}.values()
        plotted = dict([item for item in experiments.items() if item[0] in best_labels][: len(COLORS)])
        scope += ", for the top optimizers at their best schedules"
    optimizers = list(dict.fromkeys(row.optimizer for row in plotted.values()))
    styles = {
        label: get_line_style(schedules.index(row.schedule))
        | get_marker_style(optimizers.index(row.optimizer))
        for label, row in plotted.items()
    }
    if any(row.trials for row in plotted.values()):
        caption = f"The learning rate trials on {scope}. A cross marks one that diverged."
        yield Plot(f"{name}-rates", caption, _plot_lr_trials(plotted, styles, chance_level))
    for curve, title in (("val_balanced_accuracy", SCORE_LABEL), ("loss", "Training loss")):
        axes = create_axes("Gradient evaluations", title)
        for label, row in plotted.items():
            if points := row.curves.get(curve):
                _draw_band(axes, np.array(points).T, label, styles[label])
        if curve != "loss":
            axes.axhline(ranking.target, label="target", **BASELINE_STYLE)
        elif axes.get_ylim()[1] > (max_loss := -2 * np.log(chance_level)):
            axes.set_ylim(0, max_loss)  # a diverging loss would flatten the others
        caption = f"{title} on {scope}: the mean and the range of the seeds."
        yield Plot(f"{name}-{curve.partition('_')[0]}", caption, add_legend(axes))

    if adaptive := {label: row for label, row in experiments.items() if "learned_lr" in row.curves}:
        caption = f"Hypergradient learning rates on {model}: the mean, and the middle 90% of weights."
        yield Plot(f"{name}-learned", caption, _plot_learned_lr(adaptive, styles))


def _plot_heatmap(experiments: Experiments, schedules: list[str]) -> Axes:
    optimizers = sorted({row.optimizer for row in experiments.values()})
    scores = {(row.optimizer, row.schedule): row.validation for row in experiments.values()}
    grid = np.array([[scores[optimizer, schedule] for schedule in schedules] for optimizer in optimizers])
    axes = create_axes(height=max(2.4, 1 + 0.45 * len(optimizers)))
    min_score = min(grid.min(), grid.max() - 0.1)  # so that a negligible difference does not look large
    draw_heatmap(axes, grid, min_score, grid.max(), line_width=1)
    for (row, column), score in np.ndenumerate(grid):
        color = "white" if score > min_score + 0.6 * (grid.max() - min_score) else "black"
        axes.text(column + 0.5, row + 0.5, f"{score:.3f}", ha="center", va="center", color=color)
    axes.set_xticks(np.arange(len(schedules)) + 0.5, schedules, rotation=30 * (len(schedules) > 4))
    axes.set_yticks(np.arange(len(optimizers)) + 0.5, optimizers)
    return axes


def _plot_lr_trials(experiments: Experiments, styles: dict[str, Style], chance_level: float) -> Axes:
    axes = create_axes("Learning rate", SCORE_LABEL)
    for label, row in experiments.items():
        learning_rates, scores = np.array(row.trials, dtype=float).T
        axes.plot(learning_rates, scores, label=label, **styles[label])
        diverged = learning_rates[np.isnan(scores)]
        axes.plot(diverged, np.full(len(diverged), chance_level), "x", color=styles[label]["color"])
    axes.axhline(chance_level, label="chance", **BASELINE_STYLE)
    axes.set_xscale("log")
    return add_legend(axes)


def _plot_learned_lr(experiments: Experiments, styles: dict[str, Style]) -> Axes:
    axes = create_axes("Gradient evaluations", "Multiple of the initial learning rate")
    for index, (label, row) in enumerate(experiments.items()):
        curves = [np.array(row.curves[f"learned_lr{suffix}"]) for suffix in ("", "_low", "_high")]
        columns = np.array([curves[0][:, 0], *(curve[:, 1] / row.lr for curve in curves)])
        _draw_band(axes, columns, label, styles.get(label, get_line_style(index)))
    return add_legend(axes)


def _draw_band(axes: Axes, columns: np.ndarray, label: str, style: Style) -> None:
    x, mean, low, high = columns
    axes.plot(x, mean, label=label, markersize=4, markevery=max(1, len(x) // 6), **style)
    axes.fill_between(x, low, high, color=style["color"], alpha=0.12, linewidth=0)
