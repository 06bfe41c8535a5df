"""The extension module that holds the CUDA kernels of csrc/."""

import functools
import importlib
from types import ModuleType

from reason_sdk.errors import DeviceError


@functools.cache
def load_kernel_module() -> ModuleType:
    try:
        return importlib.import_module("reason_sdk._native")
    except ImportError as error:
        raise DeviceError(
            f"The SDK's CUDA kernels do not import ({error}). With nvcc on PATH, in the SDK's source "
            "directory, run: pip install . -Ccmake.define.REASON_CUDA=ON"
        ) from error


def get_partial_sum_count(pixel_count: int) -> int:
    return int(load_kernel_module().get_partial_sum_count(pixel_count))


def launch_kernel(kernel_name: str, **arguments: float) -> None:
    try:
        getattr(load_kernel_module(), kernel_name)(**arguments)
    except RuntimeError as error:
        raise DeviceError(f"The {kernel_name} kernel did not launch: {error}") from error
