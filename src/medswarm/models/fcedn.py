"""The fully convolutional encoder-decoder network. Its output has the size of its input."""

from __future__ import annotations

from math import ceil, inf
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional

if TYPE_CHECKING:
    from medswarm.models.specs import Conv, FcednSpec


def _get_padding(window: int) -> tuple[int, int, int, int]:
    """Return the padding that preserves the size. An even `window` needs one more pixel at the end."""
    before, after = (window - 1) // 2, window // 2
    return before, after, before, after


def pool_features(features: Tensor, window: int) -> Tensor:
    """Max-pool `features` [B, C, H, W] to half their size, rounded up, for any `window`."""
    return functional.max_pool2d(functional.pad(features, _get_padding(window), value=-inf), window, stride=2)


def unpool_features(features: Tensor, size: torch.Size, window: int) -> Tensor:
    """Upsample `features` [B, C, H, W] to `size` and average over `window`, by convolution for speed."""
    mean = features.new_full((features.shape[1], 1, window, window), window**-2)
    with torch.autocast(features.device.type, enabled=False):  # it would pad in float32
        enlarged = functional.interpolate(features, size, mode="nearest")
        padded = functional.pad(enlarged, _get_padding(window), mode="replicate")
        return functional.conv2d(padded, mean, groups=len(mean))


def build_convolution(channels: int, conv: Conv, transposed: bool) -> nn.Sequential:
    """Build a stride-1 convolution. A `transposed` one differs only by mirrored kernel and padding."""
    if conv.kernel % 2:
        return nn.Sequential(nn.Conv2d(channels, conv.filters, conv.kernel, padding="same", bias=False))
    padding = _get_padding(conv.kernel)
    return nn.Sequential(
        nn.ZeroPad2d(padding[::-1] if transposed else padding),
        nn.Conv2d(channels, conv.filters, conv.kernel, bias=False),
    )


class Block(nn.Module):
    """Two convolutions with batch norm, which reduces to a scale and bias at inference."""

    def __init__(self, channels: int, convs: tuple[Conv, Conv], transposed: bool, residual: bool) -> None:
        super().__init__()
        first, second = convs
        self.layers = nn.Sequential(
            build_convolution(channels, first, transposed),
            nn.BatchNorm2d(first.filters),
            nn.ReLU(inplace=True),
            build_convolution(first.filters, second, transposed),
            nn.BatchNorm2d(second.filters),
        )
        self.shortcut = nn.Conv2d(channels, second.filters, 1, bias=False) if residual else None

    def forward(self, features: Tensor) -> Tensor:
        result = self.layers(features)
        return (result if self.shortcut is None else result + self.shortcut(features)).relu_()


class Fcedn(nn.Module):
    def __init__(self, spec: FcednSpec, output_channels: int = 1) -> None:
        super().__init__()
        self.spec = spec
        self.encoder, self.decoder = nn.ModuleList(), nn.ModuleList()
        channels = 3
        for down in spec.encoder:
            self.encoder.append(Block(channels, down.convs, False, spec.residual))
            channels = down.convs[1].filters
        for up, down in zip(spec.decoder, reversed(spec.encoder), strict=True):
            channels += down.convs[1].filters * spec.skips
            self.decoder.append(Block(channels, up.convs, True, spec.residual))
            channels = up.convs[1].filters
        self.head = nn.Conv2d(channels, output_channels, 1)

    def count_flops(self, side: int) -> int:
        """Count the FLOPs of the learned convolutions for one image of `side` x `side` pixels."""
        areas = [ceil(side / 2**level) ** 2 for level in range(len(self.encoder))]
        stages = zip([*self.encoder, *self.decoder, self.head], [*areas, *areas[::-1], side**2], strict=True)
        return sum(2 * area * w.numel() for stage, area in stages for w in stage.parameters() if w.ndim == 4)

    def forward(self, images: Tensor) -> Tensor:
        """Map `images` [B, 3, H, W] in 0..1 to logits [B, output_channels, H, W]."""
        features, levels = (images - 0.5) * 4, []
        for block, down in zip(self.encoder, self.spec.encoder, strict=True):
            levels.append(block(features))
            features = functional.dropout(pool_features(levels[-1], down.pool), down.dropout, self.training)
        for block, up, level in zip(self.decoder, self.spec.decoder, reversed(levels), strict=True):
            features = unpool_features(features, level.shape[2:], up.unpool)
            features = block(torch.cat([features, level], 1) if self.spec.skips else features)
        return self.head(features)
