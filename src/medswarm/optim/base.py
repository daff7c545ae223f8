"""Base classes and helper functions of the optimizers implemented in this package."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

ParamGroup = dict[str, Any]
State = dict[str, Any]
Closure = Callable[[], Any]


class ScheduleAwareOptimizer(torch.optim.Optimizer):
    """Stores the initial learning rate of each group as `base_lr`, to recover a schedule's multiplier."""

    def add_param_group(self, param_group: ParamGroup) -> None:
        super().add_param_group(param_group)
        param_group["base_lr"] = float(param_group["lr"])


class PerTensorOptimizer(ScheduleAwareOptimizer):
    """Updates one tensor at a time. Weight decay is added to the gradient."""

    def update_weight(self, weight: Tensor, gradient: Tensor, state: State, group: ParamGroup) -> None:
        """Update `weight` in place from `gradient`, which has the same shape."""
        raise NotImplementedError

    def step(self, closure: Closure | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            for group, weight, gradient in iter_gradients(self):
                if group["weight_decay"]:
                    gradient = gradient.add(weight, alpha=group["weight_decay"])
                state = self.state[weight]
                state["step"] = state.get("step", 0) + 1
                self.update_weight(weight, gradient, state, group)
        return loss


def iter_gradients(optimizer: torch.optim.Optimizer) -> Iterator[tuple[ParamGroup, Tensor, Tensor]]:
    """Yield (group, weight, gradient) for each weight of `optimizer` that has a gradient."""
    for group in optimizer.param_groups:
        yield from ((group, weight, weight.grad) for weight in group["params"] if weight.grad is not None)


def list_weights(groups: Iterable[ParamGroup]) -> list[Tensor]:
    return [weight for group in groups for weight in group["params"]]


def get_schedule_factor(group: ParamGroup) -> float:
    return group["lr"] / group["base_lr"] if group["base_lr"] else 0.0


def update_moving_average(state: State, key: str, value: Tensor, decay: float) -> Tensor:
    """Update and return the exponential moving average of `value` in `state[key]`, which starts at zero."""
    if key not in state:
        state[key] = torch.zeros_like(value)
    return state[key].lerp_(value, 1 - decay)


def find_hidden_matrices(groups: Iterable[ParamGroup], model: nn.Module | None) -> set[Tensor]:
    """Return the weights in `groups` with two or more dimensions, except that of the output (last) layer."""
    weights = list_weights(groups)
    ordered = weights if model is None else model.parameters()
    return set([weight for weight in ordered if weight.ndim > 1][:-1]) & set(weights)


def validate_range(minimum: float, limit: float, **hyperparameters: Any) -> None:
    """Raise ValueError unless each hyperparameter, a number or a sequence, is in [`minimum`, `limit`)."""
    for name, value in hyperparameters.items():
        if not all(minimum <= x < limit for x in (value if isinstance(value, list | tuple) else [value])):
            raise ValueError(f"{name} is {value}, and must be at least {minimum:g} and below {limit:g}")


def validate_pair(name: str, value: Any) -> Any:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError(f"{name} is {value}, and must be two numbers")
    return value
