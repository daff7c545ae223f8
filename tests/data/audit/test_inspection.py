import json
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid

from medswarm.config.data import DataParams, SplitParams
from medswarm.data.audit import scan
from medswarm.data.audit.inspection import inspect_dataset
from medswarm.data.audit.summary import count_samples, format_inspection
from medswarm.data.io.file_source import open_file_source
from medswarm.data.io.sample_masks import read_sample_mask
from medswarm.errors import UserError

BOX = np.pad(np.full((16, 16), 255, "u1"), 8)


def make_image(seed):
    return np.random.default_rng(seed).integers(256, size=(32, 32, 3), dtype="u1")


def write_files(directory, contents):
    for name, content in contents.items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content) if isinstance(content, bytes) else Image.fromarray(content).save(path)


def run_inspection(directory, contents, data=None, **split):
    write_files(directory, contents)
    with open_file_source(directory) as files:
        return inspect_dataset(files, DataParams(**data or {}), SplitParams(**split), 0)


def get_files(inspection, kind):
    return [name for finding in inspection.findings if finding.kind == kind for name in finding.files]


@pytest.fixture
def class_files():
    return {f"{'test' if n < 6 else 'train'}/{'ab'[n % 2]}/{n}.png": make_image(n) for n in range(26)}


@pytest.fixture
def mask_files():
    return {f"images/{n}.png": make_image(n) for n in range(8)} | {f"masks/{n}.png": BOX for n in range(8)}


def test_duplicates_of_test_images_are_excluded_and_listed(tmp_path, class_files):
    extra = {"train/a/same.bmp": make_image(0), "train/a/dim.png": make_image(1) // 2}
    inspection = run_inspection(tmp_path, class_files | extra, val=0.2)
    inspection.raise_errors()
    assert {sample.image for sample in inspection.samples if sample.split is None} == set(extra)
    assert get_files(inspection, "exact_copies") == ["test/a/0.png", "train/a/same.bmp"]
    assert get_files(inspection, "near_copies") == ["test/b/1.png", "train/a/dim.png"]
    assert get_files(inspection, "conflicting_labels") == ["test/b/1.png", "train/a/dim.png"]
    assert set(get_files(inspection, "leak")) == {*extra, "test/a/0.png", "test/b/1.png"}

    expected = {"train": 8, "val": 2, "test": 3, "left_out": 2, "total": 15}
    assert count_samples(inspection.samples)["classes"]["a"] == expected
    text = format_inspection(inspection)
    assert text.splitlines()[1].split() == ["images", "16", "4", "6", "2", "28"]
    assert text.split("\n\n")[1].startswith("WARNING: no groups") and "train/a/dim.png" in text


def test_json_has_the_public_keys_and_ignores_the_thread_count(tmp_path, class_files, monkeypatch):
    inspection = run_inspection(tmp_path, class_files)
    document = json.loads(json.dumps(inspection.to_json()))
    first = {"id": "0", "image": "test/a/0.png", "mask": None, "label": "a", "group": None, "split": "test"}
    assert list(document) == ["samples", "findings"] and document["samples"][0] == first
    assert list(document["findings"][0]) == ["kind", "message", "files"]
    assert (inspection.samples[0].width, inspection.samples[0].height) == (32, 32)
    monkeypatch.setattr(scan, "_MAX_THREADS", 1)
    assert run_inspection(tmp_path, {}) == inspection


def test_unreadable_images_are_excluded_up_to_the_limit(tmp_path, class_files):
    inspection = run_inspection(tmp_path, class_files | {"train/a/empty.png": b""})
    inspection.raise_errors()
    assert get_files(inspection, "unreadable") == ["train/a/empty.png"]
    assert [(s.split, "is empty" in s.left_out) for s in inspection.samples if s.left_out] == [(None, True)]
    with pytest.raises(UserError, match=r"(?s)2 of 28 .* limit is 5%.*empty\.png.*text\.png"):
        run_inspection(tmp_path, {"train/b/text.png": b"text"}).raise_errors()
    run_inspection(tmp_path, {}, max_unreadable=0.1).raise_errors()


def test_every_mask_problem_is_listed_at_once(tmp_path, mask_files):
    three_class_mask = BOX // 255 + np.eye(32, dtype="u1")
    masks = [0 * BOX, 0 * BOX + 255, 255 - BOX, BOX[::2, ::2], BOX[:20], three_class_mask]
    inspection = run_inspection(
        tmp_path, mask_files | {f"masks/{n}.png": mask for n, mask in enumerate(masks)}
    )
    kinds = ["empty_mask", "full_mask", "inverted_mask", "resized_mask", "mask_aspect", "mask_classes"]
    assert [get_files(inspection, kind) for kind in kinds] == [[f"masks/{n}.png"] for n in range(6)]
    with pytest.raises(UserError, match=r"(?s)another aspect.*masks/4\.png.*0, 1, 2.*masks/5\.png"):
        inspection.raise_errors()


def test_foreground_value_absent_from_all_masks_is_an_error(tmp_path, mask_files):
    with pytest.raises(UserError, match="Every mask is empty"):
        run_inspection(tmp_path, mask_files, {"foreground": [7]}).raise_errors()


def test_format_is_reported_only_if_it_predicts_the_class(tmp_path):
    def find_shortcuts(directory, is_bmp):
        contents = {f"{'ab'[n % 2]}/{n}.{'bmp' if is_bmp(n) else 'png'}": make_image(n) for n in range(24)}
        return [f.message for f in run_inspection(directory, contents).findings if f.kind == "label_shortcut"]

    assert find_shortcuts(tmp_path / "mixed", lambda n: n < 12) == []
    (message,) = find_shortcuts(tmp_path / "predictive", lambda n: n % 2)
    assert "12 of the 12 images with format BMP are 'b'" in message


def test_images_without_targets_are_an_error(tmp_path):
    inspection = run_inspection(tmp_path, {f"{n}.png": make_image(n) for n in range(4)})
    assert {sample.left_out for sample in inspection.samples} == {"no label or mask"}
    with pytest.raises(UserError, match="No image is usable"):
        inspection.raise_errors()


def test_masks_in_unmarked_directory_are_not_read_as_a_class(tmp_path, mask_files):
    contents = {name.replace("images", "xray").replace("masks", "lungs"): v for name, v in mask_files.items()}
    with pytest.raises(UserError, match="`masks: lungs` or `labels_from: folders`"):
        run_inspection(tmp_path, contents).raise_errors()
    assert run_inspection(tmp_path, {}, {"masks": "lungs"}).samples[0].mask == "lungs/0.png"
    assert not get_files(run_inspection(tmp_path, {}, {"labels_from": "folders"}), "ambiguous_masks")


def test_additional_masks_are_merged_and_checked(tmp_path, mask_files):
    extra_masks = {"masks/0_mask.png": BOX, "masks/0_mask_1.png": 255 - BOX, "masks/1_mask.png": BOX}
    extra_masks["masks/1_mask_1.png"] = b"damaged"
    contents = {name: v for name, v in mask_files.items() if name not in ("masks/0.png", "masks/1.png")}
    inspection = run_inspection(tmp_path, contents | extra_masks)
    assert get_files(inspection, "full_mask") == ["masks/0_mask.png"]
    assert get_files(inspection, "unreadable") == ["masks/1_mask_1.png"]
    with open_file_source(tmp_path) as files:
        assert read_sample_mask(files, inspection.samples[0], None).all()


def test_process_and_thread_scans_are_equal(tmp_path, class_files, monkeypatch):
    by_threads = run_inspection(
        tmp_path, class_files | {"train/a/same.bmp": make_image(0), "train/a/bad.png": b"x"}
    )
    monkeypatch.setattr(scan, "_MIN_PROCESS_SAMPLES", 1)
    assert run_inspection(tmp_path, {}) == by_threads


def get_messages(inspection, kind):
    return [finding.message for finding in inspection.findings if finding.kind == kind]


def test_groups_finding_names_each_used_and_rejected_source(tmp_path):
    names = [f"{'ab'[n // 12]}/2022010{n % 3 + 1}/patient{n // 3}/{n}.png" for n in range(24)]
    contents = {name: make_image(3 if n == 0 else n) for n, name in enumerate(names)}
    inspection = run_inspection(tmp_path, contents)
    (note,) = [finding for finding in inspection.findings if finding.kind == "groups"]
    assert (note.severity, note.message) == (
        "note",
        "Images are grouped by: patient IDs in directory names (24 images in 8 groups); identical images "
        "(2 images in 1 group). Not used: numbered directories, because its values are dates.",
    )
    assert len({sample.group for sample in inspection.samples}) == 7
    assert not get_messages(inspection, "no_groups")


def test_no_groups_is_reported_without_identity_evidence(tmp_path, class_files):
    inspection = run_inspection(tmp_path, class_files)
    assert len(get_messages(inspection, "no_groups")) == 1 and not get_messages(inspection, "groups")


def test_images_without_an_id_are_listed(tmp_path):
    names = [f"{'ab'[n // 6]}/patient{n // 2}_{n}.png" for n in range(12)] + ["a/other.png"]
    inspection = run_inspection(tmp_path, {name: make_image(n) for n, name in enumerate(names)})
    assert get_files(inspection, "missing_groups") == ["a/other.png"]


@pytest.mark.parametrize("patient_id", ["", "ANONYMOUS", "4711"])
def test_study_uids_group_dicom_files_without_usable_patient_ids(tmp_path, patient_id):
    contents = {}
    for index in range(24):
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        dataset.SOPClassUID = uid.CTImageStorage
        dataset.set_pixel_data(make_image(index)[..., 0].astype("u2"), "MONOCHROME2", 16)
        dataset.PatientID, dataset.StudyInstanceUID = patient_id, f"2.25.{90210 + index // 3}"
        dataset.save_as(buffer := BytesIO(), enforce_file_format=True)
        contents[f"{'ab'[index // 12]}/{index:02}.dcm"] = buffer.getvalue()
    inspection = run_inspection(tmp_path, contents)
    assert [sample.group for sample in inspection.samples] == [f"patient-{n // 3 + 1:04}" for n in range(24)]
    assert "2.25." not in repr(inspection) and "4711" not in repr(inspection)
    assert {sample.group for sample in run_inspection(tmp_path, {}, dicom_groups=False).samples} == {None}
