"""What a model predicts."""

from collections.abc import Sequence
from dataclasses import dataclass

from medswarm.data.sample import Sample
from medswarm.errors import UserError


@dataclass(frozen=True)
class TargetSpec:
    kind: str  # a key of tasks.registry.TASKS
    class_names: tuple[str, ...] = ("foreground",)  # mask classes exclude the background

    def require_multiclass(self, feature: str) -> None:
        """Raise UserError unless each image has exactly one class, which `feature` assumes."""
        if self.kind != "multiclass":
            raise UserError(f"{feature} supports only multiclass targets, but this target is {self.kind}.")


Targets = dict[str, TargetSpec]  # keyed by "segmentation" and "classification"


def infer_targets(train: Sequence[Sample], val: Sequence[Sample]) -> Targets:
    """Return the targets that can be both trained on `train` and validated on `val`."""
    targets = {}
    if all(any(sample.mask for sample in split) for split in (train, val)):
        targets["segmentation"] = TargetSpec("binary_mask")
    class_names = tuple(sorted({sample.label for sample in train if sample.label is not None}))
    if len(class_names) > 1 and any(sample.label in class_names for sample in val):
        targets["classification"] = TargetSpec("multiclass", class_names)
    return targets
