"""The package archive of a study, and upgrades."""

import hashlib
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from medswarm.errors import UserError
from medswarm.study import template, versioning
from medswarm.study.create import create_study
from medswarm.study.params import read_yaml
from medswarm.utils.io import write_text

ARCHIVE = "workflow/medswarm.zip"
# The structure of a study of release 0.3.0. Its Snakefile is invalid, since an upgrade must run no job.
LEGACY_CODE = {
    "Snakefile": "invalid",
    "profiles/default/config.yaml": "cores: all",
    "workflow/rules/removed.smk": "",
    "src/medswarm/__init__.py": "__version__ = '0.3.0'",
    "src/medswarm/data/drawn.py": "",
}
LEGACY_PIPELINE = """stages:
  draw:
    cmd: snakemake --cores all download
    deps: [src/medswarm/data]
    params: [seed]
    outs: [{data/demo: {persist: true}}]
  study:
    cmd: snakemake --cores all
    deps: [data, Snakefile, profiles, src, workflow]
    params: [{params.yaml: }]
    outs: [{results: {persist: true}}, {.snakemake/metadata: {persist: true}}]
    metrics: [{metrics.json: {cache: false, persist: true}}]
"""


def run_git(study, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=study, text=True)


def write_files(directory, files):
    for name, text in files.items():
        write_text(directory / name, text)


@pytest.fixture
def legacy_study(tmp_path):
    """A study of release 0.3.0, with results that neither DVC nor git has recorded."""
    study = tmp_path / "study"
    content = "".join(name + LEGACY_CODE[name] for name in sorted(LEGACY_CODE, key=Path))
    config = {
        "workflow/.shipped": hashlib.sha256(content.encode()).hexdigest()[:16],
        "dvc.yaml": LEGACY_PIPELINE,
        "params.yaml": "seed: 0",
        ".gitignore": "/.snakemake/\n/data\n/results\n__pycache__/\n",
        ".dvc/config": "",
        ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
        "scripts/plot.py": "",
    }
    write_files(study, LEGACY_CODE | config)
    for arguments in (["init"], ["add", "--all"], ["commit", "-m", "Start the study"]):
        run_git(study, *arguments)
    results = ["data/demo/0.png", "results/report.html", ".snakemake/metadata/known", "metrics.json"]
    write_files(study, dict.fromkeys([*results, "src/medswarm/__pycache__/old.pyc"], "0.3"))
    return study


def test_archive_is_independent_of_file_metadata_and_bytecode(tmp_path):
    write_files(tmp_path / "first", {"b.py": "b", "a/page.j2": "a"})
    write_files(tmp_path / "second", {"a/page.j2": "a", "b.py": "b", "b.pyc": "", "template/Snakefile": ""})
    os.utime(tmp_path / "second/b.py", (1e9, 1e9))
    (tmp_path / "second/b.py").chmod(0o755)
    archive = template.build_archive(tmp_path / "first")
    assert archive == template.build_archive(tmp_path / "second")
    assert ZipFile(io.BytesIO(archive)).namelist() == ["medswarm/a/page.j2", "medswarm/b.py"]


@pytest.mark.parametrize("is_finished", [True, False])
def test_upgrade_records_old_code_and_results(legacy_study, is_finished):
    study = legacy_study
    if not is_finished:
        (study / "metrics.json").unlink()
    write_files(study, {"params.yaml": "seed: 1", "images/patient.png": "", "staged.txt": ""})
    run_git(study, "add", "staged.txt")
    assert "Upgraded" in template.upgrade_study(study)
    assert not (study / "src").exists() and not (study / "workflow/rules/removed.smk").exists()
    stages = read_yaml(study / "dvc.yaml")["stages"]
    assert stages["draw"]["deps"] == [ARCHIVE]
    assert stages["study"]["deps"] == ["data", "Snakefile", "profiles", ARCHIVE, "workflow"]
    assert run_git(study, "status", "--porcelain") == "A  staged.txt\n"
    assert ARCHIVE in run_git(study, "ls-files")
    assert "patient" not in run_git(study, "log", "--name-only")
    assert template.upgrade_study(study) is None

    write_text(study / "results/report.html", "retrained")
    run_git(study, "checkout", "HEAD~")
    subprocess.run([sys.executable, "-m", "dvc", "checkout", "--force", "results"], cwd=study, check=True)
    assert (study / "results/report.html").read_text() == "0.3"
    assert {name: (study / name).read_text() for name in LEGACY_CODE} == LEGACY_CODE
    assert ("metrics.json" in run_git(study, "ls-files")) == is_finished
    # The results are from seed 0, so DVC must not consider them current.
    assert "params" not in read_yaml(study / "dvc.lock")["stages"]["study"]


def test_upgrade_keeps_user_stages_and_files(legacy_study):
    user_stage = "  plot:  # a comment\n    cmd: python src/plot.py\n"
    user_files = {"src/plot.py": "pass", "src/medswarm/.notes": "notes", "scripts/new.py": ""}
    write_files(legacy_study, user_files | {"dvc.yaml": LEGACY_PIPELINE + user_stage})
    assert "Upgraded" in template.upgrade_study(legacy_study)
    assert {name: (legacy_study / name).read_text() for name in user_files} == user_files
    assert user_stage in (legacy_study / "dvc.yaml").read_text()
    assert {"src", ARCHIVE} <= set(read_yaml(legacy_study / "dvc.yaml")["stages"]["study"]["deps"])
    assert "scripts/new.py" in run_git(legacy_study, "status", "--porcelain")


@pytest.mark.parametrize("name", ["Snakefile", "src/medswarm/data/drawn.py", "workflow/rules/added.smk"])
def test_edited_study_is_not_upgraded(legacy_study, name):
    write_text(legacy_study / name, "edited")
    assert "was edited" in template.upgrade_study(legacy_study)
    assert (legacy_study / name).read_text() == "edited" and not (legacy_study / ARCHIVE).exists()


def test_study_is_unchanged_if_results_cannot_be_recorded(legacy_study):
    (legacy_study / ".git/index.lock").touch()
    with pytest.raises(UserError, match="was not upgraded"):
        template.upgrade_study(legacy_study)
    assert {name: (legacy_study / name).read_text() for name in LEGACY_CODE} == LEGACY_CODE


def test_interrupted_upgrade_is_completed(legacy_study, monkeypatch):
    def raise_interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(versioning, "replace_source_dependencies", raise_interrupt)
        template.upgrade_study(legacy_study)
    assert "Upgraded" in template.upgrade_study(legacy_study)
    assert read_yaml(legacy_study / "dvc.yaml")["stages"]["draw"]["deps"] == [ARCHIVE]
    assert not run_git(legacy_study, "status", "--porcelain")


def test_archive_follows_installed_release(tmp_path, monkeypatch):
    create_study(study := tmp_path / "study", None, "demo", None, [])
    assert read_yaml(study / "dvc.yaml")["stages"]["draw"]["deps"] == [ARCHIVE]
    assert template.upgrade_study(study) is None
    monkeypatch.setattr(
        template, "PACKAGE", release := shutil.copytree(template.PACKAGE, tmp_path / "release")
    )
    (release / "errors.py").rename(release / "renamed.py")
    assert "Upgraded" in template.upgrade_study(study)
    names = ZipFile(study / ARCHIVE).namelist()
    assert "medswarm/renamed.py" in names and "medswarm/errors.py" not in names
