"""The section with the selected models' metrics by sex, age or any other column of the label table."""

from medswarm.data.discovery.keywords import split_words
from medswarm.errors import suggest_choice
from medswarm.evaluation.bootstrap import MIN_GROUP_COUNT
from medswarm.evaluation.subgroups import MISSING, RARE, SubgroupResult
from medswarm.evaluation.summary import EvaluationSummary
from medswarm.report.section import Section
from medswarm.report.tables import Cell, Table
from medswarm.report.text import format_number, get_metric_title
from medswarm.utils.text import format_list


def build_section(summary: EvaluationSummary) -> Section:
    section = Section("subgroups", "Subgroups", context={"min_group_count": MIN_GROUP_COUNT})
    for column in summary.missing_columns:
        available = summary.available_columns
        hint = suggest_choice(column, available) if available else "They have none."
        section.warnings.append(
            f"report.by: the test images have no column {column!r}, identifiers and free text aside. {hint}"
        )
    for number, (column, results) in enumerate(summary.subgroups.items(), 1):
        section.elements.append(_create_table(number, column, results))
        section.findings.append(_describe_range(column, results))
    if summary.subgroups:
        columns = format_list(summary.subgroups)
        section.methods = f"Scores were also reported by {columns}, with no correction for multiplicity."
    return section


def _create_table(number: int, column: str, results: dict[str, SubgroupResult]) -> Table:
    rows: list[list[Cell]] = [
        [
            f"{value} (small)" if result.is_small else value,
            result.metrics.image_count,
            result.group_count,
            *([] if result.class_count is None else [result.class_count]),
            *result.metrics.overall.values(),
        ]
        for value, result in results.items()
    ]
    first = next(iter(results.values()))
    counts = ["Images", "Groups"] if first.class_count is None else ["Images", "Groups", "Classes"]
    header = [column, *counts, *map(get_metric_title, first.metrics.overall)]
    name = "_".join(["subgroups", str(number), *filter(str.isascii, split_words(column))])[:60]
    return Table(name, f"Test scores by {column}, with 95% intervals.", header, rows, collapsed=len(rows) > 8)


def _describe_range(column: str, results: dict[str, SubgroupResult]) -> str:
    has_labels = next(iter(results.values())).class_count is not None
    metric, title = ("balanced_accuracy", "balanced accuracy") if has_labels else ("jaccard", "Jaccard")
    comparable = sorted(
        (estimate.value, name, estimate.interval)
        for name, result in results.items()
        if not result.is_small
        and name not in (MISSING, RARE)
        and (estimate := result.metrics[metric]).interval
    )
    if len(comparable) < 2:
        return f"By {column}, fewer than two subgroups are large enough to compare."
    (low, low_name, low_interval), *_, (high, high_name, high_interval) = comparable
    relation = "overlap" if low_interval[1] >= high_interval[0] else "do not overlap"
    return (
        f"By {column}, {title} ranges from {format_number(low)} ({low_name}) to {format_number(high)} "
        f"({high_name}); their intervals {relation}."
    )
