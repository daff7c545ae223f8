"""The command-line interface. Each command imports its own dependencies, so that `--help` is fast."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from medswarm import __version__
from medswarm.errors import UserError, is_disk_full
from medswarm.utils.imports import pause_garbage_collection

app = typer.Typer(
    help="From a directory of 2D medical images to a tuned segmenter, a classifier and a report. "
    "A research tool, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a param, such as seed=1.")
]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model directory, or a finished study.")]
DataPath = Annotated[Path, typer.Argument(metavar="PATH", help="A dataset directory or archive.")]
Labels = Annotated[list[str] | None, typer.Option(metavar="FILE", help="A label table.")]
Masks = Annotated[list[str] | None, typer.Option(metavar="DIR", help="A directory of masks.")]
OutputDirectory = Annotated[
    Path, typer.Option("--out", metavar="DIR", help="A new or empty directory for the results.")
]


def _print_version(requested: bool) -> None:
    if requested:
        print(f"medswarm {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command("init")
def init_study(
    directory: Annotated[Path, typer.Argument(metavar="DIR")],
    data: Annotated[Path | None, typer.Option(help="A directory or archive to copy into the study.")] = None,
    preset: Annotated[str | None, typer.Option(help="By default, auto with --data and demo without.")] = None,
    minutes: Annotated[
        float | None, typer.Option(help="Fit the work to this run time on this machine.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Create a study."""
    from medswarm.study.create import create_study

    create_study(directory, data, preset or ("auto" if data else "demo"), minutes, overrides or [])
    command = shlex.join(["medswarm", "run", str(directory)])
    print(f"Created the study {directory}. Review its params.yaml, then: {command}")


@app.command("run", context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def run_workflow(
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[DIR] [SNAKEMAKE OPTIONS]")] = None,
) -> None:
    """Run a study on all cores, resuming where it stopped."""
    from medswarm.study.run import run_study

    options = arguments or []
    directory = options.pop(0) if options and not options[0].startswith("-") else "."
    raise typer.Exit(run_study(Path(directory), options))


@app.command("inspect")
def inspect_data(
    path: Path,
    labels: Labels = None,
    masks: Masks = None,
    as_json: Annotated[bool, typer.Option("--json", help="List every sample and finding.")] = False,
    overrides: Overrides = None,
) -> None:
    """Describe a dataset and report its problems. Trains nothing."""
    from medswarm.data.audit import inspection, summary
    from medswarm.data.io.file_source import open_dataset
    from medswarm.study.params import apply_overrides, validate_params

    params = validate_params(apply_overrides({"data": {"labels": labels, "masks": masks}}, overrides or []))
    with open_dataset(path, params.data) as files:
        result = inspection.inspect_dataset(files, params.data, params.split, params.seed)
    print(json.dumps(result.to_json(), indent=2) if as_json else summary.format_inspection(result))
    result.raise_errors()


@app.command("predict")
def predict_images(
    model: ModelPath,
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Images, directories, archives.")],
    output_directory: OutputDirectory,
    overlays: Annotated[bool, typer.Option("--overlays", help="Also draw each result on its image.")] = False,
    fast: Annotated[bool, typer.Option("--fast", help="Use bf16 where it is faster; less exact.")] = False,
) -> None:
    """Write predictions.csv, and a mask for each image."""
    with pause_garbage_collection():
        from medswarm.commands.predict import predict_files

    print(predict_files(model, inputs, output_directory, overlays, fast))


@app.command("evaluate")
def evaluate_on_data(
    model: ModelPath,
    path: DataPath,
    output_directory: OutputDirectory,
    labels: Labels = None,
    masks: Masks = None,
    overrides: Overrides = None,
) -> None:
    """Score a model on all of another dataset."""
    with pause_garbage_collection():
        from medswarm.commands.evaluate import evaluate_model
        from medswarm.study.params import apply_overrides, validate_params

    params = validate_params(apply_overrides({"data": {"labels": labels, "masks": masks}}, overrides or []))
    print(evaluate_model(model, path, output_directory, params))


@app.command("export")
def export_to_onnx(model: ModelPath, output_directory: OutputDirectory) -> None:
    """Write a model as ONNX, with a description of its preprocessing."""
    with pause_garbage_collection():
        from medswarm.inference.onnx_export import export_model

    print(export_model(model, output_directory))


@app.command("grow")
def add_classes(
    model: ModelPath,
    path: DataPath,
    output_directory: OutputDirectory,
    previous_data: Annotated[
        Path | None, typer.Option("--old", metavar="PATH", help="Images of the model's existing classes.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Add new classes to a model."""
    with pause_garbage_collection():
        from medswarm.incremental.update import get_initial_params, grow_model
        from medswarm.study.params import apply_overrides, validate_params

    params = validate_params(apply_overrides(get_initial_params(model), overrides or []))
    print(grow_model(model, path, previous_data, output_directory, params))


@app.command("list")
def list_choices(
    registry: Annotated[
        str, typer.Argument(metavar="presets|sources|searchers|models|optimizers|schedules|solvers|steps")
    ],
) -> None:
    """List the choices of one kind."""
    from medswarm.study.catalog import list_summaries

    rows = list_summaries(registry)
    for name, summary in rows.items():
        print(name.ljust(max(map(len, rows)) + 2) + summary)


def main() -> None:
    try:
        app()
    except UserError as error:
        print(f"medswarm: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        if not is_disk_full(error):
            raise
        print(f"medswarm: {error}. Free disk space, or set TMPDIR to a larger disk.", file=sys.stderr)
        sys.exit(2)
