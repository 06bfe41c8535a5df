"""The GPU path's prerequisites. Each check describes what it found, or raises a DeviceError with the fix."""

from collections.abc import Callable
from functools import partial

from reason_sdk._utils.cuda_driver import call_driver, describe_gpu
from reason_sdk.backends.cuda import kernels
from reason_sdk.backends.cuda.tensorrt import library
from reason_sdk.errors import DeviceError

MIN_CUDA_VERSION = 12000
MIN_SM = 75


def _format_version(version: int) -> str:
    return f"CUDA {version // 1000}.{version % 1000 // 10}"


def _check_driver() -> str:
    version = call_driver("cuDriverGetVersion")
    if version < MIN_CUDA_VERSION:
        raise DeviceError(
            f"The NVIDIA driver is for {_format_version(version)}. Install one for CUDA 12 or newer."
        )
    return f"for {_format_version(version)}"


def _check_gpu(device_index: int) -> str:
    try:
        gpu = describe_gpu(device_index)
    except DeviceError as error:
        raise DeviceError(f"No GPU is available. {error}") from error
    if gpu.sm < MIN_SM:
        raise DeviceError(f"{gpu.name} is SM {gpu.sm}. The SDK needs SM {MIN_SM} (Turing) or newer.")
    return f"{gpu.name}, SM {gpu.sm}, {gpu.multiprocessor_count} multiprocessors, {gpu.memory_gib} GiB"


def _describe_kernels() -> str:
    module = kernels.load_kernel_module()
    return f"built with {_format_version(module.CUDA_VERSION)} for SM {module.ARCHITECTURES}"


def _check_driver_supports_kernels() -> None:
    kernel_version, driver_version = (
        kernels.load_kernel_module().CUDA_VERSION,
        call_driver("cuDriverGetVersion"),
    )
    if driver_version // 1000 < kernel_version // 1000:
        raise DeviceError(
            f"The SDK's kernels were built with {_format_version(kernel_version)}, but the driver is for "
            f"{_format_version(driver_version)}. Update the driver, or reinstall the SDK with an older nvcc."
        )


def get_requirement_checks(device_index: int) -> dict[str, Callable[[], str]]:
    return {
        "Driver": _check_driver,
        "GPU": partial(_check_gpu, device_index),
        "Kernels": _describe_kernels,
        "TensorRT": lambda: library.load_library().name,
    }


def find_unusable_reason(device_index: int = 0) -> str | None:
    """Why the GPU path cannot run, or None if it can. Without a driver, this imports nothing."""
    try:
        for check in get_requirement_checks(device_index).values():
            check()
        _check_driver_supports_kernels()
    except DeviceError as error:
        return str(error)
    return None


def check_gpu_usable(device_index: int) -> None:
    if reason := find_unusable_reason(device_index):
        raise DeviceError(f"Cannot use the GPU: {reason}")
