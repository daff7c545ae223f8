"""The section that compares optimizers and schedules."""

from collections.abc import Iterator

from medswarm.config.comparison import CompareParams
from medswarm.evaluation.experiments import ComparisonResult, ModelRanking
from medswarm.evaluation.results import Estimate
from medswarm.report.section import Section
from medswarm.report.sections.comparison_plots import iter_plots
from medswarm.report.tables import Table
from medswarm.report.text import TEN_METRICS, describe_ranking, get_metric_title
from medswarm.utils.text import format_count, format_list


def build_section(result: ComparisonResult, params: CompareParams) -> Section:
    section = Section("comparison", "Optimizers and schedules", methods=_describe_methods(result))
    subsections = []
    for model, ranking in result.models.items():
        name = "comparison" if len(result.models) == 1 else f"comparison-{model.replace('.', '-')}"
        tables = list(_iter_tables(name, model, ranking, result.seed_count))
        plots = list(iter_plots(name, model, ranking, result.chance_level))
        section.elements += [*tables, *plots]
        section.findings.append(f"On {model}, {describe_ranking(ranking)}")
        subsections.append((model, ranking, describe_ranking(ranking), tables, plots))
    section.context = {"result": result, "subsections": subsections, "params": params}
    return section


def _describe_methods(result: ComparisonResult) -> str:
    rows = [row for ranking in result.models.values() for row in ranking.experiments.values()]
    optimizers, schedules = sorted({row.optimizer for row in rows}), sorted({row.schedule for row in rows})
    shapes = {
        model: ranking.experiments[ranking.top_ranked].shape for model, ranking in result.models.items()
    }
    models = format_list(f"{model} at {width} x {height} pixels" for model, (height, width) in shapes.items())
    trials = format_count(max(len(row.trials) for row in rows), "trial")
    budget = {
        "tuned": f"gradient budget, and a learning rate tuned in {trials} on validation",
        "paper": "number of steps, at a fixed learning rate",
    }[result.protocol]
    return (
        f"The optimizers {format_list(optimizers)} were crossed with the schedules {format_list(schedules)} "
        f"on {models}, with the cross-entropy loss. Each experiment had the same {budget}. They were ranked "
        f"by validation balanced accuracy over shared seeds (n = {result.seed_count}). Their paired "
        "differences on test were given Banerjee intervals over seeds and test groups, and tests were "
        f"corrected by Holm's method at {result.error_rate:.0%}."
    )


def _iter_tables(name: str, model: str, ranking: ModelRanking, seed_count: int) -> Iterator[Table]:
    experiments = ranking.experiments.items()
    yield Table(
        name,
        f"The experiments on {model}, ranked on validation. The 95% intervals cover seeds and test groups.",
        ["Experiment", "Learning rate", "Validation", "Test balanced accuracy", "Test accuracy", "Diverged"],
        [
            [
                label,
                row.lr,
                row.validation,
                row.test.means["balanced_accuracy"],
                row.test.means["accuracy"],
                f"{row.diverged_count} of {seed_count}",
            ]
            for label, row in experiments
        ],
        {"Learning rate": ".2g"},
    )
    yield Table(
        f"{name}-cost",
        f"The cost of a run on {model}, and its median cost to reach {ranking.target:.3f} on validation, "
        "where most runs did. Seconds to the target exclude validation.",
        ["Experiment", "Gradients", "Seconds", "Reached", "Steps to it", "Gradients to it", "Seconds to it"],
        [
            [
                label,
                row.gradient_evaluations,
                row.seconds,
                f"{row.to_target.run_count} of {seed_count}",
                row.to_target.steps or "",
                row.to_target.gradient_evaluations or "",
                row.to_target.seconds or "",
            ]
            for label, row in experiments
        ],
        {"Seconds": ".1f", "Gradients to it": ",.0f", "Seconds to it": ".1f"},
    )
    if ranking.pairs:
        yield Table(
            f"{name}-pairs",
            f"Each difference in test balanced accuracy on {model}. The intervals are not corrected.",
            ["First", "Second", "Difference", "Corrected p", "Better"],
            [
                [
                    pair.first,
                    pair.second,
                    Estimate(pair.difference, pair.interval),
                    pair.corrected_p,
                    pair.better or ("cannot tell" if pair.p is None else "no detectable difference"),
                ]
                for pair in ranking.pairs
            ],
            {"Difference": "+.3f", "Corrected p": ".2g"},
            collapsed=len(ranking.pairs) > 6,
        )
    yield Table(
        f"{name}-metrics",
        f"The ten test metrics on {model}, averaged over seeds and, except for accuracy and MCC, classes.",
        ["Experiment", *map(get_metric_title, TEN_METRICS)],
        [[label, *(row.test.means[metric].value for metric in TEN_METRICS)] for label, row in experiments],
        collapsed=True,
    )
