"""Logging a saved model to MLflow: its card, its weights and this package's source, with no pickle."""

import shutil
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Experiment, LoggedModelOutput
from mlflow.models import Model

from medswarm.inference.serialization import read_card
from medswarm.tracking.mlflow_runs import connect_to_mlflow, get_or_create_experiment, get_or_create_run
from medswarm.utils.hashing import compute_cache_key, hash_file

REQUIREMENTS = (
    "huggingface-hub",
    "imagecodecs",
    "numpy",
    "opencv-python-headless",
    "pandas",
    "pillow",
    "pydantic",
    "pydicom",
    "safetensors",
    "scipy",
    "segmentation-models-pytorch",
    "tifffile",
    "timm",
    "torch",
    "torchvision",
    "tqdm",
)


class TrainingFeaturesError(ValueError):
    """The weights contain the features of individual training images."""


def log_model(database: Path, model_directory: Path, code_hash: str) -> str:
    """Log the model and return its URI. The same files and `code_hash` are logged only once."""
    card = read_card(model_directory)
    if card.classifier and card.classifier.contains_patient_features:
        raise TrainingFeaturesError(
            f"{model_directory} is not logged to MLflow, because its {card.classifier.name} classifier "
            "stores features of training images. Rerun its study with this release."
        )
    # An allowlist: other files, such as seen.json, are derived from individual patients.
    paths = [model_directory / "card.json", *sorted(model_directory.glob("[!.]*.safetensors"))]
    content_hash = compute_cache_key(code_hash, *map(hash_file, paths))
    client, experiment = connect_to_mlflow(database)
    experiment_id = _get_model_experiment(client, experiment, database).experiment_id
    for model in client.search_logged_models([experiment_id], f"tags.content = '{content_hash}'"):
        if model.status == "READY":
            return str(model.model_uri)

    tags = {"content": content_hash, "stage": "serve"}
    run_id = get_or_create_run(client, experiment_id, "served model", tags).run_id
    client.set_terminated(run_id)
    components = {name: value for name in ("segmenter", "classifier") if (value := getattr(card, name))}
    params = {name: component.name for name, component in components.items()}
    # Unlike mlflow.pyfunc.log_model, the client stores no user name, script path or artifact path.
    model = client.create_logged_model(experiment_id, "model", run_id, {"content": content_hash}, params)
    client.log_outputs(run_id, [LoggedModelOutput(model.model_id, step=0)])
    for component, name in params.items():
        client.log_param(run_id, component, name)
        score = components[component].validation
        client.log_metric(run_id, f"{component}_validation", score, model_id=model.model_id)
    with TemporaryDirectory() as directory:
        artifacts = _save_pyfunc(paths, Path(directory), Model(run_id=run_id, model_id=model.model_id))
        client.log_model_artifacts(model.model_id, str(artifacts))
    return str(client.finalize_logged_model(model.model_id, "READY").model_uri)


def _get_model_experiment(client: MlflowClient, experiment: Experiment, database: Path) -> Experiment:
    """Return `experiment`, or a second one if the study has moved: MLflow fixes absolute artifact paths."""
    is_local = Path(client.tracking_uri.removeprefix("sqlite:///")).resolve() == database.resolve()
    if not is_local or Path(experiment.artifact_location) == Path.cwd() / "mlruns" / experiment.experiment_id:
        return experiment
    return get_or_create_experiment(client, f"{experiment.name}-models-{compute_cache_key(Path.cwd())[:8]}")


def _save_pyfunc(paths: list[Path], directory: Path, metadata: Model) -> Path:
    (data_directory := directory / "model").mkdir()
    for path in paths:
        shutil.copyfile(path, data_directory / path.name)
    ignored = shutil.ignore_patterns("__pycache__", "template")  # bytecode contains install paths
    mlflow.pyfunc.save_model(
        artifacts := directory / "artifacts",
        loader_module="medswarm.tracking.pyfunc",
        data_path=str(data_directory),
        code_paths=[str(shutil.copytree(Path(__file__).parents[1], directory / "medswarm", ignore=ignored))],
        mlflow_model=metadata,
        # A local version such as +cpu names a build that PyPI does not have.
        pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in REQUIREMENTS],
    )
    return artifacts
