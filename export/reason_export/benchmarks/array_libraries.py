"""Checks frames from the GPU array libraries that are installed, while their producer is still running."""

import importlib
import importlib.util
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from reason_sdk.backends.protocol import InferenceRequest
from reason_sdk.core.enums import View
from reason_sdk.core.types import GrayImage
from reason_sdk.diagnostics import copy_engine
from reason_sdk.diagnostics.pipeline_checks import PRODUCER_DELAY_BYTES, assert_outputs_match
from reason_sdk.diagnostics.synthetic_inputs import DELAY_MEMSET_COUNT, create_noise, create_request


def _open_cupy_stream(cupy: Any, device_index: int) -> tuple[Any, Callable[[GrayImage], Any]]:
    cupy.cuda.Device(device_index).use()
    return cupy.cuda.Stream(non_blocking=True), cupy.asarray


def _open_torch_stream(torch: Any, device_index: int) -> tuple[Any, Callable[[GrayImage], Any]]:
    torch.cuda.set_device(device_index)
    return torch.cuda.stream(torch.cuda.Stream()), lambda pixels: torch.from_numpy(pixels).cuda()


_STREAM_OPENERS = {"cupy": _open_cupy_stream, "torch": _open_torch_stream}


def _check_library(module_name: str, device_index: int) -> None:
    """Write a frame on a non-blocking stream, and infer it on another thread, as live mode does."""
    stream_scope, upload = _STREAM_OPENERS[module_name](importlib.import_module(module_name), device_index)

    def create_strided_request(array: Any) -> InferenceRequest:
        return create_request(View.RLD, array.T[5:, ::2], copy_engine.IMAGE_SIZE)

    with (
        closing(copy_engine.create_copy_pipeline(device_index)) as pipeline,
        ThreadPoolExecutor(1) as worker,
        stream_scope,
    ):
        scratch = upload(np.zeros(PRODUCER_DELAY_BYTES, np.uint8))
        for seed in range(4):  # The first iteration compiles the library's kernels, which hides a race.
            pixels = create_noise((300, 400), seed)
            array = upload(~pixels)
            for _ in range(DELAY_MEMSET_COUNT):
                scratch ^= 255
            array ^= 255
            (actual,) = worker.submit(pipeline.run, [create_strided_request(array)]).result()
            assert_outputs_match(
                actual, copy_engine.compute_expected_output(create_strided_request(pixels)), 1e-5
            )


def get_array_library_checks(device_index: int = 0) -> dict[str, Callable[[], None]]:
    installed = filter(importlib.util.find_spec, _STREAM_OPENERS)
    return {f"{name}_frames": partial(_check_library, name, device_index) for name in installed}
