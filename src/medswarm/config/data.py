"""Schemas of the `data` and `split` sections."""

import re
from typing import Literal

from pydantic import Field, field_validator

from medswarm.config.base import BaseConfig, Name

OneOrMore = str | list[str] | None
AnnotationSource = Literal["table", "folders", "none"] | None


class DataParams(BaseConfig):
    """The layout is detected from the files. Each key after `drawn` overrides one part of the detection."""

    source: Name = Field("local", description="Dataset from `medswarm list sources`; `local` reads `path`.")
    path: str = Field("data", description="Directory or archive of the dataset, relative to the study.")
    drawn: int = Field(480, ge=12, description="Number of synthetic images that the demo source generates.")
    images: OneOrMore = Field(None, description="Read images from these directories only.")
    labels: OneOrMore = Field(None, description="Label tables, inside or outside the dataset.")
    masks: OneOrMore = Field(None, description="Mask directories, inside or outside the dataset.")
    mask_suffix: str | None = Field(None, description="Suffix of mask file names, such as `_tumor`.")
    foreground: list[int | str] | None = Field(None, description="Mask values or colors of the foreground.")
    ignore: OneOrMore = Field(None, description="Directories, files or glob patterns to exclude.")
    id_column: str | None = Field(None, description="Header or number of the column of image names.")
    label_column: OneOrMore = Field(None, description="Label column, or a list of one-hot columns.")
    group_column: str | None = Field(None, description="Header or number of the only column to group by.")
    split_column: str | None = Field(None, description="Header or number of the train/val/test column.")
    labels_from: AnnotationSource = Field(None, description="Source of the labels; `none` ignores them.")
    split_from: AnnotationSource = Field(None, description="Source of the split; `none` generates one.")
    class_level: int | None = Field(None, ge=1, description="Depth of the class directory; 1 is outermost.")
    label_pattern: str | None = Field(None, description="Regex that extracts the label from an image path.")
    group_pattern: str | None = Field(None, description="Regex that extracts the group from an image path.")
    rename_labels: dict[str, str] | None = Field(None, description="New name per label; equal names merge.")
    leave_out: OneOrMore = Field(None, description="Labels whose images are excluded.")
    mask_orientation: Literal["upright", "stored"] | None = Field(
        None, description="Whether masks were drawn after EXIF orientation, or over the stored pixels."
    )

    @field_validator("label_pattern", "group_pattern")
    @classmethod
    def _validate_regex(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"this is not a regular expression: {error}") from error
        return pattern


def to_list(value: OneOrMore) -> list[str]:
    """Return `value` as a list: a string becomes one item, and None an empty list."""
    return [value] if isinstance(value, str) else value or []


class SplitParams(BaseConfig):
    val: float = Field(0.15, gt=0, lt=0.5, description="Validation fraction, unless the data has that split.")
    test: float = Field(0.2, gt=0, lt=0.5, description="Test fraction, unless the data has that split.")
    folds: int | None = Field(None, ge=2, le=20, description="Number of cross-validation folds, if any.")
    max_unreadable: float = Field(0.05, ge=0, le=1, description="Maximum fraction of unreadable samples.")
    keep_leaks: bool = Field(False, description="Keep duplicates and groups that span a provided split.")
    near_copies: bool = Field(True, description="Group near duplicates as well as identical images.")
    dicom_groups: bool = Field(True, description="Group DICOM files by patient ID and study UID.")
