"""Pretrained weights and input normalization for timm backbones."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError
from torch import Tensor, nn

from medswarm.errors import UserError


@contextmanager
def wrap_download_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (EntryNotFoundError, HfHubHTTPError) as error:
        raise UserError(
            f"The pretrained weights of {name} are not cached and could not be fetched from huggingface.co. "
            "Connect once, choose another model, or set `pretrained: false` to train from scratch."
        ) from error


class InputNormalization(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, pretrained_cfg: dict) -> None:
        super().__init__()
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(pretrained_cfg[name]).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std
