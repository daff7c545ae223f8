import errno
import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest

from medswarm import cli
from medswarm.data.sources.synthetic import generate_dataset
from medswarm.errors import UserError
from medswarm.optim import OPTIMIZERS
from medswarm.study import create
from medswarm.study.catalog import PRESETS
from medswarm.study.params import read_yaml, validate_study_params


@pytest.fixture
def run_cli(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["medswarm", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_request:
            cli.main()
        return exit_request.value.code, *capsys.readouterr()

    return run_command


@pytest.fixture
def data_directory(tmp_path):
    generate_dataset(tmp_path / "mine", 30, seed=0)
    return tmp_path / "mine"


def read_params(study):
    return validate_study_params(read_yaml(study / "params.yaml"), study)


def test_init_creates_committed_study_from_archive(run_cli, data_directory, tmp_path):
    archive = shutil.make_archive("set", "zip", data_directory)
    assert run_cli("init", "study", "--data", archive, "--preset", "skin", "--set", "seed=7")[0] == 0
    study = tmp_path / "study"
    assert (read_params(study).seed, read_params(study).data.source) == (7, "local")
    seed_comment = re.search(r"^seed: \d+ +(# .+)", PRESETS["skin"].read_text(), re.MULTILINE)[1]
    assert seed_comment in (study / "params.yaml").read_text()
    assert (study / "data/labels.csv").read_bytes() == (data_directory / "labels.csv").read_bytes()
    tracked = subprocess.check_output(
        ["git", "ls-tree", "-r", "--name-only", "HEAD"], cwd=study, text=True
    ).split()
    assert {"Snakefile", "dvc.yaml", ".dvc/config", "workflow/medswarm.zip"} <= set(tracked)
    assert not any(name.startswith("data/") for name in tracked)
    assert not (study / "src").exists()


def test_init_copies_external_label_table(run_cli, data_directory, tmp_path, monkeypatch):
    (data_directory / "labels.csv").rename("table.csv")
    assert run_cli("init", "study", "--data", data_directory, "--set", "data.labels=table.csv")[0] == 0
    [label_path] = read_params(tmp_path / "study").data.labels
    monkeypatch.chdir("study")
    _, stdout, _ = run_cli("inspect", "data", "--labels", label_path, "--json")
    assert [bool(sample["label"] and sample["mask"]) for sample in json.loads(stdout)["samples"]] == [
        True
    ] * 30


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["init", "study", "--preset", "skn"], "Did you mean 'skin'"),
        (["init", "study", "--preset", "auto"], "--data"),
        (["init", "study", "--data", "nowhere"], "nowhere does not exist"),
        (["init", "study", "--set", "sed=1"], "Did you mean 'seed'"),
        (["init", "study", "--minutes", "0"], "--minutes"),
        (["run", "study"], "medswarm init"),
        (["inspect", "nowhere"], "nowhere does not exist"),
        (["list", "optimisers"], "Did you mean 'optimizers'"),
    ],
)
def test_user_error_exits_with_status_2_and_writes_nothing(run_cli, tmp_path, arguments, message):
    status, _, error = run_cli(*arguments)
    assert status == 2 and message in error
    assert not list(tmp_path.iterdir())


def test_init_does_not_replace_existing_file(run_cli, tmp_path):
    (tmp_path / "params.yaml").write_text("mine")
    status, _, error = run_cli("init", ".")
    assert status == 2 and "already contains params.yaml" in error
    assert (tmp_path / "params.yaml").read_text() == "mine"


def test_list_prints_one_row_per_name(run_cli):
    assert [line.split()[0] for line in run_cli("list", "optimizers")[1].splitlines()] == list(OPTIMIZERS)
    presets = {line.split()[0] for line in run_cli("list", "presets")[1].splitlines()}
    assert presets >= {"auto", "demo", "skin", "xray-schedules"} and presets == PRESETS.keys()


def test_minutes_sets_work_counts_and_keeps_overrides(run_cli, tmp_path):
    overrides = ["--set", "data.drawn=20", "--set", "segment.unet.steps=33", "--set", "compute.threads=1"]
    overrides += ["--set", "search.final={size: 16, steps: 44}"]
    assert run_cli("init", "study", "--minutes", 600, *overrides)[0] == 0
    params = read_params(tmp_path / "study")
    assert (params.segment.unet.steps, params.compute.threads, params.search.final.steps) == (33, 1, 44)
    assert params.classify.cnn.steps > 300 and params.search.candidates > 10


@pytest.mark.parametrize(("statement", "status"), [("sys.exit(0)", 0), ("sys.exit(130)", 130), ("1 / 0", 1)])
def test_entry_point_runs_exit_handlers_but_skips_teardown(statement, status):
    script = f"""if True:
        import atexit, os, sys
        from medswarm import __main__ as program

        class Finalized:
            def __del__(self, write=os.write):
                write(1, b"torn down")

        def main():
            sys.finalized = Finalized()
            atexit.register(print, "handled", end="")
            {statement}

        program.main = main
        program.run_cli()
    """
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout, "Traceback" in result.stderr) == (
        status,
        "handled",
        status == 1,
    )


def test_version_option_prints_package_version(run_cli):
    assert run_cli("--version")[:2] == (0, f"medswarm {version('medswarm')}\n")


def test_study_path_may_contain_braces(run_cli, data_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    assert run_cli("init", "study {x}", "--data", data_directory)[0] == 0
    study = tmp_path / "study {x}"
    (study / "data/notes.txt").write_text("new")
    for arguments in (["dvc", "add", "data"], ["snakemake", "-n"]):
        subprocess.run([sys.executable, "-m", *arguments], cwd=study, check=True)
    assert "new" in [path.read_text(errors="ignore") for path in study.glob(".dvc/cache/files/md5/*/*")]


def test_git_never_adds_patient_files_in_study_directory(run_cli, tmp_path):
    generate_dataset(tmp_path / "images", 12, seed=0)
    (tmp_path / "patients.csv").write_text("name\nAda\n")
    assert run_cli("init", ".", "--data", "images")[0] == 0
    generate_dataset(tmp_path / "added later", 2, seed=1)
    (tmp_path / "metrics.json").write_text("{}")
    subprocess.run(["git", "add", "--all"], check=True)
    tracked = {
        name.partition("/")[0] for name in subprocess.check_output(["git", "ls-files"], text=True).split()
    }
    assert tracked == {
        *(".dvc", ".dvcignore", ".gitignore", "Snakefile", "profiles", "workflow"),
        *("data.dvc", "dvc.yaml", "metrics.json", "params.yaml"),
    }


@pytest.mark.parametrize("error_number", [errno.ENOSPC, errno.EDQUOT])
def test_init_reports_full_disk_instead_of_unreadable_data(
    run_cli, data_directory, tmp_path, monkeypatch, error_number
):
    def fail_copy(*_):
        raise UserError("The data cannot be read.") from OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(create, "copy_into", fail_copy)
    status, _, stderr = run_cli("init", "study", "--data", data_directory)
    assert status == 2 and "disk or quota is full" in stderr and "cannot be read" not in stderr
    assert not (tmp_path / "study").exists()


def test_full_temporary_directory_is_reported_without_traceback(command, monkeypatch, tmp_path):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("medswarm.data.io.file_source.open_dataset", raise_disk_full)
    assert "Free disk space" in command("inspect", tmp_path, status=2)
