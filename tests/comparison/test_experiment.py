import pytest

from medswarm.config.comparison import CompareParams
from medswarm.config.transforms import AugmentParams
from medswarm.data.dataset import write_array_dataset
from medswarm.data.sample import Sample
from medswarm.jobs.training_context import TrainingContext
from medswarm.stages import compare_optimizers
from medswarm.tracking.spool import RunSpool
from medswarm.utils.io import read_json, write_json

SMALL = {"model": "ssc", "size": 32, "steps": 8, "batch": 4, "checks": 2}


@pytest.fixture
def run_experiment(dataset_directories, datasets, tmp_path, monkeypatch):
    """Return a function that runs an experiment and returns its result and the names of uncached runs."""
    monkeypatch.chdir(tmp_path)
    write_json(tmp_path / "plan.json", {"policy": AugmentParams().model_dump()})
    train, val = (directory / "index.json" for directory in dataset_directories)
    compute = {"device": "cpu", "precision": "fp32"}
    context = TrainingContext(seed=0, compute=compute, train=train, val=val, plan="plan.json", code="")

    def run_with_params(optimizer, images=3, **values):
        trained, samples = [], [(image, None) for image in datasets[1].images[:images]]
        write_array_dataset(tmp_path / "test", [Sample("", "")] * images, {}, datasets[1].image_size, samples)
        monkeypatch.setattr(RunSpool, "enqueue_run", lambda self, name, *_: trained.append(name))
        values = {"cell": SMALL, "trials": 2, "seeds": 1, **values}
        [cell] = CompareParams(optimizers=[optimizer], schedules=["step"], **values).experiments.values()
        compare_optimizers.run_experiment(cell, context, tmp_path / "test/index.json", tmp_path / "cell.json")
        return read_json(tmp_path / "cell.json"), trained

    return run_with_params


def test_additional_seed_reuses_cached_runs(run_experiment):
    first, trained = run_experiment("adam")
    assert len(trained) == 3 and first["lr"] == first["trials"][0]["settings"]["lr"]
    second, trained = run_experiment("adam", seeds=2)
    assert trained == ["adam step 1"] and second["runs"][0] == first["runs"][0]
    seeds = [run["training"]["settings"]["seed"] for run in second["runs"]]
    assert len({*seeds, first["trials"][0]["settings"]["seed"]}) == 3


def test_test_split_does_not_affect_training(run_experiment):
    (first, _), (second, trained) = run_experiment("adam"), run_experiment("adam", images=5)
    assert trained == ["adam step 0"] and len(second["runs"][0]["probabilities"]) == 5
    assert first["runs"][0]["training"]["curves"]["loss"] == second["runs"][0]["training"]["curves"]["loss"]


@pytest.mark.parametrize(("protocol", "gradients"), [("tuned", 8), ("paper", 16)])
def test_tuned_protocol_equalizes_gradients_and_paper_protocol_steps(run_experiment, protocol, gradients):
    sgd, sam = (
        run_experiment(name, protocol=protocol, trials=1)[0]["runs"][0]["training"] for name in ("sgd", "sam")
    )
    assert (sgd["gradient_evaluations"], sam["gradient_evaluations"]) == (8, gradients)
    assert sgd["settings"]["seed"] == sam["settings"]["seed"]


def test_divergence_at_paper_lr_is_recorded(run_experiment):
    cell = SMALL | {"steps": 30, "checks": 1}
    result, _ = run_experiment(
        "sgd",
        protocol="paper",
        paper={"rates": {"sgd": 100}},
        cell=cell,
        settings={"sgd": {"weight_decay": 1}},
    )
    [run] = result["runs"]
    assert (result["lr"], result["trials"]) == (100, [])
    assert run["training"]["diverged"] and run["probabilities"] is None


@pytest.mark.parametrize(
    ("run_params", "steps"),
    [({}, 200), ({"epochs": 3}, 19), ({"epochs": 3, "steps": 7}, 7), ({"steps": 900}, 900)],
)
def test_step_count_follows_steps_and_epochs(run_params, steps):
    assert CompareParams(cell=run_params).cell.count_steps(100) == steps
