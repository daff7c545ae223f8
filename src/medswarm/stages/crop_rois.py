"""Write array datasets of the ROI crops that the best segmenter predicts."""

from hashlib import sha256
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from medswarm.config.classification import ClassifierInput
from medswarm.config.training import ComputeParams
from medswarm.data.dataset import ArrayDataset
from medswarm.device.context import BATCH_SIZE, DeviceContext
from medswarm.errors import UserError
from medswarm.inference.serialization import load_model, save_model
from medswarm.utils.io import read_json, write_atomically, write_json
from medswarm.utils.progress import track_progress


def crop_rois(
    input: ClassifierInput,
    compute: ComputeParams,
    segmenters: list[Path],
    source_train: Path,
    source_val: Path,
    train: Path,
    val: Path,
    card: Path,
) -> None:
    """Crop by predicted masks in every split, so that training inputs match those at inference."""
    if not segmenters:
        raise UserError(f"classify.input is {input}, but this study segments nothing. Set it to whole.")
    best_card = max(segmenters, key=lambda path: read_json(path)["segmenter"]["validation"])
    predictor = load_model(best_card.parent, DeviceContext.from_config(compute))
    for source, index_path in ((source_train, train), (source_val, val)):
        images, digest = ArrayDataset.from_directory(source.parent).images, sha256(source.read_bytes())
        shape = (*images.shape[:3], 6 if input == "both" else 3)
        with write_atomically(index_path.with_name("images.npy")) as temporary_path:
            crops = open_memmap(temporary_path, "w+", np.uint8, shape)
            starts = range(0, len(images), BATCH_SIZE)
            for start in track_progress(starts, "crops", len(starts)):
                batch = predictor.device.copy_to_device(np.array(images[start : start + BATCH_SIZE]))
                crops[start : start + BATCH_SIZE] = predictor.crop_images(batch, input).cpu().numpy()
                digest.update(crops[start : start + BATCH_SIZE].data)
            del crops
        with write_atomically(index_path.with_name("masks.npy")) as temporary_path:
            np.save(temporary_path, np.empty((0, *shape[1:3]), np.uint8))
        write_json(index_path, read_json(source) | {"mask_indices": [], "digest": digest.hexdigest()})
    save_model(card.parent, predictor.card, **predictor.models)
