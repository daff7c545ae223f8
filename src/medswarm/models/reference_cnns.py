"""The papers' classifiers. Importing this module registers each with timm under its function name."""

from itertools import pairwise
from typing import Any

from timm.models import build_model_with_cfg, generate_default_cfgs, register_model
from torch import Tensor, nn

from medswarm.errors import UserError

_UNIT_RANGE = {"mean": (0.0, 0.0, 0.0), "std": (1.0, 1.0, 1.0)}
default_cfgs = generate_default_cfgs(
    {
        "ssc": {"input_size": (3, 224, 224), "mean": (0.5, 0.5, 0.5), "std": (0.25, 0.25, 0.25)},
        "xray_cnn": {"input_size": (3, 255, 255), **_UNIT_RANGE},
        "xray_cnn_small": {"input_size": (3, 64, 64), **_UNIT_RANGE},
    }
)


class SequentialCnn(nn.Module):
    """Convolutions with pooling, then dense layers. Pooling to `grid` allows any input size."""

    def __init__(
        self, filters: list[int], grid: int, units: list[int], num_classes: int = 1000, in_chans: int = 3
    ) -> None:
        super().__init__()
        convolutions = [  # ReLU and pooling commute, and in this order ReLU has a quarter of the work
            nn.Sequential(nn.Conv2d(in_size, out_size, 3), nn.MaxPool2d(2), nn.ReLU(inplace=True))
            for in_size, out_size in pairwise([in_chans, *filters])
        ]
        flatten = nn.Sequential(nn.AdaptiveAvgPool2d(grid), nn.Flatten(), nn.Dropout(0.3))
        dense = [
            nn.Sequential(nn.Linear(in_size, out_size), nn.ReLU())
            for in_size, out_size in pairwise([filters[-1] * grid**2, *units])
        ]
        self.blocks = nn.Sequential(*convolutions, flatten, *dense)
        self.num_classes, self.num_features = num_classes, units[-1]
        self.classifier = nn.Linear(units[-1], num_classes) if num_classes else nn.Identity()
        # Keras's initialization, as in the X-ray paper. With torch's, activations vanish over six layers.
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)

    def group_matcher(self, coarse: bool = False) -> dict[str, str]:
        return {"blocks": r"^blocks\.(\d+)"}

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.blocks(images))


def _build_cnn(name: str, pretrained: bool, **kwargs: Any) -> SequentialCnn:
    if pretrained:
        raise UserError(f"{name} has no pretrained weights. Set `pretrained: false`.")
    return build_model_with_cfg(SequentialCnn, name, False, **kwargs)


@register_model
def ssc(pretrained: bool = False, **kwargs: Any) -> SequentialCnn:
    """Build a two-layer CNN. The paper does not specify the widths or the dense layer."""
    return _build_cnn("ssc", pretrained, filters=[32, 64], grid=7, units=[128], **kwargs)


@register_model
def xray_cnn(pretrained: bool = False, **kwargs: Any) -> SequentialCnn:
    """Build the X-ray paper's CNN. At its 255 pixels, the last feature maps are already 30 x 30."""
    return _build_cnn("xray_cnn", pretrained, filters=[32, 64, 64], grid=30, units=[1024, 512, 128], **kwargs)


@register_model
def xray_cnn_small(pretrained: bool = False, **kwargs: Any) -> SequentialCnn:
    """Build the layers of `xray_cnn` for 64-pixel inputs."""
    layers = {"filters": [32, 64, 64], "grid": 6, "units": [1024, 512, 128]}
    return _build_cnn("xray_cnn_small", pretrained, **layers, **kwargs)
