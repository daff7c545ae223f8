"""The registry of named models. This module does not import torch."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ModelInfo:
    kind: Literal["searched", "architecture", "backbone", "classifier"]  # a classifier cannot be an encoder
    summary: str
    weights: bool = True  # whether pretrained weights exist
    min_side: int = 32  # of its input, in pixels
    reduced: str | None = None  # the model that replaces it on smaller images


MODELS: dict[str, ModelInfo] = {
    "fcedn": ModelInfo("searched", "Segmenter: the paper's encoder-decoder, 22 genes"),
    "fcedn_wide": ModelInfo("searched", "Segmenter: FCEDN of any depth, with skip or residual connections"),
    "unet": ModelInfo("architecture", "Segmenter: U-Net, on any backbone"),
    "unetplusplus": ModelInfo("architecture", "Segmenter: U-Net with nested skip connections"),
    "fpn": ModelInfo("architecture", "Segmenter: feature pyramid network"),
    "linknet": ModelInfo("architecture", "Segmenter: a light decoder that adds its skip connections"),
    "manet": ModelInfo("architecture", "Segmenter: U-Net with attention blocks"),
    "segformer": ModelInfo("architecture", "Segmenter: a decoder of dense layers only"),
    "resnet10t.c3_in1k": ModelInfo("backbone", "Backbone: the smallest ResNet, 5M parameters"),
    "resnet18.tv_in1k": ModelInfo("backbone", "Backbone: fast on a CPU, 11M parameters"),
    "resnet50.a1_in1k": ModelInfo("backbone", "Backbone: 24M parameters"),
    "mobilenetv3_large_100.ra_in1k": ModelInfo("backbone", "Backbone: 4M parameters"),
    "efficientnet_b0.ra_in1k": ModelInfo("backbone", "Backbone: 4M parameters"),
    "convnext_tiny.fb_in22k_ft_in1k": ModelInfo("backbone", "Backbone: most accurate, 28M parameters"),
    "tf_efficientnet_b6.aa_in1k": ModelInfo("backbone", "Backbone: 41M parameters, for a GPU"),
    "inception_v3.tv_in1k": ModelInfo("classifier", "Classifier: 22M parameters", min_side=96),
    "ssc": ModelInfo("classifier", "Classifier: two convolutions, designed from its paper's text", False),
    "xray_cnn": ModelInfo(
        "classifier", "Classifier: the X-ray paper's CNN, 60M parameters", False, reduced="xray_cnn_small"
    ),
    "xray_cnn_small": ModelInfo("classifier", "Classifier: xray_cnn at 64 pixels, 3M parameters", False),
}


def list_models(kind: str) -> list[str]:
    return [name for name, info in MODELS.items() if info.kind == kind]


def get_model_info(model: str) -> ModelInfo:
    """Look up `model`, with or without its weights tag. Any other timm model counts as a backbone."""
    matches = (info for name, info in MODELS.items() if model in (name, name.partition(".")[0]))
    return next(matches, ModelInfo("backbone", ""))


def enforce_min_shape(model: str, shape: tuple[int, int]) -> tuple[int, int]:
    """Raise each side of `shape` to the minimum input size of `model`."""
    height, width = (max(side, get_model_info(model).min_side) for side in shape)
    return height, width
