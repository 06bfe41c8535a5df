"""Passes a host or device frame to the crop-and-resize kernel."""

import functools
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reason_sdk import ops
from reason_sdk._utils import cuda_driver
from reason_sdk._utils.cuda_driver import call_driver
from reason_sdk.backends.cuda.kernels import launch_kernel
from reason_sdk.backends.cuda.memory import HostDeviceBuffer, TensorSpec
from reason_sdk.core.frames import PLAIN_ENCODING, DeviceFrame, Frame, HostFrame, SampleEncoding
from reason_sdk.core.types import Box, GrayImage
from reason_sdk.errors import InputError

INITIAL_CAPACITY_BYTES = 1920 * 1200
SUBPIXEL_STEPS = 256
CROP_FIELD_COUNT = 13


class _Plane(NamedTuple):
    """`ReasonPlane` of kernels.h."""

    address: int
    row_stride: int
    column_stride: int


def _pack_crop(planes: list[_Plane], encoding: SampleEncoding = PLAIN_ENCODING) -> tuple[int, ...]:
    """The fields of `ReasonCrop` of kernels.h."""
    first, second, third = planes if len(planes) == 3 else planes * 3
    is_rgb = len(planes) == 3 and not encoding.is_yuv
    return (
        *first,
        *second,
        *third,
        is_rgb,
        encoding.is_video_range,
        encoding.sample_bytes,
        encoding.bit_depth,
    )


@functools.lru_cache(maxsize=256)
def compute_sample_coordinates(length: int, size: int, nearest: bool) -> NDArray[np.int32]:
    """The positions of 2 * `size` samples along `length` pixels, in units of 1 / SUBPIXEL_STEPS pixel.

    The arithmetic is that of OpenCV's INTER_LINEAR_EXACT, so that ties round identically.
    """
    if nearest:
        return ((2 * np.arange(2 * size) + 1) * length // (4 * size) * SUBPIXEL_STEPS).astype(np.int32)
    scale = 1.0 / (2 * size / length)
    centers = scale * (np.arange(2 * size) + 0.5) - 0.5
    return np.rint(np.clip(centers, 0, length - 1) * SUBPIXEL_STEPS).astype(np.int32)


class FrameUploader:
    """All per-frame parameters pass through one buffer, so that a captured graph serves every frame."""

    def __init__(self, resources: ExitStack, stream: int, size: int, device_index: int) -> None:
        self._stream, self._size, self._device_index = stream, size, device_index
        self._parameters = HostDeviceBuffer(
            resources,
            crop=TensorSpec((CROP_FIELD_COUNT,), np.int64),
            coordinates=TensorSpec((2, 2 * size), np.int32),
            mask=TensorSpec((size, size), np.uint8),
        )
        self.crop_address = self._parameters.device["crop"]
        self._staging_resources = resources.enter_context(ExitStack())
        self._staging_buffer: HostDeviceBuffer | None = None
        self._ensure_capacity(INITIAL_CAPACITY_BYTES)

    def set_frame(self, frame: Frame, box: Box, mask: GrayImage | int, nearest: bool = False) -> None:
        """Select the input of the next launch. The stream must be idle, since this writes pinned memory."""
        x0, y0, x1, y1 = map(int, box)
        parameters = self._parameters.host
        parameters["mask"][:] = mask
        if isinstance(frame, HostFrame):
            parameters["crop"][:] = _pack_crop([self._upload_crop(frame.gray[y0 : y1 + 1, x0 : x1 + 1])])
        else:
            parameters["crop"][:] = _pack_crop(
                self._locate_device_crop(frame, (x0, y0, x1, y1)), frame.encoding
            )
        parameters["coordinates"][0] = compute_sample_coordinates(y1 - y0 + 1, self._size, nearest)
        parameters["coordinates"][1] = compute_sample_coordinates(x1 - x0 + 1, self._size, nearest)

    def enqueue_crop_resize(self, image: int, network_input: int = 0, use_fp16: bool = False) -> None:
        """Enqueue the parameters' upload and the kernel. Neither call depends on the frame."""
        self._parameters.upload(self._stream)
        device = self._parameters.device
        launch_kernel(
            "crop_resize",
            crop=device["crop"],
            coordinates=device["coordinates"],
            mask=device["mask"],
            image=image,
            input=network_input,
            size=self._size,
            use_fp16=use_fp16,
            mean=ops.MEAN,
            std=ops.STD,
            stream=self._stream,
        )

    def _upload_crop(self, crop: GrayImage) -> _Plane:
        buffer = self._ensure_capacity(crop.size)
        buffer.host["pixels"][: crop.size].reshape(crop.shape)[:] = crop
        buffer.upload(self._stream, crop.size)
        return _Plane(buffer.device["pixels"], crop.shape[1], 1)

    def _locate_device_crop(self, frame: DeviceFrame, box: Box) -> list[_Plane]:
        if frame.device_index != self._device_index:
            raise InputError(
                f"The GPU array is on GPU {frame.device_index}, but this Assessor has "
                f"device_index={self._device_index}."
            )
        x0, y0, x1, y1 = box
        height, width = frame.shape
        planes, corner_addresses = [], []
        for address, (row_count, column_count), (row_stride, column_stride) in frame.planes:
            top, bottom = y0 * row_count // height * row_stride, y1 * row_count // height * row_stride
            left, right = (
                x0 * column_count // width * column_stride,
                x1 * column_count // width * column_stride,
            )
            planes.append(_Plane(address + top + left, row_stride, column_stride))
            corner_addresses.append(
                (
                    address + top + left,
                    address + top + right,
                    address + bottom + left,
                    address + bottom + right,
                )
            )
        call_driver("cuStreamWaitEvent", self._stream, int(frame.ready_event), 0)
        primary_context = cuda_driver.get_primary_context(self._device_index)
        if frame.context == primary_context:
            return planes
        # A kernel cannot read another context's memory, so copy the bytes that the crop spans, on the GPU.
        source = min(map(min, corner_addresses))
        byte_count = max(map(max, corner_addresses)) + frame.encoding.sample_bytes - source
        target = self._ensure_capacity(byte_count).device["pixels"]
        call_driver(
            "cuMemcpyPeerAsync", target, primary_context, source, frame.context, byte_count, self._stream
        )
        return [plane._replace(address=plane.address - source + target) for plane in planes]

    def _ensure_capacity(self, byte_count: int) -> HostDeviceBuffer:
        if self._staging_buffer is None or self._staging_buffer.byte_count < byte_count:
            self._staging_buffer = None  # If the allocation fails, the freed buffer must not be reused.
            self._staging_resources.close()
            self._staging_buffer = HostDeviceBuffer(
                self._staging_resources, pixels=TensorSpec((byte_count,), np.uint8)
            )
        return self._staging_buffer
