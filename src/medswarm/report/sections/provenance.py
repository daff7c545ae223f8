"""The last section: provenance, a methods paragraph, and a reporting checklist."""

import yaml

from medswarm.config.params import Params
from medswarm.data.sources.registry import SOURCES
from medswarm.evaluation.bootstrap import RESAMPLE_COUNT
from medswarm.report.section import ReportElement, Section
from medswarm.report.tables import Cell, Table
from medswarm.report.text import JsonObject, get_model_title, get_step_count

RUN_KEYS = ("batch", "device", "threads", "precision")


def build_section(sections: list[Section], provenance: JsonObject, params: Params | None) -> Section:
    """Build from the other `sections` and the card's `provenance`. `params` is None for `evaluate`."""
    source, versions = SOURCES.get(provenance.get("source", "")), provenance.get("versions", {})
    citation = f": {source.citation}, {source.license}" if source and source.citation else ""
    rows = [
        ("Data", provenance.get("source", "unknown") + citation),
        ("Data hash", provenance.get("data_hash", "unknown")),
        ("Seed", str(provenance.get("seed", "unknown"))),
        ("Versions", ", ".join(f"{name} {version}" for name, version in versions.items())),
    ]
    elements: list[ReportElement] = [Table("provenance", "The provenance of the model.", ["", ""], rows)]
    runs: list[list[Cell]] = [
        [
            get_model_title(name),
            get_step_count(run),
            *(run["settings"][key] for key in RUN_KEYS),
            run["seconds"],
        ]
        for section in sections
        for name, run in section.histories.items()
    ]
    if runs:
        header = ["Model", "Steps", *map(str.capitalize, RUN_KEYS), "Seconds"]
        elements.append(Table("trainings", "The main training runs.", header, runs, {"Seconds": ",.0f"}))
    methods = [section.methods for section in sections if section.methods]
    methods.append(
        f"The 95% intervals come from a Bayesian bootstrap ({RESAMPLE_COUNT:,} reweightings of the test "
        "groups, paired for differences). Each bound includes a fractional pseudo-group at the metric's "
        "extreme value."
    )
    params_yaml = None
    if params:
        if provenance["synthetic"]:
            methods.insert(0, "The images were synthetic: a program generated them.")
        methods.append(
            f"The study ran in medswarm {versions.get('medswarm')} with PyTorch {versions.get('torch')} "
            f"and seed {provenance['seed']}."
        )
        values = params.model_dump(mode="json")
        if not params.report.images:  # the other keys of `data` may name files
            values["data"] = {"source": params.data.source}
        params_yaml = yaml.safe_dump(values, sort_keys=False, default_flow_style=None, allow_unicode=True)
    context: dict[str, object] = {"methods": " ".join(methods), "params": params_yaml}
    return Section("provenance", "Provenance and methods", elements=elements, context=context)
