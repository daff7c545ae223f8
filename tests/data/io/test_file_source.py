import errno
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from medswarm.config.data import DataParams
from medswarm.data.discovery.samples import discover_samples
from medswarm.data.io import archives
from medswarm.data.io.file_source import FileSource, copy_into, open_dataset, open_file_source
from medswarm.errors import UserError

DATA = {"set/a/1.png": b"one", "set/b/é 2.png": b"two"}
SYSTEM_FILES = {
    "set/.DS_Store": b"",
    "__MACOSX/set/a/._1.png": b"",
    "set/.git/x.png": b"",
    "set/~$t.xlsx": b"",
}


def write_container(path, files):
    """Write `files` as a directory, zip or tar, depending on the suffix of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
    elif path.suffix:
        with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as archive:
            for name, data in files.items():
                member = tarfile.TarInfo(f"./{name}")
                member.size = len(data)
                archive.addfile(member, BytesIO(data))
    else:
        for name, data in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(data)
    return path


def read_all_files(path):
    with open_file_source(path) as files, ThreadPoolExecutor(4) as pool:
        return dict(zip(files.names, pool.map(files.read_bytes, files.names), strict=True))


def read_samples(path, **overrides):
    params = DataParams(**overrides)
    with open_dataset(path, params) as files:
        discovered, findings = discover_samples(files, params)
    assert [finding.kind for finding in findings] == ["layout"]
    return discovered


@pytest.mark.parametrize("name", ["test", "x.zip", "x.tar", "x.tar.gz", "X.TGZ"])
def test_containers_and_their_copies_have_equal_contents(tmp_path, name):
    path = write_container(tmp_path / name, DATA | SYSTEM_FILES)
    copy_into(path, tmp_path / "data")
    assert read_all_files(path) == read_all_files(tmp_path / "data") == DATA
    for root in (path, tmp_path / "data" / "set"):
        assert [(s.id, s.label, s.split) for s in read_samples(root)] == [
            ("1", "a", None),
            ("é 2", "b", None),
        ]


def test_single_image_is_a_dataset(tmp_path):
    assert read_all_files(write_container(tmp_path, DATA) / "set/a/1.png") == {"1.png": b"one"}


def test_zip_accepts_windows_separators(tmp_path):
    assert read_all_files(write_container(tmp_path / "x.zip", {"a\\1.png": b"one"})) == {"a/1.png": b"one"}


def test_nested_archives_are_mounted_unless_already_extracted(tmp_path):
    directory = write_container(tmp_path / "set", {"c/3.png": b"3"})
    write_container(directory / "a.zip", {"1.png": b"1"})
    write_container(directory / "b.tar.gz", {"b/2.png": b"2"})
    write_container(directory / "c.zip", {"3.png": b"3"})
    outer = shutil.make_archive(tmp_path / "outer", "zip", directory)
    assert (
        read_all_files(directory)
        == read_all_files(tmp_path / outer)
        == {"a/1.png": b"1", "b/2.png": b"2", "c/3.png": b"3"}
    )


def test_directory_symlinks_are_followed_except_cycles(tmp_path):
    directory = write_container(tmp_path / "set", {"1.png": b"1"})
    (directory / "more").symlink_to(write_container(tmp_path / "elsewhere", {"2.png": b"2"}))
    (directory / "again").symlink_to(directory)
    assert list(read_all_files(directory)) == ["1.png", "more/2.png"]


@pytest.mark.parametrize("name", ["x.zip", "x.tar"])
def test_rejects_member_path_outside_archive_root(tmp_path, name):
    with pytest.raises(UserError, match="points outside"):
        copy_into(write_container(tmp_path / name, {"a/../../out.png": b""}), tmp_path / "data")
    assert not (tmp_path / "out.png").exists()


def test_tar_extraction_creates_no_symlinks(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    link = tarfile.TarInfo("a")
    link.type, link.linkname = tarfile.SYMTYPE, "../elsewhere"
    with tarfile.open(tmp_path / "x.tar", "w") as archive:
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("a/1.png"), BytesIO())
    copy_into(tmp_path / "x.tar", tmp_path / "data")
    assert (tmp_path / "data/a/1.png").exists() and not any((tmp_path / "elsewhere").iterdir())


@pytest.mark.parametrize("name", ["x.zip", "x.tgz"])
def test_extracted_size_is_limited(tmp_path, monkeypatch, name):
    monkeypatch.setattr(archives, "MIN_EXTRACTION_LIMIT", 1000)
    path = write_container(tmp_path / name, {"1.png": bytes(10**6)})
    for open_archive in (read_all_files, lambda path: copy_into(path, tmp_path / "data")):
        with pytest.raises(UserError, match="expands to more than"):
            open_archive(path)


@pytest.mark.parametrize("name", ["x.zip", "x.tar.gz", "x.npz", "x.rar"])
def test_error_names_unreadable_or_missing_archive(tmp_path, name):
    with pytest.raises(UserError, match=f"{name} does not exist"):
        read_all_files(tmp_path / name)
    with pytest.raises(UserError, match=name):
        read_all_files(write_container(tmp_path, {name: b"truncated"}) / name)


def test_copying_directory_onto_itself_preserves_files(tmp_path):
    copy_into(write_container(tmp_path, DATA), tmp_path)
    assert read_all_files(tmp_path) == DATA


@pytest.mark.parametrize("shape", [(4, 5), (4, 5, 3)])
def test_medmnist_rows_are_lossless_images(tmp_path, shape):
    pixels = np.random.default_rng(0).integers(0, 256, (3, *shape), dtype=np.uint8)
    path = tmp_path / "x.npz"
    np.savez_compressed(
        path, train_images=pixels[:2], train_labels=[[1], [0]], test_images=pixels[2:], test_labels=[2]
    )
    copy_into(path, tmp_path / "data")
    discovered = read_samples(path)
    assert discovered == read_samples(tmp_path / "data")
    assert [(s.split, s.label) for s in discovered] == [("test", "2"), ("train", "1"), ("train", "0")]
    contents_by_name = read_all_files(path)
    assert np.array_equal(
        [Image.open(BytesIO(contents_by_name[s.image])) for s in discovered], pixels[[2, 0, 1]]
    )


def test_medmnist_volumes_are_rejected(tmp_path):
    np.savez(tmp_path / "x.npz", train_images=np.zeros((2, 8, 8, 8), np.uint8))
    with pytest.raises(UserError, match="Only 2D"):
        read_all_files(tmp_path / "x.npz")


@pytest.mark.parametrize("root", [".", "set"])
@pytest.mark.parametrize("masks", ["contours", "contours.zip"])
def test_accepts_tables_and_masks_by_filesystem_path(tmp_path, root, masks):
    write_container(tmp_path / "set", {"1.jpg": b"", "2.jpg": b""})
    write_container(tmp_path / root, {"mine.csv": b"1,a\n2,b"})
    write_container(tmp_path / root / masks, {"1.png": b"", "2.png": b""})
    discovered = read_samples(
        tmp_path / "set", labels=str(tmp_path / root / "mine.csv"), masks=str(tmp_path / root / masks)
    )
    prefix = "../" if root == "." else ""
    assert [(s.label, s.mask) for s in discovered] == [
        ("a", f"{prefix}contours/1.png"),
        ("b", f"{prefix}contours/2.png"),
    ]


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("bénin/1.png", "utf-8"),
        ("be\u0301nin/1.png", "utf-8"),
        ("悪性/1.png", "utf-8"),
        ("bösartig/1.png", "cp437"),
    ],
)
def test_decodes_zip_names_without_encoding_flag(tmp_path, name, encoding):
    stored = name.encode(encoding)
    with zipfile.ZipFile(path := tmp_path / "set.zip", "w") as archive:
        archive.writestr("x" * len(stored), b"content")
    path.write_bytes(path.read_bytes().replace(b"x" * len(stored), stored))
    with open_file_source(path) as files:
        assert (files.names, files.read_bytes(name)) == ([name], b"content")


def test_non_utf8_name_is_escaped_and_readable():
    files = FileSource({"b\udce9nin/1.png": lambda: BytesIO(b"content")})
    assert (files.names, files.read_bytes("b%E9nin/1.png")) == (["b%E9nin/1.png"], b"content")


def write_large_container(directory, name):
    """Write a container named `name` whose content takes a megabyte of temporary or output space."""
    if name.endswith(".npz"):
        np.savez(directory / name, train_images=np.zeros((4, 500, 500), np.uint8))
    elif name == "nested.zip":
        inner = write_container(directory / "inner.tar", {"1.png": bytes(10**6)})
        write_container(directory / name, {"inner.tar": inner.read_bytes()})
    else:
        write_container(directory / name, {"1.png": bytes(10**6)})
    return directory / name


@pytest.mark.parametrize("name", ["x.tar", "x.tgz", "x.npz", "nested.zip"])
def test_killed_prediction_input_leaves_no_temporary_files(tmp_path, name):
    path = write_large_container(tmp_path, name)
    (temporary_directory := tmp_path / "temporary").mkdir()
    script = """
import os, pathlib, signal, sys
from medswarm.data.io.file_source import open_file_source
with open_file_source(pathlib.Path(sys.argv[1])) as files:
    print(len(files.read_bytes(files.names[0])), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
"""
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    result = subprocess.run([sys.executable, "-c", script, path], env=environment, capture_output=True)
    assert result.returncode == -9 and int(result.stdout) > 10**5
    assert not list(temporary_directory.iterdir())


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("name", ["x.tgz", "x.npz", "nested.zip"])
def test_full_temporary_directory_raises_os_error(tmp_path, monkeypatch, name):
    path = write_large_container(tmp_path, name)
    monkeypatch.setattr(archives, "TemporaryFile", lambda: Path("/dev/full").open("wb"))  # noqa: SIM115
    with pytest.raises(OSError) as raised:
        read_all_files(path)
    assert raised.value.errno == errno.ENOSPC


@pytest.mark.parametrize("name", ["directory", "x.zip", "x.tgz", "x.npz"])
def test_failed_write_while_copying_raises_os_error(tmp_path, name):
    path = write_large_container(tmp_path, name)
    script = """
import pathlib, resource, sys
from medswarm.data.io.file_source import copy_into
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
try:
    copy_into(*map(pathlib.Path, sys.argv[1:]))
except OSError as error:
    print(error.errno)
"""
    assert int(subprocess.check_output([sys.executable, "-c", script, path, tmp_path / "out"])) == errno.EFBIG


def test_tar_hard_link_has_content_of_its_target(tmp_path):
    directory = write_container(tmp_path / "set", {"1.png": b"one", "3.png": b"three"})
    (directory / "2.png").hardlink_to(directory / "1.png")
    path = Path(shutil.make_archive(tmp_path / "x", "gztar", directory))
    assert read_all_files(path) == {"1.png": b"one", "2.png": b"one", "3.png": b"three"}


def write_npz(path, class_count, split_sizes=(12,), shape=(2, 2)):
    arrays = {}
    for split, size in zip(["train", "val", "test"], split_sizes, strict=False):
        arrays[f"{split}_images"] = np.zeros((size, *shape), np.uint8)
        arrays[f"{split}_labels"] = np.arange(size)[:, None] % class_count
    np.savez(path, **arrays)
    return path


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("breastmnist.npz", (2,), ["malignant", "normal, benign"]),
        ("PathMNIST_64.npz", (2, [12], (2, 2, 3)), ["adipose", "background"]),
        ("my_octmnist (1).npz", (4,), ["choroidal neovascularization", "diabetic macular edema"]),
        ("renamed.npz", (2, [546, 78, 156]), ["malignant", "normal, benign"]),
        ("retinamnist.npz", (5, [12], (2, 2, 3)), ["0", "1"]),
        ("octmnist_binary.npz", (2,), ["0", "1"]),
        ("breastmnist.npz", (3,), ["0", "1"]),
        ("own.npz", (2,), ["0", "1"]),
    ],
)
def test_recognized_medmnist_file_has_class_names(tmp_path, name, arguments, expected):
    assert [sample.label for sample in read_samples(write_npz(tmp_path / name, *arguments))[:2]] == expected


def test_medmnist_keeps_class_numbers_that_params_or_model_use(tmp_path):
    path = write_npz(tmp_path / "breastmnist.npz", 2)
    assert {sample.label for sample in read_samples(path, rename_labels={"0": "cancer"})} == {"cancer", "1"}
    with open_dataset(path, DataParams(), model_labels=["0", "1"]) as files:
        assert {sample.label for sample in discover_samples(files, DataParams())[0]} == {"0", "1"}


def test_npz_rejects_object_arrays_and_reads_fortran_order(tmp_path):
    np.savez(tmp_path / "x.npz", train_images=np.full((1, 2, 2), None))
    with pytest.raises(UserError, match="not an array of numbers"):
        read_all_files(tmp_path / "x.npz")
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    np.savez(tmp_path / "x.npz", train_images=np.asfortranarray(pixels))
    contents = read_all_files(tmp_path / "x.npz").values()
    assert np.array_equal([Image.open(BytesIO(content)) for content in contents], pixels)
