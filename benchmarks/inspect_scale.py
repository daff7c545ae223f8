"""Time and peak memory of the audit and of preprocessing, on Linux, on synthetic sets of growing size.

    python benchmarks/inspect_scale.py [10000 100000]

All images show one circular field with faint texture, which is the hard case for duplicate detection.
One in a hundred has a downscaled duplicate.
"""

import argparse
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import psutil

from medswarm.study.create import create_study
from medswarm.utils.io import read_json

SIDE = 128


def write_dataset(path: Path, count: int) -> int:
    """Write a zip of `count` images with masks and labels. Return the number of near duplicates."""
    generator = np.random.default_rng(0)
    radius = np.hypot(*(np.mgrid[:SIDE, :SIDE] - SIDE / 2))
    mask = cv2.imencode(".png", (radius < 30).astype(np.uint8) * 255)[1].tobytes()
    rows, pixels = ["image,label,patient"], np.empty(0)
    with zipfile.ZipFile(path, "w") as archive:
        for index in range(count):
            if index % 100 == 99:
                pixels = cv2.resize(pixels, (96, 96), interpolation=cv2.INTER_AREA)
            else:
                texture = cv2.resize(generator.normal(0, 6, (32, 32)), (SIDE, SIDE))
                pixels = np.where(radius < 60, 170 - radius + texture, 0).astype(np.uint8)
            archive.writestr(f"images/{index:06}.jpg", cv2.imencode(".jpg", pixels)[1].tobytes())
            archive.writestr(f"masks/{index:06}.png", mask)
            rows.append(f"{index:06}.jpg,class{index // 100 % 7},p{index // 3}")
        archive.writestr("labels.csv", "\n".join(rows))
    return count // 100


def measure_command(command: list[str]) -> tuple[float, float]:
    """Return the seconds and the peak MiB of the process tree of `command`, excluding mapped files."""
    started, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                memory = [member.memory_info() for member in (process, *process.children(recursive=True))]
                peak = max(peak, sum(member.rss - member.shared for member in memory))
            time.sleep(0.2)
    if process.returncode:
        sys.exit(f"{command} failed")
    return time.perf_counter() - started, peak / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("counts", nargs="*", type=int, default=[10_000, 100_000])
    print(
        "| Images | Audit, s | Peak MB | Preprocess, s | Peak MB | Duplicates detected |\n" + "|---" * 6 + "|"
    )
    for count in parser.parse_args().counts:
        with TemporaryDirectory() as directory:
            duplicate_count, study = (
                write_dataset(Path(directory, "set.zip"), count),
                Path(directory, "study"),
            )
            create_study(
                study, None, "auto", None, [f"data.path={directory}/set.zip", f"preprocess.size={SIDE}"]
            )
            run = [sys.executable, "-m", "medswarm", "run", str(study), "--until"]
            measurements = [*measure_command([*run, "audit"]), *measure_command([*run, "preprocess"])]
            findings = read_json(study / "results/audit/summary.json")["findings"]
        detected_count = sum(finding["kind"] == "near_copies" for finding in findings)
        print(
            f"| {count:,} |",
            *(f"{value:.0f} |" for value in measurements),
            f"{detected_count} of {duplicate_count} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
