"""A MedMNIST-style .npz file as ordinary files: one image per row, and one label table per split."""

import csv
from contextlib import ExitStack
from functools import partial
from io import BytesIO, StringIO
from pathlib import Path

import numpy as np
from numpy.lib import format as npy_format
from PIL import Image

from medswarm.data.io.archives import Opener, copy_to_temporary_file
from medswarm.data.sample import SPLITS
from medswarm.data.sources.medmnist import find_class_names
from medswarm.errors import UserError


def list_npz_files(
    path: Path, members: dict[str, Opener], stack: ExitStack, keep_class_numbers: bool
) -> dict[str, Opener]:
    """List the rows of the `<split>_images` arrays among `members`, under a directory named after `path`."""
    openers: dict[str, Opener] = {}
    names, labels, is_color = {}, {}, False
    for split in (split for split in SPLITS if f"{split}_images.npy" in members):
        images = _map_array(path, f"{split}_images", members, stack)
        if images.ndim == 4 and images.shape[3] == 1:
            images = images[..., 0]
        if images.ndim != 3 and not (images.shape[3:] == (3,) and images.dtype == np.uint8):
            raise UserError(
                f"{path}: {split}_images is {images.dtype} of shape {images.shape}. Only 2D images are read: "
                "save them as N x H x W, or as uint8 N x H x W x 3."
            )
        suffix, is_color = "png" if images.dtype == np.uint8 else "tiff", images.ndim == 4
        names[split] = [f"{split}_{row:06}.{suffix}" for row in range(len(images))]
        for row, name in enumerate(names[split]):
            openers[f"{path.stem}/{split}/{name}"] = partial(_encode_image, images, row)
        if len(images) and f"{split}_labels.npy" in members:
            split_labels = _map_array(path, f"{split}_labels", members, stack)
            if split_labels.shape[:1] != (len(images),):
                raise UserError(
                    f"{path} has {len(images)} {split}_images, but {split}_labels has shape "
                    f"{split_labels.shape}. Save one label for each image."
                )
            labels[split] = split_labels.reshape(len(images), -1).tolist()
    class_names = () if keep_class_numbers else find_class_names(path.stem, is_color, list(labels.values()))
    for split, rows in labels.items():
        table = _format_label_table(names[split], rows, class_names)
        openers[f"{path.stem}/{split}_labels.csv"] = partial(BytesIO, table)
    return openers


def _map_array(path: Path, key: str, members: dict[str, Opener], stack: ExitStack) -> np.ndarray:
    """Memory-map the array `key`, as the largest datasets exceed memory. np.load maps only named files."""
    file = copy_to_temporary_file(members[f"{key}.npy"], path, stack)
    try:
        is_version_1 = npy_format.read_magic(file) == (1, 0)
        read_header = npy_format.read_array_header_1_0 if is_version_1 else npy_format.read_array_header_2_0
        shape, is_fortran_order, dtype = read_header(file)
        if dtype.hasobject:
            raise ValueError("it contains Python objects")
        return np.memmap(file, dtype, "r", file.tell(), shape, "F" if is_fortran_order else "C")
    except ValueError as error:
        raise UserError(f"{path}: {key} is not an array of numbers ({error}). Save it as one.") from error


def _encode_image(images: np.ndarray, row: int) -> BytesIO:
    encoded = BytesIO()
    if images.dtype == np.uint8:
        Image.fromarray(np.asarray(images[row])).save(encoded, "PNG", compress_level=0)
    else:
        Image.fromarray(np.asarray(images[row], np.float32)).save(encoded, "TIFF")
    encoded.seek(0)
    return encoded


def _format_label_table(image_names: list[str], rows: list[list[int]], class_names: tuple[str, ...]) -> bytes:
    """Return a CSV table with one label column, or with one indicator column per class."""
    writer = csv.writer(table := StringIO())
    column_count = len(rows[0])
    if column_count > 1:
        writer.writerow(["image", *(class_names or (f"label_{index}" for index in range(column_count)))])
    else:
        writer.writerow(["image", "label"])
    for name, row in zip(image_names, rows, strict=True):
        writer.writerow(
            [name, class_names[int(row[0])]] if class_names and column_count == 1 else [name, *row]
        )
    return table.getvalue().encode()
