"""`medswarm export`: one ONNX file per model, verified against PyTorch, with usage instructions."""

import logging
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn
from torch.nn import functional

from medswarm.device.context import DeviceContext
from medswarm.errors import UserError
from medswarm.inference.onnx_metadata import build_metadata, render_readme
from medswarm.inference.serialization import load_model
from medswarm.utils.io import create_output_directory, write_json, write_text

OPSET = 18
TOLERANCE = 1e-3  # of a probability


def export_model(model_path: Path, output_directory: Path) -> str:
    """Export the model at `model_path` to `output_directory`. Return a summary for the user."""
    with create_output_directory(output_directory) as directory:
        predictor = load_model(model_path, DeviceContext(torch.device("cpu")))
        if (classifier := predictor.card.classifier) and classifier.contains_patient_features:
            raise UserError(
                f"Cannot export {model_path}: its {classifier.name} classifier stores features of individual "
                "patients. Rerun the study with this release (`medswarm run`), then export the new model."
            )
        models = predictor.inference_models
        metadata = build_metadata(predictor.card)
        # The data settings can name files and patients, and inference does not need them.
        metadata["provenance"] = {
            key: value for key, value in metadata["provenance"].items() if key != "data"
        }
        for component, model in models.items():
            path, shape = directory / metadata[component]["file"], metadata[component]["input"]["shape"][1:]
            difference = export_verified(model, path, shape, list(metadata[component]["outputs"]))
            metadata[component]["difference_from_pytorch"] = difference
        write_json(directory / "model.json", metadata)
        write_text(directory / "README.md", render_readme(metadata))
    max_difference = max(metadata[component]["difference_from_pytorch"] for component in models)
    file_names = " and ".join(metadata[component]["file"] for component in models)
    return (
        f"Wrote {file_names} into {output_directory}. Probabilities are within "
        f"{max_difference:.0e} of PyTorch's. {output_directory / 'README.md'} describes the preprocessing."
    )


def export_verified(model: nn.Module, path: Path, shape: list[int], output_names: list[str]) -> float:
    """Export `model` for inputs of `shape` [channels, H, W]. Return the maximum probability error."""
    _write_graph(model.eval(), _create_test_images(2, shape), path, output_names)
    difference = _measure_difference(model, path, shape)
    if not difference <= TOLERANCE:
        raise UserError(
            f"The probabilities of {path.name} and of PyTorch differ by {difference:.2g}, so nothing was "
            "written. Use `medswarm predict`, or train with another backbone."
        )
    return difference


def _create_test_images(count: int, shape: list[int]) -> Tensor:
    """Return smooth random images [count, *shape], which activate a model more like real ones than noise."""
    coarse = torch.rand(count, shape[0], 5, 5, generator=torch.Generator().manual_seed(count))
    return functional.interpolate(coarse, shape[1:], mode="bilinear")


def _write_graph(model: nn.Module, example: Tensor, path: Path, output_names: list[str]) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # the exporter's own deprecations
        program = torch.onnx.export(
            model.to(memory_format=torch.contiguous_format),  # type: ignore[call-overload]
            (example,),
            input_names=["images"],
            output_names=output_names,
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # the stack traces contain install paths
    program.save(path, external_data=False)


@torch.no_grad()
def _measure_difference(model: nn.Module, path: Path, shape: list[int]) -> float:
    """Return the maximum probability error, at batch sizes other than the traced one."""
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    differences = []
    for images in (_create_test_images(1, shape), _create_test_images(5, shape)):
        actual = session.run(["probabilities"], {"images": images.numpy()})[0]
        differences.append(np.abs(actual - model(images)[0].numpy()).max())
    return float(np.max(differences))
