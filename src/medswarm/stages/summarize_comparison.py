"""Scores the comparison's runs. No other stage of the comparison reads the test labels."""

from pathlib import Path

import numpy as np

from medswarm.comparison.results import LabeledTestSet, rank_experiments
from medswarm.config.comparison import ComparisonProtocol
from medswarm.data.dataset import ArrayDataset
from medswarm.data.sample import read_samples
from medswarm.evaluation.results import get_group_ids
from medswarm.report.text import describe_ranking
from medswarm.tasks.registry import create_task
from medswarm.utils.io import read_json, write_json


def summarize_comparison(
    protocol: ComparisonProtocol,
    target: float | None,
    samples: Path,
    train: Path,
    cells: list[Path],
    record: Path,
) -> None:
    """Rank the experiments whose records are `cells`, and write verdict.json to `record`."""
    task = create_task(ArrayDataset.from_directory(train.parent).targets["classification"])
    task.target.require_multiclass("The optimizer comparison")
    class_names, test_samples = task.target.class_names, read_samples(samples, "test")
    labeled = {index: sample for index, sample in enumerate(test_samples) if sample.label in class_names}
    test_set = LabeledTestSet(
        task,
        indices=np.array(list(labeled), dtype=int),
        targets=np.array([class_names.index(sample.label) for sample in labeled.values()], dtype=int),
        group_ids=get_group_ids(list(labeled.values())),
    )
    result = rank_experiments(protocol, list(map(read_json, cells)), test_set, target)
    content = result.to_json()
    for model, ranking in result.models.items():
        content["models"][model]["sentence"] = describe_ranking(ranking)
    write_json(record, content)
