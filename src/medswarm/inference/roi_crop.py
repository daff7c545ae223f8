"""The region of interest around a predicted mask."""

import cv2
import numpy as np

MARGIN = 1.2  # crop side / bounding box side
MIN_CROP_FRACTION = 0.25  # of the image side


def crop_around_mask(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Crop `image` [H, W, 3] around `mask` [H, W] and resize it to [H, W, 3]. An empty mask crops nothing."""
    if not mask.any():
        return image
    size = np.array(mask.shape[::-1])
    corner, box = np.reshape(cv2.boundingRect(mask.astype(np.uint8)), (2, 2))
    fraction = np.clip(MARGIN * (box / size).max(), MIN_CROP_FRACTION, 1)
    start = np.clip(corner + box / 2 - fraction * size / 2, 0, (1 - fraction) * size)
    (left, top), (right, bottom) = np.round([start, start + fraction * size]).astype(int)
    return cv2.resize(image[top:bottom, left:right], size.tolist(), interpolation=cv2.INTER_CUBIC)
