"""The optimizers' trajectories on the Booth function, from compare/booth.json."""

import math

import numpy as np
from matplotlib.figure import Figure

from medswarm.report.plot_style import COLORS, WIDTH, Plot
from medswarm.report.tables import Cell, Table
from medswarm.report.text import JsonObject

MAX_COLUMNS = 4
X_LIMITS, Y_LIMITS = (-10, 10), (-5, 15)


def plot_trajectories(booth: JsonObject) -> Plot:
    runs = {name: run for name, run in booth["optimizers"].items() if "path" in run}
    row_count = math.ceil(len(runs) / MAX_COLUMNS)
    column_count = math.ceil(len(runs) / row_count)
    figure = Figure((2 * WIDTH * column_count / MAX_COLUMNS, 0.2 + 2.6 * row_count), layout="constrained")
    x, y = np.meshgrid(np.linspace(*X_LIMITS, 60), np.linspace(*Y_LIMITS, 60))
    objective = (x + 2 * y - 7) ** 2 + (2 * x + y - 5) ** 2
    for index, (name, run) in enumerate(runs.items(), 1):
        axes = figure.add_subplot(
            row_count, column_count, index, xlim=X_LIMITS, ylim=Y_LIMITS, aspect="equal"
        )
        axes.contour(x, y, objective, np.arange(3, 42, 5) ** 2, colors="#c9ced6", linewidths=0.7)
        axes.plot(*np.transpose(run["path"]), ".-", color=COLORS[0], linewidth=0.9, markersize=3)
        axes.plot(*booth["start"], "o", color=COLORS[0])
        axes.plot(*booth["minimum"], "*", color=COLORS[1], markersize=10)
        status = "not reached" if run["steps"] is None else f"step {run['steps']}"
        axes.set(title=f"{name}: {status}", xticks=(-10, 0, 10), yticks=(0, 10))
    caption = (
        "Trajectories in the x-y plane from the start (large dot) to the minimum (star), "
        f"and the step at which each came within {booth['within']:g} of it."
    )
    return Plot("booth_paths", caption, figure)


def create_step_table(booth: JsonObject) -> Table:
    def get_cells(run: JsonObject) -> list[Cell]:
        if "path" not in run:
            return ["", "does not apply", "", "", run["reason"]]
        counts = ["not reached", ""] if run["steps"] is None else [run["steps"], run["gradients"]]
        return [run["lr"], *counts, math.dist(run["path"][-1], booth["minimum"]), ""]

    rows = [[name, *get_cells(run)] for name, run in booth["optimizers"].items()]
    header = ["Optimizer", "Learning rate", "Steps", "Gradients", "Final distance", "Note"]
    column_count = len(header) if any(row[-1] for row in rows) else len(header) - 1
    return Table(
        "booth_steps",
        f"Steps, of at most {booth['most_steps']}, to come within {booth['within']:g} of the minimum "
        f"and stay there for {booth['stay']} more.",
        header[:column_count],
        [row[:column_count] for row in rows],
        {"Learning rate": ".3g", "Final distance": ".1e"},
    )
