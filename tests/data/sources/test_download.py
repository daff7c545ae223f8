"""Downloads, against a server on loopback."""

import errno
import hashlib
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO

import pytest

import medswarm
from medswarm.config.data import DataParams
from medswarm.data.discovery.samples import discover_samples
from medswarm.data.io.file_source import open_file_source
from medswarm.data.sources.download import RETRY_COUNT, fetch_dataset
from medswarm.data.sources.registry import SOURCES, DatasetSource, RemoteFile
from medswarm.errors import UserError

with zipfile.ZipFile(packed := BytesIO(), "w") as archive:
    for member in ["a/1.png", "b/2.png"]:
        # A ZipInfo has a fixed date. The checksum is part of a test's id, on which all workers must agree.
        archive.writestr(zipfile.ZipInfo(member), "")
ZIP = packed.getvalue()
MD5 = hashlib.md5(ZIP).hexdigest()
MOCK_PARAMS = DataParams(source="mock")


@pytest.fixture
def mock_source(tmp_path, monkeypatch):
    """Register a source whose server sends the responses in order, then 503. Return the unsent responses."""
    responses = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = responses.pop(0) if responses else None
            identified = self.headers["User-Agent"] == f"medswarm/{medswarm.__version__}"
            self.send_response((200 if body else 503) if identified else 403)
            self.end_headers()
            self.wfile.write(body or b"")

    def register_source(*bodies, md5=MD5):
        responses.extend(bodies)
        file = RemoteFile("set.zip", f"http://127.0.0.1:{server.server_port}/set", md5)
        monkeypatch.setitem(
            SOURCES, "mock", DatasetSource("A set", "CC0", "Someone 2020", (file,), "its page")
        )
        return responses

    monkeypatch.setenv("MEDSWARM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield register_source
        server.shutdown()


def read_samples(directory):
    with open_file_source(directory) as files:
        return discover_samples(files, DataParams())[0]


def test_download_is_retried_credited_and_cached(mock_source, tmp_path, capsys):
    unused = mock_source(None, ZIP[:-1], ZIP, ZIP)
    (tmp_path / "two").mkdir()
    for study in ("one", "two"):
        fetch_dataset(MOCK_PARAMS, tmp_path / study, seed=0)
        assert [sample.label for sample in read_samples(tmp_path / study)] == ["a", "b"]
    assert len(unused) == 1
    stderr = capsys.readouterr().err
    assert "CC0" in stderr and "Someone 2020" in stderr


@pytest.mark.parametrize(("body", "md5"), [(None, MD5), (ZIP, "0" * 32), (b"<html>Sign in", None)])
def test_failed_download_leaves_no_files_and_names_homepage(mock_source, tmp_path, body, md5):
    mock_source(*[body] * (RETRY_COUNT + 1), md5=md5)
    with pytest.raises(UserError, match=r"set\.zip could not be downloaded(?s:.*)its page"):
        fetch_dataset(MOCK_PARAMS, tmp_path / "data", seed=0)
    assert [path.name for path in tmp_path.rglob("*")] == ["cache", "mock"]


def test_existing_files_are_not_replaced(mock_source, tmp_path):
    mock_source(ZIP)
    (tmp_path / "mine.png").touch()
    with pytest.raises(UserError, match="already contains files"):
        fetch_dataset(MOCK_PARAMS, tmp_path, seed=0)


@pytest.mark.parametrize("name", [name for name, source in SOURCES.items() if source.manual_files])
def test_manual_source_raises_instructions_until_files_exist(tmp_path, name):
    with pytest.raises(UserError) as raised:
        fetch_dataset(DataParams(source=name), tmp_path, seed=0)
    assert SOURCES[name].homepage in str(raised.value) and str(tmp_path) in str(raised.value)
    (tmp_path / "1.png").touch()
    fetch_dataset(DataParams(source=name), tmp_path, seed=0)


def test_demo_samples_have_mask_label_and_group(tmp_path):
    fetch_dataset(DataParams(source="demo", drawn=12), tmp_path / "data", seed=0)
    assert [bool(s.mask and s.label and s.group) for s in read_samples(tmp_path / "data")] == [True] * 12


def test_registry_imports_only_standard_library():
    script = (
        f"import sys; sys.path[:0] = {sys.path!r}; import medswarm.data.sources.registry; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-S", "-c", script], text=True).split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"__main__", "medswarm"}


def test_full_disk_is_not_reported_as_failed_download(mock_source, tmp_path, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    mock_source(ZIP)
    monkeypatch.setattr("pooch.HTTPDownloader.__call__", raise_disk_full)
    with pytest.raises(OSError, match="No space left"):
        fetch_dataset(MOCK_PARAMS, tmp_path / "data", seed=0)
