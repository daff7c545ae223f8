"""The optimizer registry."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class OptimizerSpec:
    summary: str
    source: str  # "module:Class", imported on first use
    lr: float  # the default learning rate
    kwargs: Mapping[str, Any] = field(default_factory=dict)  # overrides of the class's defaults
    fused_on: tuple[str, ...] = ()  # device types that have a fused kernel
    gradients_per_step: int = 1
    requires_closure: bool = False


_ALL_DEVICES = ("cpu", "cuda")
# The values of Ma and Yarats. The library's defaults reduce to SGD and Adam.
_QHM = {"momentum": 0.999, "nu": 0.7}
_QHADAM = {"betas": (0.995, 0.999), "nus": (0.7, 1.0)}
_LARS = {"trust_coefficient": 0.02, "weight_decay": 5e-4}  # the library's give relative updates of 1e-6
_MUON = {"use_adjusted_lr": True}  # scales the updates to AdamW's, so that both share one learning rate
_SOAP = {"max_precondition_dim": 2048}  # the library's limit would decompose 10,000 x 10,000 matrices
_WRAPPERS = "medswarm.optim.wrappers"
_ADAM_VARIANTS = "medswarm.optim.adam_variants"
_HYPERGRADIENT = "medswarm.optim.hypergradient"
_MULTI_GRADIENT = "medswarm.optim.multi_gradient"
_FEEDBACK = "medswarm.optim.feedback_alignment"

OPTIMIZERS: dict[str, OptimizerSpec] = {
    "sgd": OptimizerSpec("Stochastic gradient descent", "torch.optim:SGD", 0.1, fused_on=_ALL_DEVICES),
    "momentum": OptimizerSpec("SGD with momentum", "torch.optim:SGD", 0.01, {"momentum": 0.9}, _ALL_DEVICES),
    "nesterov": OptimizerSpec(
        "Nesterov momentum", "torch.optim:SGD", 0.01, {"momentum": 0.9, "nesterov": True}, _ALL_DEVICES
    ),
    # AdaGrad's fused CUDA kernel is too recent to rely on.
    "adagrad": OptimizerSpec(
        "Scales by the sum of squared gradients", "torch.optim:Adagrad", 0.01, fused_on=("cpu",)
    ),
    "adadelta": OptimizerSpec("Scales by the RMS of recent updates", "torch.optim:Adadelta", 1.0),
    # Without bias correction, torch's alpha of 0.99 makes the first updates ten times the learning rate.
    "rmsprop": OptimizerSpec("Scales by the gradient RMS", "torch.optim:RMSprop", 1e-3, {"alpha": 0.9}),
    "adam": OptimizerSpec("Adaptive moment estimation", "torch.optim:Adam", 1e-3, fused_on=_ALL_DEVICES),
    "adamax": OptimizerSpec("Adam with the infinity norm", "torch.optim:Adamax", 2e-3),
    "nadam": OptimizerSpec("Adam with Nesterov momentum", "torch.optim:NAdam", 2e-3),
    "amsgrad": OptimizerSpec(
        "Adam with a non-decreasing second moment", "torch.optim:Adam", 1e-3, {"amsgrad": True}, _ALL_DEVICES
    ),
    "adamw": OptimizerSpec("Adam, decoupled weight decay", "torch.optim:AdamW", 1e-3, fused_on=_ALL_DEVICES),
    "adafactor": OptimizerSpec("Factored second moments, relative step size", "torch.optim:Adafactor", 0.01),
    "lars": OptimizerSpec("Layer-wise adaptive rate scaling", "pytorch_optimizer:LARS", 0.1, _LARS),
    "gravity": OptimizerSpec("Momentum on damped gradients", f"{_WRAPPERS}:Gravity", 0.1),
    "qhm": OptimizerSpec("Quasi-hyperbolic momentum", "pytorch_optimizer:QHM", 0.3, _QHM),
    "qhadam": OptimizerSpec("Quasi-hyperbolic Adam", "pytorch_optimizer:QHAdam", 1e-3, _QHADAM),
    "hdqhm": OptimizerSpec("QHM with hypergradient descent", f"{_HYPERGRADIENT}:HDQHM", 0.3, _QHM),
    "hdqhadam": OptimizerSpec(
        "QHAdam with hypergradient descent", f"{_HYPERGRADIENT}:HDQHAdam", 1e-3, _QHADAM
    ),
    "adadb": OptimizerSpec("Adam with data-dependent step size bounds", f"{_ADAM_VARIANTS}:AdaDB", 1e-3),
    "nd_adam": OptimizerSpec("Normalized direction-preserving Adam", f"{_ADAM_VARIANTS}:NDAdam", 1e-3),
    "muon": OptimizerSpec("Orthogonalized momentum on hidden layers", f"{_WRAPPERS}:Muon", 3e-3, _MUON),
    "soap": OptimizerSpec("Adam in Shampoo's eigenbasis", "pytorch_optimizer:SOAP", 3e-3, _SOAP),
    "schedule_free": OptimizerSpec(
        "AdamW with weight averaging instead of a schedule", "pytorch_optimizer:ScheduleFreeAdamW", 2.5e-3
    ),
    "prodigy": OptimizerSpec(
        "Adam that estimates its learning rate", "pytorch_optimizer:Prodigy", 1.0, {"safeguard_warmup": True}
    ),
    "sam": OptimizerSpec(
        "Sharpness-aware minimization", f"{_WRAPPERS}:Sam", 0.01, gradients_per_step=2, requires_closure=True
    ),
    "rk4": OptimizerSpec(
        "Runge-Kutta steps on the gradient flow",
        f"{_MULTI_GRADIENT}:RK4",
        0.1,
        gradients_per_step=4,
        requires_closure=True,
    ),
    "evgo": OptimizerSpec(
        "Three SGD replicas, attracted to the best",
        f"{_MULTI_GRADIENT}:EVGO",
        0.1,
        gradients_per_step=3,
        requires_closure=True,
    ),
    "fa": OptimizerSpec(
        "Feedback alignment in the dense head", f"{_FEEDBACK}:FA", 0.01, requires_closure=True
    ),
    "dfa": OptimizerSpec(
        "Direct feedback alignment in the head", f"{_FEEDBACK}:DFA", 0.01, requires_closure=True
    ),
}
