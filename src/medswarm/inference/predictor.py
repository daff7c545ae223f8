"""From image files to masks and labels: preprocess, batch, infer, restore the geometry, decode."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import batched
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from medswarm.config.classification import ClassifierInput
from medswarm.device.context import BATCH_SIZE, DeviceContext
from medswarm.inference.inference_model import InferenceModel
from medswarm.inference.model_card import ClassifierCard, ModelCard
from medswarm.inference.roi_crop import crop_around_mask
from medswarm.tasks.registry import create_task
from medswarm.transforms.augmentation import to_input_tensor, to_multi_crop_tensor
from medswarm.transforms.preprocessing import ImageInput, Preprocessor, ResizeGeometry, restore_geometry
from medswarm.utils.concurrency import map_in_order

PreprocessedImage = tuple[np.ndarray, ResizeGeometry]


@dataclass(frozen=True, eq=False)
class Prediction:
    mask: np.ndarray | None = None  # bool, at the original image size
    label: str | None = None
    probabilities: dict[str, float] | None = None


class Probabilities(NamedTuple):
    """The outputs for one image, before decoding."""

    classes: np.ndarray | None  # [C]
    pixels: np.ndarray | None = None  # [C, h, w] at the segmenter's input size
    geometry: ResizeGeometry | None = None


class Predictor:
    """Predicts in float32, so an image's result does not depend on the rest of its batch.

    If `fast` is set, it uses the precision of `device`, and recomputes low-margin predictions in float32.
    """

    fast = False

    def __init__(self, card: ModelCard, models: Mapping[str, nn.Module], device: DeviceContext) -> None:
        """Wrap `models`, whose keys are the components of `card`: "segmenter", "classifier" or both."""
        self.card, self.device = card, device
        self.models: dict[str, Any] = dict(models)
        self.preprocessor = Preprocessor(card.preprocess, card.image_size, card.intensity_scaling)
        self.inference_models: dict[str, InferenceModel] = {}
        for name, model in models.items():
            component = getattr(card, name)
            self.inference_models[name] = InferenceModel(
                device.prepare_model(model),
                create_task(component.target),
                component.flips,
                component.postprocessing,
            ).eval()

    def predict(self, images: Iterable[ImageInput | str] | ImageInput | str) -> list[Prediction]:
        """Return one prediction per path or array. A single image gives a list of one."""
        if isinstance(images, np.ndarray):
            is_single = images.ndim == 2 or (images.ndim == 3 and images.shape[2] <= 4)
        else:
            is_single = isinstance(images, str | bytes | PathLike)
        return list(self.stream([images] if is_single else images))  # type: ignore[list-item, arg-type]

    def stream(self, images: Iterable[ImageInput | str]) -> Iterator[Prediction]:
        """Yield the results of `predict`, with one batch in memory at a time."""
        probabilities = self.predict_probabilities(self._preprocess_images(images))
        return map_in_order(self.decode_prediction, probabilities, torch.get_num_threads())

    def predict_probabilities(self, preprocessed: Iterable[PreprocessedImage]) -> Iterator[Probabilities]:
        """Run the models on the outputs of `preprocessor`, in batches."""
        for batch in batched(preprocessed, BATCH_SIZE):
            images = self.device.copy_to_device(np.stack([image for image, _ in batch]))
            pixels = classes = [None] * len(batch)
            if self.card.segmenter:
                pixels = self._run_model(
                    "segmenter", to_input_tensor(images, self.card.segmenter.shape), self.fast
                )
            if self.card.classifier:
                classes = self._run_model("classifier", self.create_classifier_inputs(images), self.fast)
            yield from map(Probabilities, classes, pixels, (geometry for _, geometry in batch))

    def decode_prediction(self, probabilities: Probabilities) -> Prediction:
        """Decode the label, and the mask at the original image size. Thread-safe."""
        mask = label = by_class = None
        if probabilities.pixels is not None and probabilities.geometry is not None:
            restored = [restore_geometry(channel, probabilities.geometry) for channel in probabilities.pixels]
            mask = self._decode_output("segmenter", restored)
        if probabilities.classes is not None:
            task = self.inference_models["classifier"].task
            label = task.format_label(self._decode_output("classifier", probabilities.classes))
            by_class = dict(zip(task.target.class_names, probabilities.classes.tolist(), strict=True))
        return Prediction(mask, label, by_class)

    def iter_image_batches(self, images: Iterable[ImageInput | str]) -> Iterator[Tensor]:
        """Yield preprocessed `images` as uint8 batches [B, H, W, 3] on the device."""
        for batch in batched(self._preprocess_images(images), BATCH_SIZE):
            yield self.device.copy_to_device(np.stack([image for image, _ in batch]))

    def crop_images(self, images: Tensor, mode: ClassifierInput) -> Tensor:
        """Map uint8 `images` [B, H, W, 3] to the full image, its predicted ROI, or both [B, H, W, 6]."""
        if mode == "whole":
            return images
        assert self.card.segmenter
        probabilities = self._run_model("segmenter", to_input_tensor(images, self.card.segmenter.shape))
        crops = []
        for image, channels in zip(images.cpu().numpy(), probabilities, strict=True):
            resized = [cv2.resize(channel, image.shape[1::-1]) for channel in channels]
            crops.append(crop_around_mask(image, self._decode_output("segmenter", resized)))
        rois = torch.from_numpy(np.stack(crops)).to(images.device)
        return torch.cat([images, rois], 3) if mode == "both" else rois

    def create_classifier_inputs(self, images: Tensor) -> Tensor:
        """Map uint8 `images` [B, H, W, 3] to float inputs [B, 3 * crops, h, w] in 0..1."""
        card = self.card.classifier
        assert card
        return to_multi_crop_tensor(self.crop_images(images, card.input), card.shape)

    def replace_classifier(self, card: ClassifierCard, model: nn.Module) -> "Predictor":
        """Return a predictor with the same preprocessing and segmenter, and this classifier."""
        model_card = self.card.model_copy(update={"classifier": card})
        return Predictor(model_card, self.models | {"classifier": model}, self.device)

    def _preprocess_images(self, images: Iterable[ImageInput | str]) -> Iterator[PreprocessedImage]:
        sources = (Path(image) if isinstance(image, str) else image for image in images)
        return map_in_order(self.preprocessor.preprocess_image, sources, torch.get_num_threads())

    @torch.no_grad()
    def _run_model(self, name: str, inputs: Tensor, fast: bool = False) -> list:
        model, use_bf16 = self.inference_models[name], fast and self.device.uses_bf16
        with self.device.create_autocast() if use_bf16 else nullcontext():
            features = model.extract_features(inputs)
        logits = model.apply_heads(features.float())
        if use_bf16 and (indices := model.task.find_low_margin_indices(logits, model.postprocessing)):
            logits[indices] = model.compute_logits(inputs[indices])
        return list(model.compute_probabilities(logits).cpu().numpy())

    def _decode_output(self, name: str, probabilities: np.ndarray | list[np.ndarray]) -> np.ndarray:
        model = self.inference_models[name]
        return model.task.decode_predictions(probabilities, model.postprocessing)
