"""A classifier: one feature extractor and one head per ensemble member."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from torch import nn

from medswarm.models.backbone_split import split_at_fraction
from medswarm.models.baseline_heads import HEADS
from medswarm.models.cnn import Cnn, FeatureExtractor, build_dense_head
from medswarm.models.tree_cnn import HeadWithBlocks, Tree, build_node_head, get_branch_classes

if TYPE_CHECKING:
    from medswarm.models.specs import ClassifierSpec


class Classifier(nn.Module):
    """Holds the weights of the members. `InferenceModel` runs them."""

    def __init__(self, feature_extractors: Iterable[FeatureExtractor], heads: Iterable[nn.Module]) -> None:
        super().__init__()
        self.feature_extractors: Any = nn.ModuleList(feature_extractors)
        self.heads: Any = nn.ModuleList(heads)


@dataclass(frozen=True)
class SplitBackbone:
    """A backbone split into the blocks that tree nodes share and the blocks that each node copies."""

    extractor: FeatureExtractor
    copied_blocks: nn.Module | None

    @classmethod
    def from_extractor(cls, source: FeatureExtractor, shared: float = 1.0) -> Self:
        backbone = source.backbone
        shared_blocks, copied_blocks = (
            (backbone, None) if shared == 1 else split_at_fraction(backbone, shared)
        )
        extractor = FeatureExtractor(shared_blocks, source.normalize, source.crop_count, source.feature_count)
        return cls(extractor, copied_blocks)

    def prepend_copied_blocks(self, head: nn.Module) -> nn.Module:
        """Adapt a `head` on the full backbone to the output of `extractor`."""
        if self.copied_blocks is None:
            return head
        return HeadWithBlocks(self.copied_blocks, head, self.extractor.crop_count)

    def build_node(self, child_count: int) -> nn.Module:
        return self.prepend_copied_blocks(build_node_head(self.extractor.feature_count, child_count))


def build_classifier(
    spec: ClassifierSpec, extractors: Iterable[FeatureExtractor] | None = None
) -> Classifier:
    """Build untrained heads on the unsplit `extractors`, which default to untrained ones."""
    backbones = [
        SplitBackbone.from_extractor(extractor, spec.shared)
        for extractor in extractors or (Cnn(spec.network) for _ in range(spec.members))
    ]
    heads = [_build_head(spec, backbone) for backbone in backbones]
    return Classifier((backbone.extractor for backbone in backbones), heads)


def _build_head(spec: ClassifierSpec, backbone: SplitBackbone) -> nn.Module:
    if table := spec.branches:
        branches = {
            child: backbone.build_node(len(classes)) for child, classes in get_branch_classes(table).items()
        }
        return Tree(table, backbone.build_node(len(table)), branches)
    if spec.name in HEADS:
        return HEADS[spec.name](backbone.extractor.feature_count, len(spec.classes), spec.support_count)
    return build_dense_head(spec.network, backbone.extractor.feature_count)
