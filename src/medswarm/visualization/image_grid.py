"""Image grids and mask contours."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from medswarm.data.io.images import read_reduced_image
from medswarm.utils.io import write_atomically

# From Okabe and Ito's palette, which is colorblind-safe.
SKY_BLUE, YELLOW = (86, 180, 233), (240, 228, 66)
GAP_PIXELS = 3


def draw_contours(image: np.ndarray, mask: np.ndarray, color: tuple[int, int, int] = SKY_BLUE) -> np.ndarray:
    """Return a copy of `image` (uint8 H x W x 3) with the contours of `mask` (H x W)."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(image.copy(), contours, -1, color, max(1, max(mask.shape) // 150), cv2.LINE_AA)


def draw_mask_comparison(
    source: bytes, target_mask: np.ndarray, predicted_mask: np.ndarray, size: int = 320
) -> np.ndarray:
    """Render the image with long side `size`, the target contour in blue and the predicted one in yellow."""
    image, _ = read_reduced_image(source, size)
    display_size = [max(1, round(side * size / max(target_mask.shape))) for side in target_mask.shape[::-1]]
    image = cv2.resize(image, display_size, interpolation=cv2.INTER_AREA)
    for mask, color in ((target_mask, SKY_BLUE), (predicted_mask, YELLOW)):
        image = draw_contours(image, cv2.resize(mask.astype(np.uint8) * 255, display_size) > 127, color)
    return image


def create_image_grid(rows: list[list[np.ndarray]]) -> Image.Image:
    """Arrange `rows` of uint8 RGB images in a grid whose cells fit the largest image."""
    height, width = (max(image.shape[axis] for row in rows for image in row) + GAP_PIXELS for axis in (0, 1))
    grid = Image.new(
        "RGB", (width * max(map(len, rows)) - GAP_PIXELS, height * len(rows) - GAP_PIXELS), "white"
    )
    for row_index, row in enumerate(rows):
        for column_index, image in enumerate(row):
            grid.paste(Image.fromarray(image), (column_index * width, row_index * height))
    return grid


def split_grid_rows(grid: Image.Image, row_count: int) -> list[Image.Image]:
    height = (grid.height + GAP_PIXELS) // row_count
    return [
        grid.crop((0, row * height, grid.width, (row + 1) * height - GAP_PIXELS)) for row in range(row_count)
    ]


def save_image_grid(path: Path, rows: list[list[np.ndarray]]) -> None:
    with write_atomically(path) as temporary_path:
        create_image_grid(rows).save(temporary_path)
