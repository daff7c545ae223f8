"""Definitions that all rules use. They need only Snakemake's dependencies; conda can supply the rest."""

import hashlib
import json
import os
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

from snakemake.settings.types import DeploymentMethod
from snakemake.utils import update_config


def extract_package(archive):
    """Extract `archive` atomically, once per content hash, and return the directory. medswarm is not loaded yet."""
    directory = Path(".snakemake/medswarm/packages", hashlib.sha256(archive.read_bytes()).hexdigest()[:16])
    if not directory.exists():
        directory.parent.mkdir(parents=True, exist_ok=True)
        try:
            with TemporaryDirectory(prefix=".partial-", dir=directory.parent) as parent, ZipFile(archive) as file:
                file.extractall(extracted := Path(parent, "package"))
                extracted.rename(directory)
        except OSError as error:
            if not directory.exists():  # otherwise another process extracted it first
                print(f"Cannot extract {archive} to {directory}: {error}", file=sys.stderr)
                sys.exit(2)
    return directory


# A study runs the archive that git versions with its results. The medswarm checkout runs its src/.
ARCHIVE = Path("workflow/medswarm.zip")
SOURCE_DIRECTORY = Path("src") if Path("src/medswarm").exists() and not ARCHIVE.exists() else extract_package(ARCHIVE)
sys.path.insert(0, str(SOURCE_DIRECTORY.resolve()))

from medswarm.config.data import to_list
from medswarm.data.sources.registry import SOURCES
from medswarm.errors import UserError
from medswarm.utils.io import read_json
from medswarm.jobs import snakemake_hooks
from medswarm.jobs.content_hashes import hash_code, hash_data, index_modules
from medswarm.jobs.paths import CODE_HASH_CACHE, DATA_HASH_CACHE
from medswarm.study.params import get_data_directory, read_yaml, validate_study_params

FOLD = config.pop("fold", "")  # set when these rules are included again for a fold
try:
    values = read_yaml(Path("params.yaml"))
    update_config(values, config)
    PARAMS = validate_study_params(values)
except UserError as error:
    print(error, file=sys.stderr)
    sys.exit(2)

if workflow.is_main_process:
    snakemake_hooks.start_session()
    os.environ.update(MEDSWARM_CORES=str(workflow.cores))
# A cluster node parses these rules again, and must compute the thread counts that were requested.
CORES = int(os.environ.get("MEDSWARM_CORES", 1))

PARAM_VALUES = PARAMS.model_dump(mode="json")
MODULE_INDEX = index_modules(CODE_HASH_CACHE)
USE_CONDA = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
USE_CURRENT_PYTHON = bool(find_spec("torch")) and not USE_CONDA
# These stay out of the text of the command, since a change to that text reruns every job.
os.environ.update(MEDSWARM_PYTHON=sys.executable if USE_CURRENT_PYTHON else "python")
os.environ.update(MEDSWARM_SOURCE=str(SOURCE_DIRECTORY))
# Snakemake formats this path, so braces in the name of the study's directory must be escaped.
CONDA_ENVIRONMENT = str(Path("workflow/envs/medswarm.yaml").resolve()).replace("{", "{{").replace("}", "}}")
# The command sets PYTHONPATH because Snakemake removes it from the environment of a conda job.
STAGE_COMMAND = (
    f"MEDSWARM_FOLD={FOLD} "
    'PYTHONPATH="$MEDSWARM_SOURCE${{PYTHONPATH:+:$PYTHONPATH}}" MEDSWARM_PARENT=$PPID exec "$MEDSWARM_PYTHON" -P '
    "-m medswarm.jobs {params.call:q} {params.files:q} {log:q}"
)
DATA_DIRECTORY = str(get_data_directory(PARAMS))
DOWNLOAD_MARKER = f"{DATA_DIRECTORY}/.fetched" if SOURCES[PARAMS.data.source].is_downloaded else []
THREADS = PARAMS.compute.threads
SEGMENTERS = ["searched", "unet"]
# Snakemake needs its metadata to detect a changed param. If that is lost, so is this file, and all jobs rerun.
METADATA_MARKER = ".snakemake/metadata/known"


# Each rule file adds the outputs that the report reads, under their task.
REPORT_INPUTS = {"segment": [], "classify": [], "study": []}


def describe_call(stage, *keys, track_code=True, **values):
    """Describe a call of `stage` ("module.function") with the params at the dotted `keys`, and with `values`.

    A change to an argument or to the stage's code reruns the rule. Callable values are evaluated for each job.
    """
    arguments = {key.rpartition(".")[2]: get_param(key) for key in keys}
    code_hash = hash_code(f"stages.{stage.partition('.')[0]}", MODULE_INDEX) if track_code else ""

    def serialize_call(wildcards):
        evaluated = {name: value() if callable(value) else value for name, value in values.items()}
        return json.dumps({"stage": stage, "code": code_hash, "arguments": arguments | evaluated})

    return serialize_call


def get_param(key):
    values = PARAM_VALUES
    for name in key.split("."):
        values = values[name]
    return values


def describe_files(wildcards, input, output, threads):
    """Serialize a job's named files, its wildcards and its core count."""
    return json.dumps({**input, **output, **wildcards, "cores": threads})


def get_data_hash():
    """Hash the data once per download, which touches the marker. Snakemake calls this at each checkpoint."""
    marker = Path(METADATA_MARKER)
    return compute_data_hash(marker.exists() and marker.stat().st_mtime_ns)


@cache
def compute_data_hash(download_time_ns):
    paths = [DATA_DIRECTORY, *to_list(PARAMS.data.labels), *to_list(PARAMS.data.masks)]
    return hash_data([Path(path).expanduser() for path in paths], DATA_HASH_CACHE)


def get_download_arguments():
    """Return the download's arguments. Only synthetic data depends on the seed and the code."""
    arguments = {"source": PARAMS.data.source, "directory": DATA_DIRECTORY, "track_code": False}
    if SOURCES[PARAMS.data.source].synthetic:
        arguments |= {"seed": PARAMS.seed, "image_count": PARAMS.data.drawn, "track_code": True}
    return arguments


def get_download_outputs(wildcards):
    return checkpoints.download.get().output


def get_dataset_indexes(wildcards):
    """Return the index files. Each holds a hash of its arrays, so training reruns only if those change."""
    outputs = checkpoints.preprocess.get().output
    return {"train": outputs.train, "val": outputs.val}


def get_dataset_arrays(wildcards):
    return [ancient(path) for path in checkpoints.preprocess.get().output.arrays]


def get_tasks():
    """Return "segment" if the data has masks, and "classify" if it has labels."""
    return read_json(Path(checkpoints.preprocess.get().output.summary))["tasks"]


def require_for_task(task, paths):
    return lambda wildcards: paths if task in get_tasks() else []


def get_report_inputs(wildcards):
    return [path for task in get_tasks() for path in REPORT_INPUTS[task]] + REPORT_INPUTS["study"]


def get_weight_paths(wildcards):
    weights = {
        "segment": expand("results/segment/{name}/segmenter.safetensors", name=SEGMENTERS),
        "classify": [rules.classify_heads.output.best_weights],
    }
    return [path for task in get_tasks() for path in weights[task]]


def expand_folds(*paths):
    return [path.replace("results/", f"results/folds/{fold}/", 1) for path in paths for fold in FOLDS]


def get_fold_results(wildcards):
    common_paths = [rules.audit.output.samples, rules.preprocess.output.summary, rules.serve.output.served]
    return expand_folds(*common_paths, *get_weight_paths(wildcards), *(path for task in get_tasks() for path in FOLD_REPORT_INPUTS[task]))


def count_spare_cores(job_count):
    """Divide the cores that two concurrent training jobs leave free among `job_count` jobs."""
    return max(THREADS, (CORES - 2 * THREADS) // job_count)


def request_resources(minutes, gigabytes, gpu=False):
    """Return a job's cluster resources. Each retry doubles them, and resumes training from its checkpoint."""
    return {
        "runtime": lambda wildcards, attempt: minutes * 2 ** (attempt - 1),
        "mem_mb": lambda wildcards, attempt, threads: 1000 * (gigabytes + threads) * 2 ** (attempt - 1),
        "gpu": int(gpu and PARAMS.compute.device == "cuda"),
    }


LIGHT_RESOURCES, READING_RESOURCES = request_resources(30, 2), request_resources(120, 4)
PREDICTING_RESOURCES, TRAINING_RESOURCES = request_resources(120, 4, gpu=True), request_resources(240, 5, gpu=True)


def refresh_if_metrics_differ(wildcards):
    """Rerun the report if metrics.json (in git) and results/ (in DVC) come from different commits."""
    copies = [Path("metrics.json"), Path("results/metrics.json")]
    if all(map(Path.exists, copies)) and copies[0].read_bytes() == copies[1].read_bytes():
        return []
    Path(rules.report.output.refreshed).unlink(missing_ok=True)
    return rules.report.output.refreshed


wildcard_constraints:
    name="searched|unet",
    searcher=r"\w+",
