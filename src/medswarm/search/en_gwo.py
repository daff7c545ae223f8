"""Exponential-neighborhood grey wolf optimizer (Mohakud and Dash, 2022).

A reconstruction: neither that paper nor its code was available. The manual gives the update rules.
"""

import numpy as np

from medswarm.search.mealpy_patches import PopulationOptimizer


class NeighborhoodGWO(PopulationOptimizer):
    """Each wolf evaluates two moves per generation, all in one batch, and retains the lowest value."""

    def before_main_loop(self) -> None:
        # Stored apart from the population, because both moves of one wolf can be among the three best.
        self.leaders = self.get_sorted_and_trimmed_population(self.pop, 3)

    def evolve(self, epoch: int) -> None:
        amplitude = 2 * (1 - ((epoch - 1) / self.epoch) ** 2)  # mealpy counts epochs from 1
        positions = np.array([wolf.solution for wolf in self.pop])
        moves = [self._move_by_leaders(position, amplitude) for position in positions]
        moves += [self._move_by_neighbors(*pair, positions) for pair in zip(positions, moves, strict=True)]
        candidates = self.update_target_for_population(list(map(self.generate_empty_agent, moves)))
        alternatives = zip(self.pop, candidates[: self.pop_size], candidates[self.pop_size :], strict=True)
        self.pop = [min(wolves, key=lambda wolf: wolf.target.fitness) for wolves in alternatives]
        self.leaders = self.get_sorted_and_trimmed_population(self.leaders + candidates, 3)

    def _move_by_leaders(self, position: np.ndarray, amplitude: float) -> np.ndarray:
        """Return the GWO move from `position` [dimensions]: the mean of one step around each leader."""
        leaders = np.array([leader.solution for leader in self.leaders])
        r1, r2 = self.generator.random((2, *leaders.shape))
        steps = leaders - amplitude * (2 * r1 - 1) * np.abs(2 * r2 * leaders - position)
        return self.correct_solution(steps.mean(axis=0))

    def _move_by_neighbors(self, position: np.ndarray, move: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Move each gene of `position` [dimensions] by a fraction of (neighbor - random wolf)."""
        distances = np.linalg.norm(positions - position, axis=1)
        neighbors = np.flatnonzero(distances <= np.linalg.norm(move - position))
        size = len(position)
        neighbor_genes = positions[self.generator.choice(neighbors, size), np.arange(size)]
        random_wolf = positions[self.generator.integers(self.pop_size)]
        return self.correct_solution(position + self.generator.random(size) * (neighbor_genes - random_wolf))
