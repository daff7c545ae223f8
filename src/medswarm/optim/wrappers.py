"""Adapters for optimizers of pytorch-optimizer."""

import math
from typing import Any

import pytorch_optimizer
import torch
from torch import nn

from medswarm.optim.base import Closure, ParamGroup, ScheduleAwareOptimizer, find_hidden_matrices
from medswarm.optim.multi_gradient import make_repeatable


class Gravity(pytorch_optimizer.Gravity, ScheduleAwareOptimizer):
    def init_group(self, group: ParamGroup, **options: Any) -> None:
        """Initialize the velocity as noise / `base_lr`. The tiny first `lr` of a warmup would diverge."""
        group.setdefault("step", 0)
        super().init_group(group | {"lr": group["base_lr"] or math.inf})


class Muon(pytorch_optimizer.Muon):
    """Splits each group: hidden matrices use Muon, and the rest AdamW with the same `lr` and weight decay."""

    def __init__(self, params: Any, lr: float, network: nn.Module | None = None, **parent_kwargs: Any):
        matrices = {weight for group in params for weight in group["params"] if weight.ndim > 1}
        muon_weights = find_hidden_matrices(params, network) or matrices
        groups = [
            group | {"params": weights, "use_muon": use_muon}
            for group in params
            for use_muon in (True, False)
            if (weights := [weight for weight in group["params"] if (weight in muon_weights) == use_muon])
        ]
        adamw_kwargs = {"adamw_lr": lr, "adamw_wd": parent_kwargs.get("weight_decay", 0.0)}
        super().__init__(groups, lr, **adamw_kwargs | parent_kwargs)
        self.defaults |= {"lr": lr, "momentum": parent_kwargs.get("momentum", 0.95)}  # read by schedulers


class Sam(pytorch_optimizer.SAM):
    """Sharpness-aware minimization over SGD. Unlike the library's, its step computes both gradients."""

    def __init__(
        self,
        params: Any,
        lr: float,
        network: nn.Module | None = None,
        rho: float = 0.05,
        adaptive: bool = False,
        momentum: float = 0.9,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(
            params, torch.optim.SGD, rho, adaptive, lr=lr, momentum=momentum, weight_decay=weight_decay
        )
        self.model = network

    def step(self, closure: Closure | None = None) -> Any:
        with make_repeatable(self, closure) as compute_loss:
            loss = compute_loss()
            super().step(compute_loss)
        return loss
