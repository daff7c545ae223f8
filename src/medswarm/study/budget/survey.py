"""A quick measurement of a study's dataset: its size and its read time per image."""

import time
from contextlib import chdir, suppress
from dataclasses import dataclass
from pathlib import Path

from medswarm.config.params import Params
from medswarm.data.audit.inspection import Inspection
from medswarm.data.discovery.samples import discover_samples
from medswarm.data.io.file_source import open_dataset
from medswarm.data.io.images import read_reduced_image
from medswarm.data.io.sample_masks import read_sample_mask
from medswarm.errors import UserError
from medswarm.stages.download import download_data
from medswarm.study.params import get_data_directory
from medswarm.transforms.preprocessing import Preprocessor, choose_image_size

TIMED_IMAGE_COUNT = 24


@dataclass(frozen=True)
class Survey:
    image_size: tuple[int, int]
    has_masks: bool
    class_count: int
    image_count: int
    val_count: int
    test_count: int
    seconds_per_image: float  # to read and preprocess an image and its mask

    @property
    def train_count(self) -> int:
        return max(1, self.image_count - self.val_count - self.test_count)


def survey_dataset(params: Params, study_directory: Path) -> Survey:
    data_directory = get_data_directory(params)
    with chdir(study_directory):
        download_data(params.data.source, data_directory, params.seed, params.data.drawn)
        with open_dataset(data_directory, params.data) as files:
            samples, findings = discover_samples(files, params.data)
            Inspection(samples, findings).raise_errors()
            sizes = {}
            for sample in samples[:: max(1, len(samples) // TIMED_IMAGE_COUNT)]:
                with suppress(UserError):  # the audit reports unreadable images
                    sizes[sample.id] = sample, read_reduced_image(files.read_bytes(sample.image), 16)[1]
            if not sizes:
                raise UserError("No image could be read. See why with `medswarm inspect`.")
            image_size = choose_image_size([size for _, size in sizes.values()], params.preprocess)
            preprocessor = Preprocessor(params.preprocess, image_size)
            start_time = time.perf_counter()
            for sample, _ in sizes.values():
                _, geometry = preprocessor.preprocess_image(files.read_bytes(sample.image))
                if sample.mask:
                    with suppress(UserError):
                        mask = read_sample_mask(files, sample, params.data.foreground)
                        preprocessor.preprocess_mask(mask, geometry)
            seconds = (time.perf_counter() - start_time) / len(sizes)

    def count_split(split: str, fraction: float) -> int:
        return sum(sample.split == split for sample in samples) or round(fraction * len(samples))

    class_count = len({sample.label for sample in samples} - {None}) if "classify" in params.tasks else 0
    has_masks = "segment" in params.tasks and any(sample.mask for sample in samples)
    val_count, test_count = count_split("val", params.split.val), count_split("test", params.split.test)
    return Survey(image_size, has_masks, class_count, len(samples), val_count, test_count, seconds)
