import atexit
import gc
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import medswarm  # noqa: F401 (disables third-party telemetry)
from medswarm.data.dataset import ArrayDataset, write_array_dataset
from medswarm.data.sample import Sample
from medswarm.data.targets import TargetSpec

# The tests must neither reach the network nor log to a developer's own server.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"
for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME"):
    os.environ.pop(name, None)
atexit.register(gc.unfreeze)  # Triton would report what the commands froze as leaks


@pytest.fixture(scope="session")
def dataset_directories(tmp_path_factory):
    """Write training and validation datasets of red and blue squares on noise, with masks."""
    root, rng = tmp_path_factory.mktemp("datasets"), np.random.default_rng(0)

    def create_square(label):
        image, mask = rng.integers(60, size=(24, 32, 3), dtype=np.uint8), np.zeros((24, 32), np.uint8)
        top, left = rng.integers(2, 10, size=2)
        mask[top : top + 12, left : left + 12] = 255
        image[mask > 0, 0 if label == "red" else 2] = 230
        return image, mask

    targets = {
        "segmentation": TargetSpec("binary_mask"),
        "classification": TargetSpec("multiclass", ("blue", "red")),
    }
    for split, count in (("train", 24), ("val", 10)):
        labels = ["red" if index % 3 else "blue" for index in range(count)]
        samples = [Sample(str(index), "image", "mask", label) for index, label in enumerate(labels)]
        write_array_dataset(root / split, samples, targets, (32, 24), map(create_square, labels))
    return root / "train", root / "val"


@pytest.fixture(scope="session")
def datasets(dataset_directories):
    return tuple(map(ArrayDataset.from_directory, dataset_directories))


@pytest.fixture
def device():
    from medswarm.config.training import ComputeParams
    from medswarm.device.context import DeviceContext

    return DeviceContext.from_config(ComputeParams(device="cpu", precision="fp32"))


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Return a function that runs `medswarm` in `tmp_path`, checks the exit status and returns the output."""
    from medswarm import cli

    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["medswarm", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        output = "".join(capsys.readouterr())
        assert exit_info.value.code == status, output
        return output

    return run_command


@pytest.fixture(scope="session")
def format_1_directory(tmp_path_factory):
    """Extract the fixture of model format 1. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(Path(__file__).parent / "fixtures/format-1.tar.xz", directory, filter="data")
    return directory


@pytest.fixture(scope="session")
def format_2_directory(tmp_path_factory):
    """Extract the fixture of release 0.3.0. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("format-2")
    shutil.unpack_archive(Path(__file__).parent / "fixtures/format-2.tar.xz", directory)
    return directory
