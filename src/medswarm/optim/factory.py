"""Construction of an optimizer from its registry entry."""

from __future__ import annotations

import inspect
import math
import pkgutil
from collections.abc import Iterable
from numbers import Real
from typing import TYPE_CHECKING, Any

from medswarm.errors import UserError, suggest_choice
from medswarm.optim.registry import OPTIMIZERS

if TYPE_CHECKING:
    import torch

# Each of these selects an implementation, which torch cannot combine with the fused one.
_IMPLEMENTATION_KEYWORDS = {"fused", "foreach", "differentiable"}


def create(
    name: str,
    model: torch.nn.Module | Iterable[torch.Tensor] | Iterable[dict[str, Any]],
    lr: float | None = None,
    *,
    network: torch.nn.Module | None = None,
    **kwargs: Any,
) -> torch.optim.Optimizer:
    """Create the optimizer `name` for the trainable weights of `model`: a module, tensors or param groups.

    `lr` defaults to the registry's value, and `kwargs` go to the optimizer class. Set the model's device and
    memory format first, because they determine the kernel. Some optimizers inspect the layers: if `model` is
    not a module, pass the module as `network`.
    """
    import torch

    if name not in OPTIMIZERS:
        raise UserError(f"Unknown optimizer {name!r}. {suggest_choice(name, OPTIMIZERS)}")
    if lr is not None and not (isinstance(lr, Real) and 0 <= lr < math.inf):
        raise UserError(f"The learning rate of {name} is {lr!r}. Use a finite, non-negative number.")
    spec = OPTIMIZERS[name]
    optimizer_class = pkgutil.resolve_name(spec.source)
    valid_keywords = _list_keywords(optimizer_class)
    for keyword in kwargs:  # some libraries accept any keyword, and would ignore a misspelled one
        if keyword not in valid_keywords:
            raise UserError(f"{name} has no keyword {keyword!r}. {suggest_choice(keyword, valid_keywords)}")
    if "network" in valid_keywords:
        kwargs["network"] = model if network is None and isinstance(model, torch.nn.Module) else network

    groups = _build_trainable_groups(model)
    weights = [weight for group in groups for weight in group["params"]]
    if not weights:
        raise UserError(f"{name} received no trainable parameters. Unfreeze at least one layer.")
    can_fuse = all(weight.device.type in spec.fused_on and weight.is_floating_point() for weight in weights)
    if can_fuse and not _IMPLEMENTATION_KEYWORDS & kwargs.keys():
        kwargs["fused"] = True
    try:
        return optimizer_class(groups, lr=spec.lr if lr is None else lr, **{**spec.kwargs, **kwargs})
    except UserError:
        raise
    except (TypeError, ValueError, IndexError) as error:
        raise UserError(f"Invalid keyword argument for {name}: {error}. Correct or remove it.") from error


def _list_keywords(optimizer_class: type) -> list[str]:
    """List the keywords of the class, and those of its parent if it forwards `**parent_kwargs`."""
    _, *arguments = inspect.signature(optimizer_class).parameters.values()
    names = [argument.name for argument in arguments if argument.kind is not argument.VAR_KEYWORD]
    if arguments[-1].name == "parent_kwargs":
        names += [name for name in _list_keywords(optimizer_class.__bases__[0]) if name not in names]
    return names


def _build_trainable_groups(model: torch.nn.Module | Iterable[Any]) -> list[dict[str, Any]]:
    import torch

    def to_list(weights: Any) -> list[Any]:
        return [weights] if isinstance(weights, torch.Tensor) else list(weights)

    items = to_list(model.parameters() if isinstance(model, torch.nn.Module) else model)
    groups = items if items and isinstance(items[0], dict) else [{"params": items}]
    return [
        {**group, "params": [weight for weight in to_list(group["params"]) if weight.requires_grad]}
        for group in groups
    ]
