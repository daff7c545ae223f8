"""Decoding and display rendering of single-frame DICOM images."""

import re
from functools import partial
from io import BytesIO
from typing import Any

import imagecodecs
import numpy as np

from medswarm.data.io.intensity import LEGACY_SCALING, IntensityScaling
from medswarm.data.io.pixels import check_pixel_count, convert_palette_colors, convert_to_rgb, scale_to_uint8
from medswarm.errors import UserError
from medswarm.utils.imports import hide_modules
from medswarm.utils.text import is_placeholder_id

# pydicom imports gdcm if it is installed, which mistakes a `dl` or `DLFCN` directory for Python 2's modules.
with hide_modules("dl", "DLFCN"):
    from pydicom import Dataset, dcmread, uid
    from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi, get_decoder
    from pydicom.pixels.decoders.base import Decoder, DecodeRunner

_JPEG_SEGMENT = re.compile(rb"\xff+([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)  # a marker and its length
_JPEG_SCAN_END = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]|\Z")  # any marker other than a restart


def read_dicom(content: bytes) -> tuple[Dataset, np.ndarray]:
    """Return the header and the stored values: H x W, or H x W x 3 in RGB."""
    header = dcmread(BytesIO(content), force=True)
    if not any(key in header for key in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise UserError("this DICOM file contains no image. Remove it, or copy it again if it is truncated.")
    if (frame_count := int(header.get("NumberOfFrames") or 1)) > 1:
        raise UserError(f"this DICOM file has {frame_count} frames. Export each as a 2D image.")
    check_pixel_count(header.Columns, header.Rows)
    if "TransferSyntaxUID" not in header.file_meta:  # old files have no file meta information
        is_implicit = header.original_encoding[0]
        header.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        )
    syntax = header.file_meta.TransferSyntaxUID
    try:
        if is_available(syntax):
            # pydicom would prefer gdcm, which aborts the process on damaged data.
            decoder = Decoder(syntax)
            decoder.add_plugin("imagecodecs", (__name__, "decode_frame"))
            values, _ = decoder.as_array(header, index=0)
        else:
            values, _ = get_decoder(syntax).as_array(header, index=0, decoding_plugin="pydicom")
    except RuntimeError as error:  # pydicom raises it for a missing decoder and for one that failed
        raise UserError(
            f"its DICOM pixel data ({syntax.name}) is damaged or unsupported. Copy the file again, or "
            "export it without compression."
        ) from error
    if header.PhotometricInterpretation == "PALETTE COLOR":
        values = apply_color_lut(values, header)
    return header, values


def is_available(syntax: str) -> bool:
    """Return whether `decode_frame` supports the transfer `syntax`. pydicom's plugin API fixes this name."""
    return syntax in (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)


def decode_frame(codestream: bytes, runner: DecodeRunner) -> bytes:
    """Decode one JPEG, JPEG-LS or JPEG 2000 `codestream`, as a pydicom decoding plugin."""
    if runner.transfer_syntax in uid.JPEG2000TransferSyntaxes:
        info = imagecodecs.jpeg2k_info(codestream)
        decode = partial(imagecodecs.jpeg2k_decode, keepcolorspace=True)
        if info["mct"]:  # the decoder inverts this color transform
            runner.set_option("photometric_interpretation", "RGB")
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        info, decode = imagecodecs.jpegls_info(codestream), partial(imagecodecs.jpegls_decode)
    else:
        info = imagecodecs.jpeg_info(codestream)
        decode = partial(_decode_jpeg, info=info)
    if info["shape"][:2] != (runner.rows, runner.columns):
        raise ValueError(f"the codestream has the shape {info['shape']}")
    runner.set_option("planar_configuration", 0)
    return decode(codestream).astype(runner.pixel_dtype).tobytes()


def _decode_jpeg(codestream: bytes, info: dict[str, Any]) -> np.ndarray:
    """Decode without color conversion. Raise on damage that libjpeg would skip or fill with gray."""
    offset = 2
    while segment := _JPEG_SEGMENT.match(codestream, offset):
        offset = segment.start(2) + int.from_bytes(segment[2])
        if segment[1] == b"\xda" and (scan_end := _JPEG_SCAN_END.search(codestream, offset)):
            offset = scan_end.start()
    if not codestream.startswith(b"\xff\xd9", offset):
        raise ValueError("the segments do not lead to an end-of-image marker")
    decode = partial(imagecodecs.jpeg_decode, outcolorspace=info["colorspace"])
    frame = decode(codestream)
    # A complete scan ignores appended data; in a truncated one it replaces the mid-gray fill.
    is_mid_gray = (frame[-1, -1] == 2 ** (info["bitspersample"] - 1)).any()
    if is_mid_gray and (frame != decode(codestream[:offset] + b"\xaa" * 64 + b"\xff\xd9")).any():
        raise ValueError("the last scan is truncated")
    return frame


def get_patient_id(header: Dataset) -> str | None:
    """Return the PatientID, or None if it is absent or a placeholder."""
    patient_id = str(header.get("PatientID") or "").strip()
    return None if is_placeholder_id(patient_id) else patient_id


def get_study_uid(header: Dataset) -> str | None:
    """Return the StudyInstanceUID, if any. It is read raw, as pydicom prints an invalid UID in a warning."""
    element = header.get_item("StudyInstanceUID")
    return (element and element.value and element.value.strip(b"\0 ").decode("latin-1")) or None


def render_image(header: Dataset, stored: np.ndarray, scaling: IntensityScaling) -> np.ndarray:
    """Apply the modality, VOI and presentation transforms of `header` to `stored`; return uint8 H x W x 3."""
    is_legacy = scaling == LEGACY_SCALING
    if stored.ndim == 3:
        is_palette = header.PhotometricInterpretation == "PALETTE COLOR" and not is_legacy
        return convert_to_rgb(convert_palette_colors(stored) if is_palette else stored, scaling)
    if is_legacy:
        is_padding = stored == header.get("PixelPaddingValue")
    else:
        _merge_functional_groups(header)
        is_padding = _find_padding(header, stored)
    is_rescaled = header.get("ModalityLUTSequence") or header.get("RescaleSlope")
    values = apply_modality_lut(stored, header) if is_rescaled else stored
    center, width = _get_first_value(header, "WindowCenter"), _get_first_value(header, "WindowWidth")
    if header.get("VOILUTSequence"):
        descriptor = header.VOILUTSequence[0].LUTDescriptor
        white = 2 ** descriptor[2] - 1
        if not is_legacy:
            descriptor[2] = 16  # pydicom indexes the table in the type of its entries, and 8 bits overflow
        gray = scale_to_uint8(apply_voi(np.rint(values).astype(np.int32), header), 0, white)
    elif center is not None and width is not None and width > 0:
        gray = _apply_window(values, center, width, header.get("VOILUTFunction"))
    else:
        gray = values if is_padding.all() else np.where(is_padding, np.nanmin(values[~is_padding]), values)
    pixels = convert_to_rgb(gray, scaling, is_padding)
    # INVERSE restates MONOCHROME1 where both are present: it is not a second inversion.
    is_inverse = header.get("PresentationLUTShape") == "INVERSE" and not is_legacy
    if header.PhotometricInterpretation == "MONOCHROME1" or is_inverse:
        pixels = 255 - pixels
    if not is_legacy:
        pixels[is_padding] = 0
    return pixels


def _merge_functional_groups(header: Dataset) -> None:
    """Copy the rescale and window of an enhanced image to the top level, where pydicom reads them."""
    for groups_keyword in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for groups in (header.get(groups_keyword) or [])[:1]:
            for keyword in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                for item in (groups.get(keyword) or [])[:1]:
                    header.update(item)


def _find_padding(header: Dataset, stored: np.ndarray) -> np.ndarray:
    """Mark the values of `stored` from the padding value to the padding range limit."""
    prefix = {"float32": "Float", "float64": "DoubleFloat"}.get(stored.dtype.name, "")
    value, limit = (header.get(f"{prefix}PixelPadding{suffix}") for suffix in ("Value", "RangeLimit"))
    if value is None:
        return np.zeros(stored.shape, bool)
    bounds = np.array([value, value if limit is None else limit])
    if stored.dtype.name == "int16":  # some scanners write a negative value as unsigned
        bounds = bounds.astype(np.int16)
    return (bounds.min() <= stored) & (stored <= bounds.max())


def _get_first_value(header: Dataset, key: str) -> float | None:
    value = header.get(key)
    return None if value in (None, "") else float(np.ravel(value)[0])


def _apply_window(values: np.ndarray, center: float, width: float, function: str | None) -> np.ndarray:
    """Window `values` to uint8. pydicom's `apply_windowing` does not return its output range."""
    if function == "SIGMOID":
        return scale_to_uint8(np.tanh(2 * (values - center) / width), -1, 1)
    if function != "LINEAR_EXACT" and width > 1:
        center, width = center - 0.5, width - 1
    return scale_to_uint8(values, center - width / 2, center + width / 2)
