"""Detects color tags that the pixels contradict. An ultrasound screen is mostly gray or black, and smooth.

A tag is overruled only by clear evidence, so a saturated or noisy image is read as its tags state.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from reason_sdk.core.types import Pixels

SAMPLE_STEP = 7
NEUTRAL_CHROMA = 128
GRAY_TOLERANCE = 4
MIN_GRAY_FRACTION = 0.1
MIN_GRAY_RATIO = 10
"""How many times more pixels must be gray in the other color space than in the stated one."""
MAX_ROUGHNESS_RATIO = 0.9


def detect_ybr(pixels: Pixels, is_stated_ybr: bool) -> bool:
    """Whether the channels are luma and chroma: gray is (v, v, v) in RGB, and (v, 128, 128) in YBR."""
    first, second, third = pixels[::SAMPLE_STEP, ::SAMPLE_STEP].reshape(-1, 3).T.astype(np.int16)
    is_rgb_gray = np.maximum(abs(first - second), abs(first - third)) <= GRAY_TOLERANCE
    is_ybr_gray = np.maximum(abs(second - NEUTRAL_CHROMA), abs(third - NEUTRAL_CHROMA)) <= GRAY_TOLERANCE
    rgb_fraction, ybr_fraction = (is_rgb_gray & ~is_ybr_gray).mean(), (is_ybr_gray & ~is_rgb_gray).mean()
    stated, other = (ybr_fraction, rgb_fraction) if is_stated_ybr else (rgb_fraction, ybr_fraction)
    return is_stated_ybr != bool(other > max(MIN_GRAY_FRACTION, MIN_GRAY_RATIO * stated))


def is_other_layout_smoother(stated: NDArray[Any], other: NDArray[Any]) -> bool:
    """Compare one frame, decoded with the stated PlanarConfiguration and with the other."""
    return bool((_measure_roughness(other) < MAX_ROUGHNESS_RATIO * _measure_roughness(stated)).all())


def _measure_roughness(values: NDArray[Any]) -> NDArray[Any]:
    """The mean change between adjacent rows: of the samples, and of the last two channels' difference."""
    changes = values[1::SAMPLE_STEP].astype(np.int32) - values[:-1:SAMPLE_STEP]
    return np.array([abs(changes).mean(), abs(changes[..., 1] - changes[..., 2]).mean()])
