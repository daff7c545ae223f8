"""Tree-CNN's growth rule: a new class joins a child, merges two children, or becomes a leaf."""

import numpy as np
from scipy.special import softmax

from medswarm.config.classification import TreeParams
from medswarm.models.tree_cnn import Branches


def insert_classes(branches: Branches, logits: dict[int, np.ndarray], params: TreeParams) -> Branches:
    """Insert new classes into `branches`. `logits` maps each to the root's mean logits [children]."""
    children = [list(classes) for classes in branches]
    output_children = list(range(len(branches)))  # root output index -> child index, after merges
    remaining = dict(logits)
    while remaining:
        is_open = [len(children[child]) < params.max_children for child in output_children]
        open_outputs = np.flatnonzero(is_open).tolist()
        if not open_outputs:
            children += [[label] for label in remaining]
            break
        likelihoods = {label: softmax(values[open_outputs]) for label, values in remaining.items()}
        label = max(likelihoods, key=lambda label: likelihoods[label].max())
        del remaining[label]
        ranks = np.argsort(-likelihoods[label], kind="stable")
        top1, top2, top3 = [*likelihoods[label][ranks], 0.0, 0.0][:3]
        first, second = (output_children[open_outputs[rank]] for rank in np.resize(ranks, 2))

        if top1 - top2 > params.alpha or first == second:
            children[first].append(label)
        elif top2 - top3 <= params.beta:
            children.append([label])
        elif (
            len(branches[second]) == 1
            and len(children[first]) + len(children[second]) < params.max_children
            and sum(map(bool, children)) > 2  # the root needs at least two children
        ):
            children[first] += [*children[second], label]
            children[second] = []
            output_children = [first if child == second else child for child in output_children]
        else:
            min(children[first], children[second], key=len).append(label)
    return [classes for classes in children if classes]
