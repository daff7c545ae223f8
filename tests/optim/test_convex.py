import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from medswarm.config.convex import FeatureParams
from medswarm.config.training import ComputeParams
from medswarm.optim.convex import SOLVERS, oracle
from medswarm.optim.convex.problem import Problem
from medswarm.optim.convex.runner import SCALES, get_solver, run_solver, run_tuned_solver
from medswarm.stages.benchmark_solvers import benchmark_solvers
from medswarm.utils.io import read_json


def build_problem(images=103, features=3, classes=3, ridge=0.05):
    """Build a synthetic problem. 103 images give batches and subsets of unequal size."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(images, features)) * np.geomspace(1, 0.3, features)
    noisy = values @ rng.normal(size=(features, classes)) + rng.gumbel(size=(images, classes))
    return Problem.from_features(values, noisy.argmax(1), classes, ridge)


def fit_scikit_learn(problem):
    """Return scikit-learn's optimum. For two classes it fits their difference, with half the penalty."""
    binary = problem.shape[0] == 2
    alpha = problem.ridge * problem.image_count / (1 + binary)
    model = LogisticRegression(alpha=alpha, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    coefficients = model.fit(problem.inputs.T, problem.targets.argmax(0)).coef_.ravel()
    return np.concatenate([-coefficients, coefficients]) / 2 if binary else coefficients


def build_torch_objective(problem):
    inputs, targets = torch.tensor(problem.inputs.T), torch.tensor(problem.targets.T)

    def compute_objective(weights):
        loss = torch.nn.functional.cross_entropy(inputs @ weights.view(problem.shape).T, targets)
        return loss + problem.ridge / 2 * weights.square().sum()

    return compute_objective


@pytest.fixture(scope="module")
def problem():
    return build_problem()


@pytest.mark.parametrize(("classes", "ridge"), [(2, 0.05), (3, 1.0), (5, 1e-5)])
def test_optimum_matches_scikit_learn_and_lies_within_radius(classes, ridge):
    problem = build_problem(classes=classes, ridge=ridge)
    np.testing.assert_allclose(problem.optimum, fit_scikit_learn(problem), atol=1e-6)
    assert problem.compute_distance_bound(problem.optimum) < 1e-9
    assert np.linalg.norm(problem.optimum) < problem.radius


def test_derivatives_match_autograd(problem):
    weights, vector = np.random.default_rng(1).normal(size=(2, len(problem.initial_weights)))
    objective, point = build_torch_objective(problem), torch.tensor(weights)
    value, probabilities = problem.forward(weights)
    hessian = torch.autograd.functional.hessian(objective, point).numpy()
    assert value == pytest.approx(objective(point).item())
    np.testing.assert_allclose(
        problem.compute_gradient(weights, probabilities), torch.func.grad(objective)(point)
    )
    np.testing.assert_allclose(problem.multiply_hessian(probabilities, vector), hessian @ vector)
    assert np.linalg.eigvalsh(hessian).max() < problem.smoothness


@pytest.mark.parametrize("name", SOLVERS)
def test_solver_reaches_scikit_learn_optimum(name, problem):
    result = run_solver(name, problem, budget=3000 if name == "powell" else 600)
    optimum = fit_scikit_learn(problem)
    distance = np.linalg.norm(result.weights - optimum) / np.linalg.norm(optimum)
    assert distance < (5e-3 if name == "sgd" else 1e-4)  # SGD's noise decays only with its step size
    assert result.trace.distance[-1] == pytest.approx(distance, abs=1e-8)


@pytest.mark.parametrize("name", SOLVERS)
def test_solver_respects_budget_and_is_deterministic(name, problem):
    first, second = (run_solver(name, problem, budget=9, seed=3).trace for _ in range(2))
    assert (first.evaluations[0], first.distance[0]) == (0, 1)
    assert 3 < first.evaluations[-1] <= 9 + 1e-6
    assert first.gap[-1] < first.gap[0]
    assert (first.evaluations, first.distance) == (second.evaluations, second.distance)


def test_all_solvers_produce_distinct_iterates(problem):
    assert len({run_solver(name, problem, budget=12).trace.distance[-1] for name in SOLVERS}) == len(SOLVERS)


@pytest.mark.parametrize("name", [name for name in SOLVERS if name != "coordinate"])
def test_cost_counts_every_product_with_features(name, problem, monkeypatch):
    costs = []

    def count_cost(method):
        return lambda subset, *args: (
            costs.append(subset.image_count / problem.image_count / 2) or method(subset, *args)
        )

    solver_oracle = oracle.Oracle(problem, budget=20)
    monkeypatch.setattr(solver_oracle, "report_iterate", lambda weights: None)
    for method in ("compute_logits", "_propagate_errors"):
        monkeypatch.setattr(Problem, method, count_cost(getattr(Problem, method)))
    with pytest.raises(oracle.StopSolver):
        get_solver(name)(solver_oracle)
    if name == "natural_gradient":  # its two Kronecker factors add cost
        assert solver_oracle.cost > sum(costs)
    else:
        assert solver_oracle.cost == pytest.approx(sum(costs))


def test_coordinate_sweep_costs_one_gradient(problem):
    assert run_solver("coordinate", problem, budget=3).trace.evaluations == pytest.approx([0, 1, 2, 3])


@pytest.mark.parametrize("name", ["gd", "nesterov"])
def test_gradient_steps_match_torch(name, problem):
    root = np.sqrt(problem.ridge / problem.smoothness)
    momentum = (1 - root) / (1 + root) if name == "nesterov" else 0
    weights = torch.tensor(problem.initial_weights, requires_grad=True)
    optimizer = torch.optim.SGD([weights], 1 / problem.smoothness, momentum, nesterov=name == "nesterov")
    for _ in range(6):
        optimizer.zero_grad()
        build_torch_objective(problem)(weights).backward()
        # torch index_paths the lookahead point; the solver's iterate is one gradient step from it.
        expected = (weights - weights.grad / problem.smoothness).detach()
        optimizer.step()
    np.testing.assert_allclose(run_solver(name, problem, budget=6).weights, expected)


def test_tracing_is_not_timed(problem, monkeypatch):
    clock, append_point = [0.0], oracle.Oracle._append_trace_point

    def append_slowly(self):
        clock[0] += 100
        append_point(self)

    monkeypatch.setattr(oracle, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(oracle.Oracle, "_append_trace_point", append_slowly)
    assert run_solver("gd", problem, budget=5).trace.seconds == [0] * 6


@pytest.mark.parametrize("name", ["gd", "svrg", "stochastic_lbfgs", "natural_gradient", "coordinate"])
def test_excessive_step_size_is_recorded_as_divergence(name, problem):
    trace = run_solver(name, problem, budget=10_000, scale=1000).trace
    assert trace.diverged
    assert np.isfinite([trace.distance, trace.gap]).all()


def test_tuning_selects_scale_with_smallest_distance(problem):
    distances = {scale: run_solver("gd", problem, 10, scale).trace.distance[-1] for scale in SCALES}
    assert run_tuned_solver("gd", problem, 10, seed=0).scale == min(distances, key=distances.get) != 1


@pytest.mark.parametrize("name", SOLVERS)
def test_solver_handles_uninformative_features(name):
    blank = Problem.from_features(np.zeros((2, 1)), np.array([0, 1]), 2, 0.1)
    assert run_solver(name, blank, budget=5).trace.distance[0] == 0


def test_stage_benchmarks_solvers_on_backbone_features(dataset_directories, tmp_path):
    features = FeatureParams(model="test_resnet", pretrained=False, size=32, images=20, components=100)
    index_paths = [directory / "index.json" for directory in dataset_directories]
    benchmark_solvers(
        ["lbfgs", "gd"],
        60,
        0.01,
        features,
        0,
        ComputeParams(device="cpu"),
        *index_paths,
        tmp_path / "convex.json",
    )
    result = read_json(tmp_path / "convex.json")
    assert (result["problem"]["images"], result["problem"]["weights"]) == (20, 2 * 21)
    assert all(result["solvers"][name]["distance"][-1] < 1e-5 for name in ("lbfgs", "gd"))
    assert result["solvers"]["lbfgs"]["val_accuracy"] == result["problem"]["val_accuracy"] == 1
