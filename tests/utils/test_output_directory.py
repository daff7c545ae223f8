import pytest

from medswarm.errors import UserError
from medswarm.inference.serialization import find_model_directory
from medswarm.utils.io import create_output_directory


@pytest.mark.parametrize("exists", [False, True])
def test_output_directory_is_written_atomically(tmp_path, exists):
    output_directory = tmp_path / "out"
    if exists:
        output_directory.mkdir()
    with pytest.raises(KeyboardInterrupt), create_output_directory(output_directory) as temporary_directory:
        (temporary_directory / "partial").touch()
        raise KeyboardInterrupt
    assert list(tmp_path.rglob("*")) == [output_directory] * exists
    with create_output_directory(output_directory) as temporary_directory:
        (temporary_directory / "complete").touch()
        assert not (output_directory / "complete").exists()
    assert sorted(tmp_path.rglob("*")) == [output_directory, output_directory / "complete"]


@pytest.mark.parametrize("name", [".", "user_file.txt", "user_file.txt/below"])
def test_existing_paths_are_not_overwritten(tmp_path, name):
    (user_file := tmp_path / "user_file.txt").write_text("user_file")
    with pytest.raises(UserError, match="--out"), create_output_directory(tmp_path / name):
        pytest.fail("the context was entered")
    assert list(tmp_path.iterdir()) == [user_file] and user_file.read_text() == "user_file"


def test_study_directory_resolves_to_its_model(tmp_path):
    (tmp_path / "params.yaml").touch()
    with pytest.raises(UserError, match="medswarm run"):
        find_model_directory(tmp_path)
    (model := tmp_path / "results/model").mkdir(parents=True)
    (model / "card.json").touch()
    assert set(map(find_model_directory, (tmp_path, model.parent, model, model / "card.json"))) == {model}
