"""Saving and restoring the state of PyTorch's random number generators."""

import torch
from torch import Tensor


def get_rng_state(device: torch.device) -> list[Tensor]:
    """Return the state of the CPU generator, followed by that of `device` if it is an accelerator."""
    device_states = [] if device.type == "cpu" else [torch.get_device_module(device).get_rng_state(device)]
    return [torch.get_rng_state(), *device_states]


def set_rng_state(device: torch.device, state: list[Tensor]) -> None:
    """Restore a `state` that `get_rng_state` returned for `device`."""
    torch.set_rng_state(state[0])
    if device.type != "cpu":
        torch.get_device_module(device).set_rng_state(state[1], device)
