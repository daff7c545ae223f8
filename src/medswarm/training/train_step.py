"""One training step with any registered optimizer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from medswarm import optim
from medswarm.device import cuda_graphs
from medswarm.device.context import DeviceContext
from medswarm.device.cpu_kernels import accelerate_depthwise
from medswarm.training.data_modules import Batches
from medswarm.utils.hashing import derive_seed

if TYPE_CHECKING:
    from medswarm.config.training import TrainingConfig

BATCH_NORM_BATCH_COUNT = 20


class TrainStep:
    def __init__(
        self,
        model: nn.Module,
        compute_loss: Callable[[Tensor, Tensor], Tensor],
        iter_batches: Callable[[TrainingConfig, DeviceContext, int], Batches],
        config: TrainingConfig,
        device: DeviceContext,
        seed: int,
    ) -> None:
        self.model, self.config, self.device, self.seed = model, config, device, seed
        self.compute_loss, self.iter_batches = compute_loss, iter_batches
        self.autocast, self.depthwise = device.create_autocast(), accelerate_depthwise(model)
        self.offloading = torch.autograd.graph.save_on_cpu() if device.offload_to_cpu else nullcontext()
        self.forward = None if cuda_graphs.is_beneficial(config, device) else model
        backbone = list(getattr(model, "backbone", nn.Identity()).parameters())
        backbone_set = set(backbone)
        head = [weight for weight in model.parameters() if weight not in backbone_set]
        groups: list[dict] = [{"params": head}, {"params": backbone, "lr": config.lr * config.backbone_lr}]
        kwargs: dict[str, Any] = config.settings
        self.optimizer: Any = optim.create(config.optimizer, groups, config.lr, network=model, **kwargs)
        self.base_lrs = [group["lr"] for group in self.optimizer.param_groups]

    def step(self, inputs: Tensor, targets: Tensor, lr_factor: float) -> list[Tensor]:
        """Update the weights. Return one loss per gradient evaluation, the first at the current weights."""
        if self.forward is None:
            self.forward = cuda_graphs.capture_graph(self.model, inputs, self.device)
        forward, losses = self.forward, []

        def compute_gradients() -> Tensor:
            self.optimizer.zero_grad()
            with self.autocast, self.depthwise, self.offloading:
                outputs = forward(inputs)
            loss = self.compute_loss(outputs.float(), targets)
            loss.backward()
            if self.config.clip:
                nn.utils.clip_grad_norm_(self.model.parameters(), self.config.clip)
            losses.append(loss.detach())
            return loss

        for group, base_lr in zip(self.optimizer.param_groups, self.base_lrs, strict=True):
            group["lr"] = base_lr * lr_factor
        self.optimizer.step(compute_gradients)
        self.optimizer.zero_grad()
        return losses

    def summarize_learned_rates(self) -> dict[str, float]:
        """Return statistics of a hypergradient optimizer's learning rates, before the schedule's factor."""
        if not hasattr(self.optimizer, "learned_rates"):
            return {}
        learning_rates = self.optimizer.learned_rates()
        sample = learning_rates[:: len(learning_rates) // 100_000 + 1]  # a full quantile is slow
        low, high = sample.quantile(sample.new_tensor([0.05, 0.95])).tolist()
        return {"learned_lr": learning_rates.mean().item(), "learned_lr_low": low, "learned_lr_high": high}

    def set_eval_mode(self) -> None:
        """Switch to eval mode and, for a schedule-free optimizer, to its averaged weights."""
        if hasattr(self.optimizer, "eval"):
            self.optimizer.eval()
            self._refresh_batch_norm()
        self.model.eval()

    @contextmanager
    def use_eval_weights(self) -> Iterator[None]:
        """Switch to eval mode temporarily, then restore the training weights and the RNG state."""
        weights = clone_state_dict(self.model) if hasattr(self.optimizer, "eval") else None
        device = self.device.torch_device
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            self.set_eval_mode()
            yield
        if weights is not None:
            self.optimizer.train()
            self.model.load_state_dict(weights)  # optimizer.train() introduces rounding errors
        self.model.train()

    @torch.no_grad()
    def _refresh_batch_norm(self) -> None:
        """Recompute the batch norm statistics. Unlike torch's `update_bn`, skip frozen layers."""
        norms = [layer for layer in self.model.modules() if isinstance(layer, _BatchNorm)]
        momenta = {norm: norm.momentum for norm in norms if norm.training}
        if not momenta:
            return
        for norm in momenta:
            norm.reset_running_stats()
            norm.momentum = None  # cumulative average
        config = self.config.model_copy(update={"steps": BATCH_NORM_BATCH_COUNT})
        for inputs, _ in self.iter_batches(config, self.device, derive_seed(self.seed, "batch norm")):
            with self.autocast:
                self.model(inputs)
        for norm, momentum in momenta.items():
            norm.momentum = momentum


def clone_state_dict(model: nn.Module) -> dict[str, Tensor]:
    return {key: value.clone() for key, value in model.state_dict().items()}
