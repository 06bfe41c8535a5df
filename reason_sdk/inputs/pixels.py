"""Conversion from any bit depth and channel layout to 8-bit gray or RGB."""

from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from reason_sdk.core.types import GrayImage, Pixels
from reason_sdk.errors import InputError

FLOAT_RANGE_TOLERANCE = 0.02
"""How far floating-point pixels may lie outside [0, 1] as a result of resampling."""
BIT_DEPTHS = (8, 10, 12, 14, 16)
MAX_PIXEL_VALUE = 2 ** max(BIT_DEPTHS) - 1
MAX_OUTLIER_COUNT = 16
"""This many samples of a frame may exceed its bit depth, as defective pixels do. They are clipped."""
MIN_SIGNAL_FRACTION = 0.001
"""The fraction of a frame's samples that must exceed a bit depth to rule it out."""


def infer_max_pixel_value(
    values: NDArray[Any], bit_depth: int | None = None, min_bit_depth: int | None = None
) -> int:
    """The value of white in a (Y, X), (Y, X, C) or (T, Y, X, C) array.

    It is that of `bit_depth`, if stated. Otherwise it is the lowest that the pixels do not rule out: 1 for
    floats, or a bit depth of at least `min_bit_depth`. Between outliers and signal lies an InputError, so no
    single pixel changes the scale of the others.
    """
    if values.dtype == np.uint8:
        return 255
    if values.dtype.kind not in "uif":
        raise InputError(f"Pixels must be integers or floating-point numbers, not {values.dtype}.")
    color_values = drop_alpha(values) if values.ndim > 2 else values
    min_value, max_value = float(color_values.min()), float(color_values.max())
    if not -FLOAT_RANGE_TOLERANCE <= min_value <= max_value <= MAX_PIXEL_VALUE:
        raise InputError(
            f"Pixel values range from {min_value:g} to {max_value:g}. "
            "Scale them to 0-1 or 0-255, with black at 0."
        )
    depths = [bit_depth] if bit_depth else [depth for depth in BIT_DEPTHS if depth >= (min_bit_depth or 0)]
    upper_bounds: dict[int, float] = {2**depth - 1: 2**depth for depth in depths}
    if values.dtype.kind == "f" and not bit_depth:
        upper_bounds = {1: 1 + FLOAT_RANGE_TOLERANCE} | upper_bounds
    frames = color_values if values.ndim == 4 else color_values[None]
    min_signal_count = max(MIN_SIGNAL_FRACTION * frames[0].size, 2 * MAX_OUTLIER_COUNT)
    for white_level, upper_bound in upper_bounds.items():
        if max_value < upper_bound:
            return white_level
        excess_count = _count_excess_samples(frames, upper_bound, min_signal_count)
        if excess_count >= min_signal_count:
            continue
        if bit_depth or excess_count <= MAX_OUTLIER_COUNT:
            return white_level
        raise InputError(
            f"The bit depth is ambiguous: only {excess_count} samples of a frame exceed {white_level}, with "
            f"a maximum of {max_value:g}. State bit_depth, or scale the pixels to uint8."
        )
    raise InputError(
        f"Pixel values reach {max_value:g}, which bit_depth={bit_depth} cannot hold. "
        "If the samples occupy the high bits of 16, state bit_depth=16."
    )


def _count_excess_samples(frames: NDArray[Any], upper_bound: float, stop_count: float) -> int:
    """The largest per-frame count of samples from `upper_bound` up, or the first to reach `stop_count`."""
    max_count = 0
    for frame in frames:
        max_count = max(max_count, int(np.count_nonzero(frame >= upper_bound)))
        if max_count >= stop_count:
            break
    return max_count


def drop_alpha(values: NDArray[Any]) -> NDArray[Any]:
    return values[..., :3] if values.shape[-1] >= 3 else values[..., 0]


def scale_to_uint8(values: NDArray[Any], max_value: int) -> Pixels:
    """Scale one frame from [0, `max_value`] to [0, 255]. Contiguous 8-bit gray or RGB is not copied."""
    if values.ndim == 3:
        values = drop_alpha(values)
    if max_value > 255:
        values = values.clip(0, max_value) // ((max_value + 1) // 256)
    elif max_value < 255 or values.dtype != np.uint8:
        values = np.rint(values.astype(np.float32) * (255 / max_value)).clip(0, 255)
    return np.ascontiguousarray(values, np.uint8)


def convert_to_gray(pixels: Pixels) -> GrayImage:
    return pixels if pixels.ndim == 2 else cast(GrayImage, cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
