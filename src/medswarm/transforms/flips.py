"""Flip test-time augmentation."""

from typing import Literal

Flips = Literal["none", "horizontal", "all"]
# The axes of [B, C, H, W] that each variant reverses. Each list is a prefix of the next one.
FLIP_AXES: dict[Flips, list[tuple[int, ...]]] = {
    "none": [()],
    "horizontal": [(), (3,)],
    "all": [(), (3,), (2,), (2, 3)],
}
