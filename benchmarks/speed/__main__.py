"""Run each case interleaved with its baseline, and print median ratios with their range.

    python -m benchmarks.speed [CASE ...] [--masks DATA] [--labels DATA] [--model STUDY --photos DATA]

With no case named, it runs all whose inputs are given. The machine should be otherwise idle.
"""

import argparse
import os
import platform
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

INPUTS = {
    "training": [],
    "masks": ["masks"],
    "search": ["masks"],
    "grid": ["labels"],
    "predict": ["model", "photos"],
    "fixed": ["model"],
    "scale": [],
}
ROUND_COUNTS = {
    "training": 3,
    "search": 3,
    "predict": 5,
    "fixed": 5,
}  # the other cases are slow, and run once


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(INPUTS))
    parser.add_argument("--masks", type=Path, help="a data set with masks, such as HAM10000")
    parser.add_argument("--labels", type=Path, help="a data set with labels, such as the chest X-rays")
    parser.add_argument("--model", type=Path, help="a finished study that has a segmenter")
    parser.add_argument("--photos", type=Path, help="full-size images with masks")
    parser.add_argument(
        "--nnunet", type=Path, help="a Python with nnunetv2, for the second baseline of `masks`"
    )
    parser.add_argument("--rounds", type=int, help="rounds per case; in `search`, each has its own seed")
    parser.add_argument("--effort", type=float, default=1, help="scale factor for the work per round")
    options = parser.parse_args()
    runnable = [case for case, inputs in INPUTS.items() if all(getattr(options, name) for name in inputs)]
    for case in set(options.cases) - set(runnable):
        parser.error(
            f"{case} needs --{' and --'.join(INPUTS[case])}" if case in INPUTS else f"no case {case}"
        )

    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    libraries = ", ".join(
        f"{name} {version(name)}" for name in ("torch", "timm", "segmentation-models-pytorch")
    )
    print(f"{platform.machine()}, {os.cpu_count()} cores, {device}; {libraries}; effort {options.effort}")
    for case in options.cases or runnable:
        round_count = options.rounds or ROUND_COUNTS.get(case, 1)
        print(f"\n{case}, rounds: {round_count}", flush=True)
        with TemporaryDirectory() as temporary_directory:
            import_module(f"benchmarks.speed.{case}").run_benchmark(
                options, round_count, Path(temporary_directory)
            )


if __name__ == "__main__":
    main()
