"""Train and predict in nnU-Net's interpreter: `nnunet_job.py DATASET SECONDS`."""

import json
import os
import sys
import time
from pathlib import Path

import torch
from nnunetv2.experiment_planning import plan_and_preprocess_api as planning
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.run.run_training import get_trainer_from_args

CPU_BATCH_SIZE = 8  # nnU-Net plans batch sizes for a GPU


def train_and_predict(dataset: str, seconds: float) -> None:
    core_count, device = os.cpu_count() or 1, torch.device("cuda" if torch.cuda.is_available() else "cpu")
    planning.extract_fingerprints([1], num_processes=core_count, verbose=False)
    planning.plan_experiments([1])
    planning.preprocess([1], configurations=["2d"], num_processes=[core_count])
    if device.type == "cpu":
        path = Path(os.environ["nnUNet_preprocessed"], dataset, "nnUNetPlans.json")  # noqa: SIM112
        plans = json.loads(path.read_text())
        plans["configurations"]["2d"]["batch_size"] = CPU_BATCH_SIZE
        path.write_text(json.dumps(plans))

    torch.set_num_threads(core_count)
    trainer = get_trainer_from_args(dataset, "2d", "all", device=device)
    trainer.on_train_start()
    trainer.network.train()
    start = time.perf_counter()
    while (progress := (time.perf_counter() - start) / seconds) < 1:
        trainer.lr_scheduler.step(progress * trainer.num_epochs)
        trainer.train_step(next(trainer.dataloader_train))
    trainer.on_train_end()

    raw, predictor = Path(os.environ["nnUNet_raw"], dataset), nnUNetPredictor(device=device)  # noqa: SIM112
    predictor.initialize_from_trained_model_folder(trainer.output_folder_base, ["all"])
    predictor.predict_from_files_sequential(str(raw / "imagesTs"), str(raw / "predictions"))


if __name__ == "__main__":
    train_and_predict(sys.argv[1], float(sys.argv[2]))
