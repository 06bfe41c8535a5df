"""Separates the thumbnail's echoes from the screen's background and panels. A cell is one thumbnail pixel."""

from typing import Any, NamedTuple, cast

import cv2
import numpy as np

from reason_sdk.core.types import GrayImage

NEAR_BLACK_CONTRAST = 4
"""A cell at most this many gray levels from the background is dark tissue, not text."""
MAX_ANECHOIC_CONTRAST = 10
"""Some scanners draw anechoic tissue up to this many gray levels above the background."""
MAX_BACKGROUND_LEVEL = 127
MAX_BAR_LEVEL = 2
"""Bars around a gray or video-range screen are at most this bright."""
MIN_SATURATED_LEVEL = 230
"""Saturated tissue is as uniform as a panel."""
MIN_BACKGROUND_FRACTION = 0.15
"""The background's gray level and its two neighbors cover at least this fraction of the thumbnail."""
MIN_EDGE_BACKGROUND_FRACTION = 0.3
"""The same, for the thumbnail's left and right edges."""
MIN_NOISE_FREQUENCY, MIN_GRAY_NOISE_FREQUENCY = 0.06, 0.02
"""A level next to a black or a gray background's is its noise if it has this fraction of its count."""
MAX_NOISE_AMPLITUDE = 5
MIN_SCREEN_PEAK_RATIO = 10
"""A screen's level is this much more frequent than the first level beyond its noise. Dark tissue's is not."""
PANEL_RUN_LENGTH, MAX_PANEL_NOISE = 7, 2
"""This many cells of a row, equal within the noise, are a run."""
MIN_PANEL_RUN_COUNT = 8
"""Speckle has only a few runs, by chance."""

_KERNEL_3X3, _KERNEL_5X5 = np.ones((3, 3), np.uint8), np.ones((5, 5), np.uint8)
_RUN_KERNEL = np.ones((1, PANEL_RUN_LENGTH), np.uint8)
_RINGING_THRESHOLD_LUT = np.interp(np.arange(256), (0, 20, 140, 255), (0, 1, 16, 90)).astype(np.uint8)
"""A cell's foreground threshold, by its brightest neighbor. It removes JPEG ringing and fragments text."""


class Foreground(NamedTuple):
    """Three images of the thumbnail's size. The masks hold 0 and 255."""

    mask: GrayImage
    """The cells that are neither background nor panel, including text and sparse echoes."""
    solid_mask: GrayImage
    """The parts of `mask` that are at least 5 cells thick."""
    contrast: GrayImage
    """The difference from the background's gray level, beyond its noise."""


def compute_foreground(thumbnail: GrayImage) -> Foreground:
    level, noise = _estimate_background(thumbnail)
    contrast: Any = cv2.absdiff(thumbnail, cast(Any, level)) if level else thumbnail
    if noise:
        contrast = cv2.subtract(contrast, cast(Any, noise))
    mask: Any = cv2.compare(
        contrast, cv2.LUT(cv2.dilate(contrast, _KERNEL_3X3), _RINGING_THRESHOLD_LUT), cv2.CMP_GT
    )
    near_black = mask & _select_up_to(contrast, NEAR_BLACK_CONTRAST)
    mask |= cv2.morphologyEx(near_black, cv2.MORPH_CLOSE, _KERNEL_3X3)
    if level > MAX_ANECHOIC_CONTRAST:
        # Tissue can be darker than a gray background, so some of its cells have the background's level.
        is_not_black = ~_select_up_to(thumbnail, noise + MAX_BAR_LEVEL)
        is_darker = _select_up_to(thumbnail, level - noise - NEAR_BLACK_CONTRAST) & is_not_black
        if cv2.countNonZero(is_darker):
            closed_mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, _KERNEL_3X3)
            mask |= cv2.bitwise_and(closed_mask, cv2.dilate(is_darker, _KERNEL_5X5))
        if thumbnail[0, 0] <= noise + MAX_BAR_LEVEL:
            mask &= cv2.morphologyEx(is_not_black, cv2.MORPH_CLOSE, _KERNEL_5X5)
    _remove_panels(mask, thumbnail, level, noise)
    return Foreground(mask, cast(GrayImage, cv2.morphologyEx(mask, cv2.MORPH_OPEN, _KERNEL_5X5)), contrast)


def _remove_panels(mask: GrayImage, thumbnail: GrayImage, level: int, noise: int) -> None:
    """Clear the cells of `mask` that are uniform along a row: panels, banners, gray bars and logos."""
    run_maximum = cv2.dilate(thumbnail, _RUN_KERNEL, borderValue=255)
    is_run = run_maximum - cv2.erode(thumbnail, _RUN_KERNEL) <= min(noise, MAX_PANEL_NOISE)
    is_run &= (run_maximum > level + MAX_ANECHOIC_CONTRAST) & (run_maximum < MIN_SATURATED_LEVEL)
    if np.count_nonzero(is_run) >= MIN_PANEL_RUN_COUNT:
        mask &= _select_up_to(cv2.dilate(is_run.view(np.uint8), _RUN_KERNEL), 0)


def _select_up_to(image: Any, max_level: int) -> Any:
    return cv2.threshold(image, max_level, 255, cv2.THRESH_BINARY_INV)[1]


def _estimate_background(thumbnail: GrayImage) -> tuple[int, int]:
    """The background's gray level and noise amplitude, or (0, 0) if tissue fills the thumbnail."""
    edges, samples = thumbnail[:, :: len(thumbnail) - 1].ravel(), thumbnail[2::4, 2::4].ravel()
    bin_count = 256 + MAX_NOISE_AMPLITUDE
    edge_histogram, histogram = np.bincount(edges, None, bin_count), np.bincount(samples, None, bin_count)
    edge_level, level = int(edge_histogram.argmax()), int(histogram[: MAX_BACKGROUND_LEVEL + 1].argmax())
    has_uniform_edges = _count_near(edge_histogram, edge_level) >= MIN_EDGE_BACKGROUND_FRACTION * len(edges)
    is_frequent = _count_near(histogram, level) >= MIN_BACKGROUND_FRACTION * len(samples)
    # The edges decide, unless they show black bars or panels and the screen between them differs.
    if has_uniform_edges and (not is_frequent or abs(level - edge_level) <= MAX_ANECHOIC_CONTRAST):
        level, histogram = edge_level, edge_histogram
    elif not is_frequent:
        return 0, 0
    is_peak = histogram.item(level) >= MIN_SCREEN_PEAK_RATIO * histogram.item(level + MAX_NOISE_AMPLITUDE)
    if level > MAX_ANECHOIC_CONTRAST and not is_peak:
        return 0, 0
    min_count = histogram.item(level) * (MIN_GRAY_NOISE_FREQUENCY if level else MIN_NOISE_FREQUENCY)
    noise = 0
    while noise < MAX_NOISE_AMPLITUDE and (
        histogram.item(level + noise + 1) > min_count
        or (noise < level and histogram.item(level - noise - 1) > min_count)
    ):
        noise += 1
    # A histogram that does not fall off is dark tissue, not noise.
    return level, noise if noise < MAX_NOISE_AMPLITUDE else 0


def _count_near(histogram: Any, level: int) -> int:
    return int(sum(histogram[max(level - 1, 0) : level + 2].tolist()))
