"""The section on the solver benchmark and the Booth function."""

from itertools import product

import numpy as np
from matplotlib.figure import Figure

from medswarm.evaluation.experiments import TARGET_DISTANCE, SolverResult
from medswarm.report.plot_style import BASELINE_STYLE, WIDTH, Plot, get_line_style
from medswarm.report.section import Section
from medswarm.report.sections.booth import create_step_table, plot_trajectories
from medswarm.report.tables import Cell, Table
from medswarm.report.text import JsonObject

COST_LABELS = {"evaluations": "Full-gradient equivalents", "seconds": "Seconds"}
COLUMN_STYLES = {
    "Step multiple": "g",
    "Gradients to target": ".0f",
    "Seconds to target": ".2g",
    "Gradients used": ".0f",
    "Final distance": ".1e",
    "Final objective gap": ".1e",
    "Validation accuracy": ".3f",
}


def build_section(
    benchmark: JsonObject | None, results: dict[str, SolverResult], booth: JsonObject | None
) -> Section:
    """Build from compare/convex.json with its `results`, and compare/booth.json. Either may be absent."""
    title = "Solvers on a convex problem" if benchmark else "Trajectories on the Booth function"
    section = Section("convex", title, context={"benchmark": benchmark, "booth": booth})
    if benchmark:
        _add_benchmark(section, benchmark, results)
    if booth:
        section.elements += [plot_trajectories(booth), create_step_table(booth)]
    return section


def _add_benchmark(section: Section, benchmark: JsonObject, results: dict[str, SolverResult]) -> None:
    traces, problem = benchmark["solvers"], benchmark["problem"]
    costs = {name: cost for name in results if (cost := results[name].gradients_to_target) is not None}
    ranked = sorted(results, key=lambda name: (costs.get(name, np.inf), results[name].final_distance))
    section.findings.append(
        f"On a linear head over frozen features, {len(costs)} of {len(results)} solvers came within "
        f"{TARGET_DISTANCE:.1%} of the optimum on a budget of {benchmark['budget']:,} full gradients."
    )
    if costs:
        section.findings.append(f"In this one run, {ranked[0]} needed the fewest: {costs[ranked[0]]:.0f}.")
    section.methods = (
        f"Solvers were compared on multinomial logistic regression (ridge {problem['ridge']:g}, "
        f"{problem['weights']:,} weights) over principal components of frozen {problem['model']} features, "
        f"each with a budget of {benchmark['budget']:,} full gradients."
    )
    section.elements += [
        Plot(
            "convex_distance",
            "Distance to the optimum, relative to the initial one, against cost (left) and time (right). "
            "The dashed gray line is the target, and the faint lines are the other families.",
            _plot_distances(traces),
        ),
        Table(
            "convex_solvers",
            f"The solvers, by their cost to come within {TARGET_DISTANCE:.1%} of the optimum. One run each.",
            ["Solver", *COLUMN_STYLES],
            [[name, *_get_cells(traces[name], results[name])] for name in ranked],
            COLUMN_STYLES,
        ),
    ]


def _get_cells(trace: JsonObject, result: SolverResult) -> list[Cell]:
    failure = "diverged" if trace["diverged"] else "not reached"
    return [
        trace["scale"] or "line search",
        *(
            failure if cost is None else cost
            for cost in (result.gradients_to_target, result.seconds_to_target)
        ),
        *(trace[curve][-1] for curve in ("evaluations", "distance", "gap")),
        trace["val_accuracy"],
    ]


def _plot_distances(traces: dict[str, JsonObject]) -> Figure:
    """Plot one row per solver family, so that no legend has more than four entries."""
    families = list(dict.fromkeys(trace["family"] for trace in traces.values()))
    figure = Figure(figsize=(2 * WIDTH, 0.6 + 2.2 * len(families)), layout="constrained")
    grid = figure.subplots(len(families), 2, sharex="col", sharey=True, squeeze=False)
    faint_style = {"color": "#dde1e6", "linewidth": 0.8, "zorder": 1}
    for axes, (family, cost) in zip(grid.flat, product(families, COST_LABELS), strict=True):
        members = [name for name, trace in traces.items() if trace["family"] == family]
        for name, trace in traces.items():
            style = get_line_style(members.index(name)) | {"label": name} if name in members else faint_style
            axes.plot(trace[cost], np.maximum(trace["distance"], 1e-7), **style)
        axes.axhline(TARGET_DISTANCE, **BASELINE_STYLE | {"linewidth": 0.7})
        axes.set(yscale="log", ylim=(3e-7, 3), xlabel=COST_LABELS[cost], ylabel="Distance")
        if cost == "seconds":
            axes.set_xscale("log", nonpositive="mask")
            axes.legend(
                title=family.capitalize(), loc="center left", bbox_to_anchor=(1, 0.5), alignment="left"
            )
        axes.label_outer()
    return figure
