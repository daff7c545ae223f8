"""Grad-CAM (Selvaraju et al. 2017): the image regions that support a class."""

from contextlib import ExitStack
from math import sqrt
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from medswarm.models.cnn import FeatureExtractor


def compute_grad_cam(extractor: FeatureExtractor, head: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    """Return maps [B, H, W] in 0..1 for `labels` [B] and the first crop of `images` [B, 3 * crops, H, W]."""
    first_crop, *other_crops = images.split(3, 1)
    outputs: list[Any] = []
    with ExitStack() as hooks:
        for layer in extractor.backbone.modules():
            hooks.enter_context(layer.register_forward_hook(lambda *call: outputs.append(call[2])))
        features = [extractor.backbone(extractor.normalize(first_crop.detach().requires_grad_()))]
    features += [extractor.backbone(extractor.normalize(crop)) for crop in other_crops]
    logits = head(torch.cat(features, 1))
    score = (logits - logits.mean(1, keepdim=True)).gather(1, labels[:, None]).sum()

    # Use the last spatial layer with a nonzero gradient: a transformer's final patch tokens have none.
    for output in reversed(outputs):
        if (maps := _to_feature_map(output, extractor.backbone, images)) is None or maps[0, 0].numel() == 1:
            continue
        [gradient] = torch.autograd.grad(score, output, retain_graph=True, materialize_grads=True)
        gradient_map = _to_feature_map(gradient, extractor.backbone, images)
        if gradient_map is not None and gradient_map.any():
            heatmap = (gradient_map.mean((2, 3), keepdim=True) * maps.detach()).sum(1, keepdim=True).relu()
            heatmap = functional.interpolate(heatmap, images.shape[2:], mode="bilinear")[:, 0]
            return heatmap / heatmap.amax((1, 2), keepdim=True).clamp(min=1e-12)
    return torch.zeros_like(images[:, 0])


def _to_feature_map(values: Any, backbone: Any, images: Tensor) -> Tensor | None:
    """Reshape a layer output to [B, channels, rows, columns]. Return None if it is not spatial."""
    if not isinstance(values, Tensor) or len(values) != len(images) or not values.is_floating_point():
        return None
    if values.ndim == 4 and not hasattr(backbone, "num_prefix_tokens"):
        return values.permute(0, 3, 1, 2) if getattr(backbone, "output_fmt", "") == "NHWC" else values
    if values.ndim == 3 and values.shape[2] == backbone.num_features:
        patches = values[:, getattr(backbone, "num_prefix_tokens", 0) :].transpose(1, 2)
        row_count = round(sqrt(patches.shape[2] * images.shape[2] / images.shape[3]))
        return (
            patches.unflatten(2, (row_count, -1)) if row_count and patches.shape[2] % row_count == 0 else None
        )
    return None
