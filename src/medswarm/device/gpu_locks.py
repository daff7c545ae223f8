"""GPU sharing between jobs through file locks, which are released when a job is killed."""

import gc
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import count
from math import inf
from pathlib import Path
from typing import IO

import torch

from medswarm.utils.locks import acquire_exclusive_lock, acquire_shared_lock, open_lock_file


def acquire_gpu_slot(gpu_ids: Sequence[str]) -> tuple[int, IO[str]]:
    """Lock the first free slot. Return the index of its GPU in `gpu_ids`, and the lock file."""
    for slot, index in ((slot, index) for slot in count() for index in range(len(gpu_ids))):
        lock = _open_gpu_lock(f"{gpu_ids[index]}-{slot}")
        if acquire_exclusive_lock(lock):
            break
        lock.close()
    return index, lock


@cache
def get_assigned_gpu() -> tuple[int, IO[str]]:
    """Return this process's GPU index and slot lock. The cache holds the lock until the process exits."""
    return acquire_gpu_slot([_get_gpu_uuid(index) for index in range(torch.cuda.device_count())])


@contextmanager
def lock_gpu(device: torch.device, exclusive: bool) -> Iterator[None]:
    """Hold a shared lock on `device`. If `exclusive` is true, block until no other process holds one."""
    if device.type != "cuda":
        yield
        return
    with _open_gpu_lock(_get_gpu_uuid(device)) as lock:
        if exclusive:
            gc.collect()
            torch.cuda.empty_cache()  # other jobs may need this memory in the meantime
            acquire_exclusive_lock(lock, inf)
        else:
            acquire_shared_lock(lock)
        yield


def _get_gpu_uuid(gpu: torch.device | int) -> str:
    """Return the UUID of `gpu`, which is unique across nodes and independent of CUDA_VISIBLE_DEVICES."""
    return str(torch.cuda.get_device_properties(gpu).uuid)


def _open_gpu_lock(name: str) -> IO[str]:
    return open_lock_file(Path(tempfile.gettempdir(), f"medswarm-{os.getuid()}-{name}.lock"))
