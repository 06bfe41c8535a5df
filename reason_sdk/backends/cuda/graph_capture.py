"""Captures a stream's work as a CUDA graph."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from reason_sdk._utils import cuda_driver
from reason_sdk._utils.cuda_driver import call_driver
from reason_sdk.errors import DeviceError

MAX_CAPTURE_ATTEMPTS = 3

log = logging.getLogger(__name__)


def capture_graph(resources: ExitStack, stream: int, enqueue: Callable[[], None]) -> Callable[[], None]:
    """Return a function that enqueues the same work as `enqueue`, as one graph launch if possible.

    cudaDeviceSynchronize on any thread of the host invalidates a capture, in every capture mode.
    """
    for _ in range(MAX_CAPTURE_ATTEMPTS):
        if (graph := _try_capture(resources, stream, enqueue)) is not None:
            executable = call_driver("cuGraphInstantiate", graph, 0)
            resources.callback(call_driver, "cuGraphExecDestroy", executable)
            return partial(call_driver, "cuGraphLaunch", executable, stream)
    log.warning(
        "CUDA graph capture was invalidated %d times, probably by a device synchronization on another "
        "thread. Kernels will be launched individually, which is slower.",
        MAX_CAPTURE_ATTEMPTS,
    )
    return enqueue


def _try_capture(resources: ExitStack, stream: int, enqueue: Callable[[], None]) -> Any:
    """The captured graph, or None if the capture was invalidated."""
    bindings = cuda_driver.load_driver_bindings()
    # In the default mode, an allocation on another thread of the host would fail during the capture.
    call_driver(
        "cuStreamBeginCapture", stream, bindings.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
    )
    enqueue_error = None
    try:
        enqueue()
    except Exception as error:  # After an invalidation, every launch on the stream fails.
        enqueue_error = error
    finally:
        status, graph = bindings.cuStreamEndCapture(stream)
        if status == 0:
            resources.callback(call_driver, "cuGraphDestroy", graph)
    if status == bindings.CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED:
        return None
    if enqueue_error is not None:
        raise enqueue_error
    if status != 0:
        raise DeviceError(f"cuStreamEndCapture failed with {status.name}.")
    return graph
