"""Building a segmenter from its spec, and measuring its size."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from medswarm.models.backbones import InputNormalization, wrap_download_errors
from medswarm.models.fcedn import Fcedn

if TYPE_CHECKING:
    from medswarm.models.specs import SegmenterSpec, SmpSpec

# A decoder's last levels have the most pixels. Half of smp's default width there trains 1.4 times as fast.
_UNET_WIDTHS = (128, 64, 32, 16, 16)


class SmpSegmenter(nn.Module):
    def __init__(self, spec: SmpSpec, pretrained: bool, output_channels: int) -> None:
        import segmentation_models_pytorch as smp  # a slow import, which FCEDNs do not need

        super().__init__()
        unet = {"encoder_depth": spec.depth, "decoder_channels": _UNET_WIDTHS[-spec.depth :]}
        with wrap_download_errors(spec.encoder):
            self.model = smp.create_model(
                spec.architecture,
                f"tu-{spec.encoder}",
                encoder_weights=pretrained or None,
                classes=output_channels,
                **unet if spec.architecture == "unet" else {},
            )
        self.normalize = InputNormalization(self.model.encoder.model.pretrained_cfg)

    @property
    def backbone(self) -> nn.Module:
        return self.model.encoder

    def count_flops(self, side: int) -> int:
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            self.eval()(torch.zeros(1, 3, side, side))
        return counter.get_total_flops()

    def forward(self, images: Tensor) -> Tensor:
        """Map `images` [B, 3, H, W] in 0..1 to logits [B, output_channels, H, W]."""
        return self.model(self.normalize(images))


def build_segmenter(
    spec: SegmenterSpec, pretrained: bool = False, output_channels: int = 1
) -> Fcedn | SmpSegmenter:
    if spec.kind == "fcedn":
        return Fcedn(spec, output_channels)
    return SmpSegmenter(spec, pretrained, output_channels)


def measure_segmenter(spec: SegmenterSpec) -> tuple[int, int]:
    """Return the parameter count, and the FLOPs per pixel of a forward pass."""
    model, side = build_segmenter(spec), 64
    return sum(weight.numel() for weight in model.parameters()), model.count_flops(side) // side**2
