import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from medswarm.jobs.content_hashes import find_dependencies, hash_code, hash_data, index_modules
from medswarm.utils.io import write_text

ROOT = Path(__file__).parents[2]
STAGE_SOURCE = '''"""Module docstring."""
from . import relative
REGISTRY = {"name": "medswarm.plugins.registered:Class"}  # comment
def run_stage():
    """Function docstring."""
    from medswarm.lazy import VALUE
    return 'text'
'''


def test_data_hash_depends_on_contents_and_names_but_not_mtimes(tmp_path):
    (directory := tmp_path / "data").mkdir()
    (image := directory / "a.png").write_bytes(b"one")

    def compute_hash():
        return hash_data([directory], tmp_path / "cache.json")

    first = compute_hash()
    os.utime(image, (1, 1))
    (directory / ".DS_Store").write_bytes(b"system file")
    assert compute_hash() == first
    (other := tmp_path / "other").write_bytes(b"two")
    os.utime(other, (1, 1))
    while other.stat().st_ctime_ns == image.stat().st_ctime_ns:  # file timestamps are coarse
        os.utime(other, (1, 1))
    other.replace(image)
    second = compute_hash()
    image.rename(directory / "b.png")
    assert len({first, second, compute_hash()}) == 3


@pytest.fixture(scope="module")
def index():
    return index_modules()


def test_dependencies_include_every_imported_module(index):
    script = "import sys, medswarm.stages.search_architecture, medswarm.search.sparrow; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    imported = {name.removeprefix("medswarm.") for name in modules if name.startswith("medswarm.")}
    assert "search.sparrow" in imported
    assert imported <= find_dependencies("stages.search_architecture", index)


def test_dependencies_exclude_unused_packages(index):
    packages = {name.partition(".")[0] for name in find_dependencies("stages.train_classifier", index)}
    assert "training" in packages and packages.isdisjoint({"report", "search"})


@pytest.mark.parametrize(
    ("name", "old", "new", "is_changed"),
    [
        ("stage.py", "Module docstring", "Uses medswarm.unused", False),
        ("stage.py", "Function docstring", "Other", False),
        ("stage.py", "# comment", "\n# import medswarm.unused", False),
        ("stage.py", "'text'", '("text")', False),
        ("unused.py", "0", "1", False),
        ("stage.py", "'text'", "''", True),
        ("stage.page.j2", "0", "1", True),
        ("lazy.py", "0", "None", True),
        ("lazy.py", "0", "0.0", True),
        ("relative.py", "0", "False", True),
        ("plugins/__init__.py", "0", "1", True),
        ("plugins/registered.py", "0", "1", True),
    ],
)
def test_code_hash_ignores_comments_docstrings_and_unused_modules(tmp_path, name, old, new, is_changed):
    package, cache_path = tmp_path / "medswarm", tmp_path / "cache.json"
    modules = ("unused.py", "lazy.py", "relative.py", "plugins/__init__.py", "plugins/registered.py")
    for module in (*modules, "stage.page.j2"):
        write_text(package / module, "VALUE = 0")
    write_text(package / "stage.py", STAGE_SOURCE)
    before = hash_code("stage", index_modules(cache_path, package))
    assert hash_code("stage", index_modules(cache_path, package)) == before
    write_text(package / name, (package / name).read_text().replace(old, new) + "\n")
    assert (hash_code("stage", index_modules(cache_path, package)) != before) == is_changed


def test_conda_environment_contains_hash_of_current_lock():
    lock = (ROOT / "workflow/envs/requirements.txt").read_bytes()
    expected = hashlib.sha1(b"blob %d\0%s" % (len(lock), lock)).hexdigest()
    assert f"# lock: {expected}" in (ROOT / "workflow/envs/medswarm.yaml").read_text()


@pytest.mark.parametrize("library", ["torch", "numpy", "cv2", "PIL"])
def test_snakefile_imports_no_library_that_conda_supplies(library):
    imports = re.findall(r"^from medswarm.*", (ROOT / "workflow/rules/common.smk").read_text(), re.MULTILINE)
    script = "\n".join([*imports, "import sys", f"sys.exit({library!r} in sys.modules)"])
    assert imports and subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
