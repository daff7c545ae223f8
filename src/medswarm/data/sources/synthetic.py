"""Synthetic demo data: rendered images that resemble dermoscopy and show no real disease."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

WIDTH, HEIGHT = 128, 96
Y, X = np.indices((HEIGHT, WIDTH), dtype=np.float32)


class LesionTraits(NamedTuple):
    """The strength of each lesion feature, from 0 to 1."""

    dots: float = 0
    ring: float = 0
    red: float = 0
    blue: float = 0
    irregularity: float = 0


# Each class's fraction of the images and its mean traits.
CLASSES = {
    "drawn_plain": (0.38, LesionTraits()),
    "drawn_dotted": (0.22, LesionTraits(dots=0.8)),
    "drawn_blue": (0.17, LesionTraits(blue=0.7, irregularity=0.8)),
    "drawn_ringed": (0.13, LesionTraits(ring=0.8)),
    "drawn_red": (0.10, LesionTraits(red=0.7)),
}
# The classes overlap at this standard deviation, so no model reaches an accuracy of 1.
TRAIT_STD = 0.2
PALE_SKIN, DARK_SKIN = np.array([240, 205, 190]), np.array([160, 115, 88])
# The RGB transmittance of each pigment.
BROWN, RED, BLUE = np.array([[0.62, 0.47, 0.38], [0.92, 0.36, 0.45], [0.36, 0.46, 0.68]], np.float32)


def generate_dataset(output_directory: Path, count: int, seed: int) -> None:
    """Write `count` samples as images/, masks/ and labels.csv. Equal seeds give equal bytes."""
    rng = np.random.default_rng(seed)
    for name in ("images", "masks"):
        (output_directory / name).mkdir(parents=True, exist_ok=True)
    rows = ["image,label,patient"]
    for patient, (label, lesion_count) in enumerate(_sample_patients(count, rng), 1):
        skin = PALE_SKIN + rng.beta(1.2, 2) * (DARK_SKIN - PALE_SKIN) + rng.normal(0, 4, 3)
        for _ in range(lesion_count):
            name = f"drawn_{len(rows):05}"
            traits = LesionTraits(*rng.normal(CLASSES[label][1], TRAIT_STD).clip(0, 1).tolist())
            pigment, mask = _render_lesion(traits, rng)
            image = _add_artifacts(skin.astype(np.float32) * pigment, rng)
            Image.fromarray(image).save(output_directory / "images" / f"{name}.jpg", quality=90)
            Image.fromarray(mask.astype(np.uint8) * 255).save(output_directory / "masks" / f"{name}_mask.png")
            rows.append(f"{name}.jpg,{label},patient_{patient:05}")
    (output_directory / "labels.csv").write_text("\n".join(rows) + "\n", encoding="utf-8", newline="\n")


def _sample_patients(count: int, rng: Generator) -> list[tuple[str, int]]:
    """Return each patient's class and image count. Class quotas give a small dataset every class."""
    ends = np.rint(np.cumsum([fraction for fraction, _ in CLASSES.values()]) * count).astype(int)
    patients = []
    for label, remaining in zip(CLASSES, np.diff(ends, prepend=0).tolist(), strict=True):
        while remaining:
            # A class with few images keeps enough patients for three splits.
            lesion_count = int(rng.choice([1, 2, 3], p=[0.7, 0.2, 0.1])) if remaining > 4 else 1
            patients.append((label, lesion_count))
            remaining -= lesion_count
    return [patients[index] for index in rng.permutation(len(patients))]


def _sample_smooth_noise(cell_count: int, rng: Generator) -> np.ndarray:
    """Return H x W noise of about unit variance, interpolated from `cell_count` rows of samples."""
    coarse = rng.standard_normal((cell_count, cell_count * WIDTH // HEIGHT), dtype=np.float32)
    return cv2.resize(coarse, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)


def _sample_distance_map(irregularity: float, rng: Generator) -> np.ndarray:
    """Return each pixel's distance from the center of a random lesion, whose border is at 1."""
    center = complex(rng.uniform(0.3, 0.7) * WIDTH, rng.uniform(0.35, 0.65) * HEIGHT)
    offset = (X + 1j * Y - center) * np.exp(1j * rng.uniform(0, np.pi)).item()
    angle = np.angle(offset)
    border = np.ones_like(angle)
    for lobes in range(2, 9):
        border += rng.normal(0, (0.1 + 0.25 * irregularity * (lobes > 3)) / lobes) * np.cos(
            lobes * angle + rng.uniform(0, 2 * np.pi)
        )
    radius, stretch = rng.uniform(16, 32), rng.uniform(1, 1.3)
    return np.hypot(offset.real / stretch, offset.imag * stretch) / (radius * border.clip(0.4))


def _render_lesion(traits: LesionTraits, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the lesion's transmittance (H x W x 3) and its mask (H x W)."""
    distance = _sample_distance_map(traits.irregularity, rng)
    # The pigment fades out near the mask's border, not exactly on it.
    fade = ((1 - distance + 0.05 * _sample_smooth_noise(9, rng)) / rng.uniform(0.1, 0.45) + 0.5).clip(0, 1)
    density = rng.uniform(0.7, 1.4) * (1 + 0.12 * _sample_smooth_noise(12, rng))
    density *= 1 + traits.ring * (0.5 - 1.6 * np.exp(-((distance / 0.55) ** 4)))
    density += 1.6 * traits.dots * (2 * _sample_smooth_noise(24, rng) - 0.8).clip(0, 1)
    pigment = BROWN + traits.red * (RED - BROWN) + traits.blue * (BLUE - BROWN)
    freckles = 0.5 * (_sample_smooth_noise(18, rng) - 2).clip(0, 1)
    return np.exp((fade * density + freckles)[..., None] * np.log(pigment)), distance < 1


def _add_artifacts(skin: np.ndarray, rng: Generator) -> np.ndarray:
    """Add uneven illumination, hair, a vignette and sensor noise to `skin` (H x W x 3); return uint8."""
    illumination = (
        1
        + 0.05 * _sample_smooth_noise(3, rng)
        + 0.025 * _sample_smooth_noise(8, rng)
        + 0.015 * _sample_smooth_noise(30, rng)
    )
    if rng.random() < 0.4:
        illumination *= 1 - rng.uniform(0.4, 0.8) * _render_hair(rng)
    if rng.random() < 0.3:
        center_distance = np.hypot(X - WIDTH / 2, Y - HEIGHT / 2)
        illumination *= 1 - rng.uniform(0.4, 0.9) * ((center_distance - rng.uniform(58, 70)) / 14).clip(0, 1)
    noise = rng.uniform(1, 6) * rng.standard_normal(skin.shape, dtype=np.float32)
    return (skin * illumination[..., None] + noise).clip(0, 255).astype(np.uint8)


def _render_hair(rng: Generator) -> np.ndarray:
    """Return the H x W coverage, from 0 to 1, of up to seven curved hairs."""
    parameter = np.linspace(0, 1, 24)[:, None]
    curve = np.hstack([(1 - parameter) ** 2, 2 * parameter * (1 - parameter), parameter**2])
    hairs = curve @ (rng.uniform(-0.2, 1.2, (rng.integers(1, 8), 3, 2)) * (WIDTH, HEIGHT))
    canvas = np.zeros((HEIGHT, WIDTH), np.uint8)
    cv2.polylines(canvas, list((hairs * 16).astype(np.int32)), False, 255, lineType=cv2.LINE_AA, shift=4)
    return canvas / np.float32(255)
