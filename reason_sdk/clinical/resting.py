"""Selection of the frames of a cine that show the antrum at rest, between contractions."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from reason_sdk.core.enums import Cause
from reason_sdk.core.types import FloatArray

MAX_FRAME_COUNT = 3
MEDIAN_WINDOW_S = 1.0
"""Much shorter than a contraction, and longer than most segmentation errors."""
MAX_WINDOW_RADIUS = 15
DEFAULT_WINDOW_RADIUS = 2
"""In frames, for an unknown frame time."""
MIN_TOLERANCE = 0.04
"""The relative deviation from the resting level that counts as rest in a noise-free trace."""
MAD_TO_STD = 1.5
"""Converts a median absolute deviation to approximately a standard deviation."""
NOISE_STD_MULTIPLE = 3
"""A deviation within this many standard deviations is attributed to noise."""
CONTRACTION_TOLERANCE_MULTIPLE = 3
"""A decrease of more than this many tolerances is a contraction, and separates two rest periods."""
HISTOGRAM_BINS_PER_TOLERANCE = 4
HISTOGRAM_KERNEL = (1, 2, 3, 2, 1)
LEVEL_REFINEMENT_COUNT = 3
MAX_PERIOD_LENGTH_RATIO = 5
"""A rest period is ignored if the longest is more than this many times as long."""
PLATEAU_TOLERANCE = 0.06
MIN_PLATEAU_FRACTION = 0.5
MIN_PLATEAU_FRAME_COUNT = 2
"""An untimed clip shows rest if this many frames, and this fraction, lie within PLATEAU_TOLERANCE of it."""
SIZE_DEPENDENT_CAUSES = (Cause.CUT_BY_EDGE, Cause.UNFAMILIAR_LUMEN, Cause.WALL_NOT_VISIBLE)
"""Causes that can reject the resting frames of a loop while accepting its contracted ones."""
MIN_WITHHELD_AREA_RATIO = 1.1
MAX_WITHHELD_FRACTION = 0.25

Indices = NDArray[np.intp]


def resting_frames(areas: FloatArray, frame_time_s: float | None) -> tuple[int, ...]:
    """Select up to three frames at rest, from different rest periods where the trace has several.

    The resting level is the trace's upper plateau, because noise and outliers bias its maximum upward.

    Args:
        areas: The antral area of each frame, in any unit, and NaN for a frame that abstains.
        frame_time_s: The interval between frames, or None if it is unknown.

    Returns:
        Indices into `areas`, in ascending order. Empty if no area is finite and positive.
    """
    areas = np.asarray(areas, float)
    valid_indices = np.flatnonzero(np.isfinite(areas) & (areas > 0))
    if not len(valid_indices):
        return ()
    log_areas = np.log(areas[valid_indices])  # Differences of logarithms are relative differences.
    radius = _get_window_radius(frame_time_s, len(log_areas))
    window_size = 2 * radius + 1
    smoothed = np.pad(np.median(sliding_window_view(log_areas, window_size), axis=1), radius, "edge")
    noise_std = MAD_TO_STD * np.median(np.abs(log_areas - smoothed))
    noise_limit = NOISE_STD_MULTIPLE * noise_std
    tolerance = max(MIN_TOLERANCE, noise_limit / np.sqrt(window_size))
    resting_level = _estimate_resting_level(smoothed, tolerance)

    is_resting = np.abs(smoothed - resting_level) <= tolerance
    deviations = np.abs(log_areas - resting_level)
    is_resting &= deviations <= max(tolerance, noise_limit, deviations[is_resting].min())
    resting_indices = np.flatnonzero(is_resting)
    is_contracted = smoothed < resting_level - CONTRACTION_TOLERANCE_MULTIPLE * tolerance
    contracted_frame_counts = np.cumsum(is_contracted)[resting_indices]
    periods = np.split(resting_indices, np.flatnonzero(np.diff(contracted_frame_counts)) + 1)
    median_indices = (
        period[np.abs(log_areas[period] - np.median(log_areas[period])).argmin()]
        for period in _select_periods(periods)
    )
    return tuple(sorted(int(valid_indices[index]) for index in median_indices))


def has_plateau(areas: FloatArray, resting_area: float) -> bool:
    """Whether most of the finite `areas` lie at `resting_area`, and hardly any above it."""
    ratios = areas[np.isfinite(areas)] / resting_area
    plateau_count = np.count_nonzero(np.abs(ratios - 1) <= PLATEAU_TOLERANCE)
    is_upper_level = np.quantile(ratios, 0.9) <= 1 + 2 * PLATEAU_TOLERANCE
    return bool(
        is_upper_level and plateau_count >= max(MIN_PLATEAU_FRACTION * len(ratios), MIN_PLATEAU_FRAME_COUNT)
    )


def is_rest_withheld(resting_area: float, usable_count: int, withheld_areas: Sequence[float]) -> bool:
    """Whether many frames with a size-dependent cause show a larger antrum than the usable ones."""
    larger_count = sum(area > MIN_WITHHELD_AREA_RATIO * resting_area for area in withheld_areas)
    return larger_count > MAX_WITHHELD_FRACTION * usable_count


def _get_window_radius(frame_time_s: float | None, frame_count: int) -> int:
    """The median filter's radius in frames, limited so that its window fits in the trace."""
    radius = DEFAULT_WINDOW_RADIUS
    if frame_time_s:
        radius = int(np.clip(MEDIAN_WINDOW_S / frame_time_s / 2, 1, MAX_WINDOW_RADIUS))
    return min(radius, (frame_count - 1) // 2)


def _estimate_resting_level(smoothed: FloatArray, tolerance: float) -> float:
    """The mode of the upper half of `smoothed`, refined to the median of all values within `tolerance`."""
    upper_half = smoothed[smoothed >= np.median(smoothed)]
    bin_indices = ((upper_half.max() - upper_half) * (HISTOGRAM_BINS_PER_TOLERANCE / tolerance)).astype(int)
    padding = len(HISTOGRAM_KERNEL) // 2
    density = np.convolve(np.bincount(bin_indices), HISTOGRAM_KERNEL)[padding:-padding]
    level = upper_half[density[bin_indices].argmax()]
    for _ in range(LEVEL_REFINEMENT_COUNT):
        level = np.quantile(smoothed[np.abs(smoothed - level) <= tolerance], 0.5, method="nearest")
    return float(level)


def _select_periods(periods: list[Indices]) -> list[Indices]:
    """The MAX_FRAME_COUNT longest rest periods. If there are fewer, the longest is split."""
    longest, *others = sorted(periods, key=len, reverse=True)[:MAX_FRAME_COUNT]
    others = [period for period in others if len(period) >= len(longest) / MAX_PERIOD_LENGTH_RATIO]
    return [*np.array_split(longest, min(MAX_FRAME_COUNT - len(others), len(longest))), *others]
