"""The classification stages and `medswarm grow`, on colored squares."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import medswarm
from medswarm.config.classification import ClassifyParams, CnnParams, TreeParams
from medswarm.config.data import DataParams
from medswarm.config.transforms import AugmentParams
from medswarm.data.audit.training_overlap import TRAINING_HASHES_FILE, hash_images, write_training_hashes
from medswarm.data.dataset import write_array_dataset
from medswarm.data.io.file_source import open_dataset
from medswarm.data.sample import Sample
from medswarm.data.targets import TargetSpec
from medswarm.inference.serialization import load_heads, read_card, save_model
from medswarm.jobs.training_context import TrainingContext
from medswarm.stages import train_classifier, train_heads
from medswarm.training.data_modules import ClassificationDataModule
from medswarm.training.head_selection import HeadCandidate, select_best_head
from medswarm.training.sample_pruning import prune_hardest_samples
from medswarm.utils.io import read_json, write_json

COLORS = {
    "red": (220, 30, 30),
    "orange": (220, 130, 30),
    "blue": (30, 30, 220),
    "green": (30, 200, 30),
    "violet": (120, 30, 220),
}
OLD_CLASSES = ["blue", "orange", "red"]
FAST_OVERRIDES = ["classify.tree={steps: 80, images: 24, batch: 16}", "compute.threads=1"]


def create_square(name, rng):
    image = rng.integers(90, size=(32, 32, 3), dtype=np.uint8)
    top, left = rng.integers(2, 10, size=2)
    image[top : top + 20, left : left + 20] = COLORS[name]
    return image


def write_images(directory, counts):
    rng = np.random.default_rng(list(directory.name.encode()))
    for name, count in counts.items():
        (directory / name).mkdir(parents=True)
        for index in range(count):
            Image.fromarray(create_square(name.lower(), rng)).save(directory / name / f"{index}.png")
    return directory


@pytest.fixture
def train_classifiers(tmp_path, monkeypatch):
    """Return a function that runs the stages on the given images per class and returns results/."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("medswarm.tracking.spool.RunSpool.enqueue_run", lambda *_: None)

    def run_stages(train=(12, 12, 12), val=(4, 4, 4), cnn=None, tree=None, patient_count=100, **options):
        rng, results = np.random.default_rng(0), tmp_path / "results"
        for split, counts in (("train", train), ("val", val)):
            samples = [
                Sample("", "", label=name, group=str(index % patient_count))
                for index, name in enumerate(np.repeat(OLD_CLASSES, counts))
            ]
            images = ((create_square(sample.label, rng), None) for sample in samples)
            write_array_dataset(
                results / split,
                samples,
                {"classification": TargetSpec("multiclass", tuple(OLD_CLASSES))},
                (32, 32),
                images,
            )
        write_json(results / "plan.json", {"policy": {"colour": 0}})
        write_json(results / "frame.json", {"preprocess": {"size": 32}, "frame": [32, 32]})
        index_paths = {split: results / split / "index.json" for split in ("train", "val")}
        context = TrainingContext(
            seed=0, compute={"precision": "fp32"}, plan=results / "plan.json", code="", **index_paths
        )
        config = CnnParams(model="test_resnet", pretrained=False, size=32, steps=40, lr=0.003, **cnn or {})
        trained = results / "trained/card.json"
        train_classifier.train_classifier(
            config, context, results / "frame.json", trained, results / "cnn/training.json"
        )
        params = ClassifyParams(tree=TreeParams(steps=60, images=24, batch=16, **tree or {}), **options)
        files = [results / name for name in ("best/card.json", "tree/training.json", "tree/sharing.json")]
        train_heads.train_heads(
            params.input, params.flips, params.tree, params.baselines, True, context, trained, *files
        )
        return results

    return run_stages


def assemble_model(results, name):
    """Save the candidate classifier `name` as a complete model, and return its directory."""
    trained = medswarm.load(results / "trained")
    card, classifier = load_heads(results / name, trained.models["classifier"].feature_extractors)
    save_model(
        results / "assembled", trained.card.model_copy(update={"classifier": card}), classifier=classifier
    )
    return results / "assembled"


def predict_labels(directory, names):
    rng = np.random.default_rng(9)
    return [
        row.label for row in medswarm.load(directory).predict([create_square(name, rng) for name in names])
    ]


def test_reloaded_classifiers_reproduce_validation_probabilities_and_best_is_selected(train_classifiers):
    results = train_classifiers(cnn={"members": 2, "hidden": 8}, tree={"shared": 0.6}, flips="horizontal")
    cards = {}
    for name in ["cnn", "tree", *ClassifyParams().baselines]:
        model = medswarm.load(assemble_model(results, name))
        predictions = model.predict(np.load(results / "val/images.npy"))
        expected = read_json(results / name / "validation.json")["probabilities"]
        assert np.array([list(row.probabilities.values()) for row in predictions]) == pytest.approx(
            np.array(expected), abs=1e-3
        )
        cards[name] = model.card.classifier
    best = medswarm.load(results / "best").card.classifier
    assert (
        best == cards[best.name] and best.validation == max(card.validation for card in cards.values()) > 0.9
    )


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ((20, 20, 1), (4, 4, 1)),  # a class of three images, the third being for the test
        ((12, 12, 12), (4, 4, 0)),  # a class absent from validation
        ((11, 11, 11), (11, 11, 11)),  # last batches of one
        ((2, 2, 1), (1, 1, 1)),  # a set smaller than a batch
    ],
)
def test_small_and_imbalanced_datasets_train(train_classifiers, train, val):
    results = train_classifiers(train, val, cnn={"drop_hardest": 0.4})
    assert predict_labels(results / "best", ["blue"] * 2) == ["blue"] * 2
    for name in ["cnn", "tree", *ClassifyParams().baselines]:
        assert np.sum(read_json(results / name / "validation.json")["probabilities"], 1) == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "cohort_size"), [({}, 5), ({"train": (12, 12, 1)}, 1), ({"patient_count": 3}, 3)]
)
def test_baseline_with_too_few_patients_is_never_selected(train_classifiers, options, cohort_size):
    results = train_classifiers(baselines=["naive_bayes"], **options)
    cnn, baseline = (read_card(results / name).classifier for name in ("cnn", "naive_bayes"))
    assert baseline.cohort_size == cohort_size
    cards = [cnn, baseline.model_copy(update={"validation": 2.0})]
    selected = select_best_head([HeadCandidate(card, None, None, 0) for card in cards])
    assert selected.card.name == ("naive_bayes" if cohort_size == 5 else "cnn")


def test_pruning_drops_hardest_images_of_each_class(datasets, device):
    train = replace(datasets[0], labels=datasets[0].labels.copy())
    train.labels[[0, 1]] = train.labels[[1, 0]]  # a blue and a red square, mislabeled

    class ColorClassifier(torch.nn.Module):
        def forward(self, images):
            return images.mean((2, 3))[:, [2, 0]]

    data = prune_hardest_samples(
        ClassificationDataModule(train, datasets[1], AugmentParams(), (24, 32)),
        ColorClassifier(),
        0.125,
        device,
    )
    assert data.train.labels[:2].tolist() == [-1, -1]
    assert data.train.class_counts.tolist() == [7, 14]


@pytest.mark.parametrize(("initial_shared", "updated_shared"), [(1, 1), (1, 0.6), (0.6, 1)])
def test_grow_preserves_original_model_and_unaffected_branches(
    train_classifiers, command, tmp_path, initial_shared, updated_shared
):
    groups = {"warm": ["red", "orange"], "cold": ["blue"]}
    model = assemble_model(
        train_classifiers(tree={"groups": groups, "shared": initial_shared}, baselines=[]), "tree"
    )
    original = {path.name: path.read_bytes() for path in model.iterdir()}
    old, new = (
        write_images(tmp_path / "old", dict.fromkeys(map(str.title, OLD_CLASSES), 15)),
        write_images(tmp_path / "new", {"violet": 15}),
    )
    overrides = [
        f"--set={override}" for override in [*FAST_OVERRIDES, f"classify.tree.shared={updated_shared}"]
    ]
    output = command("grow", model, new, "--old", old, "--out", "grown", *overrides)

    assert {path.name: path.read_bytes() for path in model.iterdir()} == original
    growth = read_json(tmp_path / "grown/growth.json")
    assert growth["tree"] == [["red", "orange"], ["blue", "violet"]] and growth["untouched"] == [
        ["red", "orange"]
    ]
    assert growth["classes"]["red"] == {"new": False, "test_images": 3, "before": 1, "after": 1}
    assert "before" in output and predict_labels(tmp_path / "grown", [*OLD_CLASSES, "violet"]) == [
        *OLD_CLASSES,
        "violet",
    ]

    def compute_branch_outputs(directory):
        loaded, images = (
            medswarm.load(directory),
            torch.from_numpy(np.load(tmp_path / "results/val/images.npy")),
        )
        classifier = loaded.models["classifier"]
        features = classifier.feature_extractors[0].extract_features(loaded.create_classifier_inputs(images))
        return classifier.heads[0].branches["0"](features)

    assert torch.equal(compute_branch_outputs(model), compute_branch_outputs(tmp_path / "grown"))
    assert medswarm.load(tmp_path / "grown").card.classifier.branch_names == ["warm", "cold"]


@pytest.mark.parametrize("name", ["cnn", "svm"])
def test_any_classifier_can_grow_twice(train_classifiers, command, tmp_path, name):
    model = assemble_model(train_classifiers(baselines=["svm"]), name)
    both = write_images(tmp_path / "both", dict.fromkeys([*OLD_CLASSES, "green"], 12))
    overrides = [f"--set={override}" for override in FAST_OVERRIDES]
    command("grow", model, both, "--out", "four", *overrides)
    command(
        "grow",
        "four",
        write_images(tmp_path / "few", {"violet": 3}),
        "--old",
        both,
        "--out",
        "five",
        *overrides,
    )
    assert predict_labels(tmp_path / "four", [*OLD_CLASSES, "green"]) == [*OLD_CLASSES, "green"]
    assert medswarm.load(tmp_path / "five").card.classifier.classes == [*OLD_CLASSES, "green", "violet"]


def test_training_images_are_not_scored(train_classifiers, command, tmp_path):
    model, old = (
        train_classifiers(baselines=[]) / "best",
        write_images(tmp_path / "old", dict.fromkeys(OLD_CLASSES, 10)),
    )
    with open_dataset(old, DataParams()) as files:
        write_training_hashes(
            model / TRAINING_HASHES_FILE,
            hash_images(files, [Sample("", f"red/{n}.png") for n in range(10)]).values(),
        )
    new, overrides = (
        write_images(tmp_path / "new", {"green": 10}),
        [f"--set={override}" for override in FAST_OVERRIDES],
    )
    assert "were not scored" in command("grow", model, new, "--old", old, "--out", "grown", *overrides)
    assert read_json(tmp_path / "grown/growth.json")["classes"]["red"]["after"] is None
    assert len(read_json(tmp_path / "grown" / TRAINING_HASHES_FILE)["hashes"]) > 20


def test_missing_classes_are_reported_and_nothing_is_written(train_classifiers, command, tmp_path):
    model = train_classifiers(baselines=[]) / "best"
    new, partial = (
        write_images(tmp_path / "new", {"green": 6}),
        write_images(tmp_path / "some", {"red": 6, "blue": 6}),
    )
    assert "old classes blue, orange, red. Pass data that has them with --old" in command(
        "grow", model, new, "--out", "x", status=2
    )
    assert "old classes orange." in command("grow", model, new, "--old", partial, "--out", "x", status=2)
    assert "has no new class" in command("grow", model, partial, "--out", "x", status=2)
    assert "nothing is overwritten" in command("grow", model, new, "--out", model, status=2)
    assert not (tmp_path / "x").exists()
