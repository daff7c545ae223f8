"""Fixtures that run the real workflow on a tiny dataset."""

import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

import pytest
import yaml
from filelock import FileLock

from medswarm.data.sources.synthetic import generate_dataset
from medswarm.study.create import create_study
from medswarm.study.params import apply_overrides, read_yaml

TINY_OVERRIDES = [
    "preprocess.size=48",
    "search={searchers: [sparrow], candidates: 6, finalists: 2, space: {filters: [4, 8]}}",
    "search.trial={size: 16, steps: 4, batch: 4}",
    "search.final={size: 16, steps: 6, batch: 4}",
    "segment.searched={size: 32, steps: 40, batch: 8, lr: 0.02}",
    "segment.unet={encoder: resnet10t.c3_in1k, pretrained: false, size: 32, steps: 6, batch: 4}",
    "classify.cnn={model: resnet10t.c3_in1k, pretrained: false, size: 32, steps: 12, batch: 8}",
    "classify.tree={steps: 20, images: 20}",
    "compare={optimizers: [adam], schedules: [cosine], trials: 1, seeds: 1}",
    "compare.cell={model: ssc, size: 32, steps: 2, batch: 4}",
]
ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    **{f"GIT_{role}_NAME": "medswarm" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "medswarm@localhost" for role in ("AUTHOR", "COMMITTER")},
}


@dataclass
class Study:
    directory: Path

    def __truediv__(self, name):
        return self.directory / name

    def run_command(self, *command, status=0):
        result = subprocess.run(
            command,
            cwd=self.directory,
            env=os.environ | ENVIRONMENT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert result.returncode == status, result.stdout[-6000:]
        return result.stdout

    def count_jobs(self, *command):
        """Count the jobs of each rule that the command ran, or would run with -n."""
        output = self.run_command(*command or ("snakemake", "--cores", "all"))
        return Counter(re.findall(r"^(?:local)?(?:rule|checkpoint) (?!all:)(\w+):", output, re.MULTILINE))

    def count_pending_jobs(self):
        return self.count_jobs("snakemake", "--cores", "all", "-n")

    def set_params(self, *overrides):
        (self / "params.yaml").write_text(
            yaml.safe_dump(apply_overrides(read_yaml(self / "params.yaml"), overrides))
        )

    def append_code(self, module_path, code):
        """Append `code` to a module in the study's archive, as a new release would change it."""
        with ZipFile(self / "workflow/medswarm.zip") as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        files[f"medswarm/{module_path}"] += f"\n{code}\n".encode()
        with ZipFile(self / "workflow/medswarm.zip", "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)

    def commit_all(self):
        self.run_command("git", "add", "--all")
        self.run_command("git", "commit", "-m", "Results")
        return self.run_command("git", "rev-parse", "HEAD").strip()


def _create_tiny_study(directory, edit=lambda data: None, overrides=()):
    generate_dataset(data := directory / "synthetic", 60, seed=0)
    edit(data)
    create_study(directory / "the $(study)'s directory", data, "demo", None, [*TINY_OVERRIDES, *overrides])
    return Study(directory / "the $(study)'s directory")


@pytest.fixture(scope="session")
def wait_until():
    def poll_condition(condition):
        deadline = time.monotonic() + 600
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    return poll_condition


@pytest.fixture
def tiny_overrides():
    return TINY_OVERRIDES


@pytest.fixture
def create_tiny_study(tmp_path):
    """Create a study that has not run. `edit` may modify its data first."""
    return lambda **options: _create_tiny_study(tmp_path, **options)


@pytest.fixture(scope="session")
def finished_study(tmp_path_factory, worker_id):
    """A finished study that all pytest workers use, read-only."""
    root = tmp_path_factory.getbasetemp()
    directory = (root if worker_id == "master" else root.parent) / "finished"
    with FileLock(directory.with_suffix(".lock")):
        if not directory.exists():
            study = _create_tiny_study(tmp_path_factory.mktemp("first"))
            study.run_command("medswarm", "run")
            study.directory.rename(directory)
    return Study(directory)


@pytest.fixture
def study(finished_study, tmp_path):
    """A copy of the finished study, with new mtimes in arbitrary order."""
    return Study(shutil.copytree(finished_study.directory, tmp_path / "copy", copy_function=shutil.copyfile))
