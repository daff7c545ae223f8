"""The section on the segmenter architecture search."""

from collections import Counter
from itertools import chain

import numpy as np

from medswarm.report.plot_style import (
    BASELINE_STYLE,
    GRAY,
    Plot,
    Style,
    add_legend,
    create_axes,
    get_line_style,
    get_marker_style,
)
from medswarm.report.section import ReportElement, Section
from medswarm.report.tables import Cell, Table
from medswarm.report.text import JsonObject, format_number
from medswarm.utils.text import format_count, format_list

Searches = dict[str, list[JsonObject]]  # trials by search algorithm


def build_section(
    searches: Searches,
    finalists: list[JsonObject],
    winner: JsonObject,
    image_size: list[int],
) -> Section:
    """Build from the records of the search stages. `image_size` is that of the preprocessed images."""
    has_several, candidate_count = len(searches) > 1, max(map(len, searches.values()))
    short, long = (
        next(trial["training"]["settings"] for trial in trials if trial["training"])
        for trials in (chain(*searches.values()), finalists)
    )
    description = (
        f"The search algorithm{'s' * has_several} {format_list(searches)} tried "
        f"{format_count(candidate_count, 'candidate')}{' each' * has_several} from the "
        f"{winner['network']['kind']} space, trained for {short['steps']:,} steps at size {short['size']} "
        f"and scored by validation Jaccard. The best {len(finalists)} were retrained for "
        f"{long['steps']:,} steps at size {long['size']}, and the best of those was selected."
    )
    parameter_count = next(trial["parameters"] for trial in finalists if trial["candidate"] == winner)
    algorithms = [name for name in searches if any(trial["candidate"] == winner for trial in searches[name])]
    findings = [
        f"The search ran {format_count(sum(map(len, searches.values())), 'trial')}. The selected "
        f"architecture has {parameter_count:,} parameters, and was proposed by {format_list(algorithms)}."
    ]
    if has_several:
        findings.append("One run of each algorithm is not enough to rank them.")
    pixels_per_trial = (
        short["steps"] * short["batch"] * short["size"] ** 2 * min(image_size) / max(image_size)
    )
    elements: list[ReportElement] = [
        _plot_progress(searches, pixels_per_trial),
        _plot_scores_by_size(searches),
        _create_algorithm_table(searches),
        _create_finalist_table(searches, finalists, winner),
        _create_architecture_table(winner),
    ]
    return Section("search", "Search", findings, description, elements)


def _get_score(trial: JsonObject) -> float | None:
    return None if trial["failure"] else trial["training"]["score"]


def _plot_progress(searches: Searches, pixels_per_trial: float) -> Plot:
    axes = create_axes("Cost: training operations (TFLOP)", "Best validation Jaccard so far")
    for series, (name, trials) in enumerate(searches.items()):
        candidates = [trial["candidate"] for trial in trials]
        flops = [  # a repeated candidate is not retrained
            trial["flops_per_pixel"]
            if trial["training"] and candidates.index(trial["candidate"]) == index
            else 0
            for index, trial in enumerate(trials)
        ]
        cost = 3 * pixels_per_trial * np.cumsum(flops) / 1e12  # a backward pass costs two forward passes
        best_scores = np.fmax.accumulate(np.array(list(map(_get_score, trials)), dtype=float))
        style = BASELINE_STYLE if name == "random" else get_line_style(series)
        axes.step(cost, best_scores, where="post", label=name, **style)
    caption = "The best score so far, against the cost. All algorithms share their first generation."
    return Plot("search_progress", caption, add_legend(axes, max_columns=4))


def _plot_scores_by_size(searches: Searches) -> Plot:
    axes = create_axes("Parameters (thousands)", "Validation Jaccard of a trial")
    for series, (name, trials) in enumerate(searches.items()):
        sizes, scores = np.array([(trial["parameters"], _get_score(trial)) for trial in trials], float).T
        style: Style = get_marker_style(series) | ({"color": GRAY} if name == "random" else {})
        axes.scatter(sizes / 1000, scores, 22, label=name, alpha=0.8, **style)
    return Plot("search_sizes", "Every trial's score, against its size.", add_legend(axes, max_columns=4))


def _create_algorithm_table(searches: Searches) -> Table:
    rows: list[list[Cell]] = []
    for name, trials in searches.items():
        best_score = max((score for score in map(_get_score, trials) if score is not None), default=None)
        causes = Counter(trial["failure"] for trial in trials if trial["failure"])
        failures = format_list(f"{count} {cause}" for cause, count in causes.items())
        rows.append([name, best_score, len({str(trial["candidate"]) for trial in trials}), failures])
    header = ["Algorithm", "Best trial", "Distinct candidates", "Failed"]
    return Table("search_searchers", "Each search algorithm's best validation Jaccard.", header, rows)


def _create_finalist_table(searches: Searches, finalists: list[JsonObject], winner: JsonObject) -> Table:
    trials = [trial for name in searches for trial in searches[name]]
    rows = [
        [
            f"{rank}{' (selected)' * (finalist['candidate'] == winner)}",
            finalist["parameters"],
            round(finalist["flops_per_pixel"]),
            next(_get_score(trial) for trial in trials if trial["candidate"] == finalist["candidate"]),
            finalist["failure"] or _get_score(finalist),
        ]
        for rank, finalist in enumerate(finalists, 1)
    ]
    header = ["Rank", "Parameters", "FLOPs per pixel", "Trial", "Retrained"]
    return Table("search_finalists", "Validation Jaccard of the top candidates.", header, rows)


def _create_architecture_table(winner: JsonObject) -> Table:
    spec = winner["network"]
    if spec["kind"] != "fcedn":
        row = [spec["architecture"], spec["encoder"], winner["loss"], format_number(winner["lr"], ".2g")]
        header = ["Architecture", "Encoder", "Loss", "Learning rate"]
        return Table("search_winner", "The selected architecture.", header, [row])
    rows = [
        [
            f"{component.capitalize()} {depth}",
            ", ".join("{filters} of {kernel}x{kernel}".format(**conv) for conv in level["convs"]),
            *(level.get(key, "") for key in ("pool", "unpool", "dropout")),
        ]
        for component in ("encoder", "decoder")
        for depth, level in enumerate(spec[component], 1)
    ]
    connections = [name for name, key in (("skip", "skips"), ("residual", "residual")) if spec[key]]
    caption = (
        f"The selected architecture, with {format_list(connections or ['no skip or residual'])} connections."
    )
    header = ["Level", "Filters", "Pool", "Unpool", "Dropout"]
    return Table("search_winner", caption, header, rows, {"Dropout": ".2f"})
