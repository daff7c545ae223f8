"""HDQHM and HDQHAdam: quasi-hyperbolic updates (Ma & Yarats) with hypergradient descent (Baydin et al.).

After the step w -= lr * direction, the derivative of the loss in each lr is -gradient * direction.
"""

import math
from typing import Any

import torch
from torch import Tensor

from medswarm.optim import base
from medswarm.optim.base import ParamGroup, State, update_moving_average, validate_pair, validate_range

MIN_LR_RATIO, MAX_LR_RATIO = 0.01, 10  # to the initial learning rate; without bounds, some become negative
UPDATE_RULES = ("additive", "sign")


class HypergradientOptimizer(base.PerTensorOptimizer):
    def __init__(self, params: Any, **defaults: Any) -> None:
        validate_range(0, math.inf, beta=defaults["beta"], weight_decay=defaults["weight_decay"])
        if defaults["rule"] not in UPDATE_RULES:
            raise ValueError(f"rule is {defaults['rule']!r}, and must be {' or '.join(UPDATE_RULES)}")
        super().__init__(params, defaults)

    def compute_direction(self, gradient: Tensor, state: State, group: ParamGroup) -> Tensor:
        """Update the moments in `state` and return the update direction, shaped like `gradient`."""
        raise NotImplementedError

    def update_weight(self, weight: Tensor, gradient: Tensor, state: State, group: ParamGroup) -> None:
        if state["step"] == 1:
            state["rate"] = torch.full_like(weight, group["base_lr"])
        else:
            alignment = state["direction"].mul_(gradient)  # the negative hypergradient
            change = alignment if group["rule"] == "additive" else alignment.sign_().mul_(state["rate"])
            state["rate"].add_(change, alpha=group["beta"])
            state["rate"].clamp_(MIN_LR_RATIO * group["base_lr"], MAX_LR_RATIO * group["base_lr"])
        state["direction"] = self.compute_direction(gradient, state, group)
        weight.addcmul_(state["rate"], state["direction"], value=-base.get_schedule_factor(group))

    def learned_rates(self) -> Tensor:
        """Return the learning rates [weight_count] of all updated weights, before the schedule applies."""
        states = map(self.state.get, base.list_weights(self.param_groups))
        return torch.cat([state["rate"].flatten() for state in states if state])


class HDQHM(HypergradientOptimizer):
    def __init__(
        self,
        params: Any,
        lr: float,
        momentum: float,
        nu: float,
        beta: float = 0.005,
        rule: str = "additive",
        weight_decay: float = 0.0,
    ) -> None:
        validate_range(0, 1, momentum=momentum)
        validate_range(0, math.inf, nu=nu)
        super().__init__(
            params, lr=lr, beta=beta, rule=rule, weight_decay=weight_decay, momentum=momentum, nu=nu
        )

    def compute_direction(self, gradient: Tensor, state: State, group: ParamGroup) -> Tensor:
        return gradient.lerp(update_moving_average(state, "mean", gradient, group["momentum"]), group["nu"])


class HDQHAdam(HypergradientOptimizer):
    def __init__(
        self,
        params: Any,
        lr: float,
        betas: tuple[float, float],
        nus: tuple[float, float],
        beta: float = 0.005,
        rule: str = "additive",
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        validate_range(0, 1, betas=validate_pair("betas", betas))
        validate_range(0, math.inf, nus=validate_pair("nus", nus), eps=eps)
        super().__init__(
            params, lr=lr, beta=beta, rule=rule, weight_decay=weight_decay, betas=betas, nus=nus, eps=eps
        )

    def compute_direction(self, gradient: Tensor, state: State, group: ParamGroup) -> Tensor:
        def interpolate_moment(key: str, value: Tensor, decay: float, nu: float) -> Tensor:
            average = update_moving_average(state, key, value, decay)
            return value.lerp(average / (1 - decay ** state["step"]), nu)

        (beta1, beta2), (nu1, nu2) = group["betas"], group["nus"]
        rms = interpolate_moment("square", gradient.square(), beta2, nu2).sqrt_().add_(group["eps"])
        return interpolate_moment("mean", gradient, beta1, nu1).div_(rms)
