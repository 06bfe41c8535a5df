"""Encodes an RGB image as a frame grabber stores it. It shares no code with the SDK's conversions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from reason_sdk.core.types import Pixels

RGB_TO_YUV = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])
"""BT.601."""
YUV_FORMATS = ("nv12", "yuyv", "uyvy")
INVERSE_ORIENTATIONS = {
    "upright": lambda image: image,
    "flip_vertical": np.flipud,
    "flip_horizontal": np.fliplr,
    "rotate_180": lambda image: np.rot90(image, 2),
    "rotate_90_clockwise": lambda image: np.rot90(image, 1),
    "rotate_90_counterclockwise": lambda image: np.rot90(image, -1),
    "transpose": lambda image: image.swapaxes(0, 1),
    "transverse": lambda image: np.rot90(image, 2).swapaxes(0, 1),
}


def encode_frame(
    rgb: Pixels,
    pixel_format: str,
    color_range: str | None = None,
    bit_depth: int = 8,
    orientation: str = "upright",
) -> NDArray[Any]:
    """The contiguous array that `read_scan` reads as `rgb` when given the same arguments."""
    levels = np.asarray(INVERSE_ORIENTATIONS[orientation](rgb), float)
    is_yuv = pixel_format in YUV_FORMATS
    is_video_range = color_range == "video" or (is_yuv and color_range is None)
    luma, u, v = np.moveaxis(levels @ RGB_TO_YUV.T, 2, 0)
    if is_video_range:
        levels, luma, u, v = 16 + levels * 219 / 255, 16 + luma * 219 / 255, u * 224 / 255, v * 224 / 255
    if is_yuv:
        chroma = 128 + np.dstack([u[:, ::2], v[:, ::2]]).reshape(luma.shape)
        if pixel_format == "nv12":
            stored = np.vstack([luma, chroma[::2]])
        else:
            stored = np.dstack([luma, chroma] if pixel_format == "yuyv" else [chroma, luma])
    elif pixel_format == "gray":
        stored = luma
    else:
        with_alpha = np.dstack([levels, np.full_like(luma, 255)])
        stored = with_alpha[..., ["rgba".index(channel) for channel in pixel_format]]
    stored = np.rint(stored * 2 ** (bit_depth - 8)).clip(0, 2**bit_depth - 1)
    return np.ascontiguousarray(stored, np.uint8 if bit_depth == 8 else np.uint16)


def pad_rows(stored: NDArray[Any], padding_bytes: int) -> tuple[Pixels, int]:
    """A flat buffer whose rows, except the last, end in white padding, and its row pitch."""
    rows = stored.reshape(len(stored), -1).view(np.uint8)
    padded = np.pad(rows, ((0, 0), (0, padding_bytes)), constant_values=255)
    return padded.ravel()[: padded.size - padding_bytes], padded.shape[1]
