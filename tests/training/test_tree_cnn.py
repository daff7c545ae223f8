import numpy as np
import pytest
import torch

from medswarm.config.classification import TreeParams
from medswarm.errors import UserError
from medswarm.models.classifier import SplitBackbone
from medswarm.models.cnn import FeatureExtractor
from medswarm.models.tree_cnn import Tree, build_node_head
from medswarm.training.data_modules import FeatureDataModule
from medswarm.training.trainer import Trainer
from medswarm.training.tree_cnn import TreeTrainer, add_classes, build_initial_table, name_children

CLASSES = ["nevus", "melanoma", "cyst", "carcinoma"]


def test_class_probability_is_product_along_path():
    tree, features = (
        Tree([[2, 0], [1]], build_node_head(6, 2), {0: build_node_head(6, 2)}).eval(),
        torch.rand(4, 6),
    )
    root, branch = tree.root(features).softmax(1), tree.branches["0"](features).softmax(1)
    expected = torch.stack([root[:, 0] * branch[:, 1], root[:, 1], root[:, 0] * branch[:, 0]], 1)
    torch.testing.assert_close(tree(features).exp(), expected)


@pytest.mark.parametrize(
    ("initial_table", "expected_table", "retrained"),
    [
        ([[0], [1], [2]], [[0], [1, 3], [2]], ["branch 1", "grown root"]),
        ([[0, 2], [1]], [[0, 2], [1, 3]], ["branch 1", "grown root"]),
        ([[0], [2, 1]], [[0], [2, 1, 3]], ["branch 1", "grown root"]),
        ([[0, 2], [3, 1]], [[0, 2], [3, 1]], []),
    ],
)
def test_new_class_joins_similar_child_and_only_changed_nodes_retrain(
    device, initial_table, expected_table, retrained
):
    centers = np.eye(8, dtype=np.float32)[:4] * 4
    centers[3] = centers[1] + centers[3] / 2
    labels, trained = np.repeat(np.arange(4), 20), []
    features = centers[labels] + np.random.default_rng(0).normal(0, 0.1, (80, 8)).astype(np.float32)
    data = FeatureDataModule(features, labels, features, labels, np.arange(4), "")

    def fit_node(name, build_node, node_data, config):
        trained.append(name)
        return Trainer(config, device).fit(build_node, node_data, 0)

    tree_trainer = TreeTrainer(
        data, SplitBackbone(FeatureExtractor(None, None, 1, 8), None), TreeParams(steps=80), device, fit_node
    )
    first = tree_trainer.train_tree(initial_table)
    trained.clear()
    [tree] = add_classes([tree_trainer], [first])
    assert (tree.table, trained) == (expected_table, retrained)
    assert tree(torch.from_numpy(features)).argmax(1).tolist() == labels.tolist()


def test_initial_table_uses_groups_or_most_frequent_classes():
    counts = np.array([9, 1, 7, 8])
    assert build_initial_table(TreeParams(), CLASSES, counts) == [[0], [3], [2]]
    groups = {"benign": ["Nevus", "cyst"], "malignant": ["MELANOMA"]}
    assert build_initial_table(TreeParams(groups=groups), CLASSES, counts) == [[0, 2], [1]]
    assert name_children({"benign": [0, 2], "malignant": [1]}, [[0, 2], [1], [3]]) == [
        "benign",
        "malignant",
        "",
    ]
    with pytest.raises(UserError, match=r"groups\.bad: no class is 'melanom'. Did you mean 'melanoma'"):
        build_initial_table(TreeParams(groups={"good": ["nevus"], "bad": ["melanom"]}), CLASSES, counts)


@pytest.mark.parametrize("groups", [{"all": ["a", "b"]}, {"x": ["a"], "y": []}, {"x": ["a"], "y": ["A"]}])
def test_groups_require_two_disjoint_nonempty_children(groups):
    with pytest.raises(ValueError, match="two groups or more"):
        TreeParams(groups=groups)
