"""Feedback alignment (Lillicrap et al.) and direct feedback alignment (Nøkland), on a model's dense head.

The error propagates through fixed random matrices instead of the head's weights. The layers below the head
backpropagate the error that reaches them.
"""

from contextlib import ExitStack
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from medswarm.errors import UserError
from medswarm.optim.base import Closure, list_weights
from medswarm.optim.multi_gradient import make_repeatable


class FA(torch.optim.SGD):
    """Each dense layer propagates its own error to the previous layer."""

    def __init__(
        self,
        params: Any,
        lr: float,
        network: nn.Module | None = None,
        momentum: float = 0.9,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, lr, momentum=momentum, weight_decay=weight_decay)
        name = type(self).__name__.lower()
        self.model, self.layers = network, _find_dense_layers(name, network)
        if set(list_weights(self.param_groups)) <= set(self.layers[-1].parameters()):
            raise UserError(
                f"{name} changes the gradients of hidden layers, but only the output layer is trained. "
                "Add a hidden layer, unfreeze one, or choose another optimizer."
            )
        # Initialized like dense weights, and stored in a group so that the state dict includes them.
        self.param_groups[0]["feedback"] = [
            layer.weight.new_empty(self._get_source(layer).out_features, layer.in_features).uniform_(-1, 1)
            / layer.in_features**0.5
            for layer in self.layers
        ]

    def _get_source(self, layer: nn.Linear) -> nn.Linear:
        """Return the layer whose error propagates to the input of `layer`."""
        return layer

    def step(self, closure: Closure | None = None) -> Any:
        feedback = dict(zip(self.layers, self.param_groups[0]["feedback"], strict=True))
        surrogates: dict[nn.Module, list[Tensor]] = {}

        def reroute_gradient(layer: Any, inputs: tuple[Tensor, ...], _: Tensor) -> Tensor:
            # A surrogate term has the value zero, and the random matrix as its Jacobian.
            x, matrix = inputs[0], feedback[layer].to(layer.weight)
            surrogates.setdefault(self._get_source(layer), []).append((x - x.detach()) @ matrix.T)
            return sum(surrogates.pop(layer, []), functional.linear(x.detach(), layer.weight, layer.bias))

        # The hooks last one step, so that saliency maps and exports use the unmodified model.
        with make_repeatable(self, closure) as compute_loss, ExitStack() as hooks:
            for layer in self.layers:
                hooks.enter_context(layer.register_forward_hook(reroute_gradient))
            loss = compute_loss()
        super().step()
        return loss


class DFA(FA):
    """The output error propagates directly to the input of every dense layer."""

    def _get_source(self, layer: nn.Linear) -> nn.Linear:
        return self.layers[-1]


def _find_dense_layers(optimizer_name: str, model: nn.Module | None) -> list[nn.Linear]:
    """Return the trailing dense layers of `model.head`, or of `model` if it has no head."""
    if model is None:
        raise UserError(f"{optimizer_name} needs the model's layers. Pass the module, or add network=module.")
    head = getattr(model, "head", model)
    layers = [layer for layer in head.modules() if any(weight.ndim > 1 for weight in layer.parameters(False))]
    dense_layers: list[Any] = list(takewhile(lambda layer: isinstance(layer, nn.Linear), reversed(layers)))
    if not dense_layers:
        raise UserError(
            f"{optimizer_name} needs a dense head, but this model ends in no dense layer, as is the case for "
            "all segmenters. Choose another optimizer."
        )
    return dense_layers[::-1]
