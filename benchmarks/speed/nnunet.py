"""Run 2D nnU-Net v2 in a separate interpreter, with its batch size and schedule fitted to a time limit.

Only training counts against the time: its planning, preprocessing and prediction are free.
"""

import json
import os
import subprocess
from pathlib import Path

import cv2
import numpy as np

DATASET = "Dataset001_peer"


def predict_score_maps(
    python: Path, splits: dict[str, list], seconds: float, directory: Path
) -> list[np.ndarray]:
    """Train for `seconds`, and return one map [H, W] per test image, positive on the foreground."""
    raw = directory / "raw" / DATASET
    for subdirectory in ("imagesTr", "labelsTr", "imagesTs", "predictions"):
        (raw / subdirectory).mkdir(parents=True)
    for index, (image, mask) in enumerate(splits["train"]):
        cv2.imwrite(str(raw / f"imagesTr/{index}_0000.png"), cv2.imread(str(image)))
        cv2.imwrite(str(raw / f"labelsTr/{index}.png"), cv2.imread(str(mask), cv2.IMREAD_GRAYSCALE) // 255)
    for index, (image, _) in enumerate(splits["test"]):
        cv2.imwrite(str(raw / f"imagesTs/{index}_0000.png"), cv2.imread(str(image)))
    metadata = {
        "channel_names": dict(enumerate("RGB")),
        "labels": {"background": 0, "foreground": 1},
        "numTraining": len(splits["train"]),
        "file_ending": ".png",
    }
    (raw / "dataset.json").write_text(json.dumps(metadata))
    path_variables = {f"nnUNet_{name}": str(directory / name) for name in ("raw", "preprocessed", "results")}
    with (directory / "log").open("w") as log:
        command = [python, "-P", Path(__file__).with_name("nnunet_job.py"), DATASET, str(seconds)]
        environment = os.environ | path_variables | {"nnUNet_n_proc_DA": "1", "TQDM_DISABLE": "1"}
        subprocess.run(command, env=environment, stdout=log, check=True)
    masks = (cv2.imread(str(raw / f"predictions/{index}.png"), 0) for index in range(len(splits["test"])))
    return [mask.astype(np.float32) - 0.5 for mask in masks]
