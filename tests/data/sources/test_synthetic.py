import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_score

from medswarm.data.sources.synthetic import CLASSES, generate_dataset


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("synthetic")
    generate_dataset(directory, 150, seed=0)
    table = pd.read_csv(directory / "labels.csv")
    images = [Image.open(directory / "images" / name) for name in table.image]
    masks = [Image.open(directory / "masks" / name.replace(".jpg", "_mask.png")) for name in table.image]
    return table, np.stack(images).astype(float), np.stack(masks) > 0


def test_classes_are_imbalanced_and_patients_repeat(dataset):
    table, images, _ = dataset
    assert list(table) == ["image", "label", "patient"]
    assert images.shape == (150, 96, 128, 3)
    counts = table.label.value_counts()
    assert len(counts) == 5 and counts.max() > 3 * counts.min()
    assert table.patient.value_counts().max() > 1


def test_masks_cover_lesions(dataset):
    _, images, masks = dataset
    assert all(0.02 < mask.mean() < 0.6 for mask in masks)
    assert all(image[mask].mean() < image[~mask].mean() for image, mask in zip(images, masks, strict=True))


def test_images_have_no_near_duplicates(dataset):
    thumbnails = dataset[1].reshape(150, 24, 4, 32, 4, 3).mean((2, 4, 5)).reshape(150, -1)
    assert np.triu(np.corrcoef(thumbnails), 1).max() < 0.97


def test_classes_are_partially_separable(dataset):
    table, images, masks = dataset
    features = [
        [*np.log(image[mask].mean(0) / np.median(image[~mask], 0)), *image[mask].std(0) / image[mask].mean(0)]
        for image, mask in zip(images, masks, strict=True)
    ]
    scores = cross_val_score(LinearDiscriminantAnalysis(), features, table.label, scoring="balanced_accuracy")
    assert 0.45 < scores.mean() < 0.95


def test_output_depends_only_on_seed_and_smallest_dataset_has_all_classes(tmp_path):
    def generate_contents(name, seed):
        generate_dataset(tmp_path / name, 12, seed)
        return [path.read_bytes() for path in sorted((tmp_path / name).rglob("*.*"))]

    assert generate_contents("first", 1) == generate_contents("again", 1) != generate_contents("other", 2)
    assert set(pd.read_csv(tmp_path / "first" / "labels.csv").label) == set(CLASSES)
