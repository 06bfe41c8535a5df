"""Checks a CUDA backend's use of buffers, streams, contexts and threads. A mismatch raises AssertionError."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from reason_sdk._utils.cuda_driver import LEGACY_STREAM, call_driver, create_stream
from reason_sdk.backends.protocol import Backend, InferenceOutput, InferenceRequest
from reason_sdk.core.enums import View
from reason_sdk.diagnostics.synthetic_inputs import (
    MEMORY_LAYOUTS,
    create_noise,
    create_request,
    enter_host_context,
    upload_array,
)
from reason_sdk.inputs.readers.gpu_array import create_device_frame
from reason_sdk.preprocessing.resampling import resample

PRODUCER_DELAY_BYTES = 1 << 27
"""Large enough that a producer's upload is still pending on an H100, and small enough for a Jetson."""


def assert_outputs_match(actual: InferenceOutput, expected: InferenceOutput, tolerance: float = 0.0) -> None:
    """`tolerance` is relative to the largest magnitude in each expected output, or to 1 if that is larger."""
    np.testing.assert_array_equal(actual.image, expected.image)
    for name in ("logits", "probability_sum", "features", "scores"):
        values = np.asarray(getattr(expected, name))
        max_error = tolerance * max(1.0, np.abs(values).max())
        np.testing.assert_allclose(getattr(actual, name), values, 0, max_error, equal_nan=False, err_msg=name)


def check_host_frames(
    backend: Backend,
    size: int,
    compute_expected: Callable[[InferenceRequest], InferenceOutput],
    tolerance: float,
) -> None:
    """Run one and two views, in both orders, while the frame size changes."""
    completed: list[tuple[InferenceRequest, InferenceOutput]] = []
    for seed, (height, width) in enumerate([(600, 800), (97, 131), (1300, 2000), (600, 800)]):
        frames = create_noise((height, width), seed), create_noise((width, height), seed + 50).T
        box = (5, 9, width - 8, height - 2)
        pair = [
            create_request(view, frame, size, seed, box) for view, frame in zip(View, frames, strict=True)
        ]
        for requests in (pair[::-1] if seed % 2 else pair, [create_request(View.SUP, frames[0], size)]):
            completed += zip(requests, backend.run(requests), strict=True)
    for request, output in completed:  # Compared last, to verify that later calls overwrite nothing.
        assert_outputs_match(output, compute_expected(request), tolerance)


def check_device_frames(backend: Backend, size: int, separate_context: bool, device_index: int = 0) -> None:
    """A strided GPU frame whose upload is still pending must give the same outputs as the host frame."""
    cases = zip(MEMORY_LAYOUTS.values(), itertools.cycle(["reported", "unreported", "default"]))
    for seed, (apply_layout, producer) in enumerate(cases):
        with enter_host_context(separate_context, device_index) as resources:
            stream = LEGACY_STREAM
            if producer != "default":  # Only a blocking stream may go unreported.
                stream = create_stream(resources, blocking=producer == "unreported")
            pixels = create_noise((150, 170), seed)
            frame, box = apply_layout(pixels), (2, 3, 70, 44)
            upload = partial(
                upload_array, resources, pixels, stream, frame, producer == "reported", PRODUCER_DELAY_BYTES
            )
            thumbnail_size, nearest = (16, True) if seed % 2 else (40, False)
            np.testing.assert_array_equal(
                backend.resample(create_device_frame(upload()), box, thumbnail_size, nearest),
                resample(np.ascontiguousarray(frame), box, thumbnail_size, nearest),
            )
            host_request = create_request(View.RLD, pixels, size)
            _, actual = backend.run([host_request, create_request(View.SUP, upload(), size, box=box)])
            assert_outputs_match(actual, backend.run([create_request(View.SUP, frame, size, box=box)])[0])


def check_threads(backend: Backend, size: int) -> None:
    """Threads with no current context must get the single-threaded outputs, and be left with no context."""
    pairs = [
        [create_request(view, create_noise((90 + seed, 120), seed), size) for view in View]
        for seed in range(16)
    ]

    def run_pair(requests: list[InferenceRequest]) -> list[InferenceOutput]:
        outputs = backend.run(requests)
        np.testing.assert_equal(int(call_driver("cuCtxGetCurrent")), 0, "A context is still current.")
        return outputs

    with ThreadPoolExecutor(8) as pool:
        concurrent_outputs = list(pool.map(run_pair, pairs))
    for requests, outputs in zip(pairs, concurrent_outputs, strict=True):
        for actual, expected in zip(outputs, backend.run(requests), strict=True):
            assert_outputs_match(actual, expected)


def check_concurrency(backend: Backend, size: int, device_index: int = 0) -> None:
    """Every check that needs no reference implementation."""
    check_threads(backend, size)
    for separate_context in (False, True):
        check_device_frames(backend, size, separate_context, device_index)
