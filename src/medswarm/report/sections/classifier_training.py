"""The section on how the flat CNN and the Tree-CNN were trained, with Grad-CAM examples."""

from PIL import Image

from medswarm.evaluation.task_results import ClassificationResult
from medswarm.report import figures
from medswarm.report.image_panels import ImageFigure, ImagePanel
from medswarm.report.plot_style import Plot
from medswarm.report.section import ReportElement, Section
from medswarm.report.sections.classification import describe_exclusion
from medswarm.report.tables import Table
from medswarm.report.text import (
    LOSS_NAMES,
    JsonObject,
    describe_difference,
    describe_training,
    get_model_name,
)
from medswarm.utils.text import capitalize_first, format_count, format_list
from medswarm.visualization.image_grid import split_grid_rows

INPUT_NAMES = {
    "whole": "the full image",
    "crop": "a crop around the predicted mask",
    "both": "the full image and a crop around the predicted mask",
}
COST_HEADINGS = {
    "shared_parameters": "Parameters shared",
    "added_megabytes": "Added megabytes",
    "gflops": "GFLOPs per prediction",
    "training_seconds": "Training seconds",
}
SCORING_RUN = "judge"  # the key in training.json of the run that ranks samples for `drop_hardest`


def build_section(
    result: ClassificationResult,
    cards: dict[str, JsonObject],
    histories: dict[str, JsonObject],
    node_histories: dict[str, JsonObject],
    class_balance: dict[str, JsonObject],
    sharing_costs: list[JsonObject],
    grad_cams: list[ImageFigure],
) -> Section:
    """Build from each classifier's card and the records of the training stages."""
    tree, cnn = cards["tree"], cards["cnn"]
    branches = [[tree["classes"][index] for index in branch] for branch in tree["branches"]]
    branch_names = [name or "branch" for name in tree["branch_names"] or [""] * len(branches)]
    origin = "set in the params" if any(tree["branch_names"] or ()) else "grown from the data"
    elements: list[ReportElement] = [
        Plot("classification_tree", f"The Tree-CNN, {origin}.", figures.plot_tree(branches, branch_names)),
        Plot("classification_losses", "The CNN's training loss.", figures.plot_losses(histories)),
        _create_sharing_table(sharing_costs),
        *grad_cams,
        Table(
            "classification_balance",
            "How often training sampled each class.",
            ["Class", "Training images", "Sampling probability"],
            [[name, row["images"], row["share"]] for name, row in class_balance.items()],
            collapsed=True,
        ),
    ]
    history = next(history for name, history in histories.items() if name != SCORING_RUN)
    subject = f"The flat CNN, an ensemble of {cnn['members']}," if cnn["members"] > 1 else "The flat CNN"
    config, spec = history["settings"], cnn["network"]
    start = "fine-tuned from pretrained weights" if config["pretrained"] else "trained from scratch"
    if spec["frozen"]:
        start += f", with {spec['frozen']:.0%} of the backbone frozen,"
    inputs, training = INPUT_NAMES[cnn["input"]], describe_training(history, cnn["shape"])
    sentences = [f"{subject} was {spec['backbone']}, {start} on {inputs} {training}."]
    if SCORING_RUN in histories:
        sentences.append(
            f"It excluded the {config['drop_hardest']:.0%} of each class that a first model found hardest."
        )
    if cnn["flips"] != "none":
        sentences.append("Its predictions used flip test-time augmentation.")
    sentences.append(
        f"The Tree-CNN on its backbone was {origin}, with {format_count(branches, 'child', 'children')} "
        f"at its root and {tree['shared']:.0%} of the blocks shared by its nodes."
    )
    node_config = next(iter(node_histories.values()))["settings"]
    sentences.append(
        f"Its nodes minimized {LOSS_NAMES[node_config['loss']]} loss with label smoothing of "
        f"{node_config['label_smoothing']:g}."
    )
    if baselines := [get_model_name(name) for name in cards if name not in ("cnn", "tree")]:
        sentences.append(f"{capitalize_first(format_list(baselines))} learned from the CNN's features.")
    description = " ".join(sentences)
    selection = describe_exclusion(result.selected_model, cards) or (
        f"There {get_model_name(result.selected_model)} had the highest balanced accuracy and was selected."
    )
    has_labels = result.selected.image_count > 0
    return Section(
        "classifier_training",
        "CNN and Tree-CNN",
        findings=[describe_difference(result, "tree", "cnn", "balanced accuracy")] if has_labels else [],
        methods=f"{description} Probabilities were calibrated, and the decision rule set, on validation. "
        + selection,
        elements=elements,
        context={"description": description},
        histories=histories,
    )


def create_grad_cam_figure(cases: list[JsonObject], image_grid: Image.Image) -> ImageFigure:
    """Split `image_grid`, which has one column for each of `cases`, into captioned panels."""
    columns = split_grid_rows(image_grid.transpose(Image.Transpose.TRANSPOSE), len(cases))
    panels = []
    for case, column in zip(cases, columns, strict=True):
        errors = [] if case["label"] == case["truth"] else [f"True class {case['truth']}"]
        lines = [
            f"{'Wrong' if errors else 'Correct'}: {case['label']}",
            f"Probability {case['probability']:.2f}",
        ]
        panels.append(ImagePanel(column.transpose(Image.Transpose.TRANSPOSE), lines + errors))
    caption = (
        "The flat CNN's most confident test predictions, correct and wrong, each above its Grad-CAM. Yellow "
        "marks what most raised the predicted class's score. It is coarse, and does not validate the model."
    )
    return ImageFigure("classification_grad_cam", caption, panels, min(max(len(panels), 4), 8))


def _create_sharing_table(costs: list[JsonObject]) -> Table:
    rows = [
        [f"{row['shared']:.0%}{' (used)' * row['used']}", *(row[key] for key in COST_HEADINGS)]
        for row in costs
    ]
    caption = (
        "The cost of the tree when its nodes share more or less of the backbone, and copy the rest. "
        "Training times are estimated from a few steps."
    )
    styles = dict(zip(COST_HEADINGS.values(), (".1%", ",.1f", ",.3f", ",.0f"), strict=True))
    return Table("classification_sharing", caption, ["Blocks shared", *styles], rows, styles)
