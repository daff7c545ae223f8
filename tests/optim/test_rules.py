"""Compare the optimizers with float64 NumPy implementations of their update rules, on least squares."""

import numpy as np
import pytest
import torch
from torch import nn

from medswarm.errors import UserError
from medswarm.optim import create

RNG = np.random.default_rng(0)
X, Y, START = RNG.normal(size=(9, 4)), RNG.normal(size=(9, 3)), RNG.normal(size=(3, 4))
FACTORS = np.linspace(1, 0.2, 25)  # learning rate schedule


def compute_loss(w):
    return ((X @ w.T - Y) ** 2).mean()


def compute_gradient(w):
    return 2 * (X @ w.T - Y).T @ X / Y.size


def run_optimizer(name, lr, **kwargs):
    weight = torch.tensor(START, requires_grad=True)
    optimizer = create(name, [weight, torch.ones(1, 3, requires_grad=True)], lr, **kwargs)

    def run_closure():
        optimizer.zero_grad()
        value = nn.functional.mse_loss(torch.tensor(X) @ weight.T, torch.tensor(Y))
        value.backward()
        return value

    torch.manual_seed(0)
    for factor in FACTORS:
        for group in optimizer.param_groups:
            group["lr"] = lr * factor
        optimizer.step(run_closure)
    return weight.detach().numpy()


def simulate_hypergradient(adam, lr, beta, rule):
    w, rate, m, v, last = START, np.full_like(START, lr), 0, 0, 0
    for t, factor in enumerate(FACTORS, 1):
        g = compute_gradient(w)
        if adam:
            m, v = 0.995 * m + 0.005 * g, 0.999 * v + 0.001 * g**2
            size = np.sqrt(0.2 * g**2 + 0.8 * v / (1 - 0.999**t)) + 1e-8
            direction = (0.3 * g + 0.7 * m / (1 - 0.995**t)) / size
        else:
            m = 0.999 * m + 0.001 * g
            direction = 0.3 * g + 0.7 * m
        rate = rate + beta * g * last if rule == "additive" else rate * (1 + beta * np.sign(g * last))
        rate = np.clip(rate, lr / 100, lr * 10)
        w, last = w - factor * rate * direction, direction
    return w


def simulate_adadb(lr):
    w, m, v = START, 0, 0
    for t, factor in enumerate(FACTORS, 1):
        g = compute_gradient(w)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        size = lr * factor * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) / (np.sqrt(v) + 1e-8)
        margin = np.abs(m / (1 - 0.9**t)) + 1e-9
        w = w - np.clip(size, 0.1 * factor, 0.1 * factor + margin / margin.max() / (1e-5 * t + 1)) * m
    return w


def simulate_nd_adam(lr):
    norms = np.linalg.norm(START, axis=1, keepdims=True)
    u, m, v = START / norms, 0, 0
    for t, factor in enumerate(FACTORS, 1):
        g = norms * compute_gradient(norms * u)
        g = g - (g * u).sum(1, keepdims=True) * u
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * (g**2).sum(1, keepdims=True)
        u = u - 50 * lr * factor * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-8)
        u = u / np.linalg.norm(u, axis=1, keepdims=True)
    return norms * u


def simulate_rk4(lr):
    w = START
    for h in lr * FACTORS:
        k1 = compute_gradient(w)
        k2 = compute_gradient(w - h * k1 / 2)
        k3 = compute_gradient(w - h * k2 / 2)
        w = w - h * (k1 + 2 * k2 + 2 * k3 + compute_gradient(w - h * k3)) / 6
    return w


def simulate_sam(lr):
    w, velocity = START, 0
    for h in lr * FACTORS:
        velocity = 0.9 * velocity + compute_gradient(
            w + 0.05 * compute_gradient(w) / np.linalg.norm(compute_gradient(w))
        )
        w = w - h * velocity
    return w


def simulate_evgo(lr):
    torch.manual_seed(0)
    noises = [torch.randn(3, 4, dtype=torch.float64).numpy() for _ in range(2)]
    replicas = [START, *(START + 0.05 * np.sqrt((START**2).mean()) * noise for noise in noises)]
    for h in lr * FACTORS:
        best = min(replicas, key=compute_loss)
        others = [w for w in replicas if w is not best]
        replicas = [best - h * compute_gradient(best)]
        replicas += [
            w - h * compute_gradient(w) + h / 10 * (best - w) / np.linalg.norm(best - w) for w in others
        ]
    return replicas[0]


@pytest.mark.parametrize(("rule", "beta"), [("additive", 0.005), ("additive", 5), ("sign", 0.05)])
def test_hypergradient_optimizers_match_reference_implementation(rule, beta):
    actual = run_optimizer("hdqhm", 0.1, rule=rule, beta=beta)
    np.testing.assert_allclose(actual, simulate_hypergradient(False, 0.1, beta, rule), atol=1e-10)
    actual = run_optimizer("hdqhadam", 0.05, rule=rule, beta=beta, nus=(0.7, 0.8))
    np.testing.assert_allclose(actual, simulate_hypergradient(True, 0.05, beta, rule), atol=1e-10)


@pytest.mark.parametrize(
    ("simulate", "lr"),
    [
        (simulate_adadb, 0.001),
        (simulate_adadb, 0.2),
        (simulate_nd_adam, 0.001),
        (simulate_rk4, 0.3),
        (simulate_sam, 0.05),
        (simulate_evgo, 0.3),
    ],
)
def test_optimizer_matches_reference_implementation(simulate, lr):
    name = simulate.__name__.removeprefix("simulate_")
    # The library's SAM takes the gradient's norm in float32.
    np.testing.assert_allclose(run_optimizer(name, lr), simulate(lr), atol=1e-7 if name == "sam" else 1e-9)


@pytest.mark.parametrize("name", ["qhm", "qhadam"])
def test_zero_beta_reduces_to_library_optimizer(name):
    expected = run_optimizer(name, 0.05, weight_decay=0.1)
    np.testing.assert_allclose(
        run_optimizer(f"hd{name}", 0.05, beta=0, weight_decay=0.1), expected, atol=1e-6
    )


def test_hdqhadam_reduces_to_adam():
    actual = run_optimizer("hdqhadam", 0.05, beta=0, nus=(1, 1), betas=(0.9, 0.999))
    np.testing.assert_allclose(actual, run_optimizer("adam", 0.05), atol=1e-12)


@pytest.mark.parametrize("name", ["fa", "dfa"])
def test_feedback_alignment_propagates_error_through_random_matrices(name):
    layers = [nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, 3)]
    model = nn.Sequential(*layers).double()
    optimizer = create(name, model, lr=0)
    _, middle, last = (matrix.numpy() for matrix in optimizer.param_groups[0]["feedback"])
    inputs = torch.tensor(X)

    def run_backward():
        ((model(inputs) - torch.tensor(Y)).square().sum() / 2).backward()

    optimizer.step(run_backward)
    first, second, output = (model[:end](inputs).detach().numpy() for end in (2, 4, 5))
    error = output - Y
    upper = error @ last * (1 - second**2)
    lower = (error if name == "dfa" else upper) @ middle * (1 - first**2)
    for layer, expected in zip(model[::2], [lower.T @ X, upper.T @ first, error.T @ second], strict=True):
        np.testing.assert_allclose(layer.weight.grad, expected, atol=1e-12)

    model.zero_grad()
    run_backward()  # outside a step, gradients are those of backpropagation
    backpropagated = error @ model[4].weight.detach().numpy() * (1 - second**2)
    np.testing.assert_allclose(model[2].weight.grad, backpropagated.T @ first, atol=1e-12)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Sequential(nn.Linear(2, 2), nn.Conv2d(2, 1, 1)), "no dense layer"),
        (nn.Linear(2, 2), "only the output layer"),
        (list(nn.Linear(2, 2).parameters()), "network=module"),
    ],
)
def test_feedback_alignment_rejects_unsupported_models(model, message):
    with pytest.raises(UserError, match=message):
        create("fa", model)


@pytest.mark.parametrize("name", ["sam", "rk4", "evgo"])
def test_step_uses_one_dropout_mask_and_updates_batch_norm_once(name):
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.5)).double()
    optimizer, masks = create(name, model), []
    mean = model[0](torch.tensor(X)).mean(0).detach()

    def run_closure():
        outputs = model(torch.tensor(X))
        masks.append(outputs == 0)
        outputs.exp().mean().backward()
        return outputs.exp().mean()

    optimizer.step(run_closure)
    assert len(masks) > 1 and all(torch.equal(mask, masks[0]) for mask in masks)
    torch.testing.assert_close(model[1].running_mean, 0.1 * mean)
    optimizer.step(run_closure)
    assert model[1].num_batches_tracked == 2 and not torch.equal(masks[-1], masks[0])
