"""Tree-CNN (Roy, Panda and Roy, 2020): a root that selects a branch, and branches that select a class.

All nodes read one frozen feature extractor. Each has dense layers and a copy of any later backbone blocks.
"""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from medswarm.models.cnn import map_crops

Branches = list[list[int]]  # the class indices under each child of the root; a leaf has one
HIDDEN_UNITS = 128


class HeadWithBlocks(nn.Module):
    """A head preceded by its own copy of the backbone blocks that follow the shared ones."""

    def __init__(self, blocks: nn.Module, head: nn.Module, crop_count: int) -> None:
        super().__init__()
        self.backbone = deepcopy(blocks).requires_grad_()
        self.head = head
        self.crop_count = crop_count

    def forward(self, activations: Tensor) -> Tensor:
        return self.head(map_crops(self.backbone, activations, self.crop_count))


def build_node_head(feature_count: int, child_count: int) -> nn.Sequential:
    layers = nn.Linear(feature_count, HIDDEN_UNITS), nn.GELU(), nn.Linear(HIDDEN_UNITS, child_count)
    return nn.Sequential(nn.LayerNorm(feature_count), nn.Dropout(0.2), *layers)


def replace_output_layer(node: nn.Module, child_count: int) -> nn.Module:
    """Return a copy of `node` with a new output layer of `child_count` units."""
    clone = deepcopy(node)
    layers = clone.head if isinstance(clone, HeadWithBlocks) else clone
    assert isinstance(layers, nn.Sequential)
    layers[-1] = nn.Linear(HIDDEN_UNITS, child_count)
    return clone


class Tree(nn.Module):
    def __init__(self, table: Branches, root: nn.Module, branches: dict[int, nn.Module]) -> None:
        """`branches` has a node for each child of the root that holds several classes."""
        super().__init__()
        self.table = table
        self.root = root
        self.branches = nn.ModuleDict({str(child): node for child, node in branches.items()})
        self.order = np.argsort([label for classes in table for label in classes]).tolist()

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` [B, ...] to log probabilities [B, C], summed along the path to each leaf."""
        paths = list(self.root(features).float().log_softmax(1).split(1, dim=1))
        for child, branch in self.branches.items():
            paths[int(child)] = paths[int(child)] + branch(features).float().log_softmax(1)
        return torch.cat(paths, 1)[:, self.order]


def get_branch_classes(table: Branches) -> dict[int, list[int]]:
    """Return the class indices of each child in `table` that is not a leaf."""
    return {child: classes for child, classes in enumerate(table) if len(classes) > 1}
