"""AdaDB and ND-Adam, two variants of Adam that no library provides."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from medswarm.optim import base
from medswarm.optim.base import ParamGroup, State


class AdamVariant(base.PerTensorOptimizer):
    def __init__(self, params: Any, betas: tuple[float, float], **defaults: float) -> None:
        base.validate_range(0, 1, betas=base.validate_pair("betas", betas))
        base.validate_range(0, math.inf, **defaults)
        super().__init__(params, {"betas": betas, **defaults})


class AdaDB(AdamVariant):
    """Adam with step sizes clamped between `floor` and a data-dependent upper bound that decays."""

    def __init__(
        self,
        params: Any,
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
        floor: float = 0.1,
        gamma: float = 1e-5,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, betas, lr=lr, floor=floor, gamma=gamma, eps=eps, weight_decay=weight_decay)

    def update_weight(self, weight: Tensor, gradient: Tensor, state: State, group: ParamGroup) -> None:
        mean, step_size = _update_moments(gradient, gradient.square(), state, group)
        margin = mean.abs().div_(1 - group["betas"][0] ** state["step"]).add_(1e-9)
        margin /= margin.max() * (group["gamma"] * state["step"] + 1)
        minimum = group["floor"] * base.get_schedule_factor(group)
        weight.addcmul_(step_size.clamp_(min=minimum).clamp_(max=margin.add_(minimum)), mean, value=-1)


class NDAdam(AdamVariant):
    """Rotates each hidden unit's weights on a sphere, with one second moment per unit. Others follow Adam.

    The radius is the unit's initial norm, not 1. That is equivalent before a batch norm, and elsewhere it
    preserves the function of a pretrained model. `turn` multiplies the learning rate of the rotation.
    """

    def __init__(
        self,
        params: Any,
        lr: float,
        network: nn.Module | None = None,
        betas: tuple[float, float] = (0.9, 0.999),
        turn: float = 50.0,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, betas, lr=lr, turn=turn, eps=eps, weight_decay=weight_decay)
        hidden = base.find_hidden_matrices(self.param_groups, network)
        for weight in base.list_weights(self.param_groups):
            if weight in hidden and weight[0].numel() > 1 and weight.any():  # scalars and zeros cannot rotate
                self.state[weight]["length"] = _compute_unit_norms(weight.detach())

    def update_weight(self, weight: Tensor, gradient: Tensor, state: State, group: ParamGroup) -> None:
        if "length" not in state:
            weight.addcmul_(*_update_moments(gradient, gradient.square(), state, group), value=-1)
            return
        direction = weight / _compute_unit_norms(weight)
        tangent = (gradient - _sum_per_unit(gradient * direction) * direction) * state["length"]
        mean, step_size = _update_moments(tangent, _sum_per_unit(tangent.square()), state, group)
        direction.addcmul_(mean, step_size, value=-group["turn"])
        weight.copy_(direction * (state["length"] / _compute_unit_norms(direction)))


def _update_moments(gradient: Tensor, square: Tensor, state: State, group: ParamGroup) -> tuple[Tensor, ...]:
    """Update Adam's moments. Return the first, shaped like `gradient`, and step sizes like `square`."""
    (beta1, beta2), step = group["betas"], state["step"]
    rms = base.update_moving_average(state, "square", square, beta2).sqrt().add_(group["eps"])
    step_size = rms.reciprocal_().mul_(group["lr"] * math.sqrt(1 - beta2**step) / (1 - beta1**step))
    return base.update_moving_average(state, "mean", gradient, beta1), step_size


def _sum_per_unit(values: Tensor) -> Tensor:
    """Sum `values` [units, ...] to [units, 1, ...]."""
    return values.sum(list(range(1, values.ndim)), keepdim=True)


def _compute_unit_norms(weight: Tensor) -> Tensor:
    """Return the nonzero L2 norms [units, 1, ...] of `weight` [units, ...]."""
    return _sum_per_unit(weight.square()).clamp_(min=torch.finfo(weight.dtype).tiny).sqrt_()
