"""Benchmark convex solvers on a linear head over frozen features."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.decomposition import PCA

from medswarm.config.convex import FeatureParams
from medswarm.config.training import ComputeParams
from medswarm.config.transforms import AugmentParams
from medswarm.data.dataset import ArrayDataset
from medswarm.data.samplers import subsample_indices
from medswarm.device.context import DeviceContext
from medswarm.inference.inference_model import InferenceModel
from medswarm.jobs.training_context import open_datasets
from medswarm.models.classifier import Classifier
from medswarm.models.cnn import Cnn, choose_input_shape
from medswarm.models.specs import CnnSpec
from medswarm.optim.convex import SOLVERS
from medswarm.optim.convex.problem import Problem
from medswarm.optim.convex.runner import SCALES, run_tuned_solver
from medswarm.training.data_modules import ClassificationDataModule
from medswarm.utils.hashing import derive_seed
from medswarm.utils.io import write_json


def benchmark_solvers(
    solvers: list[str],
    budget: int,
    ridge: float,
    features: FeatureParams,
    seed: int,
    compute: ComputeParams,
    train: Path,
    val: Path,
    results: Path,
) -> None:
    device = DeviceContext.from_config(compute)
    problem, val_problem = _create_problems(open_datasets(train, val), features, ridge, device, seed)

    def run_solver(name: str) -> dict[str, Any]:
        run = run_tuned_solver(name, problem, budget, derive_seed(seed, "convex"))
        return {
            "family": SOLVERS[name].family,
            "scale": run.scale if SOLVERS[name].tuned else None,
            "val_accuracy": None if run.trace.diverged else val_problem.compute_accuracy(run.weights),
            **asdict(run.trace),
        }

    problem_summary = {
        "model": features.model,
        "pretrained": features.pretrained,
        "images": problem.image_count,
        "classes": problem.shape[0],
        "weights": len(problem.initial_weights),
        "ridge": ridge,
        "smoothness": problem.smoothness,
        "least_value": problem.forward(problem.optimum)[0],
        "optimum_norm": float(np.linalg.norm(problem.optimum)),
        "optimum_within": problem.compute_distance_bound(problem.optimum),
        "val_accuracy": val_problem.compute_accuracy(problem.optimum),
    }
    solver_results = {name: run_solver(name) for name in solvers}
    write_json(
        results, {"problem": problem_summary, "budget": budget, "scales": SCALES, "solvers": solver_results}
    )


def _create_problems(
    datasets: Sequence[ArrayDataset], params: FeatureParams, ridge: float, device: DeviceContext, seed: int
) -> list[Problem]:
    """Return the training and validation problems, both in the principal components of `train`."""
    train, val = datasets
    torch.manual_seed(derive_seed(seed, "convex backbone"))
    class_count = len(train.class_names)
    backbone = Cnn(CnnSpec(backbone=params.model, classes=class_count), params.pretrained)
    device.prepare_model(backbone).eval()
    shape = choose_input_shape(params.model, train.image_size, params.size)
    data = ClassificationDataModule(train, val, AugmentParams(), shape)
    subsets = [
        (train, subsample_indices(train.label_indices, params.images, derive_seed(seed, "convex images"))),
        (val, val.label_indices),
    ]
    model = InferenceModel(Classifier([backbone], []), data.task)
    feature_arrays = []
    for dataset, indices in subsets:
        with torch.no_grad():
            batches = data.iter_eval_batches(dataset, indices, device)
            features = [model.extract_features(inputs) for inputs, _ in batches]
        feature_arrays.append(torch.cat(features)[:, 0, 0].cpu().double().numpy())
    pca = PCA(min(params.components, *feature_arrays[0].shape), svd_solver="full").fit(feature_arrays[0])
    # One scale for all components lets a ridge mean the same for any backbone. Whitening would
    # remove the ill-conditioning that tells the solvers apart.
    scale = np.sqrt(pca.explained_variance_.sum()) or 1.0
    return [
        Problem.from_features(pca.transform(values) / scale, dataset.labels[indices], class_count, ridge)
        for values, (dataset, indices) in zip(feature_arrays, subsets, strict=True)
    ]
