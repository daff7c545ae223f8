"""Faster gradients for depthwise convolutions on the CPU.

oneDNN has no fast kernel for the weight gradient of kernels wider than 3 (ConvNeXt, EfficientNet), or for
the input gradient of strided convolutions. Both are expressed as convolutions that have a fast kernel.
The spatial mean of squeeze-and-excitation blocks is replaced too.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.overrides import TorchFunctionMode

Pair = tuple[int, int]


def accelerate_depthwise(model: nn.Module) -> AbstractContextManager:
    """Return a context manager for the forward pass of `model`, which is not modified."""
    layers = (layer for layer in model.modules() if isinstance(layer, nn.Conv2d))
    slow = any(_is_slow(layer.weight, layer.stride, layer.groups) for layer in layers)
    return _FastDepthwiseMode() if slow else nullcontext()


def _is_slow(weight: Tensor, stride: tuple[int, ...], groups: int) -> bool:
    depthwise = weight.shape[:2] == (groups, 1) and groups > 1
    return depthwise and (weight.shape[3] > 3 or stride != (1, 1)) and weight.is_cpu and weight.requires_grad


class _FastDepthwiseMode(TorchFunctionMode):
    def __torch_function__(self, function: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if function is torch.conv2d and len(args) == 7:  # the call signature of nn.Conv2d
            images, weight, bias, stride, padding, dilation, groups = args
            if _is_slow(weight, stride, groups) and dilation == (1, 1) and isinstance(padding, tuple):
                dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else weight.dtype
                return _Depthwise.apply(images.to(dtype), weight.to(dtype), bias, stride, padding)
        if function is Tensor.mean and args[1:] == ((2, 3),):  # squeeze and excitation
            # The gradient of a mean is channels-first and slow to accumulate; that of a sum is a view.
            return Tensor.sum(*args, **kwargs or {}) / args[0].shape[2:4].numel()
        return function(*args, **kwargs or {})


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, images: Tensor, weight: Tensor, bias: Tensor | None, stride: Pair, padding: Pair
    ) -> Tensor:
        context.save_for_backward(images, weight)
        context.geometry = stride, padding
        return torch.conv2d(images, weight, bias, stride, padding, 1, len(weight))

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        images, weight = context.saved_tensors
        needs_images, _, needs_bias, *_ = context.needs_input_grad
        return (
            _compute_input_gradient(gradient, images, weight, *context.geometry) if needs_images else None,
            _compute_weight_gradient(gradient, images, weight, *context.geometry),
            gradient.sum((0, 2, 3)) if needs_bias else None,
            None,
            None,
        )


def _compute_input_gradient(
    gradient: Tensor, images: Tensor, weight: Tensor, stride: Pair, padding: Pair
) -> Tensor:
    if stride != (1, 1):  # the outputs that a stride skips have no gradient
        sides = (images.shape[axis] + 2 * padding[axis] - weight.shape[axis] + 1 for axis in (-2, -1))
        dilated = gradient.new_zeros(len(images), *sides, len(weight)).permute(0, 3, 1, 2)
        dilated[..., :: stride[0], :: stride[1]] = gradient
        gradient = dilated
    geometry = (1, 1), padding, (1, 1), False, (0, 0), len(weight)
    output_mask = True, False, False
    return torch.ops.aten.convolution_backward(gradient, images, weight, None, *geometry, output_mask)[0]


def _compute_weight_gradient(
    gradient: Tensor, images: Tensor, weight: Tensor, stride: Pair, padding: Pair
) -> Tensor:
    """Convolve each channel of `images` [B, C, H, W] with its output `gradient`, and sum over B."""
    planes = images.permute(2, 3, 0, 1).reshape(1, *images.shape[2:], -1).permute(0, 3, 1, 2)
    kernels = gradient.reshape(-1, 1, *gradient.shape[2:])
    sums = torch.conv2d(planes, kernels, None, 1, padding, stride, len(kernels))
    return sums[..., : weight.shape[2], : weight.shape[3]].reshape(-1, *weight.shape).sum(0)
