"""CUDA graphs, which remove the kernel launch overhead that dominates the step time of small models."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from medswarm.device.context import DeviceContext
from medswarm.optim import OPTIMIZERS

if TYPE_CHECKING:
    from medswarm.config.training import TrainingConfig

MIN_STEPS = 50  # capture costs several forward and backward passes


def is_beneficial(config: TrainingConfig, device: DeviceContext) -> bool:
    # A graph stores weight addresses. torch.optim updates in place; other optimizers may swap tensors.
    in_place = OPTIMIZERS[config.optimizer].source.startswith("torch.optim:")
    is_on_gpu = device.torch_device.type == "cuda" and not device.offload_to_cpu
    return is_on_gpu and in_place and config.steps >= MIN_STEPS


def capture_graph(model: nn.Module, inputs: Tensor, device: DeviceContext) -> nn.Module:
    """Return `model` graphed for batches shaped like `inputs`, or unchanged if it cannot be captured."""
    # The warmup passes must change neither the batch norm statistics nor the RNG state.
    buffers, graphed = [buffer.clone() for buffer in model.buffers()], model
    with torch.random.fork_rng([device.torch_device]), device.create_autocast(cache=False):
        if not _requires_synchronization(model, inputs):
            graphed = nn.Sequential(model)  # make_graphed_callables replaces the `forward` of its argument
            torch.cuda.make_graphed_callables(graphed, (inputs.clone(),), allow_unused_input=True)
    for buffer, original in zip(model.buffers(), buffers, strict=True):
        buffer.copy_(original)
    return graphed


def _requires_synchronization(model: nn.Module, inputs: Tensor) -> bool:
    """Detect host synchronization before capture: a failed capture corrupts the CUDA RNG state."""
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    torch.cuda.set_sync_debug_mode("error")
    try:
        torch.autograd.grad(model(inputs).sum(), trainable, allow_unused=True)
    except RuntimeError as error:
        if "synchroniz" not in str(error):
            raise
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False
