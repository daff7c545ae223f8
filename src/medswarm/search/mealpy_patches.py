"""mealpy optimizers, minimally patched for small populations and expensive trials."""

import statistics
from typing import Any

import numpy as np
from mealpy import ACOR, GA, PSO, SA, Optimizer
from mealpy.utils.agent import Agent

from medswarm.search.mealpy_runner import FAILURE_VALUE


class PopulationOptimizer(Optimizer):
    """Base class of the algorithms that this package implements."""

    pop: list[Agent]

    def __init__(self, epoch: int, pop_size: int) -> None:
        super().__init__()
        self.epoch, self.pop_size = epoch, pop_size
        self.set_parameters(["epoch", "pop_size"])


class GeneticAlgorithm(GA.BaseGA):
    """Fixes the tournament size. mealpy's is a fraction, which fails for odd populations or below 10."""

    def initialize_variables(self) -> None:
        self.k_way = 3

    def survivor_process__(self, pop: list[Agent], pop_child: list[Agent]) -> list[Agent]:
        return self.get_sorted_and_trimmed_population(pop + pop_child, self.pop_size)


class SimulatedAnnealing(SA.OriginalSA):
    """Enforces the bounds and scales the temperature: mealpy's 100 accepts every move for values in 0..1."""

    def __init__(self, epoch: int, pop_size: int) -> None:
        super().__init__(min(epoch * pop_size, 100_000), pop_size)  # its epoch is a single evaluation

    def before_main_loop(self) -> None:
        super().before_main_loop()
        values = [agent.target.fitness for agent in self.pop if agent.target.fitness < FAILURE_VALUE]
        self.temp_init = statistics.pstdev(values or [0.0]) or 1.0

    def generate_agent(self, solution: np.ndarray) -> Agent:
        return super().generate_agent(self.correct_solution(solution))


class AntColony(ACOR.OriginalACOR):
    """Samples by weight. mealpy's roulette wheel treats the weights as costs, and selects the worst ants."""

    def __init__(self, epoch: int, pop_size: int) -> None:
        super().__init__(epoch, pop_size, sample_count=pop_size)

    def get_index_roulette_wheel_selection(self, list_fitness: np.ndarray) -> int:
        return int(self.generator.choice(len(list_fitness), p=list_fitness))


class ParticleSwarm(PSO.OriginalPSO):
    """Evaluates a generation as one batch. mealpy evaluates its independent moves sequentially."""

    pop: list[Agent]
    _dry_run_moves: list[Agent] | None = None

    def evolve(self, epoch: int) -> None:
        # A dry run on copies collects the moves. They are evaluated as one batch, and mealpy replays them.
        particles, state = self.pop, self.generator.bit_generator.state
        self.pop, self._dry_run_moves = self.duplicate_pop(particles), []
        super().evolve(epoch)
        moves, self._dry_run_moves = self._dry_run_moves, None
        self.update_target_for_population(moves)
        self.pop, self.generator.bit_generator.state = particles, state
        super().evolve(epoch)

    def get_target(self, solution: np.ndarray, counted: bool = True) -> Any:
        if self._dry_run_moves is None:
            return super().get_target(solution, counted)
        self._dry_run_moves.append(Agent(solution))
        return self.g_best.target  # a placeholder: the copies are discarded
