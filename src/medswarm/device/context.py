"""The device, thread count and precision on which models run."""

from __future__ import annotations

import ctypes
import os
import platform
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor, nn

from medswarm.device.gpu_locks import get_assigned_gpu
from medswarm.errors import UserError

if TYPE_CHECKING:
    from medswarm.config.training import ComputeParams

MAX_RESIDENT_FRACTION = 0.25  # of free GPU memory, per array
BATCH_SIZE = 32  # for inference


@dataclass(frozen=True)
class DeviceContext:
    torch_device: torch.device
    precision: str = "fp32"
    offload_to_cpu: bool = False  # keep activations and data in host memory; slower

    @classmethod
    def from_config(cls, compute: ComputeParams) -> Self:
        """Configure the threads, allocator and GPU of this process from `compute`."""
        if compute.device == "cuda" and not torch.cuda.is_available():
            raise UserError("compute.device is cuda, but PyTorch finds no CUDA GPU. Set it to auto or cpu.")
        torch.set_num_threads(compute.threads)
        _keep_freed_memory()
        if compute.device == "cpu" or not torch.cuda.is_available():
            return cls(torch.device("cpu"), compute.precision)
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # required for deterministic cuBLAS
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.cuda.set_device(gpu_index := get_assigned_gpu()[0])
        return cls(torch.device("cuda", gpu_index), compute.precision)

    @property
    def name(self) -> str:
        return torch.cuda.get_device_name(self.torch_device) if self.torch_device.type == "cuda" else "cpu"

    @property
    def uses_bf16(self) -> bool:
        if self.precision != "auto":
            return self.precision == "bf16"
        if self.torch_device.type == "cuda":
            return torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.cpu._is_avx512_bf16_supported()

    @property
    def max_resident_bytes(self) -> float:
        """The size limit of an array that stays in GPU memory."""
        if self.torch_device.type != "cuda" or self.offload_to_cpu:
            return 0
        return MAX_RESIDENT_FRACTION * torch.cuda.mem_get_info(self.torch_device)[0]

    def create_autocast(self, cache: bool = True) -> torch.autocast:
        return torch.autocast(
            self.torch_device.type, torch.bfloat16, enabled=self.uses_bf16, cache_enabled=cache
        )

    def prepare_model(self, model: nn.Module) -> nn.Module:
        return model.to(self.torch_device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def copy_to_device(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        if self.torch_device.type == "cpu":
            return tensor
        # A copy from pageable memory would synchronize the host with the GPU.
        return tensor.pin_memory().to(self.torch_device, non_blocking=True)

    def create_row_reader(self, array: np.ndarray, read_count: int) -> Callable[[np.ndarray], Tensor]:
        """Return a function from indices to rows of `array` on the device.

        The array is copied to the GPU once if it fits and `read_count` is at least its length.
        """
        if read_count < len(array) or array.nbytes > self.max_resident_bytes:
            return lambda indices: self.copy_to_device(array[indices])
        resident = torch.tensor(array, device=self.torch_device)
        return lambda indices: resident[self.copy_to_device(indices)]

    def map_batches(
        self, function: Callable[[Tensor], Tensor], array: np.ndarray, indices: np.ndarray
    ) -> np.ndarray:
        """Apply `function` to `array[indices]` in batches, without gradients. Return float32 results."""
        with torch.no_grad():
            results = [function(self.copy_to_device(array[batch])) for batch in split_batches(indices)]
        return torch.cat(results).float().cpu().numpy()


def split_batches(indices: np.ndarray, batch_size: int = BATCH_SIZE) -> list[np.ndarray]:
    return [indices[start : start + batch_size] for start in range(0, len(indices), batch_size)]


def _keep_freed_memory() -> None:
    """Disable mmap and trimming in glibc's malloc: their page faults can double the step time."""
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(m_mmap_max, 0)
        libc.mallopt(m_trim_threshold, 2**31 - 1)
