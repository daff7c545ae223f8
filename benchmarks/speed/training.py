"""Measure images per second, with loading and augmentation, for identical models and batch sizes.

It needs only torch, torchvision, timm, smp, NumPy and OpenCV, so namespaces replace the pydantic params.
"""

import os
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from types import SimpleNamespace

import cv2
import numpy as np
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed import plain
from benchmarks.speed.timing import create_isolated_executor, format_range, run_interleaved
from medswarm.data.dataset import ArrayDataset
from medswarm.data.targets import TargetSpec
from medswarm.device.context import DeviceContext
from medswarm.models.cnn import Cnn
from medswarm.models.segmenter import build_segmenter
from medswarm.training.data_modules import ClassificationDataModule, SegmentationDataModule
from medswarm.training.training_run import TrainingRun

BATCH_SIZE, IMAGE_COUNT, CLASS_COUNT = 16, 256, 3
WARMUP_STEPS, STEPS = (10, 100) if torch.cuda.is_available() else (2, 5)
# The augmentations of `plain.ImageDataset`.
POLICY = SimpleNamespace(
    **{"flip_horizontal": True, "rotation": 15, "shift": 0.05, "moved": 1, "scale": (0.9, 1.1)},
    **dict.fromkeys(("brightness", "contrast"), 0.1),
    **dict.fromkeys(("flip_vertical", "shear", "colour", "tint", "erasing", "vignette", "balance"), 0),
)
CONFIG = SimpleNamespace(
    **{"optimizer": "adamw", "schedule": "constant", "lr": 1e-4, "backbone_lr": 1, "settings": {}},
    **{"steps": 1000, "batch": BATCH_SIZE, "warmup": 0, "checks": 1, "patience": None, "clip": None},
)


def build_fcedn() -> nn.Module:
    """Build one network from the paper's search space."""
    levels = [(SimpleNamespace(filters=filters, kernel=3),) * 2 for filters in (32, 64)]
    encoder = [SimpleNamespace(convs=convs, pool=3, dropout=0.2) for convs in levels]
    decoder = [SimpleNamespace(convs=convs, unpool=3) for convs in reversed(levels)]
    return build_segmenter(
        SimpleNamespace(kind="fcedn", encoder=encoder, decoder=decoder, skips=False, residual=False)
    )


def build_classifier(backbone: str) -> nn.Module:
    head_options = dict.fromkeys(("frozen", "dropout", "hidden", "drop_path"), 0)
    return Cnn(SimpleNamespace(backbone=backbone, classes=CLASS_COUNT, views=1, **head_options))


SEGMENTERS = {
    "FCEDN": (build_fcedn, (96, 128)),
    "U-Net": (
        partial(
            build_segmenter, SimpleNamespace(kind="smp", architecture="unet", encoder="resnet18", depth=5)
        ),
        (96, 128),
    ),
}
MODELS = SEGMENTERS | {
    "ResNet-18": (partial(build_classifier, "resnet18"), (224, 224)),
    "X-ray CNN": (partial(build_classifier, "xray_cnn"), (255, 255)),
    "EfficientNet-B0": (partial(build_classifier, "efficientnet_b0"), (224, 224)),
}


def write_images(model_name: str, directory: Path) -> list[plain.Pair]:
    """Write smooth noise at the model's input size, so that the baseline does no resizing."""
    random, size, pairs = np.random.default_rng(0), MODELS[model_name][1][::-1], []
    for index in range(IMAGE_COUNT):
        pixels = cv2.resize(random.integers(256, size=(24, 24, 3), dtype=np.uint8), size)
        image, mask = directory / f"{index}.jpg", directory / f"{index}.png"
        cv2.imwrite(str(image), pixels)
        cv2.imwrite(str(mask), (pixels[..., 0] > 127).astype(np.uint8) * 255)
        pairs.append((image, mask if model_name in SEGMENTERS else index % CLASS_COUNT))
    return pairs


def measure_rate(work: Callable[[], object], call_count: int) -> float:
    def run_calls(count: int) -> float:
        for _ in range(count):
            work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter()

    start = run_calls(WARMUP_STEPS)
    return call_count / (run_calls(call_count) - start)


def measure_medswarm(model_name: str, pairs: list[plain.Pair], steps: int, precision: str) -> float:
    device = DeviceContext.from_config(
        SimpleNamespace(threads=torch.get_num_threads(), device="auto", precision=precision)
    )
    images = np.stack([cv2.imread(str(image)) for image, _ in pairs])
    masks = np.stack([cv2.imread(str(image.with_suffix(".png")), cv2.IMREAD_GRAYSCALE) for image, _ in pairs])
    targets = {
        "segmentation": TargetSpec("binary_mask"),
        "classification": TargetSpec("multiclass", tuple("abc")),
    }
    dataset = ArrayDataset(
        images, masks, np.arange(IMAGE_COUNT), np.arange(IMAGE_COUNT) % CLASS_COUNT, targets, ""
    )
    build_model, shape = MODELS[model_name]
    data = (SegmentationDataModule if model_name in SEGMENTERS else ClassificationDataModule)(
        dataset, dataset, POLICY, shape
    )
    training_run, batches = (
        TrainingRun(device.prepare_model(build_model()), data, CONFIG, device, 0),
        data.iter_train_batches(CONFIG, device, 0),
    )
    return BATCH_SIZE * measure_rate(lambda: training_run.run_step(*next(batches)), steps)


def measure_baseline(
    model_name: str, pairs: list[plain.Pair], steps: int, worker_count: int, tuned: bool = False
) -> float:
    build_model, shape = MODELS[model_name]
    model, loss = (
        build_model(),
        plain.compute_mask_loss if model_name in SEGMENTERS else nn.CrossEntropyLoss(),
    )
    loop = plain.TrainingLoop(model, torch.optim.AdamW(model.parameters(), CONFIG.lr), loss, tuned)
    batches = plain.repeat_batches(plain.create_loader(pairs, shape, BATCH_SIZE, True, worker_count))
    return BATCH_SIZE * measure_rate(lambda: loop.run_step(*next(batches)), steps)


def measure_peak_flops() -> float:
    """Return the FLOP/s of a large matrix product at the training precision."""
    device = DeviceContext.from_config(
        SimpleNamespace(threads=torch.get_num_threads(), device="auto", precision="auto")
    )
    side, dtype = 8192 if torch.cuda.is_available() else 2048, torch.bfloat16 if device.uses_bf16 else None
    matrix = torch.randn(side, side, device=device.torch_device, dtype=dtype)
    return 2 * side**3 * max(measure_rate(lambda: matrix @ matrix, 3) for _ in range(3))


def count_flops_per_image(model_name: str) -> int:
    """Count training FLOPs, assuming that the backward pass costs twice the forward pass."""
    build_model, shape = MODELS[model_name]
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        build_model().eval()(torch.zeros(1, 3, *shape))
    return 3 * counter.get_total_flops()


def run_benchmark(options: Namespace, round_count: int, temporary_directory: Path) -> None:
    steps, medians = max(1, round(STEPS * options.effort)), []
    with create_isolated_executor() as medswarm_executor, create_isolated_executor() as baseline_executor:
        peak = medswarm_executor.submit(measure_peak_flops).result()
        print(f"Peak: {peak / 1e9:.0f} GFLOP/s. Batches of {BATCH_SIZE}, {steps} timed steps.")

        def measure_throughput(variant: Callable[..., float], *arguments: object) -> float:
            executor = medswarm_executor if variant is measure_medswarm else baseline_executor
            return executor.submit(variant, model_name, pairs, steps, *arguments).result()

        for model_name in MODELS:
            pairs = write_images(model_name, temporary_directory)
            worker_count = max(
                (0, min(8, os.cpu_count() or 1)), key=partial(measure_throughput, measure_baseline)
            )
            variants = {
                "baseline": partial(measure_throughput, measure_baseline, worker_count),
                "medswarm": partial(measure_throughput, measure_medswarm, "auto"),
                "tuned baseline": partial(measure_throughput, measure_baseline, worker_count, True),
                "medswarm, fp32": partial(measure_throughput, measure_medswarm, "fp32"),
            }
            rates = run_interleaved(variants, round_count)
            ratios = {
                "against the baseline": rates["medswarm"] / rates["baseline"],
                "with bf16 off": rates["medswarm, fp32"] / rates["baseline"],
                "against the baseline with autocast and channels-last": rates["medswarm"]
                / rates["tuned baseline"],
            }
            medians.append({name: np.median(ratio) for name, ratio in ratios.items()})
            medswarm_rate, baseline_rate = np.median(rates["medswarm"]), np.median(rates["baseline"])
            print(
                f"{model_name}: {medswarm_rate:.1f} images per second, "
                f"{medswarm_rate * count_flops_per_image(model_name) / peak:.0%} of peak; "
                f"the baseline {baseline_rate:.1f}, with {worker_count} loaders"
            )
            print(
                *(f"  {format_range(ratio)} {name}" for name, ratio in ratios.items()), sep="\n", flush=True
            )
    for name in medians[0]:
        print(f"Geometric mean {name}: {geometric_mean(row[name] for row in medians):.2f}x")
