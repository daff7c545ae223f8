import json
import subprocess
import sys
from functools import partial
from io import BytesIO
from itertools import product
from operator import attrgetter

import gdcm
import imagecodecs
import numpy as np
import pytest
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import encapsulate

from medswarm.config.data import DataParams, SplitParams
from medswarm.data.audit.inspection import inspect_dataset
from medswarm.data.audit.scan import scan_samples
from medswarm.data.audit.summary import format_inspection
from medswarm.data.io.dicom import read_dicom
from medswarm.data.io.file_source import open_file_source
from medswarm.data.io.images import decode_image, read_image, read_mask
from medswarm.data.sample import Sample
from medswarm.errors import UserError

STORED = np.array([[0, 900, 1000], [1050, 1100, 4000]], "u2")


def create_dataset(values=STORED, photometric="MONOCHROME2", **elements):
    header = Dataset()
    header.SOPClassUID = uid.SecondaryCaptureImageStorage
    header.set_pixel_data(values, photometric, 8 * values.itemsize)
    header.update(elements)
    return header


def encode_dicom(header):
    file = BytesIO()
    header.save_as(file, enforce_file_format=True)
    return file.getvalue()


def read_gray_values(header):
    return read_image(encode_dicom(header))[..., 0].ravel().tolist()


def test_first_window_applies_to_rescaled_values():
    elements = {"RescaleSlope": 2, "RescaleIntercept": -2000, "WindowCenter": [0, 9], "WindowWidth": [401, 9]}
    assert read_gray_values(create_dataset(**elements)) == [0, 0, 128, 192, 255, 255]
    assert read_gray_values(create_dataset(photometric="MONOCHROME1", **elements)) == [
        255,
        255,
        127,
        63,
        0,
        0,
    ]


def test_range_without_window_excludes_padding():
    assert read_gray_values(create_dataset()) == [0, 57, 64, 67, 70, 255]
    assert read_gray_values(create_dataset(WindowCenter=None, WindowWidth=None, PixelPaddingValue=0)) == [
        0,
        0,
        8,
        12,
        16,
        255,
    ]


def test_applies_sigmoid_window_and_voi_lookup_table():
    assert read_gray_values(create_dataset(WindowCenter=1000, WindowWidth=400, VOILUTFunction="SIGMOID"))[
        1:5
    ] == [
        69,
        128,
        159,
        186,
    ]
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [3, 999, 8])
    table.add_new("LUTData", "US", [10, 20, 200])
    assert read_gray_values(create_dataset(VOILUTSequence=[table])) == [10, 10, 20, 200, 200, 200]


def test_reads_compressed_color_and_files_without_preamble():
    colors = np.arange(18, dtype="u1").reshape(2, 3, 3)
    header = create_dataset(colors, "RGB")
    header.compress(uid.RLELossless)
    assert np.array_equal(read_image(encode_dicom(header)), colors)

    header, file = create_dataset(), BytesIO()
    del header.file_meta
    header.save_as(file, implicit_vr=True)
    assert read_image(file.getvalue())[1, 2, 0] == 255


def test_mask_uses_stored_values():
    content = encode_dicom(create_dataset((STORED > 1000).astype("u1"), WindowCenter=500, WindowWidth=10))
    assert np.array_equal(read_mask(content), STORED > 1000)


def test_unsupported_file_error_names_fix():
    with pytest.raises(UserError, match="2 frames"):
        read_image(encode_dicom(create_dataset(np.stack([STORED, STORED]))))
    header = create_dataset(PixelData=encapsulate([b"\xff\xd8\xff\xd9"]))
    header.file_meta.TransferSyntaxUID = uid.JPEGLSLossless
    with pytest.raises(UserError, match=r"JPEG-LS.*damaged or unsupported.*without compression"):
        read_image(encode_dicom(header))


def inspect_patients(directory, get_patient_id, **split):
    generator = np.random.default_rng(0)
    for index in range(24):
        path = directory / "ab"[index // 12] / f"{index:02}.dcm"
        path.parent.mkdir(parents=True, exist_ok=True)
        values = generator.integers(4096, size=(16, 16), dtype="u2")
        path.write_bytes(encode_dicom(create_dataset(values, PatientID=get_patient_id(index // 2))))
    with open_file_source(directory) as files:
        return inspect_dataset(files, DataParams(), SplitParams(**split), 0)


def test_patient_groups_are_independent_of_patient_ids(tmp_path):
    inspection = inspect_patients(tmp_path / "one", lambda number: f"MRN{number}")
    assert [sample.group for sample in inspection.samples] == [f"patient-{n // 2 + 1:04}" for n in range(24)]
    assert "MRN" not in json.dumps(inspection.to_json()) + format_inspection(inspection) + repr(inspection)
    other = inspect_patients(tmp_path / "two", lambda number: f"X{99 - number}")
    assert other.to_json()["samples"] == inspection.to_json()["samples"]


def test_placeholder_ids_do_not_form_one_group(tmp_path):
    for patient_id in ("Anonymous", "0001"):
        inspection = inspect_patients(tmp_path, lambda _, patient_id=patient_id: patient_id)
        inspection.raise_errors()
        assert {sample.group for sample in inspection.samples} == {None}


NOISE = np.random.default_rng(0).integers(4096, size=(40, 48), dtype="u2")
LOSSLESS_ENCODERS = {
    uid.JPEGLossless: partial(imagecodecs.jpeg_encode, lossless=True, predictor=6),
    uid.JPEGLosslessSV1: partial(imagecodecs.jpeg_encode, lossless=True),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: partial(imagecodecs.jpeg2k_encode, codecformat="j2k"),
    uid.HTJ2KLossless: imagecodecs.htj2k_encode,
}
ENCODERS = LOSSLESS_ENCODERS | dict.fromkeys(
    [uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit], imagecodecs.jpeg_encode
)


def encode_compressed(values, syntax, photometric="MONOCHROME2", damage=bytes):
    header = create_dataset(values, photometric)
    header.PixelData = encapsulate([damage(ENCODERS[syntax](values))])
    header["PixelData"].VR = "OB"
    header.file_meta.TransferSyntaxUID = syntax
    return encode_dicom(header)


def encode_damaged(syntax, damage):
    values = (NOISE >> 4).astype("u1") if syntax == uid.JPEGBaseline8Bit else NOISE
    return encode_compressed(values, syntax, damage=damage)


@pytest.mark.parametrize("syntax", LOSSLESS_ENCODERS, ids=attrgetter("keyword"))
def test_lossless_compression_preserves_pixels(syntax):
    assert np.array_equal(
        read_image(encode_compressed(NOISE, syntax)), read_image(encode_dicom(create_dataset(NOISE)))
    )
    colors = np.dstack([NOISE, NOISE[::-1], NOISE >> 4]).astype("u1")
    assert np.array_equal(read_image(encode_compressed(colors, syntax, "RGB")), colors)


def test_lossy_jpeg_is_converted_from_ybr_and_may_be_mid_gray_or_12_bit():
    for color in [(200, 40, 90), (128, 128, 128)]:
        colors = np.full((16, 24, 3), color, "u1")
        pixels = read_image(encode_compressed(colors, uid.JPEGBaseline8Bit, "YBR_FULL"))
        assert np.abs(pixels.astype(int) - colors).max() <= 2
    assert np.abs(read_image(encode_compressed(NOISE, uid.JPEGExtended12Bit))[..., 0] - NOISE / 16).max() < 4


@pytest.mark.parametrize("syntax", ENCODERS, ids=attrgetter("keyword"))
@pytest.mark.parametrize("suffix", [b"", b"\xff\xd9"], ids=["no marker", "end marker"])
def test_truncated_codestream_is_rejected(syntax, suffix):
    with pytest.raises(UserError, match="damaged"):
        read_image(encode_damaged(syntax, lambda codestream: codestream[: len(codestream) // 2] + suffix))


def test_jpeg_with_overwritten_segment_marker_is_rejected():
    with pytest.raises(UserError, match="damaged"):
        read_image(encode_damaged(uid.JPEGBaseline8Bit, lambda data: data.replace(b"\xff\xc4", b"\0\0", 1)))


def test_damaged_codestreams_never_abort_the_process(tmp_path):
    generator = np.random.default_rng(0)

    def corrupt_header(codestream):
        damaged = np.frombuffer(codestream, "u1").copy()
        damaged[generator.integers(2, 120, 3)] = generator.integers(256, size=3)
        return damaged.tobytes()

    for syntax, index in product(ENCODERS, range(40)):
        (tmp_path / f"{syntax.keyword}_{index}.dcm").write_bytes(encode_damaged(syntax, corrupt_header))
    script = """
import os, medswarm.errors
for name in os.listdir():
    try:
        print(medswarm.read_image(name).shape)
    except medswarm.errors.UserError:
        print("unreadable")
"""
    lines = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).splitlines()
    assert len(lines) == 40 * len(ENCODERS) and set(lines) == {"unreadable", "(40, 48, 3)"}


def create_sequence(**elements):
    item = Dataset()
    item.update(elements)
    return [item]


RESCALE, WINDOW = {"RescaleSlope": 2, "RescaleIntercept": -2000}, {"WindowCenter": 0, "WindowWidth": 401}
GROUPS = create_sequence(
    PixelValueTransformationSequence=create_sequence(**RESCALE), FrameVOILUTSequence=create_sequence(**WINDOW)
)
OTHER_WINDOW = create_sequence(FrameVOILUTSequence=create_sequence(WindowCenter=9, WindowWidth=9))
FULL_RANGE, WINDOWED = [0, 57, 64, 67, 70, 255], [0, 0, 128, 192, 255, 255]
# Elements, the expected gray values, and those that release 0.3.0 gives.
RENDERINGS = {
    "shared groups": ({"SharedFunctionalGroupsSequence": GROUPS}, WINDOWED, FULL_RANGE),
    "per-frame groups": (
        {"SharedFunctionalGroupsSequence": OTHER_WINDOW, "PerFrameFunctionalGroupsSequence": GROUPS},
        WINDOWED,
        FULL_RANGE,
    ),
    "padding range": (
        {"PixelPaddingValue": 4000, "PixelPaddingRangeLimit": 1100},
        [0, 219, 243, 255, 0, 0],
        [0, 209, 232, 243, 255, 0],
    ),
    "MONOCHROME1 padding": (
        {"photometric": "MONOCHROME1", "PixelPaddingValue": 0},
        [0, 255, 247, 243, 239, 0],
        [255, 255, 247, 243, 239, 0],
    ),
    "windowed padding": ({"PixelPaddingValue": 4000, **RESCALE, **WINDOW}, [*WINDOWED[:5], 0], WINDOWED),
    "inverse": ({"PresentationLUTShape": "INVERSE"}, [255, 198, 191, 188, 185, 0], FULL_RANGE),
    "inverse MONOCHROME1": (
        {"photometric": "MONOCHROME1", "PresentationLUTShape": "INVERSE"},
        [255, 198, 191, 188, 185, 0],
        [255, 198, 191, 188, 185, 0],
    ),
}


@pytest.mark.parametrize(("elements", "expected", "legacy"), RENDERINGS.values(), ids=RENDERINGS)
def test_rendering_follows_header_under_both_scalings(elements, expected, legacy):
    header = create_dataset(**elements)
    assert read_gray_values(header) == expected
    assert read_image(encode_dicom(header), "min_max_v1")[..., 0].ravel().tolist() == legacy


def test_negative_padding_value_written_as_unsigned_is_padding():
    header = create_dataset(np.array([[-2000, 0, 100, 500]], "i2"))
    header.add_new("PixelPaddingValue", "US", 65536 - 2000)
    assert read_gray_values(header) == [0, 0, 51, 255]


def test_8_bit_voi_table_with_over_256_entries_does_not_wrap():
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [4096, 0, 8])
    table.add_new("LUTData", "US", [value >> 4 for value in range(4096)])
    assert read_gray_values(create_dataset(VOILUTSequence=[table])) == (STORED.ravel() >> 4).tolist()


def test_16_bit_palette_keeps_its_colors():
    header = create_dataset(np.array([[0, 1]], "u1"), "PALETTE COLOR")
    for channel, entries in {"Red": (50, 100), "Green": (60, 60), "Blue": (70, 20)}.items():
        header.add_new(f"{channel}PaletteColorLookupTableDescriptor", "US", [2, 0, 16])
        header.add_new(
            f"{channel}PaletteColorLookupTableData", "OW", (np.array(entries, "<u2") * 257).tobytes()
        )
    assert read_image(encode_dicom(header)).tolist() == [[[50, 60, 70], [100, 60, 20]]]


def test_invalid_study_uid_is_not_printed_in_a_warning(recwarn):
    content = encode_dicom(create_dataset(StudyInstanceUID="2.25.123456")).replace(b"123456", b"SECRET")
    assert decode_image(content).study_uid == "2.25.SECRET" and not recwarn


@pytest.mark.parametrize("name", ["dl", "DLFCN"])
def test_dicom_is_read_when_working_directory_shadows_a_gdcm_import(tmp_path, name):
    (tmp_path / name).mkdir()
    (tmp_path / "image.dcm").write_bytes(encode_dicom(create_dataset()))
    script = "import medswarm; print(medswarm.read_image('image.dcm').shape)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "(2, 3, 3)\n"


@pytest.mark.parametrize("syntax", [uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless])
@pytest.mark.parametrize("kind", ["uint8", "uint16", "int16", "rgb"])
def test_decodes_files_from_independent_encoder(tmp_path, syntax, kind):
    values = {
        "uint8": (NOISE // 16).astype("u1"),
        "uint16": NOISE * 16,
        "int16": NOISE.astype("i2") - 2000,
        "rgb": np.dstack([NOISE // 16, NOISE % 256, NOISE[::-1] % 256]).astype("u1"),
    }[kind]
    path = tmp_path / "image.dcm"
    path.write_bytes(encode_dicom(create_dataset(values, "RGB" if kind == "rgb" else "MONOCHROME2")))
    expected = read_image(path)

    reader, encoder, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
    reader.SetFileName(str(path))
    assert reader.Read()
    encoder.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.GetTSType(str(syntax))))
    encoder.SetInput(reader.GetImage())
    assert encoder.Change()
    writer.SetFileName(str(path))
    writer.SetFile(reader.GetFile())
    writer.SetImage(encoder.GetOutput())
    assert writer.Write()

    assert dcmread(path).file_meta.TransferSyntaxUID == syntax
    assert np.array_equal(read_dicom(path.read_bytes())[1], values)
    assert np.array_equal(read_image(path), expected)


PLACEHOLDERS = [
    "-1",
    "",
    "ANONYMOUS",
    "Anonymized^^",
    "anonymisé",
    "De-Identified",
    "N/A",
    "0000",
    "XXXX",
    "no_id",
    "?",
]


@pytest.mark.parametrize("patient_id", [*PLACEHOLDERS, "ANON_017", "anonymous2", "X10", "Nora"])
def test_scan_has_dicom_identifiers_except_placeholders(tmp_path, patient_id):
    header = create_dataset(
        SpecificCharacterSet="ISO_IR 192", PatientID=patient_id, StudyInstanceUID="2.25.77"
    )
    (tmp_path / "a.dcm").write_bytes(encode_dicom(header))
    with open_file_source(tmp_path) as files:
        (scan,) = scan_samples(files, [Sample("a", "a.dcm")], None)
    assert scan.patient_id == (None if patient_id in PLACEHOLDERS else patient_id)
    assert scan.study_uid == "2.25.77" and "2.25.77" not in repr(scan)
