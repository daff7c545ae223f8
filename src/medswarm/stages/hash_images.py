"""Stage that writes the perceptual hashes of the training and validation images."""

from pathlib import Path

from medswarm.config.data import DataParams
from medswarm.data.audit.training_overlap import hash_images, write_training_hashes
from medswarm.data.io.file_source import open_dataset
from medswarm.data.sample import read_samples


def hash_training_images(
    data_directory: Path, data: DataParams, samples: Path, cores: int, hashes: Path
) -> None:
    training_samples = [*read_samples(samples, "train"), *read_samples(samples, "val")]
    with open_dataset(data_directory, data) as files:
        write_training_hashes(hashes, hash_images(files, training_samples, cores).values())
