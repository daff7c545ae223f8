"""The report of `medswarm evaluate`."""

from collections.abc import Sequence

from medswarm.config.report import ReportParams
from medswarm.data.sample import Finding, Sample
from medswarm.evaluation.results import get_group_ids
from medswarm.evaluation.summary import EvaluationSummary
from medswarm.report.page import PageRenderer
from medswarm.report.section import Section
from medswarm.report.sections import (
    audit,
    classification,
    preprocessing,
    provenance,
    screening,
    segmentation,
    subgroups,
)
from medswarm.report.tables import Table
from medswarm.report.text import JsonObject, list_sample_size_warnings
from medswarm.utils.text import format_count


def render_evaluation_report(
    card: JsonObject,
    samples: list[Sample],
    summary: EvaluationSummary,
    params: ReportParams,
    notes: Sequence[str],
    findings: Sequence[Finding] = (),
) -> str:
    """Render the results of the model `card` on `samples`, with no image and no file name outside `notes`."""
    sections = [_build_data_section(card, samples)]
    sections[0].findings += audit.list_identity_evidence(list(findings))
    if masks := summary.segmentation:
        sections.append(segmentation.build_section(masks, {masks.selected_model: card["segmenter"]}))
    if labels := summary.classification:
        cards = {labels.selected_model: card["classifier"]}
        sections.append(classification.build_section(labels, cards, {}, params.grades))
        if params.screens:
            sections.append(
                screening.build_section(summary.screenings, labels.predictions.class_names, params)
            )
    if params.by:
        sections.append(subgroups.build_section(summary))
    sections.append(provenance.build_section(sections, card["provenance"], None))
    renderer = PageRenderer(bool(card["provenance"].get("synthetic")), include_images=True)
    return renderer.render_page("Evaluation report", sections, notes)


def _build_data_section(card: JsonObject, samples: list[Sample]) -> Section:
    counts = {
        "Images": len(samples),
        "With a label": sum(sample.label is not None for sample in samples),
        "With a mask": sum(sample.mask is not None for sample in samples),
        "Groups": len(set(get_group_ids(samples))),
    }
    finding = (
        f"The saved model was applied unchanged to {format_count(samples, 'image')} in "
        f"{format_count(counts['Groups'], 'group')}, all of which count as test images."
    )
    description = preprocessing.describe_preprocessing(card)
    return Section(
        "preprocessing",
        "Data",
        findings=[finding],
        warnings=list_sample_size_warnings(counts["Groups"]),
        methods=f"{finding} {description}",
        elements=[Table("data_counts", "The evaluated images.", ["", "Count"], list(counts.items()))],
        context={
            "description": f"{description} Validation scores are from the study that trained the model."
        },
    )
