"""Compare one generation of five agents with values derived analytically from scripted random numbers."""

from math import exp

import numpy as np
import pytest
from mealpy import GWO, PSO, FloatVar

from medswarm.search.en_gwo import NeighborhoodGWO
from medswarm.search.mealpy_patches import AntColony, ParticleSwarm
from medswarm.search.sparrow import Sparrow


class ScriptedRng:
    """A stub generator: each distribution returns its listed samples in order."""

    def __init__(self, **samples):
        self.samples = {name: iter(values) for name, values in samples.items()}

    def __getattr__(self, name):
        return lambda *arguments, **options: np.array(next(self.samples[name]))[()]


def build_problem(f, evaluated):
    def evaluate_position(x):
        evaluated.append(x.tolist())
        return f(x)

    return {"obj_func": evaluate_position, "bounds": FloatVar([-10, -10], [10, 10]), "log_to": None}


def run_generation(optimizer, starts, f, rng, epoch=1):
    """Return the evaluated positions [n, 2] and the agents' final positions [5, 2]."""
    evaluated = []
    optimizer.check_problem(build_problem(f, evaluated), seed=0)
    optimizer.mode = "swarm"
    optimizer.before_initialization(np.array(starts, dtype=float))
    optimizer.before_main_loop()
    optimizer.generator = rng
    optimizer.evolve(epoch)
    return np.array(evaluated[5:]), np.array([agent.solution for agent in optimizer.pop])


def approx_rows(*rows):
    return pytest.approx(np.array(rows))


def compute_l1_norm(x):
    return np.abs(x).sum()


SPARROW_STARTS = [[3, 3], [1, 2], [5, 4], [1, 3], [4, 3]]  # by rank: (1,2) (1,3) (3,3) (4,3) (5,4)


def test_sparrow_moves_below_safety_threshold():
    rng = ScriptedRng(random=[0.79, 0.75], normal=[2, -1, 20, [1, -2]], choice=[[1, -1], [3]])
    evaluated, retained = run_generation(Sparrow(8, 5), SPARROW_STARTS, compute_l1_norm, rng)
    a = exp(-1 / (0.25 * 8))
    producer = [a, 2 * a]
    step = ((1 - a) - (3 - 2 * a)) / 2
    scrounger = [a + step, 2 * a + step]  # around the producer's new position; now the best
    third = [2 * exp(2 / 9), 2 * exp(1 / 9)]
    fourth = [-exp(1 / 16), -exp(1 / 16)]
    scout = [scrounger[0] + abs(fourth[0] - scrounger[0]), scrounger[1] - 2 * abs(fourth[1] - scrounger[1])]
    assert evaluated == approx_rows(producer, scrounger, third, fourth, [10, 10], scout)
    assert retained == approx_rows(producer, scrounger, third, fourth, [5, 4])


def test_sparrow_moves_at_safety_threshold_with_best_agent_as_scout():
    rng = ScriptedRng(random=[0.8], normal=[0.5, 20, 20, 20], choice=[[1, 1], [0]], uniform=[0.75])
    evaluated, retained = run_generation(Sparrow(8, 5), SPARROW_STARTS, compute_l1_norm, rng)
    scout = [1 + 0.75 * 4 / (3 - 9), 2 + 0.75 * 2 / (3 - 9)]
    assert evaluated == approx_rows([1.5, 2.5], [1.5, 2.5], [10, 10], [10, 10], [10, 10], scout)
    assert retained == approx_rows(scout, [1, 3], [3, 3], [4, 3], [5, 4])


WOLF_STARTS = [
    [1, 0],
    [0, 2],
    [2, 1],
    [4, 4],
    [5, 4],
]  # the first three are the leaders, and their mean is (1, 1)


def test_gwo_moves_match_update_rule():
    # a = 1, A = 0.5 and C = 1, so each wolf goes to (1, 1) - 0.5 * its mean distance from the leaders.
    rng = ScriptedRng(random=([[0.75] * 2] * 3 + [[0.5] * 2] * 3) * 5)
    evaluated, _ = run_generation(GWO.OriginalGWO(2, 5), WOLF_STARTS, compute_l1_norm, rng)
    assert evaluated == approx_rows([2 / 3, 0.5], [0.5, 0.5], [0.5, 2 / 3], [-0.5, -0.5], [-1, -0.5])


def test_en_gwo_moves_match_update_rule():
    # a = 2 * (1 - (1/2)^2) = 1.5, so A = 0.75; C = 0.5.
    coefficients = [np.full((3, 2), 0.75), np.full((3, 2), 0.25)]
    rng = ScriptedRng(random=[coefficients] * 5 + [[0.5, 1]] * 5, integers=[1, 0, 4, 2, 3])
    neighborhoods = []

    def select_first_and_last(neighbors, genes):
        neighborhoods.append(neighbors.tolist())
        return neighbors[[0, -1]]

    rng.choice = select_first_and_last
    wolves = NeighborhoodGWO(2, 5)
    evaluated, retained = run_generation(wolves, WOLF_STARTS, compute_l1_norm, rng, epoch=2)
    leader_moves = [[0.625, 0.625], [0.625, -0.125], [-0.125, 0.625], [-1.625, -1.625], [-2.375, -1.625]]
    neighbor_moves = [[1.5, -2], [-0.5, 4], [0, -2], [3.5, 7], [3.5, 4]]
    assert neighborhoods == [[0], [1], [0, 2], [0, 1, 2, 3, 4], [0, 1, 2, 3, 4]]
    assert evaluated == approx_rows(*leader_moves, *neighbor_moves)
    assert retained == approx_rows([1, 0], *leader_moves[1:])
    assert [leader.target.fitness for leader in wolves.leaders] == [0.75, 0.75, 1]


def test_batched_pso_matches_mealpy():
    def trace_positions(optimizer):
        evaluated = []
        optimizer.solve(build_problem(compute_l1_norm, evaluated), mode="swarm", seed=0)
        return list(dict.fromkeys(map(tuple, evaluated)))

    assert trace_positions(ParticleSwarm(4, 5)) == trace_positions(PSO.OriginalPSO(4, 5))


def test_aco_samples_in_proportion_to_weights():
    colony = AntColony(1, 5)
    colony.generator = np.random.default_rng(0)
    selected = [colony.get_index_roulette_wheel_selection(np.array([0.8, 0.2])) for _ in range(200)]
    assert np.mean(selected) == pytest.approx(0.2, abs=0.08)
