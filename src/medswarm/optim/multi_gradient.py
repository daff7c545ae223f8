"""Optimizers that evaluate several gradients of one batch per step."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from medswarm.errors import UserError
from medswarm.optim.base import Closure, ParamGroup, iter_gradients, list_weights, validate_range
from medswarm.utils.rng import get_rng_state, set_rng_state


@contextmanager
def make_repeatable(optimizer: Any, closure: Closure | None) -> Iterator[Closure]:
    """Wrap `closure` so that all calls share one dropout mask, and only the first updates batch norm."""
    if closure is None:
        raise UserError(
            f"{type(optimizer).__name__} computes its own gradients, so call step(closure). The closure runs "
            "the model on one batch, calls backward on the loss, and returns the loss."
        )
    device = list_weights(optimizer.param_groups)[0].device
    rng_state = get_rng_state(device)
    saved_buffers: dict[Tensor, Tensor] = {}

    def compute_loss() -> Any:
        set_rng_state(device, rng_state)
        optimizer.zero_grad()
        with torch.enable_grad():
            loss = closure()
        if not saved_buffers and optimizer.model is not None:
            saved_buffers.update({buffer: buffer.clone() for buffer in optimizer.model.buffers()})
        return loss

    yield compute_loss
    for buffer, value in saved_buffers.items():
        buffer.copy_(value)


class MultiGradientOptimizer(torch.optim.Optimizer):
    def __init__(self, params: Any, model: nn.Module | None, **defaults: float) -> None:
        validate_range(0, math.inf, **defaults)
        super().__init__(params, defaults)
        self.model = model

    def compute_updates(self) -> dict[Tensor, Tensor]:
        """Return, for each weight, the update that gradient descent would subtract from it."""
        return {
            weight: gradient.add(weight, alpha=group["weight_decay"]).mul_(group["lr"])
            for group, weight, gradient in iter_gradients(self)
        }


class RK4(MultiGradientOptimizer):
    """The classical Runge-Kutta method on the gradient flow, with `lr` as its time step."""

    def __init__(self, params: Any, lr: float, network: nn.Module | None = None, weight_decay: float = 0.0):
        super().__init__(params, network, lr=lr, weight_decay=weight_decay)

    @torch.no_grad()
    def step(self, closure: Closure | None = None) -> Any:
        start = {weight: weight.clone() for weight in list_weights(self.param_groups)}
        end = {weight: weight.clone() for weight in start}
        losses = []
        with make_repeatable(self, closure) as compute_loss:
            for coefficient, next_offset in ((1 / 6, 0.5), (1 / 3, 0.5), (1 / 3, 1.0), (1 / 6, 0.0)):
                losses.append(compute_loss())
                for weight, update in self.compute_updates().items():
                    end[weight].sub_(update, alpha=coefficient)
                    weight.copy_(start[weight]).sub_(update, alpha=next_offset)
        for weight, value in end.items():
            weight.copy_(value)
        return losses[0]


class EVGO(MultiGradientOptimizer):
    """Three replicas of the weights descend on one batch. `pull` attracts the two worse ones to the best.

    The model holds the best. The others start as copies with relative noise `spread`, which preserves a
    pretrained initialization.
    """

    def __init__(
        self,
        params: Any,
        lr: float,
        network: nn.Module | None = None,
        pull: float = 0.1,
        spread: float = 0.05,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, network, lr=lr, pull=pull, spread=spread, weight_decay=weight_decay)

    @torch.no_grad()
    def step(self, closure: Closure | None = None) -> Any:
        groups = {weight: group for group in self.param_groups for weight in group["params"]}
        with make_repeatable(self, closure) as compute_loss:
            losses, updates = [compute_loss()], [self.compute_updates()]
            replicas = {weight: self._get_replicas(weight, groups[weight]) for weight in updates[0]}
            for index in (1, 2):
                for weight, values in replicas.items():
                    weight.copy_(values[index])
                losses.append(compute_loss())
                updates.append(self.compute_updates())
        best_index = int(torch.stack(losses).nan_to_num(math.inf).argmin())
        for weight, values in replicas.items():
            attraction = groups[weight]["pull"] * groups[weight]["lr"]
            offsets = [values[best_index] - value for value in values]
            updated = [
                value - update.get(weight, 0) + attraction * (offset / (offset.norm() + 1e-12))
                for value, update, offset in zip(values, updates, offsets, strict=True)
            ]
            weight.copy_(updated.pop(best_index))
            self.state[weight]["rivals"] = updated  # the key is fixed by saved state dicts
        return losses[0]

    def _get_replicas(self, weight: Tensor, group: ParamGroup) -> list[Tensor]:
        """Return a copy of `weight` and its two other replicas, which the first step initializes."""
        if "rivals" in self.state[weight]:
            return [weight.clone(), *self.state[weight]["rivals"]]
        noise_scale = group["spread"] * weight.square().mean().sqrt()
        return [weight.clone(), *(weight + noise_scale * torch.randn_like(weight) for _ in range(2))]
