"""Fitting of the baseline heads to class-balanced backbone features with scikit-learn."""

from typing import Any

import numpy as np
import torch
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC

from medswarm.config.classification import BaselineName
from medswarm.models.baseline_heads import ELM_UNITS, HEADS, Head
from medswarm.models.specs import MIN_COHORT_SIZE
from medswarm.training.prototypes import Prototypes

MAX_SUPPORT_COUNT = 5000  # kernel methods need memory quadratic in this count
MIN_STD_RATIO = 1e-3  # features below this fraction of the mean standard deviation are constant
# These gains scale regression outputs (0..1) and SVM margins (-1..1) to the range of logits.
RIDGE_GAIN, MARGIN_GAIN = 6.0, 2.5
KERNEL_JITTER = 1e-4  # bounds the weights of nearly identical prototypes, which float32 must represent


def fit_baseline(
    name: BaselineName,
    features: np.ndarray,
    labels: np.ndarray,
    prototypes: Prototypes,
    drop_constant: bool,
    seed: int,
) -> Head:
    """Fit the head `name` to `features` [N, D] and class indices `labels` [N], storing only `prototypes`."""
    targets = np.eye(labels.max() + 1)[labels]
    mean, std = features.mean(0), features.std(0)
    constant = std <= MIN_STD_RATIO * std.mean()
    scale = np.where(constant, 0.0 if drop_constant else 1.0, 1 / np.where(constant, 1, std))
    features = ((features - mean) * scale).astype(np.float32)
    feature_count, support_features = features.shape[1], prototypes.weights @ features

    head = HEADS[name](feature_count, targets.shape[1], len(support_features))
    _load_arrays(head, mean=mean, scale=scale, support_features=support_features)
    if name == "naive_bayes":  # the sample weights keep one patient from dominating a class mean
        bayes = GaussianNB(var_smoothing=1e-2).fit(features, labels, prototypes.weights.sum(0))
        _load_arrays(head, class_means=bayes.theta_, variances=bayes.var_.clip(min=1e-6))
    elif name == "knn":  # a prototype votes in proportion to its sample count
        _load_arrays(head, support_labels=(prototypes.weights > 0) @ targets / MIN_COHORT_SIZE)
    elif name == "elm":
        rng = np.random.default_rng(seed)
        _load_arrays(head, projection=rng.normal(0, feature_count**-0.5, (feature_count, ELM_UNITS)))
        ridge = Ridge(alpha=10).fit(_expand_features(head, features), RIDGE_GAIN * targets)
        _load_arrays(head, weights=ridge.coef_.T, bias=ridge.intercept_)
    else:  # the Nystroem approximation of the kernel, with the prototypes as landmarks
        eigenvalues, eigenvectors = np.linalg.eigh(_expand_features(head, support_features))
        whitening = eigenvectors / np.sqrt(eigenvalues.clip(min=0) + KERNEL_JITTER)
        embedded = _expand_features(head, features) @ whitening
        weights, bias = (_fit_svm if name == "svm" else _fit_kernel_elm)(embedded, targets)
        _load_arrays(head, weights=whitening @ weights, bias=bias)
    return head.eval()


def _load_arrays(head: Head, **arrays: np.ndarray) -> None:
    head.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()}, strict=False)


def _expand_features(head: Any, features: np.ndarray) -> np.ndarray:
    return head.expand_features(torch.from_numpy(features)).double().numpy()


def _fit_kernel_elm(features: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ridge = Ridge(alpha=1, fit_intercept=False).fit(features, RIDGE_GAIN * targets)
    return ridge.coef_.T, np.zeros(targets.shape[1])


def _fit_svm(features: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights [D, C] and bias [C] of linear one-versus-rest SVMs for one-hot `targets` [N, C]."""
    kernel = features @ features.T
    svms = [SVC(kernel="precomputed").fit(kernel, is_positive) for is_positive in targets.T]
    weights = np.stack([svm.dual_coef_[0] @ features[svm.support_] for svm in svms], 1)
    return MARGIN_GAIN * weights, MARGIN_GAIN * np.concatenate([svm.intercept_ for svm in svms])
