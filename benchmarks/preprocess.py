"""Time preprocessing against a loop that decodes at full size, resizes and applies the same steps."""

import argparse
import os
import platform
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import cv2
import numpy as np
import PIL
import yaml

from medswarm.config.transforms import PreprocessParams
from medswarm.data.io.images import read_reduced_image
from medswarm.transforms import filters
from medswarm.transforms.preprocessing import Preprocessor, choose_image_size

JPEG_SUFFIXES = (".jpg", ".jpeg")


def read_jpeg_files(path: Path, count: int) -> list[bytes]:
    """Read `count` JPEG files into memory, repeating them if there are fewer."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names = [name for name in sorted(archive.namelist()) if name.lower().endswith(JPEG_SUFFIXES)]
            contents = [archive.read(name) for name in names[:count]]
    else:
        files = [file for file in sorted(path.rglob("*")) if file.suffix.lower() in JPEG_SUFFIXES]
        contents = [file.read_bytes() for file in files[:count]]
    return list(islice(cycle(contents), count))


def run_baseline(contents: list[bytes], params: PreprocessParams) -> None:
    for content in contents:
        image = np.asarray(cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB))
        if params.crop:
            left, top, width, height = filters.fundus_crop(image, params.crop.threshold)
            image = image[top : top + height, left : left + width]
        scale = params.size / max(image.shape)
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        for step in params.steps:
            if step is not params.crop:
                image = filters.FILTERS[step.name](image, **dict(step))


def run_preprocessor(contents: list[bytes], preprocessor: Preprocessor, thread_count: int) -> None:
    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(preprocessor.preprocess_image, contents))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a directory or zip of JPEG images")
    parser.add_argument("--size", type=int, default=192)
    parser.add_argument("--steps", type=yaml.safe_load, default="[hair_removal, adaptive_noise, clahe]")
    parser.add_argument("--images", type=int, default=48)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    options = parser.parse_args()
    contents = read_jpeg_files(options.data, options.images)
    if not contents:
        parser.error(f"{options.data} contains no JPEG files")
    params = PreprocessParams(size=options.size, steps=options.steps)
    sizes = [read_reduced_image(content, params.size)[1] for content in contents]
    preprocessor = Preprocessor(params, choose_image_size(sizes, params))

    variants = {"baseline": partial(run_baseline, contents, params)}
    for thread_count in sorted({1, options.threads}):
        variants[f"{thread_count} thread(s)"] = partial(
            run_preprocessor, contents, preprocessor, thread_count
        )
    seconds: dict[str, list[float]] = {name: [] for name in variants}
    for _ in range(options.rounds + 1):  # interleaved, so that background load affects all variants
        for name, run_variant in variants.items():
            start = time.perf_counter()
            run_variant()
            seconds[name].append(time.perf_counter() - start)

    megapixels = median(width * height for width, height in sizes) / 1e6
    print(
        f"{len(contents)} images of {megapixels:.2f} MP into {preprocessor.image_size}, steps {options.steps}"
    )
    print(f"{platform.machine()}, {os.cpu_count()} cores, OpenCV {cv2.__version__}, Pillow {PIL.__version__}")
    for name, times in seconds.items():
        ratios = np.divide(seconds["baseline"], times)[1:]  # the first round warms up
        print(
            f"{name:>12}: {1000 * median(times[1:]) / len(contents):6.1f} ms per image, "
            f"{median(ratios):.1f}x (from {min(ratios):.1f} to {max(ratios):.1f} in {len(ratios)} rounds)"
        )


if __name__ == "__main__":
    main()
