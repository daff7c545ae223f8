"""Local features that are repeatable under flips, rotations by 90 degrees, small crops and tone changes."""

import cv2
import numpy as np
from scipy.fft import dct

from medswarm.data.audit.texture import MAP_CENTER

DESCRIPTOR_SIZE = 64
DESCRIPTOR_NORM = 127
KEYPOINT_DTYPE = np.dtype(
    [
        ("position", np.float32, 2),  # x and y from the center, in pixels of the texture map
        ("orientation", np.uint8),  # index of the matrix in ORIENTATIONS that makes the patch canonical
        ("descriptor", np.int8, DESCRIPTOR_SIZE),
    ]
)
# The 8 flips and rotations. Bit 0 of the index negates x, bit 1 negates y, and bit 2 then swaps the axes.
ORIENTATIONS = np.array(
    [np.diag([x, y])[::step] for step in (1, -1) for y in (1, -1) for x in (1, -1)], np.float32
)

_KEYPOINT_COUNT = 20
_MARGIN = 11  # pixels along each edge, which a crop may remove
_PATCH_OFFSETS = np.linspace(-12, 12, 13, dtype=np.float32)
_PATCH_GRID = np.stack(np.meshgrid(_PATCH_OFFSETS, _PATCH_OFFSETS), axis=-1).reshape(-1, 2)
_COSINES = dct(np.eye(len(_PATCH_OFFSETS), dtype=np.float32), axis=0, norm="ortho")[:8]
_WINDOW = np.exp(-((_PATCH_OFFSETS / 6) ** 2) / 2)  # tolerates the change of scale that a crop causes
_PATCH_BASIS = np.kron(_COSINES * _WINDOW, _COSINES * _WINDOW).T
_ORIENTED_GRIDS = _PATCH_GRID @ ORIENTATIONS
_MIN_RESPONSE = 0.01
_NEIGHBOR_STEPS = np.outer([-1, 0, 1], [1, 0])[..., None]  # x offsets along the x and y axes


def detect_keypoints(texture: np.ndarray) -> np.ndarray:
    """Return the strongest blobs of the float32 map `texture` as an array of KEYPOINT_DTYPE."""
    xx, yy, xy = (cv2.Sobel(texture, -1, *order, scale=0.25) for order in ((2, 0), (0, 2), (1, 1)))
    response = cv2.GaussianBlur(xx * yy - xy * xy, (0, 0), 0.8)  # the Hessian determinant ignores edges
    is_peak = (response == cv2.dilate(response, np.ones((5, 5), np.uint8))) & (response > _MIN_RESPONSE)
    y, x = np.add(np.nonzero(is_peak[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]), _MARGIN)
    strongest = np.argsort(-response[y, x], kind="stable")[:_KEYPOINT_COUNT]
    y, x = y[strongest], x[strongest]
    keypoints = np.zeros(len(x), KEYPOINT_DTYPE)
    if len(x):
        before, peak, after = response[y + _NEIGHBOR_STEPS[:, ::-1], x + _NEIGHBOR_STEPS]
        subpixel = (after - before) / (2 * (2 * peak - before - after) + 1e-9)
        keypoints["position"] = np.column_stack([x, y]) + subpixel.T - MAP_CENTER
        along_x, along_y = describe_patches(texture, get_patch_points(keypoints))[:, [1, 8]].T
        keypoints["orientation"] = (along_x < 0) + 2 * (along_y < 0) + 4 * (abs(along_x) < abs(along_y))
        keypoints["descriptor"] = np.rint(
            DESCRIPTOR_NORM * describe_patches(texture, get_patch_points(keypoints))
        )
    return keypoints


def get_patch_points(keypoints: np.ndarray) -> np.ndarray:
    """Return the sampling points of each keypoint's canonical patch, with shape (keypoints, points, 2)."""
    centers = keypoints["position"][:, None].repeat(len(_PATCH_GRID), axis=1)  # faster than broadcasting
    return centers + _ORIENTED_GRIDS[keypoints["orientation"]]


def describe_patches(texture: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Sample `texture` at `points` of shape (patches, points, 2). Return unit vectors of 8 x 8 DCT terms."""
    coordinates = np.add(points, MAP_CENTER, dtype=np.float32)
    terms = cv2.remap(texture, coordinates, None, cv2.INTER_LINEAR) @ _PATCH_BASIS
    return terms / (np.linalg.norm(terms, axis=1, keepdims=True) + 1e-6)
