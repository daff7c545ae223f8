"""Schemas of the `preprocess` and `augment` sections, and the registry of preprocessing steps."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field, PlainSerializer, PlainValidator, field_validator

from medswarm.config.base import ANY_CASE, BaseConfig, Name, normalize_name
from medswarm.errors import suggest_choice

COLOR_SPACES = ("grey", "green", "hsv", "lab", "ycrcb")


def _require_odd(window: int) -> int:
    if window % 2 == 0:
        raise ValueError(f"the window size must be odd. Use {window - 1} or {window + 1}.")
    return window


Window = Annotated[int, Field(ge=3, le=31, description="Side in pixels; odd."), AfterValidator(_require_odd)]


class Step(BaseConfig):
    """Keyword arguments of the filter `name` in `transforms.filters`. The docstring is its summary."""

    name: ClassVar[str]


class FundusCrop(Step):
    """Crop a fundus image to its illuminated field of view."""

    name = "fundus_crop"
    threshold: float = Field(0.1, gt=0, lt=1, description="Cutoff, as a fraction of the highest brightness.")


class HairRemoval(Step):
    """DullRazor: detect long, thin, dark structures and inpaint them."""

    name = "hair_removal"
    width: float = Field(0.025, gt=0, le=0.1, description="Maximum width, as a fraction of the long side.")
    length: float = Field(0.08, gt=0, le=0.5, description="Minimum length, as a fraction of the long side.")
    threshold: int = Field(8, ge=1, le=254, description="Minimum contrast of a hair, in gray levels.")


class AdaptiveMedian(Step):
    """Replace impulse noise with the local median, and leave other pixels unchanged."""

    name = "adaptive_median"
    window: Window = Field(7, description="Maximum window size, in pixels; odd.")


class AdaptiveNoise(Step):
    """Adaptive local noise (Wiener) filter: smooth flat regions and preserve edges."""

    name = "adaptive_noise"
    window: Window = 3
    noise: float | None = Field(None, gt=0, le=255, description="Noise sigma in gray levels; else estimated.")


class Gaussian(Step):
    """Gaussian blur."""

    name = "gaussian"
    sigma: float = Field(0.8, gt=0, le=20, description="Standard deviation of the kernel, in pixels.")


class Mean(Step):
    """Mean filter with a square window."""

    name = "mean"
    window: Window = 3


class Median(Step):
    """Median filter with a square window."""

    name = "median"
    window: Window = 3


class Clahe(Step):
    """Contrast-limited adaptive histogram equalization of the lightness channel."""

    name = "clahe"
    clip: float = Field(2.0, gt=0, le=40, description="Contrast limit, on OpenCV's scale.")
    tiles: int = Field(8, ge=1, le=32, description="Number of tiles along each side.")


class ColorConstancy(Step):
    """Shades of Gray: estimate the illuminant color and divide by it."""

    name = "colour_constancy"
    power: float = Field(6.0, ge=1, le=20, description="Order of the Minkowski norm; 1 is gray world.")


class ColorSpace(Step):
    """Convert from RGB to another color space. `grey` and `green` repeat one channel three times."""

    name = "colour_space"
    space: Name = Field("lab", description=f"Target color space: {', '.join(COLOR_SPACES)}.")

    @field_validator("space")
    @classmethod
    def _validate_space(cls, space: str) -> str:
        if space not in COLOR_SPACES:
            raise ValueError(f"unknown color space {space!r}. {suggest_choice(space, COLOR_SPACES)}")
        return space


STEPS: dict[str, type[Step]] = {step.name: step for step in Step.__subclasses__()}


def _parse_step(item: Any) -> Step:
    if isinstance(item, Step):
        return item
    match list(item.items()) if isinstance(item, dict) else [(item, None)]:
        case [(str(name), dict() | None as provided)]:
            name, kwargs = normalize_name(name), provided or {}
        case _:
            raise ValueError("write a step as `clahe`, or with parameters as `clahe: {clip: 2}`.")
    if name not in STEPS:
        raise ValueError(f"unknown step {name!r}. {suggest_choice(name, STEPS)}")
    for key in kwargs:
        if key not in (valid_keys := STEPS[name].model_fields):
            raise ValueError(f"{name} has no parameter {key!r}. {suggest_choice(key, valid_keys)}")
    return STEPS[name].model_validate(kwargs)


def _serialize_step(step: Step) -> dict[str, Any]:
    # Defaults are included, so that a saved model does not change when a default does.
    return {step.name: step.model_dump()}


class PreprocessParams(BaseConfig):
    size: int = Field(192, ge=16, le=4096, description="Long side of the preprocessed images, in pixels.")
    resize: Annotated[Literal["pad", "stretch"], ANY_CASE] = Field(
        "pad", description="Pad to preserve the aspect ratio, or stretch to the image size."
    )
    steps: list[Annotated[Step, PlainValidator(_parse_step), PlainSerializer(_serialize_step)]] = Field(
        [], description="Filters to apply in order, from `medswarm list steps`."
    )

    @field_validator("steps", mode="before")
    @classmethod
    def _replace_null_steps(cls, steps: Any) -> Any:
        return [] if steps is None else steps

    @field_validator("steps")
    @classmethod
    def _validate_order(cls, steps: list[Step]) -> list[Step]:
        if any(isinstance(step, FundusCrop) for step in steps[1:]):
            raise ValueError("fundus_crop applies to the image before resizing. Put it first, once.")
        for index, step in enumerate(steps):
            if isinstance(step, ColorSpace) and step.space not in ("grey", "green"):
                for later in steps[index + 1 :]:
                    if isinstance(later, HairRemoval | Clahe | ColorConstancy | ColorSpace):
                        raise ValueError(f"{later.name} needs RGB, not {step.space}. Move it earlier.")
        return steps

    @property
    def crop(self) -> FundusCrop | None:
        return next((step for step in self.steps if isinstance(step, FundusCrop)), None)


class AugmentParams(BaseConfig):
    brightness: float = Field(0.1, ge=0, lt=1, description="Brightness jitter: a factor within 1 ± this.")
    contrast: float = Field(0.1, ge=0, lt=1, description="Contrast jitter: a factor within 1 ± this.")
    colour: float = Field(0.1, ge=0, lt=1, description="Saturation (1 ± this) and hue (± radians) jitter.")
    tint: float = Field(0.0, ge=0, lt=1, description="Gain per color channel: a factor within 1 ± this.")
    flip_horizontal: bool = Field(True, description="Flip left to right with probability 0.5.")
    flip_vertical: bool = Field(False, description="Flip top to bottom with probability 0.5.")
    rotation: float = Field(10.0, ge=0, le=180, description="Maximum rotation, in degrees.")
    scale: tuple[float, float] = Field((0.9, 1.1), description="Range of the zoom factor; its ends are rare.")
    shear: float = Field(0.0, ge=0, le=45, description="Maximum shear, in degrees.")
    shift: float = Field(0.05, ge=0, le=0.5, description="Maximum translation, as a fraction of each side.")
    moved: float = Field(1.0, ge=0, le=1, description="Probability of rotation, scale, shear and shift.")
    erasing: float = Field(0.0, ge=0, le=1, description="Probability of erasing a random rectangle.")
    vignette: float = Field(0.0, ge=0, le=1, description="Probability of darkening the corners.")
    balance: float = Field(0.5, ge=0, le=1, description="Class sampling: 0 is proportional, 1 is uniform.")

    @field_validator("scale")
    @classmethod
    def _validate_scale(cls, scale: tuple[float, float]) -> tuple[float, float]:
        if not 0.25 <= scale[0] <= scale[1] <= 4:
            raise ValueError("specify [low, high], both from 0.25 to 4; [1, 1] disables scaling.")
        return scale
