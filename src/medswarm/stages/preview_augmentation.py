"""Write the augmentation policy, the class sampling weights and a grid of augmented images."""

from pathlib import Path

import numpy as np
import torch

from medswarm.config.transforms import AugmentParams
from medswarm.data.dataset import ArrayDataset
from medswarm.data.samplers import compute_sampling_weights, subsample_indices
from medswarm.transforms.augmentation import augment_batch, compute_input_shape, to_input_tensor
from medswarm.utils.io import write_json
from medswarm.visualization.image_grid import draw_contours, save_image_grid

IMAGE_COUNT, VARIANT_COUNT, PREVIEW_SIZE = 6, 3, 160


def preview_augmentation(
    task: str, policy: AugmentParams, seed: int, train: Path, plan: Path, preview: Path
) -> None:
    dataset = ArrayDataset.from_directory(train.parent)
    has_masks = task == "segment"
    weights = compute_sampling_weights(dataset.class_counts, policy.balance).tolist()
    classes = zip(dataset.class_names, dataset.class_counts.tolist(), weights, strict=True)
    balance = {name: {"images": count, "share": weight} for name, count, weight in classes if not has_masks}
    write_json(plan, {"policy": policy.model_dump(mode="json"), "balance": balance})

    annotated = dataset.mask_indices if has_masks else dataset.label_indices
    indices = subsample_indices(annotated, IMAGE_COUNT, seed)
    images = torch.from_numpy(dataset.images[indices])
    masks = torch.from_numpy(dataset.masks[indices]) if has_masks else None
    shape = compute_input_shape(dataset.image_size, PREVIEW_SIZE)
    generator = torch.Generator().manual_seed(seed)
    targets = None if masks is None else to_input_tensor(masks[..., None], shape)
    batches = [(to_input_tensor(images, shape), targets)]
    batches += [augment_batch(images, masks, shape, policy, generator) for _ in range(VARIANT_COUNT)]
    save_image_grid(preview, [_render_batch(*batch) for batch in batches])


def _render_batch(inputs: torch.Tensor, targets: torch.Tensor | None) -> list[np.ndarray]:
    images = list((inputs * 255).byte().permute(0, 2, 3, 1).numpy())
    if targets is None:
        return images
    return list(map(draw_contours, images, targets[:, 0].numpy() > 0.5, strict=True))
