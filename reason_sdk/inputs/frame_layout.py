"""Interprets an array's shape and strides as frames. Host and GPU arrays share these rules."""

import math
from typing import Any, NamedTuple

import numpy as np

from reason_sdk.errors import InputError
from reason_sdk.inputs.frame_format import PIXEL_FORMATS, FrameFormat, PixelFormat
from reason_sdk.inputs.limits import MIN_SIDE_LENGTH, check_frame_size

MAX_LOOP_ASPECT_RATIO = 2
"""If frames are more elongated than this, and outnumber their short side's pixels, that side may be time."""
PAGE_BYTES = 4096
_FORMAT_BY_CHANNEL_COUNT = {
    1: PIXEL_FORMATS["gray"],
    2: PixelFormat("gray", 2, (0,)),  # Gray and alpha.
    3: PIXEL_FORMATS["rgb"],
    4: PIXEL_FORMATS["rgba"],
}


class FrameLayout(NamedTuple):
    shape: tuple[int, ...]
    """The numbers of frames, stored rows, columns and channels."""
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    pixel_format: PixelFormat


def compute_contiguous_strides(shape: tuple[int, ...], item_size: int) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) * item_size for axis in range(len(shape)))


def resolve_layout(
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: np.dtype[Any],
    axes: str | None,
    frame_format: FrameFormat,
) -> FrameLayout:
    """The layout of an array's frames, which lies within the array's memory. Raises InputError otherwise."""
    if frame_format.shape is None:
        layout = _resolve_axes(shape, strides, dtype, axes, frame_format.pixel_format)
    elif axes is not None:
        raise InputError(f"axes={axes!r} and shape={frame_format.shape} cannot be stated together.")
    else:
        layout = _resolve_flat_buffer(shape, strides, dtype, frame_format)
    if layout.dtype.itemsize == 1 and frame_format.bit_depth not in (None, 8):
        raise InputError(f"bit_depth={frame_format.bit_depth} does not fit in samples of {layout.dtype}.")
    if layout.pixel_format.is_yuv and layout.dtype != np.uint8 and frame_format.bit_depth is None:
        raise InputError(f"pixel_format={layout.pixel_format.name!r} in {layout.dtype} needs bit_depth.")
    return layout


def _resolve_axes(
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: np.dtype[Any],
    axes: str | None,
    pixel_format: PixelFormat | None,
) -> FrameLayout:
    axes = _infer_axes(shape, pixel_format) if axes is None else str(axes).upper()
    if not (len(axes) == len(set(axes)) == len(shape) and set("YX") <= set(axes) <= set("TYXC")):
        raise InputError(
            f"axes={axes!r} does not describe shape {shape}. Give one letter per axis: "
            "Y and X, with T for time and C for color."
        )
    lengths = tuple(shape[axes.index(axis)] if axis in axes else 1 for axis in "TYXC")
    frame_count, row_count, width, channel_count = lengths
    pixel_format = pixel_format or _FORMAT_BY_CHANNEL_COUNT.get(channel_count)
    if pixel_format is None:
        raise InputError(f"Axis C has length {channel_count}; expected 1 to 4 color channels.")
    if channel_count != pixel_format.channel_count or (pixel_format.has_chroma_rows and row_count % 3):
        raise _create_shape_error(shape, pixel_format)
    height = pixel_format.get_height(row_count)
    check_frame_size(height, width, frame_count, channel_count * dtype.itemsize)
    _check_chroma_alignment(height, width, pixel_format)
    steps = tuple(strides[axes.index(axis)] if axis in axes else dtype.itemsize for axis in "TYXC")
    return FrameLayout(lengths, steps, dtype, pixel_format)


def _infer_axes(shape: tuple[int, ...], pixel_format: PixelFormat | None) -> str:
    """The axes of `shape`. Raises InputError if they are ambiguous."""
    if len(shape) == 2:
        return "YX"
    if len(shape) == 1:
        raise InputError(
            f"A flat buffer of {shape[0]:,} elements has no axes. State its layout, as in "
            "read_scan(buffer, pixel_format='bgra', shape=(height, width))."
        )
    if pixel_format is not None:
        has_channel_axis = len(shape) > 2 and shape[-1] < MIN_SIDE_LENGTH
        if not 2 <= len(shape) - has_channel_axis <= 3:
            raise _create_shape_error(shape, pixel_format)
        axes = "TYXC"[-len(shape) :] if has_channel_axis else "TYX"
    elif len(shape) in (3, 4) and shape[-1] in (1, 3, 4):
        axes = "TYXC"[-len(shape) :]
    elif len(shape) == 3 and shape[0] not in (3, 4) and shape[2] >= MIN_SIDE_LENGTH:
        axes = "TYX"
    elif len(shape) == 3 and shape[2] == 2:
        raise InputError(
            f"The two channels of shape {shape} are ambiguous. State pixel_format='yuyv' or 'uyvy' for "
            "YUV 4:2:2, or the axes, as in axes='YXT' for a loop of two frames."
        )
    else:
        raise InputError(
            f"The axes of shape {shape} are ambiguous. State them, as in read_scan(array, axes='TYX') for a "
            "gray loop or axes='CYX' for one color frame: T is time, Y rows, X columns and C color."
        )
    if axes[0] == "T":
        frame_count, height, width = shape[:3]
        short_side, long_side = sorted((height, width))
        if short_side < frame_count and long_side > MAX_LOOP_ASPECT_RATIO * short_side:
            other_axes = ("YTX" if height < width else "YXT") + axes[3:]
            raise InputError(
                f"The axes of shape {shape} are ambiguous. State them: axes={other_axes!r} for {short_side} "
                f"frames of {long_side}x{frame_count} pixels, or axes={axes!r} for {frame_count} frames of "
                f"{width}x{height}. T is time, Y rows, X columns and C color."
            )
    return axes


def _resolve_flat_buffer(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any], frame_format: FrameFormat
) -> FrameLayout:
    pixel_format = frame_format.pixel_format
    assert pixel_format is not None
    assert frame_format.shape is not None
    height, width = frame_format.shape
    check_frame_size(height, width)
    _check_chroma_alignment(height, width, pixel_format)
    contiguous_strides = compute_contiguous_strides(shape, dtype.itemsize)
    if any(length > 1 and a != b for length, a, b in zip(shape, strides, contiguous_strides, strict=True)):
        raise InputError(
            f"shape={frame_format.shape} needs a C-contiguous buffer, but the strides are {strides}. "
            "For a strided array, omit shape and row_pitch."
        )
    byte_count = math.prod(shape) * dtype.itemsize
    is_packed_pixel = dtype.kind in "iu" and dtype.itemsize == pixel_format.channel_count == 4
    if dtype.itemsize == 1 or is_packed_pixel:
        dtype = np.dtype("<u2" if (frame_format.bit_depth or 8) > 8 else "u1")
    row_count, pixel_bytes = pixel_format.get_row_count(height), pixel_format.channel_count * dtype.itemsize
    row_bytes = width * pixel_bytes
    row_pitch = row_bytes if frame_format.row_pitch is None else frame_format.row_pitch
    description = f"{width}x{height} pixels of {pixel_format.name} in {dtype}"
    if row_pitch < row_bytes:
        raise InputError(
            f"row_pitch={row_pitch} is less than the {row_bytes} bytes per row of {description}."
        )
    required_bytes = (row_count - 1) * row_pitch + row_bytes  # The last row needs no padding.
    size_mismatch = f"The buffer has {byte_count:,} bytes, but {description} with row_pitch={row_pitch} take"
    if byte_count < required_bytes:
        raise InputError(f"{size_mismatch} {required_bytes:,}.")
    if frame_format.row_pitch is None and byte_count > required_bytes:
        raise InputError(
            f"{size_mismatch} {required_bytes:,}. Check pixel_format and bit_depth, and state row_pitch "
            "if the buffer is padded."
        )
    if pixel_format.has_chroma_rows and byte_count - row_count * row_pitch >= PAGE_BYTES:
        raise InputError(
            f"{size_mismatch} {required_bytes:,}, so the offset of the chroma plane is ambiguous. If the "
            "luma plane has padding rows, include them in shape; otherwise slice the buffer to one frame."
        )
    return FrameLayout(
        (1, row_count, width, pixel_format.channel_count),
        (0, row_pitch, pixel_bytes, dtype.itemsize),
        dtype,
        pixel_format,
    )


def _check_chroma_alignment(height: int, width: int, pixel_format: PixelFormat) -> None:
    if pixel_format.is_yuv and (width % 2 or (pixel_format.has_chroma_rows and height % 2)):
        sides = "width and height" if pixel_format.has_chroma_rows else "width"
        raise InputError(f"pixel_format={pixel_format.name!r} needs an even {sides}, not {width}x{height}.")


def _create_shape_error(shape: tuple[int, ...], pixel_format: PixelFormat) -> InputError:
    rows = "H * 3 / 2" if pixel_format.has_chroma_rows else "H"
    channels = f", {pixel_format.channel_count}" if pixel_format.channel_count > 1 else ""
    return InputError(
        f"pixel_format={pixel_format.name!r} needs an array of shape ({rows}, W{channels}), not {shape}. "
        "For a flat or padded buffer, state shape=(height, width)."
    )
