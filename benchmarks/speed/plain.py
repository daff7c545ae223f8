"""The baseline: a training loop in the style of the PyTorch and torchvision tutorials, on all cores."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from segmentation_models_pytorch.losses import DiceLoss
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors
from torchvision.io import decode_image
from torchvision.transforms import v2

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# On a CPU, loader processes compete with training for cores. The `training` case tries both settings.
WORKER_COUNT = min(8, os.cpu_count() or 1) if DEVICE.type == "cuda" else 0
Pair = tuple[Path, Path | int]  # an image, and its mask or label
Batches = Iterator[tuple[Tensor, Tensor]]


class ImageDataset(Dataset):
    def __init__(self, pairs: Sequence[Pair], shape: tuple[int, int], augmented: bool) -> None:
        augmentations = [
            v2.RandomHorizontalFlip(),
            v2.RandomAffine(15, (0.05, 0.05), (0.9, 1.1), interpolation=v2.InterpolationMode.BILINEAR),
            v2.ColorJitter(0.1, 0.1),
        ]
        self.pairs = pairs
        self.transform = v2.Compose(
            [v2.Resize(shape), *augmentations * augmented, v2.ToDtype(torch.float32, scale=True)]
        )

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor | int]:
        path, target = self.pairs[index]
        image = decode_image(str(path), "RGB")
        if isinstance(target, int):
            return self.transform(image), target
        image, mask = self.transform(image, tv_tensors.Mask(decode_image(str(target), "GRAY")))
        return image, (mask.as_subclass(Tensor) > 127).float()


def create_loader(
    pairs: Sequence[Pair],
    shape: tuple[int, int],
    batch_size: int,
    training: bool,
    worker_count: int = WORKER_COUNT,
) -> DataLoader:
    return DataLoader(
        ImageDataset(pairs, shape, training),
        batch_size,
        shuffle=training,
        drop_last=training,
        num_workers=worker_count,
        persistent_workers=worker_count > 0,
        multiprocessing_context="fork" if worker_count else None,
        pin_memory=DEVICE.type == "cuda",
    )


def repeat_batches(batches: DataLoader) -> Batches:
    while True:
        yield from batches


def compute_mask_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return nn.functional.binary_cross_entropy_with_logits(logits, targets) + DiceLoss("binary")(
        logits, targets
    )


@dataclass
class TrainingLoop:
    model: nn.Module
    optimizer: torch.optim.Optimizer
    loss: Callable[[Tensor, Tensor], Tensor]
    tuned: bool = False  # with autocast and channels-last

    def __post_init__(self) -> None:
        self.layout = torch.channels_last if self.tuned else torch.contiguous_format
        self.model.to(DEVICE, memory_format=self.layout)

    def run_step(self, images: Tensor, targets: Tensor) -> None:
        self.model.train()
        self.optimizer.zero_grad()
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=self.tuned):
            outputs = self.model(images.to(DEVICE, non_blocking=True, memory_format=self.layout))
        self.loss(outputs.float(), targets.to(DEVICE, non_blocking=True)).backward()
        self.optimizer.step()

    @torch.no_grad()
    def compute_logits(self, batches: DataLoader) -> Tensor:
        self.model.eval()
        return torch.cat([self.model(images.to(DEVICE)).cpu() for images, _ in batches])
