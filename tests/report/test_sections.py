import csv
import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import balanced_accuracy_score, recall_score, roc_auc_score

from medswarm.commands.evaluate import score_samples
from medswarm.config.data import DataParams
from medswarm.config.params import Params
from medswarm.config.report import ReportParams
from medswarm.data.discovery.samples import discover_samples
from medswarm.data.io.file_source import open_dataset
from medswarm.data.sample import Sample
from medswarm.data.targets import TargetSpec
from medswarm.evaluation.subgroups import MISSING, RARE, split_into_subgroups
from medswarm.evaluation.summary import evaluate_test_set
from medswarm.evaluation.task_results import ClassifierOutputs
from medswarm.report import figures
from medswarm.report.external_evaluation import render_evaluation_report
from medswarm.report.page import PageRenderer
from medswarm.report.plot_style import Plot, create_axes
from medswarm.report.sections import audit, classification, classifier_training, screening
from medswarm.report.text import describe_training
from medswarm.stages.report import _get_crop_shape
from medswarm.tasks.registry import create_task
from medswarm.visualization.image_grid import create_image_grid

LABEL_TASK = create_task(TargetSpec("multiclass"))
SPECIAL_NAMES = [
    "<script>alert(1)</script>",
    "$x^{2$ \\y",
    "_50% & #1",
    "=1+1",
    '"it\'s"',
    "黒色腫",
    "[a]\x01",
]


def evaluate_and_render(card, samples, labels, params, notes=()):
    summary = score_samples(card, samples, labels, {}, Params(report=params))
    return summary.to_json(False), render_evaluation_report(card, samples, summary, params, notes)


def get_svg_texts(svg):
    return {"".join(element.itertext()).strip() for element in ElementTree.fromstring(svg).iter()}


@pytest.mark.filterwarnings("error")
def test_special_characters_are_escaped_in_all_formats(create_predictions, tmp_path):
    card, samples, labels = create_predictions(SPECIAL_NAMES)
    result = score_samples(card, samples, labels, {}, Params()).classification
    section = classification.build_section(result, {"cnn": card["classifier"]}, {})
    cases = [
        {"truth": SPECIAL_NAMES[1], "label": name, "probability": 0.5}
        for name in (SPECIAL_NAMES[0], SPECIAL_NAMES[-1])
    ]
    section.elements += [
        classifier_training.create_grad_cam_figure(
            cases, create_image_grid([[np.zeros((8, 12, 3), np.uint8)] * 2] * 2)
        ),
        Plot("tree", "", figures.plot_tree([SPECIAL_NAMES[:1], SPECIAL_NAMES[1:]], SPECIAL_NAMES[:2])),
    ]
    page = PageRenderer(True, True, tmp_path).render_page("Report", [section])
    assert "<script" not in page and "&lt;script&gt;alert(1)" in page

    svg_texts = {path.stem: get_svg_texts(path.read_bytes()) for path in tmp_path.glob("figures/*.svg")}
    assert len(svg_texts) == page.count("<b>Figure ") and all(
        "Synthetic data" in content for content in svg_texts.values()
    )
    assert all(
        svg_texts[name] >= set(SPECIAL_NAMES[1:-1])
        for name in ("classification_roc", "classification_confusion", "tree")
    )
    assert f"Wrong: {SPECIAL_NAMES[0]}" in svg_texts["classification_grad_cam"]

    with (tmp_path / "tables/classification_by_class.csv").open(encoding="utf-8") as file:
        rows = {row["Class"]: row for row in csv.DictReader(file)}
    assert float(rows["'=1+1"]["AUC"]) == result.selected.by_class["=1+1"]["auc"].value
    latex = (tmp_path / "tables/classification_by_class.tex").read_text(encoding="utf-8")
    assert r"\$x\textasciicircum{}\{2\$ \textbackslash{}y &" in latex and r"\_50\% \& \#1 &" in latex
    assert {len(re.findall(r"(?<!\\)&", line)) for line in latex.splitlines() if line.endswith(r"\\")} == {12}


def test_logarithmic_axes_contain_no_mathtext():
    axes = create_axes()
    axes.semilogy([1, 1e-9])
    svg = Plot("gap", "", axes).render_svg()
    assert "10⁻⁸" in get_svg_texts(svg) and "mathdefault" not in svg


def test_report_without_images_has_no_image_or_file_name(tmp_path):
    row = dict.fromkeys(audit.HEADINGS, 1)
    finding = {
        "kind": "blank_image",
        "message": "As in ann.png.",
        "files": ["bob.png"],
        "severity": "warning",
    }
    content = {"counts": {"images": row, "masks": row, "groups": row, "classes": {}}, "findings": [finding]}
    for images in (False, True):
        section = audit.build_section(content, keep_leaks=False, include_files=images)
        case = {"truth": "a", "label": "a", "probability": 1}
        section.elements.append(classifier_training.create_grad_cam_figure([case], Image.new("RGB", (8, 8))))
        page = PageRenderer(False, images, tmp_path).render_page("Report", [section])
        assert [text in page for text in ("ann.png", "bob.png", "<img")] == [images] * 3
        assert any(tmp_path.glob("figures/*")) == images and "Blank image (1 file)" in page


def test_screening_uses_validation_threshold_and_ignores_class_case(create_predictions):
    classes = ["BCC", "MEL", "NV"]
    _, samples, labels = create_predictions(classes)
    validation = np.array([2, 2, 2, 2, 0]), np.array([[0, p, 1 - p] for p in (0.1, 0.2, 0.7, 0.9, 0.8)])
    outputs = ClassifierOutputs(LABEL_TASK, "cnn", {"cnn": labels}, {"BCC": 1, "MEL": 1, "NV": 2}, validation)
    screens = {"malignant": ["mel", "bcc", "scc"], "glaucoma": "glaucoma", "any": classes}
    params = ReportParams(screens=screens, specificity=0.75)
    summary = evaluate_test_set(samples, None, outputs, params, 0)
    section = screening.build_section(summary.screenings, classes, params)
    (content,), test_set = summary.to_json(False)["screens"].values(), summary.classification.predictions
    positive, score = test_set.targets < 2, test_set.probabilities[:, :2].sum(axis=1)
    assert (content["classes"], content["threshold"]) == ("BCC, MEL", 0.7)
    assert content["auc"] == pytest.approx(roc_auc_score(positive, score))
    assert content["sensitivity"] == pytest.approx(recall_score(positive, score > 0.7))
    assert [content["commonest_class"][key] for key in ("auc", "sensitivity", "specificity")] == [0.5, 0, 1]
    assert ["does not apply" in finding for finding in section.findings] == [False, True, True]


def test_subgroups_match_scikit_learn_and_misspelled_column_gets_suggestion(create_predictions):
    card, samples, labels = create_predictions(
        list("abc"), metadata=lambda n: {"Sex": "F" if n < 100 else "m", "age": str(n)}
    )
    samples[0] = replace(samples[0], label=None)
    metrics, page = evaluate_and_render(card, samples, labels, ReportParams(by=["sex", "agee"]))
    women, men = metrics["subgroups"]["Sex"].values()
    pairs = [(sample.label, labels[sample.image]["label"]) for sample in samples[1:100]]
    assert women["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(*zip(*pairs, strict=True)))
    assert (women["small"], men["small"]) == (False, True) and "m (small)" in page
    assert "Did you mean &#39;age&#39;?" in page and "P001" not in page and "scan1" not in page


@pytest.mark.parametrize(
    ("values", "sizes"),
    [
        (
            [*map(str, range(20, 61)), "", "unknown"],
            {"under 30": 10, "30 to under 40": 10, "40 to under 50": 10, "50 and over": 11, MISSING: 2},
        ),
        (["0"] * 40 + list("1234567"), {"under 1": 40, "1 and over": 7}),
        (["10", "10", "2", "2"], {"2": 2, "10": 2}),
        (["male", "Male", "Ann Lee", "X17"], {"Male": 2, RARE: 2}),
    ],
)
def test_subgroups_bin_numbers_and_pool_rare_values(values, sizes):
    samples = [Sample(str(n), str(n), metadata={"column": value}) for n, value in enumerate(values)]
    assert [
        (name, len(content)) for name, content in split_into_subgroups(samples, "column").items()
    ] == list(sizes.items())


def test_metadata_includes_table_columns_except_identifiers(tmp_path):
    lines = ["image,label,patient_id,Patient Name,date of birth,record no,site id,patient age,comment"]
    for n in range(60):
        Image.new("L", (8, 8)).save(tmp_path / f"im{n}.png")
        lines.append(
            f"im{n}.png,{'ab'[n % 2]},P{n // 6},N{n // 6},1950-01-0{n // 9},{n},S{n % 3},{n}.0,text {n}"
        )
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    with open_dataset(tmp_path, DataParams()) as files:
        samples, _ = discover_samples(files, DataParams())
    assert samples[1].metadata == {"label": "b", "site id": "S1", "patient age": "1"}


def test_external_report_warns_of_unknown_classes_and_escapes_notes(create_predictions):
    card, samples, labels = create_predictions(["mel", "nv"])
    samples[0].label = "SCC"
    metrics, page = evaluate_and_render(
        card, samples, labels, ReportParams(screens={"m": "mel"}), ["A <note>."]
    )
    assert "not trained on SCC" in page and "A &lt;note&gt;." in page
    assert metrics["screens"]["m"]["threshold"] is None and "NaN" not in json.dumps(metrics)


@pytest.mark.parametrize("include_files", [False, True])
@pytest.mark.parametrize("kind", ["groups", "no_groups"])
def test_audit_states_identity_evidence(kind, include_files):
    message, row = "Images are grouped by: column patient.", dict.fromkeys(audit.HEADINGS, 1)
    finding = {"kind": kind, "message": message, "files": [], "severity": "note"}
    counts = {"images": row, "masks": row, "groups": row, "classes": {}}
    section = audit.build_section({"counts": counts, "findings": [finding]}, False, include_files)
    expected = message if kind == "groups" else "no evidence of patient or lesion identity"
    body = PageRenderer(False, include_files).render_section(section)
    assert all(expected in text for text in (section.findings[1], section.methods, body))


@pytest.mark.parametrize(
    ("backbone", "shape", "expected"),
    [
        ("vit_tiny_patch16_224", [224, 224], "at 224 x 224 pixels (Dice loss"),
        ("resnet18", [96, 128], "at 128 x 96 pixels, randomly cropped to 64 x 64 in training (Dice loss"),
    ],
)
def test_methods_state_loss_and_effective_input_size(backbone, shape, expected):
    config = {
        "size": 128,
        "window": 0.5,
        "batch": 4,
        "optimizer": "sgd",
        "lr": 0.1,
        "schedule": "step",
        "loss": "dice",
    }
    history = {"settings": config, "curves": {"loss": [[10, 0.5]]}}
    config["random_crop_shape"] = _get_crop_shape(
        {"network": {"backbone": backbone}, "shape": shape}, history
    )
    assert expected in describe_training(history, shape)


@pytest.mark.parametrize(
    ("cohort_size", "validation", "expected"), [(3, 0.9, True), (3, 0.1, False), (5, 0.5, False)]
)
def test_report_explains_excluded_baseline_and_states_tree_loss(
    create_predictions, cohort_size, validation, expected
):
    card, samples, labels = create_predictions(["a", "b"])
    cnn = card["classifier"] | {"members": 1, "input": "whole", "shape": [8, 8], "flips": "none"}
    cards = {
        "cnn": cnn | {"network": {"backbone": "resnet18", "frozen": 0}},
        "tree": cnn | {"branches": [[0], [1]], "branch_names": None, "shared": 1},
        "svm": cnn | {"validation": validation, "cohort_size": cohort_size},
    }
    outputs = ClassifierOutputs(LABEL_TASK, "cnn", dict.fromkeys(cards, labels), {"a": 1, "b": 1})
    result = evaluate_test_set(samples, None, outputs, ReportParams(), 0).classification
    config = {
        "batch": 4,
        "optimizer": "sgd",
        "lr": 0.1,
        "schedule": "step",
        "pretrained": False,
        "loss": "cross_entropy",
    }
    histories = {"cnn": {"settings": config, "curves": {"loss": [[10, 0.5]]}}}
    nodes = {"root": {"settings": config | {"label_smoothing": 0.2}}}
    methods = classifier_training.build_section(result, cards, histories, nodes, {}, [], []).methods
    findings = " ".join(classification.build_section(result, cards, {}).findings)
    reason = "the SVM scored higher on validation: with fewer than 5 training patients"
    assert (reason in methods, reason in findings, "had the highest" not in methods) == (expected,) * 3
    assert "Its nodes minimized cross-entropy loss with label smoothing of 0.2." in methods
