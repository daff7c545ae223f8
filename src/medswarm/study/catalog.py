"""The registries that `medswarm list` prints."""

from pathlib import Path
from typing import Any

from medswarm.config.transforms import STEPS
from medswarm.data.sources.registry import SOURCES
from medswarm.errors import UserError, suggest_choice
from medswarm.models.registry import MODELS
from medswarm.optim import OPTIMIZERS, SCHEDULES
from medswarm.optim.convex import SOLVERS
from medswarm.search.registry import SEARCHERS

PRESETS = {path.stem: path for path in sorted((Path(__file__).parents[1] / "presets").glob("*.yaml"))}
REGISTRIES: dict[str, dict[str, Any]] = {
    "presets": PRESETS,
    "sources": SOURCES,
    "searchers": SEARCHERS,
    "models": MODELS,
    "optimizers": OPTIMIZERS,
    "schedules": SCHEDULES,
    "solvers": SOLVERS,
    "steps": STEPS,
}


def list_summaries(registry_name: str) -> dict[str, str]:
    """Return the one-line summary of each entry of a registry. A preset's summary is its first comment."""
    if registry_name not in REGISTRIES:
        raise UserError(f"Cannot list {registry_name!r}. {suggest_choice(registry_name, REGISTRIES)}")
    if registry_name == "presets":
        return {name: path.read_text("utf-8").splitlines()[0].lstrip("# ") for name, path in PRESETS.items()}
    attribute = "__doc__" if registry_name == "steps" else "summary"
    return {name: getattr(entry, attribute) for name, entry in REGISTRIES[registry_name].items()}
