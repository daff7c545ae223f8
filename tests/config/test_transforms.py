import json
import subprocess
import sys

import pytest
import yaml
from pydantic import ValidationError

from medswarm.config.transforms import STEPS, AugmentParams, Clahe, HairRemoval, Median, PreprocessParams


def parse_params(text):
    return PreprocessParams.model_validate(yaml.safe_load(text))


def test_steps_are_names_or_mappings_and_preserve_order():
    params = parse_params("steps: [hair_removal, {clahe: {clip: 3}}, {median: }]")
    assert params.steps == [HairRemoval(), Clahe(clip=3), Median()]
    assert parse_params("steps:").steps == []


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.filterwarnings("error")
def test_every_step_is_serialized_with_all_parameters(name):
    params = PreprocessParams(steps=[{"clahe": {"clip": 3}}, name][:: -1 if name == "fundus_crop" else 1])
    serialized = json.loads(json.dumps(params.model_dump(mode="json")))
    assert PreprocessParams.model_validate(serialized) == params
    assert {name: dict(STEPS[name]())} in serialized["steps"]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("[hair_remove]", "Did you mean 'hair_removal'"),
        ("[{clahe: {clipp: 2}}]", "Did you mean 'clip'"),
        ("[{colour_space: {space: gray}}]", "Did you mean 'grey'"),
        ("[mean, {clahe: {clip: 0}}]", r"steps\.1\.clip"),
        ("[{median: {window: 4}}]", "Use 3 or 5"),
        ("[{clahe: 2}]", "write a step as"),
        ("[{clahe: , clip: 2}]", "write a step as"),
        ("[7]", "write a step as"),
        ("[clahe, fundus_crop]", "Put it first"),
        ("[colour_space, clahe]", "clahe needs RGB"),
    ],
)
def test_invalid_steps_raise_specific_errors(steps, message):
    with pytest.raises(ValidationError, match=message):
        parse_params(f"steps: {steps}")


@pytest.mark.parametrize("scale", [[1.2, 0.8], [0, 1]])
def test_invalid_scale_range_is_rejected(scale):
    with pytest.raises(ValidationError, match="low, high"):
        AugmentParams(scale=scale)


def test_schema_imports_no_numerical_library():
    code = "import sys, medswarm.config.params; assert not {'numpy', 'cv2', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
