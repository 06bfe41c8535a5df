"""Synthetic frames in host and GPU memory, and the CUDA contexts that a host program may have."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from reason_sdk._utils import cuda_driver
from reason_sdk._utils.cuda_driver import call_driver
from reason_sdk.backends.cuda.memory import HostDeviceBuffer, TensorSpec, allocate_device_memory
from reason_sdk.backends.protocol import InferenceRequest
from reason_sdk.core.enums import View
from reason_sdk.core.frames import HostFrame
from reason_sdk.core.types import Box, GrayImage
from reason_sdk.inputs.readers.gpu_array import create_device_frame

MEMORY_LAYOUTS: dict[str, Callable[[GrayImage], GrayImage]] = {
    "contiguous": lambda pixels: pixels,
    "padded rows": lambda pixels: pixels[:, 3:-4],
    "strided columns": lambda pixels: pixels[1::3, ::2],
    "transposed": lambda pixels: pixels.T,
    "negative strides": lambda pixels: pixels[::-1, ::-1],
    "zero row stride": lambda pixels: np.broadcast_to(pixels[-1], pixels.shape),
}
DELAY_MEMSET_COUNT = 20


def create_noise(shape: int | tuple[int, ...], seed: int) -> GrayImage:
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def create_request(
    view: View, array: Any, size: int, seed: int = 0, box: Box | None = None
) -> InferenceRequest:
    """A request for a host or GPU array, with a random mask."""
    frame = HostFrame(array) if isinstance(array, np.ndarray) else create_device_frame(array)
    mask = np.where(create_noise((size, size), seed) < 230, 255, 0).astype(np.uint8)
    return InferenceRequest(view, frame, box or (0, 0, frame.shape[1] - 1, frame.shape[0] - 1), mask)


def upload_array(
    resources: ExitStack,
    pixels: GrayImage,
    stream: int,
    strided_view: GrayImage | None = None,
    reports_stream: bool = True,
    delay_bytes: int = 0,
) -> Any:
    """Enqueue an upload on `stream` without waiting, and return `strided_view` of `pixels` as a GPU array.

    Memsets of `delay_bytes` precede the upload, so that it is still pending when the array is used.
    """
    view = pixels if strided_view is None else strided_view
    buffer = HostDeviceBuffer(resources, pixels=TensorSpec(pixels.shape, pixels.dtype))
    buffer.host["pixels"][:] = pixels
    if delay_bytes:
        scratch = allocate_device_memory(resources, delay_bytes)
        for _ in range(DELAY_MEMSET_COUNT):
            call_driver("cuMemsetD8Async", scratch, 0, delay_bytes, stream)
    buffer.upload(stream)
    resources.callback(call_driver, "cuStreamSynchronize", stream)
    interface = {
        "shape": view.shape,
        "typestr": view.dtype.str,
        "data": (buffer.device["pixels"] + view.ctypes.data - pixels.ctypes.data, False),
        "strides": None if view.flags.c_contiguous else view.strides,
        "stream": stream if reports_stream else None,
        "version": 3,
    }
    return SimpleNamespace(__cuda_array_interface__=interface)


@contextmanager
def enter_host_context(separate: bool, device_index: int = 0) -> Iterator[ExitStack]:
    """Make a `separate` context current, like pycuda.autoinit, or the primary one, like autoprimaryctx."""
    with ExitStack() as resources:
        context = cuda_driver.get_primary_context(device_index)
        if separate:
            # CUDA 13's bindings take an optional first argument.
            parameters = [] if cuda_driver.load_driver_bindings().CUDA_VERSION < 13000 else [None]
            context = int(call_driver("cuCtxCreate", *parameters, 0, cuda_driver.get_device(device_index)))
            resources.callback(call_driver, "cuCtxDestroy", context)
            call_driver("cuCtxPopCurrent")
        resources.enter_context(cuda_driver.push_context(context))
        yield resources
        np.testing.assert_equal(int(call_driver("cuCtxGetCurrent")), context, "The current context changed.")
