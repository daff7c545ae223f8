"""The task of each target kind."""

from typing import Any

from medswarm.data.targets import TargetSpec
from medswarm.tasks.base import Task
from medswarm.tasks.binary_segmentation import BinarySegmentation
from medswarm.tasks.multiclass_classification import MulticlassClassification

TASKS: dict[str, type[Task]] = {
    "binary_mask": BinarySegmentation,
    "multiclass": MulticlassClassification,
}


def create_task(target: TargetSpec, **loss_options: Any) -> Task:
    """Create the task for `target.kind`. `loss_options` are the optional fields of `Task`."""
    return TASKS[target.kind](target, **loss_options)


def create_task_from_card(component: dict[str, Any]) -> Task:
    """Create the task of the "segmenter" or "classifier" object of a card.json."""
    class_names = tuple(component.get("classes", TargetSpec.class_names))
    return create_task(TargetSpec(component["target_kind"], class_names))
