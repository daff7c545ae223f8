"""Batched augmentation on the training device, without host synchronization."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import log, radians, sqrt
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

if TYPE_CHECKING:
    from medswarm.config.transforms import AugmentParams


Shape = tuple[int, int]  # height, width
UniformSampler = Callable[[float, float], Tensor]  # samples one value per image, as [B, 1, 1]


def compute_input_shape(image_size: tuple[int, int], size: int, multiple: int = 1) -> Shape:
    """Scale `image_size` (width, height) to the long side `size`; return (height, width) in `multiple`s."""
    width, height = (
        max(1, round(side * size / max(image_size) / multiple)) * multiple for side in image_size
    )
    return height, width


def to_input_tensor(images: Tensor, shape: Shape) -> Tensor:
    """Convert uint8 `images` [B, H, W, 3] to channels-last float32 [B, 3, *shape] in the range 0 to 1."""
    return _resize_batch(images, shape).contiguous(memory_format=torch.channels_last)


def to_multi_crop_tensor(crops: Tensor, shape: Shape) -> Tensor:
    """Apply `to_input_tensor` to each of the N channel-stacked `crops` [B, H, W, 3 * N]."""
    return torch.cat([to_input_tensor(crop, shape) for crop in crops.split(3, 3)], 1)


def augment_batch(
    images: Tensor, masks: Tensor | None, shape: Shape, policy: AugmentParams, generator: torch.Generator
) -> tuple[Tensor, Tensor | None]:
    """Convert `images` as `to_input_tensor` does, with random transforms sampled per image.

    uint8 `masks` [B, H, W] get the same geometric transforms and are returned as float32 [B, 1, *shape].
    """

    def sample_uniform(low: float, high: float) -> Tensor:
        return torch.empty(len(images), 1, 1, device=images.device).uniform_(low, high, generator=generator)

    inputs = _resize_batch(images, shape)
    targets = None if masks is None else _resize_batch(masks[..., None], shape)
    # Pixel centers, relative to the image center.
    y, x = (torch.arange(side, device=images.device) - (side - 1) / 2 for side in shape)
    y = y[:, None]

    has_flips = policy.flip_horizontal or policy.flip_vertical
    if has_flips or policy.rotation or policy.shear or policy.shift or policy.scale != (1, 1):
        grid = _create_sampling_grid(x, y, policy, sample_uniform)
        # Zero padding would occur in training only. Reflection padding would train a segmenter on
        # mirrored lesions at the edges, so segmentation replicates the border instead.
        padding_mode = "reflection" if masks is None else "border"
        resample = partial(functional.grid_sample, grid=grid, padding_mode=padding_mode, align_corners=False)
        inputs = resample(inputs)
        targets = None if targets is None else resample(targets).clamp_(0, 1)
    if policy.brightness or policy.contrast or policy.colour or policy.tint:
        inputs = _jitter_colors(inputs, policy, sample_uniform)
    # Occluded pixels become background, so that a segmenter does not learn to predict invisible lesions.
    if policy.erasing:
        erasing_mask = _create_erasing_mask(x, y, policy.erasing, sample_uniform)
        inputs.lerp_(sample_uniform(0, 1)[:, None], erasing_mask)
        targets = None if targets is None else targets.mul_(1 - erasing_mask)
    if policy.vignette:
        gain = _create_vignette(x, y, policy.vignette, sample_uniform)
        inputs.mul_(gain)
        targets = None if targets is None else targets.mul_(gain > 0.1)
    return inputs.clamp_(0, 1).contiguous(memory_format=torch.channels_last), targets


def crop_randomly(batch: Tensor, shape: Shape, random: np.random.Generator) -> Tensor:
    """Crop each image of `batch` [B, C, H, W] to `shape` at a random integer offset, without resampling."""
    if batch.shape[2:] == shape:
        return batch
    corners = random.integers(np.subtract(batch.shape[2:], shape) + 1, size=(len(batch), 2))
    crops = [
        image[:, top:, left:][:, : shape[0], : shape[1]]
        for image, (top, left) in zip(batch, corners, strict=True)
    ]
    return torch.stack(crops).contiguous(memory_format=torch.channels_last)


def _resize_batch(batch: Tensor, shape: Shape) -> Tensor:
    batch = batch.permute(0, 3, 1, 2)
    if batch.shape[2:] != shape:
        # Only the CPU has a uint8 kernel, and it is the faster one there.
        batch = batch if batch.is_cpu else batch.float()
        batch = functional.interpolate(batch, shape, mode="bilinear", antialias=True)
    return batch.to(torch.float32, copy=True).div_(255).clamp_(max=1)


def _create_sampling_grid(
    x: Tensor, y: Tensor, policy: AugmentParams, sample_uniform: UniformSampler
) -> Tensor:
    """Sample an affine grid [B, h, w, 2]. It is computed in pixels, so that rotation preserves shapes."""
    width, height = len(x), len(y)
    # Images that are not warped are sampled at pixel centers and stay as sharp as inference inputs.
    is_warped = sample_uniform(0, 1) < policy.moved if policy.moved < 1 else 1
    angle = sample_uniform(-1, 1) * is_warped * radians(policy.rotation)
    shear = (sample_uniform(-1, 1) * is_warped * radians(policy.shear)).tan()
    zoom = _compute_zoom(log(policy.scale[0]), log(policy.scale[1]), sample_uniform(-1, 1)) ** is_warped
    cos, sin = angle.cos() / zoom, angle.sin() / zoom
    x = x - sample_uniform(-1, 1) * is_warped * (policy.shift * width)
    y = y - sample_uniform(-1, 1) * is_warped * (policy.shift * height)
    x_scale, y_scale = (
        torch.where(sample_uniform(0, 1) < 0.5 * flip, -2 / side, 2 / side)
        for flip, side in ((policy.flip_horizontal, width), (policy.flip_vertical, height))
    )
    # The map is the sum of a column term and a row term, so only the sum has full size.
    columns = torch.stack([x_scale * cos * x, y_scale * sin * x], 1)
    rows = torch.stack([x_scale * (shear * cos - sin) * y, y_scale * (shear * sin + cos) * y], 1)
    return (columns + rows).permute(0, 2, 3, 1)


def _compute_zoom(low: float, high: float, offsets: Tensor) -> Tensor:
    """Map `offsets` in -1..1 to zoom factors between exp(low) and exp(high), concentrated near 1."""
    center = min(max(0, low), high)
    return (center + offsets**2 * torch.where(offsets < 0, low - center, high - center)).exp()


def _jitter_colors(batch: Tensor, policy: AugmentParams, sample_uniform: UniformSampler) -> Tensor:
    """Jitter color, contrast and brightness of `batch` [B, 3, h, w] with one affine map of RGB."""
    brightness, contrast, saturation = (
        sample_uniform(1 - spread, 1 + spread)
        for spread in (policy.brightness, policy.contrast, policy.colour)
    )
    hue = sample_uniform(-policy.colour, policy.colour)  # radians about the gray axis
    identity = torch.eye(3, device=batch.device)
    rotation = (identity.roll(1, 0) - identity.roll(-1, 0)) / sqrt(3)
    color_matrix = 1 / 3 + saturation * (hue.cos() * (identity - 1 / 3) + hue.sin() * rotation)
    pixels = batch.flatten(2)
    offset = brightness * (1 - contrast) * pixels.mean((1, 2), keepdim=True)
    gains = torch.cat([sample_uniform(1 - policy.tint, 1 + policy.tint) for _ in range(3)], 1)
    return torch.baddbmm(gains * offset, gains * brightness * contrast * color_matrix, pixels).view(
        batch.shape
    )


def _create_erasing_mask(x: Tensor, y: Tensor, probability: float, sample_uniform: UniformSampler) -> Tensor:
    """Return [B, 1, h, w] that is 1 in a rectangle of 10% to 40% of each side, with `probability`."""
    columns, rows = (
        (axis / len(axis) - sample_uniform(-0.4, 0.4)).abs() < sample_uniform(0.05, 0.2) for axis in (x, y)
    )
    is_selected = sample_uniform(0, 1) < probability
    return ((columns & is_selected).float() * rows.float())[:, None]


def _create_vignette(x: Tensor, y: Tensor, probability: float, sample_uniform: UniformSampler) -> Tensor:
    """Return the gain [B, 1, h, w] of a circular aperture with a soft edge, with `probability`."""
    distance = (x**2 + y**2).sqrt()
    distance = distance / distance[0, 0]  # 1 in the corners
    radius, falloff = sample_uniform(0.6, 0.9), sample_uniform(0.03, 0.25)
    attenuation = sample_uniform(0.6, 1.2).clamp_(max=1) * (sample_uniform(0, 1) < probability)
    return (distance - radius).div_(falloff).clamp_(0, 1).mul_(-attenuation).add_(1)[:, None]
