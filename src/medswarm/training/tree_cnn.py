"""Training of a Tree-CNN on cached backbone features, and addition of classes to it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from torch import nn

from medswarm.config.classification import TreeParams
from medswarm.config.training import TrainingConfig
from medswarm.device.context import DeviceContext
from medswarm.errors import UserError, suggest_choice
from medswarm.models.classifier import SplitBackbone
from medswarm.models.tree_cnn import Branches, Tree, get_branch_classes, replace_output_layer
from medswarm.training.data_modules import DataModule, FeatureDataModule
from medswarm.training.feature_cache import FeatureCache
from medswarm.training.history import TrainingResult
from medswarm.training.tree_growth import insert_classes

INITIAL_LEAF_COUNT = 3  # the growth rule compares three children
PROBE_IMAGE_COUNT = 50
BACKBONE_LR_SCALE = 0.1  # learning rate of a node's copied backbone blocks, relative to its dense layers
FitFunction = Callable[
    [str, Callable[[], nn.Module], DataModule, TrainingConfig], tuple[nn.Module, TrainingResult]
]


@dataclass(frozen=True)
class TreeTrainer:
    """Samples all classes equally often at every node, so the tree's outputs assume uniform priors."""

    data: FeatureDataModule
    split_backbone: SplitBackbone
    params: TreeParams
    device: DeviceContext
    fit: FitFunction
    prefix: str = ""  # of the run names

    @classmethod
    def for_members(
        cls,
        split_backbones: list[SplitBackbone],
        cache: FeatureCache,
        params: TreeParams,
        device: DeviceContext,
        fit: FitFunction,
    ) -> list[Self]:
        """Create one trainer per ensemble member."""
        is_ensemble = len(split_backbones) > 1
        return [
            cls(cache.select_member(index), backbone, params, device, fit, f"{index + 1} " * is_ensemble)
            for index, backbone in enumerate(split_backbones)
        ]

    def train_tree(self, table: Branches, previous: Tree | None = None) -> Tree:
        """Train the nodes of `table`. Reuse the unchanged branches of `previous`; fine-tune the rest."""
        old_classes = get_branch_classes(previous.table) if previous else {}
        old_children = {classes[0]: child for child, classes in old_classes.items()}
        branches = {}
        for child, classes in get_branch_classes(table).items():
            old_child = old_children.get(classes[0], -1)
            node = previous.branches[str(old_child)] if previous and old_child >= 0 else None
            if not node or old_classes[old_child] != classes:
                node = self._train_node(f"branch {child}", [[label] for label in classes], node)
            branches[child] = node
        name, initial_root = ("grown root", previous.root) if previous else ("root", None)
        root = self._train_node(name, table, initial_root)
        return Tree(table, root, branches).eval()

    def assign_new_classes(self, tree: Tree) -> Branches:
        """Return `tree.table` with the remaining classes of `self.data` inserted by the growth rule."""
        labels = self.data.labels
        new_labels = np.setdiff1d(labels, np.concatenate(tree.table)).tolist()
        probes = {label: np.flatnonzero(labels == label)[:PROBE_IMAGE_COUNT] for label in new_labels}
        logits = {
            label: self.device.map_batches(tree.root, self.data.features, indices).mean(0)
            for label, indices in probes.items()
        }
        return insert_classes(tree.table, logits, self.params)

    def _train_node(self, name: str, children: Branches, initial_node: nn.Module | None) -> nn.Module:
        targets = np.full_like(self.data.class_targets, -1)
        for child, classes in enumerate(children):
            targets[classes] = child
        build_node = (
            partial(replace_output_layer, initial_node, len(children))
            if initial_node
            else partial(self.split_backbone.build_node, len(children))
        )
        data = replace(self.data, class_targets=targets)
        node, result = self.fit(self.prefix + name, build_node, data, get_node_config(self.params))
        if result.diverged:
            raise UserError(f"Training of the tree's {name} diverged. Lower classify.tree.lr.")
        return node


def add_classes(trainers: list[TreeTrainer], trees: list[Tree]) -> list[Tree]:
    """Add the missing classes to an ensemble's `trees`. The first tree determines the shared structure."""
    table = trainers[0].assign_new_classes(trees[0])
    if table == trees[0].table:
        return trees
    return [trainer.train_tree(table, tree) for trainer, tree in zip(trainers, trees, strict=True)]


def get_node_config(params: TreeParams) -> TrainingConfig:
    return TrainingConfig(steps=params.steps, batch=params.batch, lr=params.lr, backbone_lr=BACKBONE_LR_SCALE)


def build_initial_table(params: TreeParams, classes: list[str], counts: np.ndarray) -> Branches:
    """Return `params.groups` as class indices or, without groups, the most frequent classes as leaves."""
    if not params.groups:
        return [[label] for label in np.argsort(-counts, kind="stable").tolist()[:INITIAL_LEAF_COUNT]]
    class_indices = {name.casefold(): label for label, name in enumerate(classes)}
    for group, names in params.groups.items():
        for name in names:
            if name.casefold() not in class_indices:
                raise UserError(
                    f"classify.tree.groups.{group}: no class is {name!r}. {suggest_choice(name, classes)}"
                )
    return [[class_indices[name.casefold()] for name in names] for names in params.groups.values()]


def name_children(named_groups: dict[str, list[int]], table: Branches) -> list[str] | None:
    """Name each child of `table` after the `named_groups` that it contains. Return None without groups."""
    names = [
        " and ".join(name for name, group in named_groups.items() if group[0] in node_classes)
        for node_classes in table
    ]
    return names if named_groups else None
