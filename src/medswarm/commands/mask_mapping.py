"""Reading another data set's masks the way that a model's study read its own."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from medswarm.config.data import DataParams
from medswarm.data.discovery.samples import discover_samples
from medswarm.data.io.file_source import FileSource
from medswarm.data.io.sample_masks import read_sample_mask
from medswarm.errors import UserError

_MAX_CHECKED_MASKS = 20


def inherit_mask_param(
    key: str, files: FileSource, params: DataParams, stored: dict[str, Any]
) -> tuple[DataParams, list[str]]:
    """Add the `stored` value of `key` ("mask_suffix" or "foreground") to `params`, or return a note.

    A value that was set explicitly in `params` takes precedence.
    """
    if not stored.get(key) or key in params.model_fields_set:
        return params, []
    candidate = params.model_copy(update={key: stored[key]})
    samples = [sample for sample in discover_samples(files, candidate)[0] if sample.mask]

    def iter_nonempty_masks() -> Iterator[np.ndarray]:
        for sample in samples:
            with suppress(UserError):  # the audit reports unreadable masks
                if (mask := read_sample_mask(files, sample, candidate.foreground)).any():
                    yield mask

    if key == "foreground":
        # Every mask contains its background value, so a foreground that covers the border is inverted.
        masks = islice(iter_nonempty_masks(), _MAX_CHECKED_MASKS)
        is_inverted = [mask[[0, -1]].all() and mask[:, [0, -1]].all() for mask in masks]
        is_applicable = not samples or 2 * sum(is_inverted) < len(is_inverted)
    else:
        is_applicable = bool(samples)
    if is_applicable:
        return candidate, []
    return params, [
        f"Not applied, because it does not fit this data set: the study's data.{key}={stored[key]!r}."
    ]
