"""GPU-related training logic. Tests that require CUDA are skipped without it."""

import subprocess
import sys
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from medswarm.config.training import ComputeParams, TrainingConfig
from medswarm.config.transforms import AugmentParams
from medswarm.device import cuda_graphs
from medswarm.device.context import DeviceContext
from medswarm.device.gpu_locks import acquire_gpu_slot
from medswarm.models.cnn import Cnn
from medswarm.models.specs import CnnSpec
from medswarm.training.data_modules import ClassificationDataModule
from medswarm.training.train_step import TrainStep
from medswarm.training.trainer import Trainer

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
BUILD_MODEL = partial(Cnn, CnnSpec(backbone="resnet10t", classes=2))


@pytest.fixture
def data(datasets):
    return ClassificationDataModule(*datasets, AugmentParams(), (32, 32))


@pytest.fixture
def gpu():
    return DeviceContext.from_config(ComputeParams(device="cuda", precision="fp32"))


def train_weights(data, device, steps=4, **options):
    return (
        Trainer(TrainingConfig(steps=steps, batch=8), device, **options)
        .fit(BUILD_MODEL, data, 0)[0]
        .state_dict()
    )


def test_slots_are_balanced_across_gpus_and_released_on_close(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    slots = [acquire_gpu_slot(["a", "b", "c"]) for _ in range(5)]
    assert [gpu_index for gpu_index, _ in slots] == [0, 1, 2, 0, 1]
    slots[1][1].close()
    assert acquire_gpu_slot(["a", "b", "c"])[0] == 1
    assert acquire_gpu_slot(["c"])[0] == 0


@pytest.mark.parametrize(
    ("max_bytes", "read_count", "copied"), [(inf, 10, True), (inf, 9, False), (79, 10, False)]
)
def test_array_is_resident_only_if_it_fits_and_is_fully_read(
    device, monkeypatch, max_bytes, read_count, copied
):
    monkeypatch.setattr(DeviceContext, "max_resident_bytes", max_bytes)
    read = device.create_row_reader(array := np.arange(10), read_count)
    array *= -1
    assert read(np.array([3, 1, 3])).tolist() == ([3, 1, 3] if copied else [-3, -1, -3])


@pytest.mark.parametrize("failures", [1, 2, 3])
def test_training_resumes_after_out_of_memory_error(data, device, monkeypatch, tmp_path, failures):
    expected, step, offload_flags = train_weights(data, device), TrainStep.step, []

    def failing_step(train_step, *arguments):
        offload_flags.append(train_step.device.offload_to_cpu)
        if 2 < len(offload_flags) <= 2 + failures:
            raise torch.OutOfMemoryError
        return step(train_step, *arguments)

    monkeypatch.setattr(TrainStep, "step", failing_step)
    monkeypatch.setenv("MEDSWARM_CHECKPOINT_SECONDS", "0")
    retrain = partial(train_weights, data, device, checkpoint_path=tmp_path / "state.pt")
    if failures == 3:
        with pytest.raises(torch.OutOfMemoryError):
            retrain()
    else:
        torch.testing.assert_close(retrain(), expected, rtol=0, atol=0)
        assert len(offload_flags) == 4 + failures and offload_flags[-1] == (failures == 2)


def test_dataset_larger_than_memory_trains_from_memory_map(data, device, tmp_path):
    row_count = 2 * psutil.virtual_memory().total // (3 * 512**2)
    images = np.lib.format.open_memmap(tmp_path / "sparse.npy", "w+", np.uint8, (row_count, 512, 512, 3))
    large_data = replace(data, train=replace(data.train, images=images, labels=np.arange(row_count) % 2))
    _, result = Trainer(TrainingConfig(steps=4, batch=8), device).fit(BUILD_MODEL, large_data, 0)
    (tmp_path / "sparse.npy").unlink()
    assert result.steps_done == 4 and result.peak_memory_mb < images.nbytes / 2**20 / 2


def test_training_benchmark_runs_without_pipeline_dependencies(tmp_path):
    script = """if True:
        import sys
        from pathlib import Path
        sys.modules.update(dict.fromkeys("pydantic scipy sklearn pandas psutil mlflow snakemake".split()))
        from benchmarks.speed import __main__, training
        training.BATCH_SIZE = 2
        for model in ("FCEDN", "ResNet-18"):
            pairs = training.write_images(model, Path(sys.argv[1]))
            medswarm_rate = training.measure_medswarm(model, pairs, 1, "auto")
            print(medswarm_rate, training.measure_baseline(model, pairs, 1, 0))
    """
    throughputs = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parents[2]
    )
    assert [float(throughput) > 0 for throughput in throughputs.split()] == [True] * 4


@needs_gpu
def test_graphs_and_resident_data_change_no_weight(data, gpu):
    assert (
        cuda_graphs.is_beneficial(TrainingConfig(steps=cuda_graphs.MIN_STEPS), gpu) and gpu.max_resident_bytes
    )
    offloading = replace(gpu, offload_to_cpu=True)
    expected = train_weights(data, offloading, cuda_graphs.MIN_STEPS)
    torch.testing.assert_close(
        train_weights(data, gpu, cuda_graphs.MIN_STEPS), expected, rtol=1e-3, atol=1e-4
    )


@needs_gpu
def test_synchronizing_model_is_not_captured(gpu):
    class SynchronizingLinear(torch.nn.Linear):
        def forward(self, inputs):
            return super().forward(inputs) * inputs.sum().item()

    inputs = torch.ones(2, 3, device=gpu.torch_device)
    for model, is_unchanged in ((SynchronizingLinear(3, 1), True), (torch.nn.Linear(3, 1), False)):
        assert (cuda_graphs.capture_graph(gpu.prepare_model(model), inputs, gpu) is model) == is_unchanged
