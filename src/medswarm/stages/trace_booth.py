"""Trace the optimizers' trajectories on the Booth function."""

from dataclasses import asdict
from pathlib import Path

from medswarm.comparison import booth
from medswarm.utils.hashing import derive_seed
from medswarm.utils.io import write_json

PAPER_OPTIMIZERS = ["sgd", "momentum", "rk4", "adagrad", "adam", "amsgrad"]


def trace_booth(optimizers: list[str], seed: int, results: Path) -> None:
    traces = {
        name: {"reason": booth.INAPPLICABLE[name]}
        if name in booth.INAPPLICABLE
        else asdict(booth.trace_tuned_optimizer(name, derive_seed(seed, "booth")))
        for name in dict.fromkeys(PAPER_OPTIMIZERS + optimizers)
    }
    criteria = {
        "within": booth.TOLERANCE,
        "stay": booth.CONVERGENCE_STEPS,
        "most_steps": booth.MAX_STEPS,
        "rates": booth.LEARNING_RATES,
    }
    write_json(results, {"start": booth.START, "minimum": booth.MINIMUM, **criteria, "optimizers": traces})
