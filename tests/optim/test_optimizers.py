import copy
import io
import subprocess
import sys
from itertools import combinations

import pytest
import torch
from torch import nn

from medswarm.errors import UserError
from medswarm.optim import OPTIMIZERS, create

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
FUSED = [(name, device) for name, spec in OPTIMIZERS.items() for device in DEVICES if device in spec.fused_on]


def build_cnn():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 5, 3), nn.Tanh(), nn.Conv2d(5, 5, 3, groups=5), nn.Conv2d(5, 7, 1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(28, 6), nn.Tanh(), nn.Linear(6, 2))


def build_mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(108, 6), nn.ReLU(), nn.Linear(6, 2))


def train_model(model, optimizer, steps, closure=False, schedule=None):
    """Run a custom training loop, as a user of `create` would, and return the losses."""
    images = torch.randn(8, 3, 6, 6, generator=torch.Generator().manual_seed(1))
    images = images.to(next(model.parameters()))

    def compute_loss():
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), torch.arange(8, device=images.device) % 2)
        loss.backward()
        return loss

    losses = []
    for _ in range(steps):
        if closure:
            losses.append(optimizer.step(compute_loss).item())
        else:
            losses.append(compute_loss().item())
            optimizer.step()
        if schedule:
            schedule.step()
    return losses


@pytest.mark.parametrize("build", [build_cnn, build_mlp])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_reduces_loss_and_resumes_exactly(name, build):
    model, closure = build(), OPTIMIZERS[name].requires_closure
    optimizer = create(name, model)
    initial_losses = train_model(model, optimizer, 5, closure)
    clone, saved = copy.deepcopy(model), io.BytesIO()
    torch.save(optimizer.state_dict(), saved)
    resumed = create(name, clone)
    resumed.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    later_losses = train_model(model, optimizer, 25, closure)
    assert later_losses[-1] < 0.99 * initial_losses[0]
    assert train_model(clone, resumed, 25, closure) == later_losses


def test_all_optimizers_produce_distinct_weights():
    def train_weights(name):
        model = build_cnn().double()
        train_model(model, create(name, model, lr=0.1), 30, closure=True)
        return nn.utils.parameters_to_vector(model.parameters())

    weights = {name: train_weights(name) for name in OPTIMIZERS}
    duplicates = [pair for pair in combinations(weights, 2) if torch.dist(*map(weights.get, pair)) < 1e-6]
    assert not duplicates


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_supports_empty_groups_unused_weights_channels_last_and_scheduler(name):
    model, unused = build_cnn().to(memory_format=torch.channels_last), nn.Parameter(torch.ones(2, 2))
    groups = [{"params": []}, {"params": [unused, *model.parameters()]}, {"params": [], "lr": 0.5}]
    optimizer = create(name, groups, network=model)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(step / 5, 1))
    losses = train_model(model, optimizer, 30, OPTIMIZERS[name].requires_closure, schedule)
    assert losses[-1] < losses[0] and unused.eq(1).all()


@pytest.mark.parametrize("name", [name for name, spec in OPTIMIZERS.items() if spec.requires_closure])
def test_missing_required_closure_raises_user_error(name):
    with pytest.raises(UserError, match=r"step\(closure\)"):
        create(name, build_cnn()).step()


def test_gravity_does_not_diverge_under_warmup():
    model = build_cnn()
    optimizer = create("gravity", model)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1e-4, total_iters=2)
    assert max(train_model(model, optimizer, 10, schedule=schedule)) < 1


@pytest.mark.parametrize(("name", "device"), FUSED)
def test_fused_kernel_matches_unfused_kernel_on_channels_last_weights(name, device):
    reference = build_cnn().to(device, torch.float64)
    fused = copy.deepcopy(reference).to(memory_format=torch.channels_last)
    optimizer = create(name, fused)
    assert optimizer.defaults["fused"]
    train_model(fused, optimizer, 5)
    train_model(reference, create(name, reference, foreach=False), 5)
    torch.testing.assert_close(fused.state_dict(), reference.state_dict())


def test_sgd_matches_closed_form_trajectory_on_booth_function():
    point = torch.tensor([6.0, 14.0], dtype=torch.float64, requires_grad=True)
    optimizer = create("sgd", [point], lr=0.01)
    for _ in range(20):
        optimizer.zero_grad()
        x, y = point
        ((x + 2 * y - 7) ** 2 + (2 * x + y - 5) ** 2).backward()
        optimizer.step()
    steep, shallow = 8 * 0.82**20, 3 * 0.98**20
    assert point.tolist() == pytest.approx([1 + steep - shallow, 3 + steep + shallow])


def test_groups_retain_hyperparameters_and_exclude_frozen_weights():
    model = build_cnn()
    model[0].bias.requires_grad_(False)
    groups = [{"params": model[0].parameters(), "lr": 0.5}, {"params": model[-1].weight}]
    created = create("momentum", groups, momentum=0.5).param_groups
    assert [(len(g["params"]), g["lr"], g["momentum"]) for g in created] == [(1, 0.5, 0.5), (1, 0.01, 0.5)]


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("adamm", {}, "Did you mean 'adam'"),
        ("adam", {"weightdecay": 0.1}, "Did you mean 'weight_decay'"),
        ("adam", {"lr": "1e-5"}, "learning rate"),
        ("adam", {"lr": float("nan")}, "learning rate"),
        ("adam", {"eps": -1}, "epsilon"),
        ("muon", {"momentun": 0.9}, "Did you mean 'momentum'"),
        ("hdqhm", {"rule": "scalar"}, "additive or sign"),
        ("hdqhadam", {"betas": 0.9}, "two numbers"),
        ("adadb", {"floor": -1}, "floor is -1"),
    ],
)
def test_invalid_arguments_raise_specific_errors(name, kwargs, message):
    with pytest.raises(UserError, match=message):
        create(name, build_cnn(), **kwargs)


def test_fully_frozen_model_is_rejected():
    with pytest.raises(UserError, match="no trainable"):
        create("adam", build_cnn().requires_grad_(False))


def test_registries_import_no_numerical_library():
    code = "import sys, medswarm.optim.convex; assert not {'torch', 'numpy', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
