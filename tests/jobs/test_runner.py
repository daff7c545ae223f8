import pytest
from pydantic import BaseModel

from medswarm.jobs.runner import bind_arguments


class Context(BaseModel):
    seed: int
    plan: str


def train_model(context: Context, steps: int, weights: str, flips: bool = False): ...


FILES = {"plan": "plan.json", "weights": "model.safetensors", "upstream": "other.json"}


def test_values_are_bound_to_parameters_and_model_fields_by_name():
    assert bind_arguments(train_model, {"seed": 1, "steps": 2}, FILES) == {
        "context": {"seed": 1, "plan": "plan.json"},
        "steps": 2,
        "weights": "model.safetensors",
    }


def test_unknown_argument_is_rejected():
    with pytest.raises(TypeError, match=r"train_model has no parameter for \['flip'\]"):
        bind_arguments(train_model, {"seed": 1, "steps": 2, "flip": True}, FILES)


def test_model_with_missing_fields_is_left_unbound():
    assert "context" not in bind_arguments(train_model, {"steps": 2}, FILES)
