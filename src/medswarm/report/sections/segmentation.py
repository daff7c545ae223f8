"""The segmentation section."""

from collections.abc import Sequence

from medswarm.evaluation.segmentation import ISIC_THRESHOLD
from medswarm.evaluation.task_results import SegmentationResult
from medswarm.report import figures
from medswarm.report.image_panels import ImageFigure, ImagePanel
from medswarm.report.plot_style import Plot
from medswarm.report.section import Headline, Section
from medswarm.report.tables import Table
from medswarm.report.text import (
    JsonObject,
    describe_difference,
    describe_training,
    format_number,
    get_metric_title,
    get_model_name,
    get_model_title,
)
from medswarm.utils.text import capitalize_first, format_count


def build_section(result: SegmentationResult, cards: dict[str, JsonObject]) -> Section:
    """Build from `result` and each trained segmenter's card."""
    section = Section("segmentation", "Segmentation", elements=[_create_model_table(result, cards)])
    section.context["cards"] = {get_model_title(name): card for name, card in cards.items()}
    model, metrics = result.selected_model, result.selected
    image_count, jaccard = metrics.image_count, metrics["jaccard"]
    if not image_count:
        section.findings = ["No test image has a mask, so the scores are undefined."]
        return section
    subject = capitalize_first(get_model_name(model))
    description = f"{subject}, on {format_count(image_count, 'image')}."
    if otsu := result.models.get("otsu"):
        description += f" Otsu's threshold reaches {format_number(otsu['jaccard'].value)}."
    section.headlines = [Headline("Mean Jaccard", jaccard, description)]
    section.findings = [
        f"{subject} has a mean Jaccard index (intersection over union) of {jaccard.value:.1%}. On "
        f"{format_count(result.failure_count, 'image')} of {image_count:,} it is below {ISIC_THRESHOLD:.0%}, "
        "which counts as a failure.",
        *(describe_difference(result, model, other, "Jaccard") for other in result.models if other != model),
    ]
    caption = "The fraction of test images that reach each Jaccard. Higher and further right is better."
    section.elements.append(
        Plot("segmentation_jaccards", caption, figures.plot_jaccard_distribution(result.jaccards))
    )
    return section


def add_training_details(
    section: Section,
    selected_model: str,
    cards: dict[str, JsonObject],
    histories: dict[str, JsonObject],
    overlays: Sequence[ImagePanel],
) -> None:
    """Add the training runs and the best, median and worst `overlays`, which only a study has."""
    section.histories = histories
    section.elements.append(Plot("segmentation_losses", "The training loss.", figures.plot_losses(histories)))
    if overlays:
        caption = (
            f"The best, median and worst test images of {get_model_name(selected_model)}. "
            "The target contour is blue, and the predicted one yellow."
        )
        section.elements.append(ImageFigure("segmentation_overlays", caption, overlays, len(overlays) // 3))
    for name, history in histories.items():
        subject, encoder = capitalize_first(get_model_name(name)), cards[name]["network"]["encoder"]
        if isinstance(encoder, str):
            weights = "pretrained" if history["settings"]["pretrained"] else "randomly initialized"
            subject += f", on a {weights} {encoder},"
        section.methods += f"{subject} was trained {describe_training(history, cards[name]['shape'])}. "
    section.methods += (
        "Each one's threshold, flips and cleanup were chosen on validation, where "
        f"{get_model_name(selected_model)} had the highest Jaccard and was selected. "
        "Masks were scored at each image's original size."
    )


def _create_model_table(result: SegmentationResult, cards: dict[str, JsonObject]) -> Table:
    rows = [
        [
            get_model_title(name, result.selected_model),
            cards[name]["validation"] if name in cards else "",
            *metrics.overall.values(),
        ]
        for name, metrics in result.models.items()
    ]
    titles = [
        "Pixel accuracy" if key == "accuracy" else get_metric_title(key) for key in result.selected.overall
    ]
    caption = (
        f"Segmentation of {format_count(result.selected.image_count, 'test image')}, with 95% intervals."
    )
    header = ["Model", "Validation Jaccard", *titles]
    return Table("segmentation_scores", caption, header, rows, {get_metric_title("hd95"): ".1f"})
