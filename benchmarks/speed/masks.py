"""Compare a masks-only study at `--minutes 4` with baselines that train for a multiple of its time."""

import math
import time
from argparse import Namespace
from pathlib import Path

import segmentation_models_pytorch as smp
import torch
from torch import nn
from torchvision.transforms import v2

from benchmarks.speed import nnunet, plain
from benchmarks.speed.studies import compute_mean_jaccard, export_splits, init_study, run_medswarm
from medswarm.utils.io import read_json

MINUTES, SHAPE, BATCH_SIZE, LEARNING_RATE = 4, (96, 128), 16, 1e-3
UNET_TIME_FACTOR, NNUNET_TIME_FACTOR = 3, 10


def train_baseline_unet(splits: dict[str, list[plain.Pair]], seconds: float) -> tuple[float, int]:
    """Train for `seconds` with cosine decay. Return the test Jaccard and the number of images processed."""
    unet = smp.Unet("tu-resnet18.tv_in1k", encoder_weights=True)
    model = nn.Sequential(v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), unet)
    loop = plain.TrainingLoop(
        model, torch.optim.AdamW(model.parameters(), LEARNING_RATE), plain.compute_mask_loss
    )
    batches = plain.repeat_batches(plain.create_loader(splits["train"], SHAPE, BATCH_SIZE, training=True))
    start, steps = time.perf_counter(), 0
    while (progress := (time.perf_counter() - start) / seconds) < 1:
        loop.optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 + math.cos(math.pi * progress)) / 2
        loop.run_step(*next(batches))
        steps += 1
    logits = loop.compute_logits(plain.create_loader(splits["test"], SHAPE, BATCH_SIZE, training=False))
    return compute_mean_jaccard(logits[:, 0].numpy(), splits["test"]), steps * BATCH_SIZE


def run_benchmark(options: Namespace, round_count: int, temporary_directory: Path) -> None:
    for seed in range(round_count):
        study, minutes = temporary_directory / f"study-{seed}", MINUTES * options.effort
        overrides = ["tasks=[segment]", f"seed={seed}"]
        init_seconds = init_study(
            study, "--data", options.masks, "--minutes", minutes, overrides=overrides
        ).seconds
        seconds, cpu_fraction, tracking_fraction = run_medswarm("run", study)
        jaccard = read_json(study / "metrics.json")["segmentation"]["jaccard"]
        print(f"Ours: {jaccard:.4f} in {seconds:.0f} s, after {init_seconds:.0f} s of init")
        print(f"  cores {cpu_fraction:.0%} busy, and {tracking_fraction:.1%} on MLflow", flush=True)
        splits = export_splits(study, temporary_directory / f"files-{seed}")
        torch.manual_seed(seed)
        jaccard, image_count = train_baseline_unet(splits, UNET_TIME_FACTOR * seconds)
        print(
            f"A plain U-Net: {jaccard:.4f} in {UNET_TIME_FACTOR}x that time, on {image_count:,} images",
            flush=True,
        )
        if options.nnunet:
            score_maps = nnunet.predict_score_maps(
                options.nnunet, splits, NNUNET_TIME_FACTOR * seconds, study / "nnunet"
            )
            jaccard = compute_mean_jaccard(score_maps, splits["test"])
            print(f"nnU-Net: {jaccard:.4f} in {NNUNET_TIME_FACTOR}x that time", flush=True)
