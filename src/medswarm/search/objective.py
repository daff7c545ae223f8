"""An objective function with an exact evaluation budget and a cache of evaluated positions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from medswarm.errors import UserError

BatchObjective = Callable[[np.ndarray], Sequence[float] | np.ndarray]


@dataclass(frozen=True, eq=False)
class Trial:
    position: np.ndarray  # in the unit cube
    value: float  # inf if the objective returned NaN or either infinity


class BudgetExhausted(Exception):
    """Stops a search immediately: mealpy checks its own limit only between generations."""


class BudgetedObjective:
    def __init__(self, evaluate: BatchObjective, budget: int) -> None:
        self._evaluate = evaluate
        self._budget = budget
        self._values: dict[tuple[float, ...], float] = {}

    @property
    def remaining(self) -> int:
        return self._budget - len(self._values)

    @property
    def trials(self) -> list[Trial]:
        return [Trial(np.array(position), value) for position, value in self._values.items()]

    def __call__(self, positions: np.ndarray) -> list[float]:
        """Return the values at `positions` [n, dimensions]. Uncached positions are evaluated as one batch."""
        # Rounding makes the key invariant to a round trip through an algorithm's own coordinates.
        keys = [tuple(position) for position in positions.round(12).tolist()]
        uncached = [key for key in dict.fromkeys(keys) if key not in self._values][: self.remaining]
        if uncached:
            self._values.update(zip(uncached, self._evaluate_batch(np.array(uncached)), strict=True))
        if not self.remaining:
            raise BudgetExhausted
        return [self._values[key] for key in keys]

    def _evaluate_batch(self, positions: np.ndarray) -> list[float]:
        returned = self._evaluate(positions)
        try:
            values = np.array([float(value) for value in returned]).reshape(len(positions))
        except (TypeError, ValueError) as error:
            raise UserError(
                f"The objective returned {returned!r} for {len(positions)} positions. "
                "Return one number for each, and NaN for one that failed."
            ) from error
        return np.where(np.isfinite(values), values, np.inf).tolist()
