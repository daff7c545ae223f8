"""The registry of convex solvers. Importing it needs only the standard library."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class SolverSpec:
    summary: str
    family: Literal["first-order", "stochastic", "second-order", "coordinate-wise"]
    tuned: bool = True  # whether it has a constant that `Oracle.scale` multiplies


# The solver `name` is the function `solve_<name>` in the module of its family.
SOLVERS: dict[str, SolverSpec] = {
    "gd": SolverSpec("Full-batch gradient descent", "first-order"),
    "nesterov": SolverSpec("Nesterov's accelerated gradient", "first-order"),
    "frank_wolfe": SolverSpec("Conditional gradient over a ball that contains the optimum", "first-order"),
    "admm": SolverSpec("Consensus ADMM over four subsets of the images", "first-order"),
    "sgd": SolverSpec("Mini-batch gradient descent with a decaying step size", "stochastic"),
    "sag": SolverSpec("Stochastic average gradient", "stochastic"),
    "svrg": SolverSpec("Stochastic variance-reduced gradient", "stochastic"),
    "stochastic_lbfgs": SolverSpec("SVRG preconditioned with an L-BFGS matrix", "stochastic"),
    "cg": SolverSpec("Polak-Ribiere conjugate gradient (SciPy)", "second-order", tuned=False),
    "lbfgs": SolverSpec("Limited-memory BFGS (SciPy)", "second-order", tuned=False),
    "newton_cg": SolverSpec("Hessian-free Newton (SciPy)", "second-order", tuned=False),
    "natural_gradient": SolverSpec("Kronecker-factored natural gradient (K-FAC)", "second-order"),
    "coordinate": SolverSpec("Randomized coordinate descent", "coordinate-wise"),
    "powell": SolverSpec("Powell's derivative-free line searches (SciPy)", "coordinate-wise", tuned=False),
}
