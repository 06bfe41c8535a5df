"""Compares each CUDA kernel with its NumPy and OpenCV definition. A mismatch raises AssertionError."""

import itertools
from contextlib import ExitStack
from typing import Any

import numpy as np

from reason_sdk import ops
from reason_sdk._utils import cuda_driver
from reason_sdk._utils.cuda_driver import LEGACY_STREAM, create_stream, push_context, synchronize_on_exit
from reason_sdk.backends.cuda.color_sampler import ColorSampler
from reason_sdk.backends.cuda.frame_uploader import FrameUploader
from reason_sdk.backends.cuda.kernels import get_partial_sum_count, launch_kernel
from reason_sdk.backends.cuda.memory import HostDeviceBuffer, TensorSpec
from reason_sdk.core.enums import View
from reason_sdk.core.frames import DeviceFrame, HostFrame
from reason_sdk.core.types import Box
from reason_sdk.diagnostics.frame_encoding import encode_frame, pad_rows
from reason_sdk.diagnostics.synthetic_inputs import (
    MEMORY_LAYOUTS,
    create_noise,
    create_request,
    enter_host_context,
    upload_array,
)
from reason_sdk.inputs.frame_format import ORIENTATIONS, PIXEL_FORMATS
from reason_sdk.inputs.pixels import convert_to_gray
from reason_sdk.inputs.scan import read_scan
from reason_sdk.preprocessing.color_sampling import compute_sample_indices
from reason_sdk.preprocessing.resampling import create_network_image, resample

FP16_TOLERANCE = 1e-3  # Half of a float16 step between 2 and 4 is just below this.
FP32_TOLERANCE = 2e-6
CONTEXT_CASE_INTERVAL = 23
"""Every nth pixel-format case comes from a separate context, which is slow to create."""


def _allocate_separately(resources: ExitStack, **specs: TensorSpec) -> dict[str, HostDeviceBuffer]:
    """One allocation for each array, so that a sanitizer detects an access beyond its end."""
    return {name: HostDeviceBuffer(resources, data=spec) for name, spec in specs.items()}


def _download_all(buffers: dict[str, HostDeviceBuffer], stream: int) -> dict[str, Any]:
    with synchronize_on_exit(stream):
        for buffer in buffers.values():
            buffer.download(stream)
    return {name: buffer.host["data"].copy() for name, buffer in buffers.items()}


def check_crop_resize_kernel(device_index: int = 0) -> dict[str, Any]:
    """The outputs must be bit-identical, for odd sizes and every memory layout."""
    shapes = [(9, 9), (37, 211), (64, 64), (128, 128), (301, 97), (600, 800)]
    cases = list(itertools.product([1, 7, 32, 33, 96], shapes, MEMORY_LAYOUTS))
    cases += [(256, (1080, 1920), "contiguous"), (256, (434, 636), "padded rows")]
    rng = np.random.default_rng(0)
    with enter_host_context(False, device_index) as shared_resources:
        stream = create_stream(shared_resources)
        sizes = {size for size, _, _ in cases}
        uploaders = {size: FrameUploader(shared_resources, stream, size, device_index) for size in sizes}
        for seed, (size, shape, layout) in enumerate(cases):
            pixels, dtype = create_noise(shape, seed), np.float16 if rng.random() < 0.5 else np.float32
            frame = MEMORY_LAYOUTS[layout](pixels)
            (y0, y1), (x0, x1) = (sorted(rng.integers(0, length, 2).tolist()) for length in frame.shape)
            box = (x0, y0, x1, y1) if rng.random() < 0.4 else None
            with ExitStack() as resources:
                request = create_request(
                    View.RLD, upload_array(resources, pixels, stream, frame), size, seed, box
                )
                buffers = _allocate_separately(
                    resources, image=TensorSpec((size, size), np.uint8), input=TensorSpec((size, size), dtype)
                )
                uploaders[size].set_frame(request.frame, request.box, request.mask)
                uploaders[size].enqueue_crop_resize(
                    buffers["image"].device["data"], buffers["input"].device["data"], dtype == np.float16
                )
                actual = _download_all(buffers, stream)
            expected = create_network_image(np.ascontiguousarray(frame), request.box, request.mask)
            description = f"size={size}, shape={shape}, layout={layout}, box={request.box}"
            np.testing.assert_array_equal(actual["image"], expected, description)
            np.testing.assert_array_equal(
                actual["input"], ops.compute_segmenter_input(expected).astype(dtype), description
            )
    return {"case_count": len(cases)}


def check_pixel_formats(device_index: int = 0) -> dict[str, Any]:
    """Each format must give the gray image within one level, and the same color sample as on the host."""
    size, height, width = 33, 46, 70
    cases = list(itertools.product(PIXEL_FORMATS, ["video", "full"], [8, 10, 16], ORIENTATIONS))
    rng, max_error, max_host_difference = np.random.default_rng(0), 0, 0
    with enter_host_context(False, device_index) as shared_resources:
        stream = create_stream(shared_resources)
        uploader = FrameUploader(shared_resources, stream, size, device_index)
        sampler = ColorSampler(shared_resources, stream, uploader.crop_address)
        buffers = _allocate_separately(shared_resources, image=TensorSpec((size, size), np.uint8))

        def run_kernels(stored: Any, options: dict[str, Any], box: Box, separate_context: bool) -> Any:
            with enter_host_context(separate_context, device_index) as resources:
                frame = read_scan(upload_array(resources, stored, LEGACY_STREAM), **options).get_frame(0)
                assert isinstance(frame, DeviceFrame)
                with push_context(cuda_driver.get_primary_context(device_index)):
                    uploader.set_frame(frame, box, mask=255)
                    uploader.enqueue_crop_resize(buffers["image"].device["data"])
                    if frame.has_color:
                        sampler.enqueue_sample(frame, box)
                    image = _download_all(buffers, stream)["image"].astype(int)
            return image, sampler.copy_sample(frame.encoding) if frame.has_color else None

        for seed, case in enumerate(cases):
            rgb = create_noise((height, width, 3), seed)
            stored = encode_frame(rgb, *case)
            options: dict[str, Any] = dict(
                zip(("pixel_format", "color_range", "bit_depth", "orientation"), case, strict=True)
            )
            if rng.random() < 0.5:
                stored, options["row_pitch"] = pad_rows(stored, 5)
                options["shape"] = (width, height) if ORIENTATIONS[case[3]].is_transposed else (height, width)
            left, top, right, bottom = (rng.integers(0, 8, 4) * (rng.random() < 0.5)).tolist()
            box = (left, top, width - 1 - right, height - 1 - bottom)
            image, color_sample = run_kernels(stored, options, box, seed % CONTEXT_CASE_INTERVAL == 0)
            host_frame = read_scan(stored, **options).get_frame(0)
            assert isinstance(host_frame, HostFrame)
            error, host_difference = (
                int(np.abs(image - resample(gray, box, size)).max())
                for gray in (convert_to_gray(rgb), host_frame.gray)
            )
            np.testing.assert_array_less([error, host_difference], 2, f"{options}, box={box}")
            max_error, max_host_difference = max(max_error, error), max(max_host_difference, host_difference)
            if host_frame.sample_rgb is not None:
                expected = host_frame.sample_rgb(*compute_sample_indices(box))
                np.testing.assert_array_equal(color_sample, expected, f"{options}, box={box}")
    return {"case_count": len(cases), "max_error": max_error, "max_host_difference": max_host_difference}


def check_guide_kernel(device_index: int = 0) -> dict[str, Any]:
    """The outputs must match `ops.compute_classifier_input`, including for infinite logits."""
    pixel_counts = [1, 3, 4, 5, 127, 128, 129, 511, 513, 33 * 33, 256 * 256]
    cases = list(itertools.product(pixel_counts, [np.float32, np.float16], [0.0, 0.5, 1.0]))
    max_fp32_error = 0.0
    with enter_host_context(False, device_index) as shared_resources:
        stream = create_stream(shared_resources)
        for seed, (pixel_count, dtype, gamma) in enumerate(cases):
            image, use_fp16 = create_noise(pixel_count, seed), dtype == np.float16
            logits: Any = np.random.default_rng(seed).normal(0, 5, pixel_count).astype(dtype)
            logits[1:5] = [60000, -60000, np.inf, -np.inf][: pixel_count - 1]
            with ExitStack() as resources:
                buffers = _allocate_separately(
                    resources,
                    image=TensorSpec((pixel_count,), np.uint8),
                    logits=TensorSpec((pixel_count,), dtype),
                    input=TensorSpec((pixel_count,), dtype),
                    logits_fp32=TensorSpec((pixel_count,), np.float32),
                    partial_sums=TensorSpec((get_partial_sum_count(pixel_count),), np.float32),
                )
                for name, values in (("image", image), ("logits", logits)):
                    buffers[name].host["data"][:] = values
                    buffers[name].upload(stream)
                launch_kernel(
                    "guide",
                    **{name: buffer.device["data"] for name, buffer in buffers.items()},
                    pixel_count=pixel_count,
                    use_fp16=use_fp16,
                    gamma=gamma,
                    mean=ops.MEAN,
                    std=ops.STD,
                    stream=stream,
                )
                actual = _download_all(buffers, stream)
            expected, probability_sum = ops.compute_classifier_input(image, logits, gamma)
            np.testing.assert_allclose(
                actual["input"], expected, 0, FP16_TOLERANCE if use_fp16 else FP32_TOLERANCE
            )
            np.testing.assert_array_equal(actual["logits_fp32"], logits)
            np.testing.assert_allclose(actual["partial_sums"].sum(), probability_sum, 1e-5, 1e-6)
            if not use_fp16:
                max_fp32_error = max(max_fp32_error, float(np.abs(actual["input"] - expected).max()))
    return {"case_count": len(cases), "max_fp32_error": max_fp32_error}
