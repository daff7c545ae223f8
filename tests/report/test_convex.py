from dataclasses import asdict

import numpy as np
import pytest

from medswarm.evaluation.experiments import SolverResult
from medswarm.evaluation.summary import EvaluationSummary
from medswarm.optim.convex.oracle import Trace
from medswarm.report.page import PageRenderer
from medswarm.report.sections import convex
from medswarm.stages import trace_booth as booth_stage
from medswarm.utils.io import read_json


def create_trace(family, distances, scale=None, diverged=False):
    costs = [10.0 * point for point in range(len(distances))]
    trace = Trace(costs, list(np.divide(costs, 100)), distances, list(np.square(distances)), diverged)
    return {"family": family, "scale": scale, "val_accuracy": None if diverged else 0.5, **asdict(trace)}


BENCHMARK = {
    "problem": {"model": "resnet18", "pretrained": True, "images": 9, "weights": 6}
    | dict.fromkeys(["ridge", "smoothness", "optimum_norm", "optimum_within", "val_accuracy"], 0.5),
    "budget": 30,
    "scales": [1.0, 2.0],
    "solvers": {
        "gd": create_trace("first-order", [1.0, 0.5, 0.2, 0.1], 2.0),
        "svrg": create_trace("stochastic", [1.0, 30.0], 1.0, diverged=True),
        "cg": create_trace("second-order", [1.0, 0.1, 0.01, 1e-4]),
        "lbfgs": create_trace("second-order", [1.0, 0.01, 5e-4, 0.0]),
    },
}


@pytest.fixture(scope="module")
def booth(tmp_path_factory):
    path = tmp_path_factory.mktemp("booth") / "booth.json"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(booth_stage.booth, "LEARNING_RATES", [0.1])
        patch.setattr(booth_stage, "PAPER_OPTIMIZERS", ["sgd"])
        booth_stage.trace_booth(["adadelta", "sgd", "fa"], 0, path)
    return read_json(path)


def test_solvers_are_ranked_by_cost_to_target(tmp_path):
    results = {name: SolverResult.from_trace(trace) for name, trace in BENCHMARK["solvers"].items()}
    section = convex.build_section(BENCHMARK, results, None)
    assert [(row[0], row[2]) for row in section.elements[1].rows] == [
        ("lbfgs", 20),
        ("cg", 30),
        ("gd", "not reached"),
        ("svrg", "diverged"),
    ]
    assert "2 of 4 solvers" in section.findings[0]
    metrics = EvaluationSummary(None, None, {}, {}, [], [], solvers=results).to_json(False)
    assert metrics["convex"]["gd"] == {"gradients_to_target": None, "distance": 0.1}
    assert "Booth" not in PageRenderer(False, True, tmp_path).render_section(section)
    assert all(
        name in (tmp_path / "figures/convex_distance.svg").read_text() for name in BENCHMARK["solvers"]
    )


def test_booth_section_renders_alone_and_explains_inapplicable_optimizers(booth):
    section = convex.build_section(None, {}, booth)
    rows = section.elements[1].rows
    assert [(row[0], row[2]) for row in rows] == [
        ("sgd", 25),  # the error is the root of 146 times 0.8 to the power of the step
        ("adadelta", "not reached"),
        ("fa", "does not apply"),
    ]
    assert "hidden layer" in PageRenderer(False, True, None).render_section(section)
