from itertools import product

import pytest
import torch
from timm.layers import Conv2dSame, SqueezeExcite
from torch import nn

from medswarm.device.cpu_kernels import accelerate_depthwise


def run_forward(layer, images):
    outputs = layer(images)
    differentiable = [tensor for tensor in (images, *layer.parameters()) if tensor.requires_grad]
    output_weights = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(1))
    return outputs, (outputs * output_weights).sum(), differentiable


def compare_gradients(layer, images, bf16=False):
    """Return the backward function's name and the largest error relative to torch's kernels."""
    with accelerate_depthwise(layer), torch.autocast("cpu", enabled=bf16):
        outputs, loss, differentiable = run_forward(layer, images)
    expected, expected_loss, _ = run_forward(layer, images)
    pairs = zip(
        (outputs, *torch.autograd.grad(loss, differentiable)),
        (expected, *torch.autograd.grad(expected_loss, differentiable)),
        strict=True,
    )
    return outputs.grad_fn.name(), max(
        ((actual - reference).norm() / reference.norm()).item() for actual, reference in pairs
    )


@pytest.mark.parametrize(
    ("kernel", "stride", "shape", "bf16"),
    list(product([5, 7, (3, 5)], [1, 2, (1, 2)], [(3, 2), (9, 12)], [False, True])),
)
def test_gradients_match_torch(kernel, stride, shape, bf16):
    torch.manual_seed(0)
    layer = nn.Conv2d(6, 6, kernel, stride, padding=3, groups=6, bias=stride != 2)
    images = torch.randn(4, 6, *shape).contiguous(memory_format=torch.channels_last).requires_grad_()
    name, error = compare_gradients(layer, images, bf16)
    assert name == "_DepthwiseBackward"
    assert error < (0.02 if bf16 else 1e-5)


@pytest.mark.parametrize(
    ("layer", "is_accelerated"),
    [
        (Conv2dSame(6, 6, 5, 2, groups=6), True),
        (nn.Conv2d(6, 6, 5, padding=2, groups=6, padding_mode="reflect"), True),
        (nn.Conv2d(6, 6, 5, padding="same", groups=6), False),
        (nn.Conv2d(6, 6, 5, dilation=2, groups=6), False),
        (nn.Conv2d(6, 12, 5, groups=6), False),
        (nn.Conv2d(6, 6, 3, groups=6), False),
        (nn.Conv2d(6, 6, 3, 2, padding=1, groups=6), True),
    ],
)
def test_only_supported_layers_are_accelerated(layer, is_accelerated):
    name, error = compare_gradients(layer, torch.randn(2, 6, 11, 10, requires_grad=True))
    assert (name == "_DepthwiseBackward") == is_accelerated
    assert error < 1e-5


@pytest.mark.parametrize("bf16", [False, True])
def test_squeeze_and_excitation_gradients_match_torch(bf16):
    torch.manual_seed(0)
    block = nn.Sequential(nn.Conv2d(8, 8, 5, padding=2, groups=8), SqueezeExcite(8, act_layer=nn.SiLU))
    images = torch.randn(4, 8, 9, 12).contiguous(memory_format=torch.channels_last).requires_grad_()
    assert compare_gradients(block, images, bf16)[1] < (0.02 if bf16 else 1e-5)
