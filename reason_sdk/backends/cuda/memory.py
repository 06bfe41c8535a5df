"""Device memory, and pinned host memory with the same layout."""

import ctypes
import math
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from reason_sdk._utils.cuda_driver import call_driver

ALIGNMENT = 256  # TensorRT requires it of every tensor address.


class TensorSpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: DTypeLike

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


def allocate_device_memory(resources: ExitStack, byte_count: int) -> int:
    address = int(call_driver("cuMemAlloc", byte_count))
    resources.callback(call_driver, "cuMemFree", address)
    return address


class HostDeviceBuffer:
    """Named arrays at the same offsets in pinned and in device memory, so that one copy transfers them all.

    The arrays in `host` are views, which are invalid after `resources` closes.
    """

    def __init__(self, resources: ExitStack, **specs: TensorSpec) -> None:
        offsets, self.byte_count = {}, 0
        for name, spec in specs.items():
            offsets[name] = math.ceil(self.byte_count / ALIGNMENT) * ALIGNMENT
            self.byte_count = offsets[name] + spec.byte_count
        self._device_address = allocate_device_memory(resources, self.byte_count)
        self._host_address = int(call_driver("cuMemHostAlloc", self.byte_count, 0))
        resources.callback(call_driver, "cuMemFreeHost", self._host_address)
        memory = np.ctypeslib.as_array((ctypes.c_uint8 * self.byte_count).from_address(self._host_address))
        self.device = {name: self._device_address + offset for name, offset in offsets.items()}
        self.host = {
            name: np.ndarray(spec.shape, spec.dtype, memory, offsets[name]) for name, spec in specs.items()
        }

    def upload(self, stream: int, byte_count: int | None = None) -> None:
        """Enqueue a copy of the whole buffer, or of its first `byte_count` bytes."""
        call_driver(
            "cuMemcpyHtoDAsync",
            self._device_address,
            self._host_address,
            byte_count or self.byte_count,
            stream,
        )

    def download(self, stream: int) -> None:
        call_driver("cuMemcpyDtoHAsync", self._host_address, self._device_address, self.byte_count, stream)
