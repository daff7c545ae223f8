"""Sparrow search (Xue and Shen, 2020). mealpy's SSA deviates from the paper's update rules."""

from collections.abc import Mapping

import numpy as np
from mealpy.utils.agent import Agent

from medswarm.search.mealpy_patches import PopulationOptimizer

PRODUCER_FRACTION = 0.2
SCOUT_FRACTION = 0.1
SAFETY_THRESHOLD = 0.8


class Sparrow(PopulationOptimizer):
    """Minimizes in three sequential batches per generation: producers, scroungers and scouts."""

    def evolve(self, epoch: int) -> None:
        self.pop = self.get_sorted_population(self.pop)
        producer_count = max(1, round(PRODUCER_FRACTION * self.pop_size))
        scout_count = max(1, round(SCOUT_FRACTION * self.pop_size))
        worst = self.pop[-1]

        is_safe = self.generator.random() < SAFETY_THRESHOLD
        self._apply_moves({index: self._move_producer(index, is_safe) for index in range(producer_count)})

        best = self.get_best_agent(self.pop)
        scroungers = range(producer_count, self.pop_size)
        self._apply_moves({index: self._move_scrounger(index, best, worst) for index in scroungers})

        best, worst = self.get_best_agent(self.pop), self.get_worst_agent(self.pop)
        scouts = self.generator.choice(self.pop_size, scout_count, replace=False)
        self._apply_moves({index: self._move_scout(self.pop[index], best, worst) for index in scouts})

    def _move_producer(self, index: int, is_safe: bool) -> np.ndarray:
        position, rank = self.pop[index].solution, index + 1
        if is_safe:
            return position * np.exp(-rank / ((1 - self.generator.random()) * self.epoch))
        return position + self.generator.normal()

    def _move_scrounger(self, index: int, best: Agent, worst: Agent) -> np.ndarray:
        position, rank = self.pop[index].solution, index + 1
        if rank > self.pop_size / 2:  # the worse half moves to a random position
            return self.generator.normal() * np.exp((worst.solution - position) / rank**2)
        signs = self.generator.choice([-1, 1], len(position))
        return best.solution + np.mean(signs * np.abs(position - best.solution))

    def _move_scout(self, agent: Agent, best: Agent, worst: Agent) -> np.ndarray:
        if agent.target.fitness > best.target.fitness:
            noise = self.generator.normal(size=len(agent.solution))
            return best.solution + noise * np.abs(agent.solution - best.solution)
        gap = agent.target.fitness - worst.target.fitness + 1e-50  # nonzero if all agents tie
        return agent.solution + self.generator.uniform(-1, 1) * np.abs(agent.solution - worst.solution) / gap

    def _apply_moves(self, moves: Mapping[int, np.ndarray]) -> None:
        """Evaluate `moves`, positions keyed by agent index, as one batch. Accept those that improve."""
        agents = [self.generate_empty_agent(self.correct_solution(position)) for position in moves.values()]
        for index, agent in zip(moves, self.update_target_for_population(agents), strict=True):
            self.pop[index] = self.get_better_agent(agent, self.pop[index])
