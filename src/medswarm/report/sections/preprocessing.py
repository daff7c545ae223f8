"""The section on preprocessing and augmentation."""

from PIL import Image

from medswarm.report.image_panels import ImageFigure, ImagePanel
from medswarm.report.section import ReportElement, Section
from medswarm.report.tables import Table
from medswarm.report.text import JsonObject
from medswarm.utils.text import capitalize_first, format_list
from medswarm.visualization.image_grid import split_grid_rows

TASK_TITLES = {"segment": "Segmentation", "classify": "Classification"}


def build_section(
    card: JsonObject,
    step_names: list[str],
    step_grid: Image.Image,
    policies: dict[str, JsonObject],
    previews: dict[str, Image.Image],
) -> Section:
    """Build from `step_grid`, with a row per step name, and each task's augmentation policy and preview."""
    labels = ["Before any step", *(f"After {_format_key(name)}" for name in step_names[1:])]
    rows = split_grid_rows(step_grid, len(step_names))
    panels = [ImagePanel(row, [label]) for row, label in zip(rows, labels, strict=True)]
    elements: list[ReportElement] = [
        ImageFigure("preprocessing_steps", "Training images after each step.", panels)
    ]
    for task, image in previews.items():
        caption = (
            f"Augmentation for {TASK_TITLES[task].lower()}: training images (top), and three random samples."
        )
        elements.append(ImageFigure(f"augmentation_{task}", caption, [ImagePanel(image)]))
    methods = description = describe_preprocessing(card)
    if keys := {
        key: _format_key(key)
        for policy in policies.values()
        for key in policy
        if _is_active(key, policy[key])
    }:
        methods += f" Training images were augmented at random ({format_list(keys.values())})."
        cells = [
            [capitalize_first(name), *(_format_value(policy[key]) for policy in policies.values())]
            for key, name in keys.items()
        ]
        header = ["", *(TASK_TITLES[task] for task in policies)]
        elements.append(Table("augmentation", "The augmentation policy.", header, cells, collapsed=True))
    description += " Prediction applies the same steps. Only training images are augmented."
    return Section(
        "preprocessing",
        "Preprocessing",
        methods=methods,
        elements=elements,
        context={"description": description},
    )


def describe_preprocessing(card: JsonObject) -> str:
    """Describe the resizing and the filters of the model `card`."""
    width, height = card["frame"]
    resizing = {"pad": "fitted into", "stretch": "stretched to"}[card["preprocess"]["resize"]]
    steps = [_format_key(name) for step in card["preprocess"]["steps"] for name in step]
    return f"Images were {resizing} {width} x {height} pixels, with {format_list(steps or ['no filter'])}."


def _is_active(key: str, value: object) -> bool:
    return key != "balance" and bool(value) and (key, value) != ("scale", [1, 1])


def _format_value(value: bool | float | list[float]) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return " to ".join(map(str, value)) if isinstance(value, list) else str(value)


def _format_key(key: str) -> str:
    return key.replace("_", " ")
