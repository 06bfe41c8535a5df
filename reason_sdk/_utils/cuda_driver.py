"""Thin wrappers over the CUDA driver API: devices, contexts, streams and events."""

import ctypes
import functools
import importlib
import sys
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from reason_sdk.errors import DeviceError

DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
LEGACY_STREAM = 1
"""The default stream. It synchronizes with every blocking stream of its context."""


@dataclass(frozen=True)
class GpuInfo:
    name: str
    sm: int
    """The compute capability as 10 * major + minor: 87 for Orin."""
    multiprocessor_count: int
    memory_gib: int


@functools.cache
def load_driver_bindings() -> ModuleType:
    """Import NVIDIA's driver bindings, after checking that a driver is installed."""
    try:
        ctypes.CDLL(DRIVER_LIBRARY)
    except OSError as error:
        raise DeviceError(
            f"No NVIDIA driver was found ({DRIVER_LIBRARY} does not load). Install one for CUDA 12 or newer."
        ) from error
    try:
        return importlib.import_module("cuda.bindings.driver")
    except ImportError as error:
        raise DeviceError(
            f"cuda-bindings does not import ({error}). In the SDK's source directory, "
            'run: pip install ".[cuda]"'
        ) from error


def call_driver(function_name: str, *arguments: Any) -> Any:
    """Call a driver function, and return its result if it has one."""
    try:
        status, *results = getattr(load_driver_bindings(), function_name)(*arguments)
    except RuntimeError as error:  # The installed driver does not export this function.
        raise DeviceError(f"{function_name} failed: {error}") from error
    if status != 0:
        raise DeviceError(f"{function_name} failed with {status.name}.")
    return results[0] if results else None


def get_device(device_index: int) -> Any:
    call_driver("cuInit", 0)
    device_count = call_driver("cuDeviceGetCount")
    if device_index >= device_count:
        raise DeviceError(f"device_index={device_index} is out of range: the GPU count is {device_count}.")
    return call_driver("cuDeviceGet", device_index)


def describe_gpu(device_index: int) -> GpuInfo:
    """Query a GPU's properties without creating a context on it."""
    device = get_device(device_index)

    def get_attribute(name: str) -> int:
        attribute = getattr(load_driver_bindings().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call_driver("cuDeviceGetAttribute", attribute, device))

    return GpuInfo(
        name=call_driver("cuDeviceGetName", 256, device).partition(b"\0")[0].decode(),
        sm=10 * get_attribute("COMPUTE_CAPABILITY_MAJOR") + get_attribute("COMPUTE_CAPABILITY_MINOR"),
        multiprocessor_count=get_attribute("MULTIPROCESSOR_COUNT"),
        memory_gib=round(call_driver("cuDeviceTotalMem", device) / 2**30),
    )


@functools.cache
def get_primary_context(device_index: int) -> int:
    """The context that TensorRT, PyTorch and CuPy share. It is never released, so it outlives engines."""
    return int(call_driver("cuDevicePrimaryCtxRetain", get_device(device_index)))


@contextmanager
def push_context(context: int) -> Iterator[None]:
    """Make `context` current on this thread, and restore the previous one on exit."""
    call_driver("cuCtxPushCurrent", context)
    try:
        yield
    finally:
        call_driver("cuCtxPopCurrent")


def create_stream(resources: ExitStack, blocking: bool = False) -> int:
    """Create a stream in the current context. Only a `blocking` one synchronizes with LEGACY_STREAM."""
    flags = load_driver_bindings().CUstream_flags
    flag = flags.CU_STREAM_DEFAULT if blocking else flags.CU_STREAM_NON_BLOCKING
    stream = int(call_driver("cuStreamCreate", flag.value))
    resources.callback(call_driver, "cuStreamDestroy", stream)
    return stream


class Event:
    """Completes with the work enqueued on `stream` so far. The stream's context must be current."""

    def __init__(self, stream: int) -> None:
        bindings = load_driver_bindings()
        self._handle = int(call_driver("cuEventCreate", bindings.CUevent_flags.CU_EVENT_DISABLE_TIMING.value))
        self.close = weakref.finalize(self, bindings.cuEventDestroy, self._handle)
        self.close.atexit = False
        call_driver("cuEventRecord", self._handle, stream)

    def __int__(self) -> int:
        return self._handle


@contextmanager
def synchronize_on_exit(stream: int, *other_streams: int) -> Iterator[None]:
    """On exit, even by an exception, wait for these streams with one synchronization."""
    try:
        yield
    finally:
        for other_stream in other_streams:
            event = Event(other_stream)
            call_driver("cuStreamWaitEvent", stream, int(event), 0)
        call_driver("cuStreamSynchronize", stream)
