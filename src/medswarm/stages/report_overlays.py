"""Selects and draws the test images on which the report shows a segmenter's contours."""

from pathlib import Path
from zipfile import ZipFile

from PIL import Image

from medswarm.config.data import DataParams
from medswarm.data.io.file_source import open_dataset
from medswarm.data.io.images import read_mask
from medswarm.data.io.sample_masks import read_target_mask
from medswarm.data.sample import Sample
from medswarm.evaluation.results import MaskScores
from medswarm.inference.writers import assign_mask_names
from medswarm.report.image_panels import ImagePanel
from medswarm.visualization.image_grid import draw_mask_comparison

ROW_LENGTH = 4


def draw_overlays(
    data_directory: Path, data: DataParams, samples: list[Sample], scores: MaskScores, mask_archive: Path
) -> list[ImagePanel]:
    """Draw equally many of the best, median and worst `samples` by Jaccard index."""
    mask_names = assign_mask_names([sample.image for sample in samples])
    jaccards = {sample.image: scores[sample.image]["jaccard"] or 0 for sample in samples if sample.mask}
    ranked = sorted((sample for sample in samples if sample.mask), key=lambda sample: -jaccards[sample.image])
    middle = max(0, (len(ranked) - ROW_LENGTH) // 2)
    rows = {
        "Best": ranked[:ROW_LENGTH],
        "Median": ranked[middle:][:ROW_LENGTH],
        "Worst": ranked[-ROW_LENGTH:],
    }
    with open_dataset(data_directory, data) as files, ZipFile(mask_archive) as archive:

        def draw_panel(title: str, sample: Sample) -> ImagePanel:
            predicted = read_mask(archive.read(mask_names[sample.image]))
            image = draw_mask_comparison(
                files.read_bytes(sample.image), read_target_mask(files, sample, data), predicted
            )
            return ImagePanel(Image.fromarray(image), [f"{title}: Jaccard {jaccards[sample.image]:.2f}"])

        return [draw_panel(title, sample) for title, row in rows.items() for sample in row]
