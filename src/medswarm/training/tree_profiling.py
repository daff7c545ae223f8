"""The size, FLOPs and training time of a Tree-CNN at each backbone split depth."""

from contextlib import suppress
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from medswarm.config.classification import TreeParams
from medswarm.device.context import DeviceContext
from medswarm.errors import UserError
from medswarm.models.classifier import SplitBackbone
from medswarm.models.cnn import FeatureExtractor
from medswarm.training.data_modules import FeatureDataModule
from medswarm.training.trainer import Trainer
from medswarm.training.training_run import count_parameters
from medswarm.training.tree_cnn import get_node_config

DEPTHS = (0.0, 0.25, 0.5, 0.75, 1.0)
TIMING_OVERRIDES = {"steps": 2, "batch": 8}


def profile_split_depths(
    extractor: FeatureExtractor, image: Tensor, node_count: int, params: TreeParams, device: DeviceContext
) -> list[dict]:
    """Return one row per depth for one ensemble member and `image` [1, C, H, W]. Times are extrapolated."""
    rows = []
    for shared in sorted({*DEPTHS, params.shared}):
        with suppress(UserError):  # some backbones cannot be split at this depth
            split_backbone = SplitBackbone.from_extractor(extractor, shared)
            costs = _measure_costs(split_backbone, image, node_count, params, device)
            fraction = count_parameters(split_backbone.extractor) / count_parameters(extractor)
            is_used = shared == params.shared
            rows.append({"shared": shared, "shared_parameters": fraction, **costs, "used": is_used})
    return rows


def _measure_costs(
    split_backbone: SplitBackbone, image: Tensor, node_count: int, params: TreeParams, device: DeviceContext
) -> dict[str, float]:
    node = device.prepare_model(split_backbone.build_node(2)).eval()
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        features = split_backbone.extractor.extract_features(image)
        backbone_flops = counter.get_total_flops()
        node(features)
        node_flops = counter.get_total_flops() - backbone_flops

    pair, labels = features.cpu().numpy().repeat(2, 0), np.arange(2)
    data = FeatureDataModule(pair, labels, pair[:0], labels[:0], labels, "")
    trainer = Trainer(get_node_config(params).model_copy(update=TIMING_OVERRIDES), device)
    _, result = trainer.fit(partial(device.prepare_model, node), data, seed=0)
    scale = params.steps * params.batch / (TIMING_OVERRIDES["steps"] * TIMING_OVERRIDES["batch"])
    return {
        "added_megabytes": node_count * count_parameters(node) * 4 / 1e6,
        "gflops": (backbone_flops + node_count * node_flops) / 1e9,
        "training_seconds": node_count * scale * result.seconds,
    }
