"""A timm backbone with a dense head."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import timm
import torch
from torch import Tensor, nn

from medswarm.errors import UserError
from medswarm.models import reference_cnns  # noqa: F401 (registers the papers' CNNs with timm)
from medswarm.models.backbone_split import count_leading_blocks, get_block_indices
from medswarm.models.backbones import InputNormalization, wrap_download_errors
from medswarm.models.registry import enforce_min_shape
from medswarm.transforms.augmentation import Shape, compute_input_shape

if TYPE_CHECKING:
    from medswarm.models.specs import CnnSpec


def map_crops(layers: Callable[[Tensor], Tensor], batch: Tensor, crop_count: int) -> Tensor:
    """Apply `layers` to each of the `crop_count` crops that are concatenated on axis 1 of `batch`."""
    return torch.cat([layers(crop) for crop in batch.chunk(crop_count, 1)], 1)


class FeatureExtractor(nn.Module):
    """Maps images [B, 3 * crop_count, H, W] in 0..1 to the input of a head."""

    def __init__(
        self, backbone: Any, normalize: InputNormalization, crop_count: int, feature_count: int
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.normalize = normalize
        self.crop_count = crop_count
        self.feature_count = feature_count  # after the last block of the full backbone

    def extract_features(self, images: Tensor) -> Tensor:
        return map_crops(lambda crop: self.backbone(self.normalize(crop)), images, self.crop_count)


def build_dense_head(spec: CnnSpec, feature_count: int) -> nn.Sequential:
    dense = [nn.Linear(feature_count, spec.hidden), nn.ReLU()] if spec.hidden else []
    return nn.Sequential(
        *dense, nn.Dropout(spec.dropout), nn.Linear(spec.hidden or feature_count, spec.classes)
    )


class Cnn(FeatureExtractor):
    def __init__(self, spec: CnnSpec, pretrained: bool = False) -> None:
        backbone = _create_backbone(spec, pretrained)
        feature_count = spec.views * getattr(backbone, "head_hidden_size", backbone.num_features)
        super().__init__(backbone, InputNormalization(backbone.pretrained_cfg), spec.views, feature_count)
        self.head = build_dense_head(spec, feature_count)
        blocks, frozen = get_block_indices(backbone), count_leading_blocks(backbone, spec.frozen)
        for name, weight in backbone.named_parameters():
            weight.requires_grad_(blocks[name] >= frozen)

    def train(self, mode: bool = True) -> Self:
        """Keep frozen layers in eval mode: fixed batch norm statistics, and no stochastic depth."""
        super().train(mode)
        for module in self.backbone.modules():
            weights = list(module.parameters())
            if weights and not any(weight.requires_grad for weight in weights):
                module.eval()
        return self

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.extract_features(images))


def _create_backbone(spec: CnnSpec, pretrained: bool) -> Any:
    options: dict[str, Any] = {"drop_path_rate": spec.drop_path} if spec.drop_path else {}
    try:
        with wrap_download_errors(spec.backbone):
            return timm.create_model(spec.backbone, pretrained=pretrained, num_classes=0, **options)
    except TypeError as error:
        if "drop_path_rate" in str(error):
            raise UserError(
                f"{spec.backbone} has no stochastic depth. Set classify.cnn.drop_path to 0."
            ) from error
        raise


def choose_input_shape(backbone: str, image_size: tuple[int, int], size: int) -> Shape:
    """Return the input (height, width) for a long side of `size` pixels, unless `backbone` fixes it."""
    pretrained_config = timm.get_pretrained_cfg(backbone)
    if pretrained_config is not None and pretrained_config.fixed_input_size:
        return pretrained_config.input_size[1:]
    if size == max(image_size) and min(image_size) % 16 == 0:  # resampling would blur the texture
        return enforce_min_shape(backbone, image_size[::-1])
    # Backbones halve the image five times, and some drop the remainder.
    return enforce_min_shape(backbone, compute_input_shape(image_size, size, 32))


def get_random_crop_shape(backbone: str, shape: Shape, fraction: float) -> Shape:
    """Return the (height, width) of a training crop that covers `fraction` of each side of `shape`."""
    if fraction == 1:
        return shape
    height, width = choose_input_shape(backbone, shape[::-1], round(fraction * max(shape)))
    return min(height, shape[0]), min(width, shape[1])
