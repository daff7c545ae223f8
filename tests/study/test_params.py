import re
from pathlib import Path

import pytest

from medswarm.errors import UserError
from medswarm.study.catalog import PRESETS
from medswarm.study.params import apply_overrides, read_yaml, validate_params, validate_study_params

ROOT = Path(__file__).parents[2]
DEMO = PRESETS["demo"].read_text()


def test_root_params_equal_demo_preset():
    assert (ROOT / "params.yaml").read_text() == DEMO


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_are_valid_and_short(preset):
    assert validate_params(read_yaml(PRESETS[preset])).seed == 0
    assert len(PRESETS[preset].read_text().splitlines()) < 70


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sead=1", "sead is not a known key. Did you mean 'seed'"),
        ("classify.cnn.step=1", "classify.cnn.step is not a known key. Did you mean 'steps'"),
        ("search.space.filter=[1, 2]", "search.space.filter is not a known key. Did you mean 'filters'"),
        ("search.space.kind=fcdn", "search.space cannot be 'fcdn'. Did you mean 'fcedn'"),
        ("search.space.filters=[9, 2]", r"search.space.filters .* lower bound first: \[2, 9\]"),
        ("search.searchers=[sparow]", "search.searchers cannot be 'sparow'. Did you mean 'sparrow'"),
        ("compare.optimizers=[adam, adam]", "compare.optimizers lists 'adam' twice"),
        ("compare.cell.model=[ssc, xray_cn]", "Did you mean 'xray_cnn'"),
        ("compare.paper.rates.adm=0.1", "compare.paper.rates cannot be 'adm'. Did you mean 'adam'"),
        ("compare.settings.adam.lr=0.1", "compare.settings.adam.* lr is a reserved keyword"),
        ("convex.solvers=[lbgfs]", "convex.solvers cannot be 'lbgfs'. Did you mean 'lbfgs'"),
        ("convex.solvers=[cg, CG]", "convex.solvers lists 'cg' twice"),
        ("compare.protocol=tune", "Did you mean 'tuned'"),
        ("classify.cnn={model: ssc}", "ssc has no pretrained weights"),
        ("segment.unet.encoder=ssc", "a classifier, not an encoder"),
        ("segment.unet.schedule=cosin", "Did you mean 'cosine'"),
        ("compute.device=cude", "compute.device cannot be 'cude'. Did you mean 'cuda'"),
        ("classify.cnn.model=resnet18.tv", r"Did you mean 'resnet18\.tv_in1k'"),
        ("classify.cnn.steps=0", "classify.cnn.steps cannot be 0: .* greater than or equal to 1"),
        ("classify.cnn.lr=fast", "classify.cnn.lr cannot be 'fast'"),
        ("preprocess.steps=[clahee]", "Did you mean 'clahe'"),
        ("data.source=ham", "Did you mean 'ham10000'"),
        ("search=3", "search is 3, but must be a mapping"),
        ("seed", "has no value"),
        ("seed.x=1", "seed has no keys"),
    ],
)
def test_error_names_key_and_closest_valid_choice(override, message):
    with pytest.raises(UserError, match=message):
        validate_params(apply_overrides(read_yaml(PRESETS["demo"]), [override]))


def test_all_errors_are_reported_together():
    with pytest.raises(UserError, match=r"(?s)seed.*sead"):
        validate_params({"seed": -1, "sead": 1})


@pytest.mark.parametrize(
    "content",
    [
        DEMO.replace("\n", "\r\n").encode(),
        DEMO.encode("utf-8-sig"),
        DEMO.encode("utf-16"),
        ("---\n\n" + DEMO.replace("\n", "  \n\n")).encode(),
        DEMO.replace("0.003", "3e-3").replace("false", "False").replace("true", "yes").encode(),
        DEMO.replace("seed: 0", 'seed: "0"').replace("steps: 300", "steps: 300.0").encode(),
        DEMO.replace("  ", "    ").encode(),
        re.sub("demo|auto|adam|gwo|clahe|fcedn|cosine", lambda name: name[0].upper(), DEMO).encode(),
    ],
)
def test_encoding_and_formatting_do_not_change_params(content, tmp_path):
    (tmp_path / "params.yaml").write_bytes(content)
    assert validate_params(read_yaml(tmp_path / "params.yaml")) == validate_params(read_yaml(PRESETS["demo"]))


@pytest.mark.parametrize(
    ("text", "message"),
    [("seed: 1\nseed: 2", "seed is set twice"), ("data:\n\tpath: x", "indent with spaces"), ("", "has no")],
)
def test_invalid_yaml_raises_user_error(text, message, tmp_path):
    (tmp_path / "params.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        read_yaml(tmp_path / "params.yaml")


def test_label_table_outside_dvc_dependencies_is_rejected(tmp_path):
    (tmp_path / "labels.csv").touch()
    (tmp_path / "dvc.yaml").write_text("stages: {study: {deps: [src]}}")
    with pytest.raises(UserError, match=r"DVC does not track labels\.csv"):
        validate_study_params({"data": {"labels": "labels.csv"}}, tmp_path)
    (tmp_path / "dvc.yaml").write_text("stages: {study: {deps: [labels.csv]}}")
    assert validate_study_params({"data": {"labels": "labels.csv"}}, tmp_path).data.labels == "labels.csv"


def test_overriding_one_key_preserves_other_section_defaults():
    assert (
        validate_params({"search": {"trial": {"steps": 7}}}).search.trial.size
        == validate_params({}).search.trial.size
    )
    assert validate_params({"search": {"space": {"pool": [2, 2]}}}).search.space.kind == "fcedn"
