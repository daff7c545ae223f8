"""The manual's commands, examples, links and generated pages. Tiny budgets replace `--minutes`."""

import pkgutil
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import torch

import medswarm
from medswarm.data.sources.synthetic import generate_dataset
from medswarm.study.catalog import PRESETS
from medswarm.study.params import read_yaml, validate_study_params
from medswarm.utils.io import read_json

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
MANUAL_PAGES = sorted(ROOT.glob("docs/**/*.md"))


def read_page(page):
    return page.read_text(encoding="utf-8")


def parse_commands(page):
    """Return the arguments of each `medswarm` command in the indented code blocks of `page`."""
    lines = re.findall(r"^    (medswarm .*)", read_page(page), re.MULTILINE)
    return [shlex.split(command, comments=True) for line in lines for command in line.split("&&")]


def remove_option(option, arguments):
    if option not in arguments:
        return arguments
    index = arguments.index(option)
    return arguments[:index] + arguments[index + 2 :]


def read_python_example(heading):
    """Return the first code block under `heading` in the Python API reference."""
    text = read_page(ROOT / "docs/reference/python.md")
    return re.search(rf"^## {heading}\n.*?```python\n(.*?)```", text, re.DOTALL | re.MULTILINE)[1]


def test_readme_commands_run_in_order(study, finished_study, tiny_overrides, tmp_path):
    generate_dataset(tmp_path / "images", 60, seed=0)
    generate_dataset(tmp_path / "other-set", 12, seed=1)
    shutil.copytree(tmp_path / "other-set/images", tmp_path / "new-images")
    shutil.copytree(tmp_path / "other-set/images", tmp_path / "new-classes/novel")
    for command in parse_commands(README):
        arguments = [argument.replace("~", str(tmp_path)) for argument in remove_option("--minutes", command)]
        if arguments[1] == "init":
            study.run_command(
                *arguments, "--preset=demo", *(f"--set={override}" for override in tiny_overrides)
            )
            assert read_yaml(tmp_path / "study/params.yaml") == read_yaml(finished_study / "params.yaml")
            shutil.rmtree(tmp_path / "study")
            (tmp_path / "study").symlink_to(study.directory)  # the same study, already trained
        else:
            study.run_command(*arguments)
    assert len(list(tmp_path.glob("predicted/masks/*.png"))) == 12
    assert read_json(tmp_path / "scores/metrics.json")["classification"]["images"] == 12
    assert {path.name for path in tmp_path.glob("onnx/*.onnx")} == {"segmenter.onnx", "classifier.onnx"}
    assert read_json(tmp_path / "grown/card.json")["classifier"]["classes"][-1] == "novel"


@pytest.mark.parametrize(
    "arguments",
    [arguments for page in MANUAL_PAGES for arguments in parse_commands(page) if arguments[1] == "init"],
    ids=lambda arguments: arguments[2],
)
def test_init_commands_create_valid_studies(arguments, command, tmp_path):
    if "--data" in arguments:
        generate_dataset(tmp_path / "synthetic", 12, seed=0)
        data_path = tmp_path / arguments[arguments.index("--data") + 1]
        if data_path.suffix:
            shutil.make_archive(data_path.with_suffix(""), "zip", tmp_path / "synthetic")
        else:
            (tmp_path / "synthetic").rename(data_path)
    command(*remove_option("--minutes", arguments)[1:])
    study_directory = tmp_path / arguments[2]
    validate_study_params(read_yaml(study_directory / "params.yaml"), study_directory)


def test_prediction_example_prints_labels(finished_study, capsys, monkeypatch):
    image_path = str(next(finished_study.directory.glob("data/images/*")))
    monkeypatch.chdir(finished_study.directory)
    exec(re.sub(r"a\.jpg|b\.dcm", image_path, read_python_example("Models and images")), {})
    assert capsys.readouterr().out.count("drawn_") > 2


def test_search_example_spends_its_budget(capsys):
    exec(read_python_example("Search"), {})
    assert capsys.readouterr().out.endswith(" 60\n")


def test_optimizer_example_updates_weights():
    model = torch.nn.Linear(2, 2)
    initial_weight = model.weight.detach().clone()
    namespace = {
        "medswarm": medswarm,
        "model": model,
        "batches": [(torch.eye(2), torch.arange(2))] * 3,
        "cross_entropy": torch.nn.functional.cross_entropy,
    }
    exec(read_python_example("Optimizers"), namespace)
    assert not torch.equal(model.weight, initial_weight)


def test_generated_reference_is_current():
    pages = runpy.run_path(ROOT / "docs/generate_reference.py")["render_pages"]()
    assert pages
    for path, expected in pages.items():
        assert read_page(path) == expected, "Run `python docs/generate_reference.py`."


def test_architecture_references_resolve():
    packages = "|".join(module.name for module in pkgutil.iter_modules(medswarm.__path__) if module.ispkg)
    names = re.findall(rf"`((?:{packages})\.[\w.]+)`", read_page(ROOT / "docs/architecture.md"))
    assert names
    for name in names:
        pkgutil.resolve_name(f"medswarm.{name}")


@pytest.mark.parametrize(
    "page", [README, ROOT / "CHANGELOG.md", *MANUAL_PAGES], ids=lambda page: str(page.relative_to(ROOT))
)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_page(page)):
        linked_page = page.parent / target if target else page
        assert linked_page.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", read_page(linked_page), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in headings]


def test_preset_links_resolve():
    for path in (ROOT / "params.yaml", *PRESETS.values()):
        [target] = re.findall(r"docs/\S+\.md", read_page(path))
        assert (ROOT / target).exists(), path
