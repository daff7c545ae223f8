"""The paper's baseline classifiers as modules, so that they can be saved and exported."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

NEIGHBOR_COUNT = 15
ELM_UNITS = 1024


class Head(nn.Module):
    """Standardizes features [B, D] and maps them to logits [B, C]."""

    # The fitted buffers and their axes: D features, C classes, S support vectors, U hidden units.
    buffer_axes: ClassVar[dict[str, str]]

    def __init__(self, feature_count: int, class_count: int, support_count: int) -> None:
        super().__init__()
        sizes = {"D": feature_count, "C": class_count, "S": support_count, "U": ELM_UNITS}
        for name, axes in {"mean": "D", "scale": "D", **self.buffer_axes}.items():  # scale 0 drops a feature
            self.register_buffer(name, torch.zeros([sizes[axis] for axis in axes]))

    def forward(self: Any, features: Tensor) -> Tensor:
        return self.compute_logits((features.float() - self.mean) * self.scale)

    def compute_logits(self: Any, features: Tensor) -> Tensor:
        """Map standardized `features` [B, D] to logits [B, C], by default linear in their expansion."""
        return self.expand_features(features) @ self.weights + self.bias


class NaiveBayes(Head):
    buffer_axes: ClassVar = {"class_means": "CD", "variances": "CD"}

    def compute_logits(self: Any, features: Tensor) -> Tensor:
        deviances = (features[:, None] - self.class_means) ** 2 / self.variances + self.variances.log()
        # The features are correlated, so their summed log likelihood would be overconfident.
        return -deviances.sum(2) / 2 / len(self.mean) ** 0.5


class NearestNeighbors(Head):
    buffer_axes: ClassVar = {"support_features": "SD", "support_labels": "SC"}

    def compute_logits(self: Any, features: Tensor) -> Tensor:
        support_count, class_count = self.support_labels.shape
        neighbor_count = max(1, min(NEIGHBOR_COUNT, support_count // class_count))
        distances = compute_squared_distances(features, self.support_features)
        return (self.support_labels[distances.topk(neighbor_count, largest=False).indices].sum(1) + 0.1).log()


class Elm(Head):
    """An extreme learning machine: a random hidden layer and a fitted output layer."""

    buffer_axes: ClassVar = {"projection": "DU", "weights": "UC", "bias": "C"}

    def expand_features(self: Any, features: Tensor) -> Tensor:
        return (features @ self.projection).sigmoid()


class Kernel(Head):
    """A weighted sum of RBF kernels centered on `support_features`."""

    buffer_axes: ClassVar = {"support_features": "SD", "weights": "SC", "bias": "C"}

    def expand_features(self: Any, features: Tensor) -> Tensor:
        return (-compute_squared_distances(features, self.support_features) / len(self.mean)).exp()


def compute_squared_distances(features: Tensor, centers: Tensor) -> Tensor:
    """Return the squared distances [B, S] between `features` [B, D] and `centers` [S, D]."""
    return (features**2).sum(1, keepdim=True) - 2 * features @ centers.T + (centers**2).sum(1)


HEADS = {"naive_bayes": NaiveBayes, "knn": NearestNeighbors, "elm": Elm, "kernel_elm": Kernel, "svm": Kernel}
