"""Size limits. They exceed what scanners produce, and are checked before decoding."""

from numbers import Real
from typing import Any

import numpy as np

from reason_sdk.core.types import Spacing
from reason_sdk.errors import InputError

MIN_SIDE_LENGTH = 16
MAX_SIDE_LENGTH = 8192
MAX_PIXEL_COUNT = 4096 * 4096
MAX_FRAME_COUNT = 100_000
MAX_DECODED_BYTES = 64 * 2**30
MAX_INFLATED_BYTES = 64 * 2**20
"""A deflated DICOM file cannot be read a frame at a time."""
FRAME_TIME_RANGE_S = (0.001, 2.0)
SPACING_RANGE_CM = (0.0005, 0.25)


def check_max_size(height: int, width: int) -> None:
    if max(height, width) > MAX_SIDE_LENGTH or height * width > MAX_PIXEL_COUNT:
        raise InputError(
            f"The frame size {width}x{height} exceeds the limit of "
            f"{MAX_SIDE_LENGTH} pixels per side or {MAX_PIXEL_COUNT:,} pixels in total."
        )


def check_frame_size(height: int, width: int, frame_count: int = 1, bytes_per_pixel: int = 1) -> None:
    """Raise InputError if the declared size of a frame or cine loop is outside the limits."""
    check_max_size(height, width)
    if min(height, width) < MIN_SIDE_LENGTH:
        raise InputError(
            f"The frame size is {width}x{height}; each side must be at least {MIN_SIDE_LENGTH} pixels."
        )
    if not 1 <= frame_count <= MAX_FRAME_COUNT:
        raise InputError(f"The frame count is {frame_count:,}; the limit is 1 to {MAX_FRAME_COUNT:,}.")
    if height * width * frame_count * bytes_per_pixel > MAX_DECODED_BYTES:
        raise InputError(
            f"The decoded size of {frame_count:,} frames of {width}x{height} pixels "
            f"exceeds the limit of {MAX_DECODED_BYTES >> 30} GiB."
        )


def parse_spacing(spacing_cm: Any) -> Spacing:
    """Convert one number or a (row, column) pair to a pair in `SPACING_RANGE_CM`, or raise InputError."""
    min_spacing, max_spacing = SPACING_RANGE_CM
    try:
        row_spacing, column_spacing = np.full(2, spacing_cm, float).tolist()
        if min_spacing <= row_spacing <= max_spacing and min_spacing <= column_spacing <= max_spacing:
            return row_spacing, column_spacing
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"spacing_cm must be the pixel size in cm (not mm), from {min_spacing} to {max_spacing}: "
        f"one number or (row, column), not {spacing_cm!r}."
    )


def check_frame_time(frame_time_s: Any) -> None:
    """Reject an interval between frames that no scanner has, such as one in milliseconds."""
    minimum, maximum = FRAME_TIME_RANGE_S
    if not (isinstance(frame_time_s, Real) and minimum <= float(frame_time_s) <= maximum):
        raise InputError(
            f"frame_time_s must be in seconds (not ms), from {minimum} to {maximum}, not {frame_time_s!r}."
        )
