import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import balanced_accuracy_score, jaccard_score

from medswarm.utils.io import read_json


def test_cross_validation_reuses_finished_study_and_pools_folds(study, finished_study):
    study.set_params("split.folds=2")
    jobs = study.count_jobs()
    assert jobs["fold1_search"] == jobs["fold2_classify_cnn"] == 1
    assert not jobs.keys() & {"search", "classify_cnn", "compare_cell", "fold1_compare_cell"}
    metrics, before = read_json(study / "metrics.json"), read_json(finished_study / "metrics.json")
    folds = metrics.pop("folds")
    assert metrics == before

    samples = pd.read_csv(study / "results/folds/samples.csv", index_col="image")
    assert sorted(samples.index) == sorted(pd.read_csv(study / "results/samples.csv").image)
    samples["predicted"] = pd.read_csv(study / "results/folds/test/predictions.csv", index_col="image").label
    samples["jaccard"] = [
        jaccard_score(*(np.ravel(Image.open(path).convert("L")) > 127 for path in paths), zero_division=1)
        for paths in zip(
            (study / f"data/{mask}" for mask in samples["mask"]),
            (study / f"results/folds/test/masks/{name}.png" for name in samples.id),
            strict=True,
        )
    ]
    segmentation, classification = folds["segmentation"], folds["classification"]
    subsets = [(samples, segmentation, classification)]
    for number, subset in samples.groupby("fold"):
        subsets.append((subset, segmentation["by_fold"][str(number)], classification["by_fold"][str(number)]))
        fold_samples = pd.read_csv(study / f"results/folds/{number}/samples.csv")
        assert set(fold_samples[fold_samples.split != "test"].group).isdisjoint(subset.group)
    for subset, segmentation, classification in subsets:
        assert segmentation["jaccard"] == pytest.approx(subset.jaccard.mean())
        assert classification["balanced_accuracy"] == pytest.approx(
            balanced_accuracy_score(subset.label, subset.predicted)
        )
    assert "Cross-validated segmentation" in (study / "results/report.html").read_text()

    study.set_params("segment.unet.lr=0.1")
    rules = [
        f"{fold}{rule}"
        for fold in ("", "fold1_", "fold2_")
        for rule in ("segment_unet", "test_segmenter", "serve")
    ]
    assert study.count_pending_jobs().keys() == {*rules, "pool_folds", "log_model", "report"}
