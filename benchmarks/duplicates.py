"""Recall of the audit and of the training overlap check on transformed copies planted in a data set.

    python benchmarks/duplicates.py PATH [--copies 50]

PATH is a data set that `medswarm inspect` accepts. Each transform is applied to its own random images, and
the copies are searched among all images of the set.
"""

import argparse
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageEnhance

from medswarm.config.data import DataParams
from medswarm.data.audit import training_overlap
from medswarm.data.audit.duplicates import find_duplicates
from medswarm.data.audit.similarity import THUMBNAIL_SIDE, compute_fingerprint
from medswarm.data.discovery.samples import discover_samples
from medswarm.data.io.file_source import open_dataset, open_file_source
from medswarm.data.io.images import decode_image
from medswarm.data.sample import Sample


def reorient_image(image, generator):
    return image.transpose(Image.Transpose(generator.integers(7)))


def crop_edges(image, fractions):
    """Remove `fractions` of the size from the left, top, right and bottom edges."""
    left, top, right, bottom = np.rint(np.multiply(fractions, image.size * 2))
    return image.crop((left, top, image.width - right, image.height - bottom))


def crop_randomly(image, generator):
    """Remove up to 10% of the width and of the height, at a random offset."""
    removed, offset = generator.uniform(0.02, 0.1, 2), generator.random(2)
    return crop_edges(image, [*removed * offset, *removed * (1 - offset)])


def resize_image(image, generator):
    scale = generator.uniform(0.5, 1.5)
    return image.resize([max(28, round(side * scale)) for side in image.size])


def compress_image(image, generator):
    buffer = BytesIO()
    image.save(buffer, "JPEG", quality=int(generator.integers(50, 91)))
    return Image.open(buffer)


def adjust_tone(image, generator):
    brightness, contrast = generator.uniform(0.75, 1.25, 2)
    return ImageEnhance.Contrast(ImageEnhance.Brightness(image).enhance(brightness)).enhance(contrast)


def combine_transforms(image, generator):
    for transform in (crop_randomly, reorient_image, resize_image, adjust_tone, compress_image):
        image = transform(image, generator)
    return image


TRANSFORMS = {
    "Flip or rotation": reorient_image,
    "Resize": resize_image,
    "JPEG": compress_image,
    "Tone": adjust_tone,
    "Random crop": crop_randomly,
    "All five": combine_transforms,
    "10% off two edges": lambda image, _: crop_edges(image, [0.1, 0.1, 0, 0]),
    "10% off four edges": lambda image, _: crop_edges(image, [0.1] * 4),
}


def fingerprint_file(files, name):
    return compute_fingerprint(decode_image(files.read_bytes(name), min_long_side=2 * THUMBNAIL_SIDE).pixels)


def plant_copies(files, samples, copy_count, output_directory):
    """Write `copy_count` copies per transform. Return the source image of each, keyed by file name."""
    generator, sources = np.random.default_rng(0), {}
    order = np.resize(generator.permutation(len(samples)), (len(TRANSFORMS), copy_count))
    for column, transform in enumerate(TRANSFORMS.values()):
        for index in order[column]:
            name = f"copy-{len(sources)}.png"
            sources[name] = samples[index].image
            image = Image.fromarray(decode_image(files.read_bytes(sources[name]), min_long_side=256).pixels)
            transform(image, generator).save(output_directory / name, compress_level=0)
    return sources


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("path", type=Path)
    parser.add_argument("--copies", type=int, default=50, help="per transform")
    arguments = parser.parse_args()
    with TemporaryDirectory() as temporary_directory, open_dataset(arguments.path, DataParams()) as files:
        directory, samples = Path(temporary_directory), discover_samples(files, DataParams())[0]
        sources = plant_copies(files, samples, arguments.copies, directory)
        fingerprints = {sample.image: fingerprint_file(files, sample.image) for sample in samples}
        hashes = training_overlap.hash_images(files, samples).values()
        training_overlap.write_training_hashes(directory / training_overlap.TRAINING_HASHES_FILE, hashes)
        with open_file_source(directory) as copies:
            fingerprints |= {name: fingerprint_file(copies, name) for name in sources}
            overlap = training_overlap.find_training_images(
                directory, copies, [Sample(name, name) for name in sources]
            )
    grouped = {
        name for group in find_duplicates(fingerprints) for name in group if sources.get(name) in group
    }
    print(f"| {len(samples):,} images | {' | '.join(TRANSFORMS)} |\n" + "|---" * (len(TRANSFORMS) + 1) + "|")
    for check, matches in (("Audit", grouped), ("Overlap check", overlap)):
        recalls = np.reshape([name in matches for name in sources], (len(TRANSFORMS), -1)).mean(axis=1)
        print(f"| {check} |", *(f"{recall:.0%} |" for recall in recalls))


if __name__ == "__main__":
    main()
