"""A change reruns exactly what depends on it, whether the results were computed or restored."""

import os
import shutil
from collections import Counter

import pandas as pd
import pytest
from PIL import Image, ImageOps

from medswarm.utils.io import read_json

FINAL_RULES = ["serve", "log_model", "report"]
TREE_RULES = ["classify_heads", "test_classifiers", *FINAL_RULES]
SEARCHED_MODEL_RULES = ["segment_searched", "test_segmenter", *FINAL_RULES]
SEGMENTATION_RULES = [
    "augment_segment",
    "search",
    "promote",
    "segment_unet",
    "test_segmenter",
    *SEARCHED_MODEL_RULES,
]
CLASSIFICATION_RULES = ["augment_classify", "classify_cnn", "compare_cell", "compare_verdict", *TREE_RULES]
SAMPLE_RULES = ["hash_images", "test_otsu", "compare_test_images"]
DATA_RULES = ["fingerprint", "audit", "preprocess"]


def change_image(study, split):
    """Mirror one image of `split` but keep its mtime, as `cp -p` and unzip do."""
    samples = pd.read_csv(study / "results/samples.csv")
    path = study / "data" / samples[samples.split == split].image.iloc[0]
    before = path.stat()
    ImageOps.mirror(Image.open(path)).save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("override", "rules"),
    [
        ("classify.tree.steps=21", TREE_RULES),
        ("classify.cnn.lr=0.1", ["classify_cnn", *TREE_RULES]),
        ("classify.cnn.lr=1e-3", []),  # the default, set explicitly
        ("segment.unet.lr=0.1", ["segment_unet", "test_segmenter", *FINAL_RULES]),
        ("search.finalists=1", ["promote", *SEARCHED_MODEL_RULES]),
        ("search.searchers=[sparrow, gwo]", ["search", "promote", *SEARCHED_MODEL_RULES]),
        (
            "compare.optimizers=[adam, sgd, nadam]",
            ["compare_cell", "compare_cell", "compare_verdict", "report"],
        ),
        ("augment.segment.rotation=5", SEGMENTATION_RULES),
        ("augment.classify.balance=0", CLASSIFICATION_RULES),
    ],
)
def test_changed_param_reruns_only_dependent_rules(study, override, rules):
    study.set_params(override)
    assert study.count_pending_jobs() == Counter(rules)


@pytest.mark.parametrize(("override", "first"), [("seed=1", "audit"), ("preprocess.steps=[]", "preprocess")])
def test_changed_dataset_param_reruns_all_training(study, override, first):
    study.set_params(override)
    assert study.count_jobs("snakemake", "--cores", "all", "preprocess").keys() == {first, "preprocess"}
    assert study.count_pending_jobs().keys() >= {*SEGMENTATION_RULES, *CLASSIFICATION_RULES}


def test_changed_code_reruns_only_stages_that_import_it(study):
    study.append_code("search/sparrow.py", '"""A docstring."""  # and a comment')
    assert not study.count_pending_jobs()
    study.append_code("search/sparrow.py", "CHANGED = True")
    assert study.count_pending_jobs() == Counter(["search", "promote", *SEARCHED_MODEL_RULES])


def test_changed_training_image_reruns_all_training(study):
    change_image(study, "train")
    assert study.count_jobs("snakemake", "--cores", "all", "preprocess") == Counter(DATA_RULES)
    assert study.count_pending_jobs().keys() == {*SEGMENTATION_RULES, *CLASSIFICATION_RULES, *SAMPLE_RULES}


def test_changed_test_image_reruns_evaluation_but_no_training(study, finished_study):
    change_image(study, "test")
    tests = ["test_segmenter", "test_segmenter", "test_classifiers", "compare_cell", "compare_verdict"]
    assert study.count_jobs("dvc", "repro") == Counter([*DATA_RULES, *SAMPLE_RULES, *tests, *FINAL_RULES])
    assert read_json(study / "metrics.json") != read_json(finished_study / "metrics.json")
    assert not study.count_jobs()


def test_lost_metadata_reruns_everything(study):
    shutil.rmtree(study / ".snakemake")
    study.set_params("classify.tree.steps=21")
    assert study.count_pending_jobs().keys() >= {"download", *DATA_RULES}
    assert study.count_jobs("snakemake", "--cores", "all", "download", "preprocess") == Counter(
        ["download", *DATA_RULES]
    )
    assert study.count_pending_jobs().keys() >= {*SEGMENTATION_RULES, *CLASSIFICATION_RULES}


def test_metrics_from_another_commit_are_replaced(study, finished_study):
    for _ in range(2):
        (study / "metrics.json").write_text("{}")
        assert study.count_jobs() == {"report": 1}
        assert read_json(study / "metrics.json") == read_json(finished_study / "metrics.json")


def test_results_stay_current_across_checkout_clone_and_pull(study, tmp_path):
    study.run_command("dvc", "remote", "add", "--default", "storage", str(tmp_path / "remote"))
    assert not study.count_jobs("dvc", "repro", "--force")
    assert "up to date" in study.run_command("dvc", "status")
    first, old = study.commit_all(), read_json(study / "metrics.json")
    study.set_params("classify.tree.steps=60")
    assert study.count_jobs("dvc", "repro") == Counter(TREE_RULES)
    assert not study.count_jobs()
    study.commit_all()
    study.run_command("dvc", "push")
    assert "classification.tree.calibration_error" in study.run_command("dvc", "metrics", "diff", first)

    study.run_command("git", "clone", ".", str(tmp_path / "clone"))
    clone = type(study)(tmp_path / "clone")
    clone.run_command("dvc", "pull")
    assert not clone.count_jobs()
    clone.set_params("segment.unet.steps=7")
    assert clone.count_pending_jobs() == Counter(["segment_unet", "test_segmenter", *FINAL_RULES])

    study.run_command("git", "checkout", first)
    assert study.count_pending_jobs() == Counter(TREE_RULES)  # the results are still the later commit's
    study.run_command("dvc", "checkout")
    assert not study.count_jobs()
    assert read_json(study / "metrics.json") == old
    study.set_params("classify.tree.steps=60")
    assert study.count_pending_jobs() == Counter(TREE_RULES)


def test_dvc_experiment_keeps_user_files_and_unaffected_results(study, finished_study):
    (study / "data/.notes").write_text("mine")
    assert study.count_jobs("dvc", "exp", "run", "-S", "classify.tree.steps=60") == Counter(TREE_RULES)
    assert (study / "data/.notes").read_text() == "mine"
    tree = [read_json(root / "metrics.json")["classification"]["tree"] for root in (study, finished_study)]
    assert tree[0] != tree[1]
    assert not study.count_jobs()


def test_dvc_tracks_data_outside_study(study, tmp_path):
    shutil.move(study / "data", outside := tmp_path / "large set")
    (study / "data.dvc").unlink()
    study.set_params(f"data.path={outside}")
    study.run_command("dvc", "commit", "--force")
    assert "up to date" in study.run_command("dvc", "status")
    next((outside / "images").iterdir()).write_bytes(b"changed")
    assert "large set" in study.run_command("dvc", "status")
    assert "fingerprint" in study.count_pending_jobs()


def test_old_commit_reruns_with_its_own_code(study):
    log_path = study / "logs/test/otsu.log"
    study.append_code(
        "stages/evaluate_otsu.py", "import logging; logging.getLogger(__name__).info('old code')"
    )
    old_commit = study.commit_all()
    study.append_code("stages/evaluate_otsu.py", "raise RuntimeError('new code')")
    study.commit_all()
    assert "new code" in study.run_command("snakemake", "test_otsu", status=1)
    study.run_command("git", "checkout", old_commit)
    study.run_command("dvc", "repro")
    assert "old code" in log_path.read_text()
