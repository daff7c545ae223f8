"""The one forward path for validation, prediction and ONNX export."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from medswarm.models.classifier import Classifier
from medswarm.tasks.base import Task
from medswarm.transforms.flips import FLIP_AXES, Flips


class InferenceModel(nn.Module):
    """A model with flip test-time augmentation and the activation of its task.

    Features and heads are separate steps, so several `Classifier`s can share one backbone pass. Any other
    `model` is a single member whose features are its logits. Only probabilities need `postprocessing`.
    """

    def __init__(
        self, model: nn.Module, task: Task, flips: Flips = "none", postprocessing: Any = None
    ) -> None:
        super().__init__()
        self.model: Any = model
        self.task, self.flip_axes, self.postprocessing = task, FLIP_AXES[flips], postprocessing

    def extract_features(self, images: Tensor) -> Tensor:
        """Map `images` [B, channels, H, W] in 0..1 to features [B, members, flips, ...]."""
        variants = [images.flip(axes) if axes else images for axes in self.flip_axes]
        members = [self.model]
        if isinstance(self.model, Classifier):
            members = [extractor.extract_features for extractor in self.model.feature_extractors]
        return torch.stack([torch.stack(list(map(member, variants)), 1) for member in members], 1)

    def apply_heads(self, features: Tensor) -> Tensor:
        """Map `features` to float32 logits [B, members, flips, C, ...], with spatial flips undone."""
        heads = self.model.heads if isinstance(self.model, Classifier) else [nn.Identity()]
        members = []
        for head, variants in zip(heads, features.unbind(1), strict=True):
            logits = [head(variant).float() for variant in variants.unbind(1)]
            if self.task.is_spatial:
                logits = [maps.flip(axes) for maps, axes in zip(logits, self.flip_axes, strict=True)]
            members.append(torch.stack(logits, 1))
        return torch.stack(members, 1)

    def compute_logits(self, images: Tensor) -> Tensor:
        """Map `images` [B, channels, H, W] in 0..1 to logits [B, members, flips, C, ...]."""
        return self.apply_heads(self.extract_features(images))

    @torch.no_grad()
    def iter_logits(self, batches: Iterable[tuple[Tensor, Tensor]]) -> Iterator[tuple[Tensor, Tensor]]:
        """Replace the images of each (images, targets) pair with their logits."""
        for images, targets in batches:
            yield self.compute_logits(images), targets

    def compute_probabilities(self, logits: Tensor) -> Tensor:
        """Map `logits` [B, members, flips, C, ...] to probabilities [B, C, ...]."""
        return self.task.compute_probabilities(logits, self.postprocessing)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Map `images` [B, channels, H, W] in 0..1 to the ONNX outputs, starting with the probabilities."""
        probabilities = self.compute_probabilities(self.compute_logits(images))
        return self.task.get_export_outputs(probabilities, self.postprocessing)
