"""Reader for NumPy arrays, DLPack arrays and buffers in host memory."""

import ctypes
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from reason_sdk.core.frames import HostFrame
from reason_sdk.core.types import Pixels
from reason_sdk.errors import InputError
from reason_sdk.inputs.frame_conversion import convert_frame
from reason_sdk.inputs.frame_format import DEFAULT_FORMAT, FrameFormat
from reason_sdk.inputs.frame_layout import resolve_layout
from reason_sdk.inputs.frames import LazyFrames, Scan
from reason_sdk.inputs.limits import check_frame_size
from reason_sdk.inputs.pixels import infer_max_pixel_value, scale_to_uint8

ARRAY_NAME = "the array"


def get_host_array(source: Any) -> NDArray[Any] | None:
    """A NumPy view of `source`, or None if it has neither the DLPack nor the buffer protocol."""
    if isinstance(source, np.ndarray):
        return np.asarray(source)
    if hasattr(source, "__dlpack__"):
        return np.from_dlpack(source)
    if isinstance(source, ctypes._Pointer | ctypes.c_void_p | ctypes.c_char_p):
        raise InputError("A ctypes pointer has no size. Pass (ctypes.c_uint8 * size).from_address(address).")
    try:
        return np.asarray(memoryview(source))
    except TypeError:
        return None


def read_array(
    array: NDArray[Any],
    axes: str | None = None,
    frame_format: FrameFormat = DEFAULT_FORMAT,
    *,
    copy: bool = False,
    min_bit_depth: int | None = None,
) -> Scan:
    """Read a frame or a loop. With `copy`, the scan keeps no reference to `array`.

    `axes` has one letter per axis: T for time, Y for rows, X for columns and C for color. An inferred bit
    depth is at least `min_bit_depth`.
    """
    if array.ndim == 2 and array.dtype == np.uint8 and axes is None and frame_format == DEFAULT_FORMAT:
        check_frame_size(*array.shape)
        gray = array.copy() if copy else np.ascontiguousarray(array)
        return Scan(ARRAY_NAME, (gray,), cast(tuple[int, int], array.shape))
    shape, strides, dtype, pixel_format = resolve_layout(
        array.shape, array.strides, array.dtype, axes, frame_format
    )
    if dtype.kind not in "uif":
        raise InputError(f"Pixels must be integers or floating-point numbers, not {dtype}.")
    if frame_format.shape is None:
        frames = as_strided(array, shape, strides)
    else:
        frames = np.ndarray(shape, dtype, array, strides=strides)
    if copy:
        frames = frames.copy()
    first_channel = 0 if pixel_format.is_yuv else min(pixel_format.plane_channels)
    max_value = infer_max_pixel_value(frames[..., first_channel:], frame_format.bit_depth, min_bit_depth)
    is_bit_depth_inferred = dtype != np.uint8 and frame_format.bit_depth is None and max_value > 1
    if (
        is_bit_depth_inferred and max_value == 255
    ):  # A black frame fits every bit depth, so it indicates none.
        is_bit_depth_inferred = bool(frames.any())
    is_plain = frame_format._replace(bit_depth=None) == DEFAULT_FORMAT

    def decode_frame(index: int) -> Pixels | HostFrame:
        if is_plain:
            return scale_to_uint8(frames[index], max_value)
        return convert_frame(frames[index], pixel_format, frame_format, max_value)

    height, width = pixel_format.get_height(shape[1]), shape[2]
    return Scan(
        ARRAY_NAME,
        LazyFrames(ARRAY_NAME, len(frames), decode_frame),
        (width, height) if frame_format.orientation.is_transposed else (height, width),
        inferred_bit_depth=max_value.bit_length() if is_bit_depth_inferred else None,
    )
