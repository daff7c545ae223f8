"""Rendering a prediction on its image."""

from functools import cache
from io import BytesIO
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from medswarm.data.io.images import read_reduced_image
from medswarm.inference.predictor import Prediction
from medswarm.visualization.image_grid import YELLOW, draw_contours

MIN_LONG_SIDE, MAX_LONG_SIDE = 384, 1024  # pixels; the minimum fits the label


def draw_overlay(source: bytes, prediction: Prediction) -> bytes:
    """Return a PNG of the encoded image `source` with the mask contour, the label and its probability."""
    image, size = read_reduced_image(source, MAX_LONG_SIDE)
    long_side = min(max(*size, MIN_LONG_SIDE), MAX_LONG_SIDE)
    display_size = [max(1, round(side * long_side / max(size))) for side in size]
    image = cv2.resize(image, display_size, interpolation=cv2.INTER_AREA)
    if prediction.mask is not None:
        image = draw_contours(
            image, cv2.resize(prediction.mask.view(np.uint8) * 255, display_size) > 127, YELLOW
        )
    overlay = Image.fromarray(image)
    if prediction.label is not None and prediction.probabilities:
        text = f"{prediction.label}  p = {prediction.probabilities[prediction.label]:.2g}"
        font = ImageFont.truetype(_get_font_path(), long_side // 28)
        ImageDraw.Draw(overlay).text((8, 6), text, "white", font, stroke_width=2, stroke_fill="black")
    overlay.save(encoded := BytesIO(), "PNG", compress_level=1)
    return encoded.getvalue()


@cache
def _get_font_path() -> Path:
    """Return the path of a Unicode font. Pillow's default font has only ASCII."""
    import matplotlib

    return Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
