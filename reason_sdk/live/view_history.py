"""Per-view state of live mode: the area trace, the smoothed outline and the candidate resting frames."""

import math
import time
from collections import deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from reason_sdk.clinical.abstention import MIN_CLIP_DURATION_S
from reason_sdk.clinical.resting import SIZE_DEPENDENT_CAUSES, is_rest_withheld, resting_frames
from reason_sdk.core.contour import interpolate_contour
from reason_sdk.core.types import FloatArray, GrayImage
from reason_sdk.pipeline.cine import MIN_USABLE_FRACTION, average_results, get_pixel_area
from reason_sdk.preprocessing.freeze_detection import is_repeated_image
from reason_sdk.results import ViewResult

TRACE_DURATION_S = 60.0
MAX_TRACE_POINT_COUNT = 4096
CANDIDATE_PERIOD_S = 0.5
MAX_CANDIDATE_COUNT = 48
"""At one per CANDIDATE_PERIOD_S, the candidates span more than one peristaltic cycle."""
USABLE_FRACTION_WINDOW_S = 1.0
"""A frame is a candidate only if MIN_USABLE_FRACTION of the frames in this interval have no abstention."""
MAX_FRAME_INTERVAL_S = 2.0
"""A longer interval between distinct frames adds nothing to the antrum's visible duration."""
MAX_PAUSE_S = 60.0
"""A view that resumes after a longer pause is a new scan, and is not mixed with the earlier one."""
MAX_TIMESTAMP_JITTER_S = 0.5
RESTING_LIFETIME_S = 600.0
"""Resting frames expire after this long, by the host's timestamps or by the wall clock."""
OUTLINE_POINT_COUNT = 96
OUTLINE_TIMEOUT_S = 0.3
"""How long the outline persists through frames that abstain, which prevents flicker."""
SMOOTHING_TIME_CONSTANT_S = 0.15
SMOOTHING_RESET_FRACTION = 0.3
"""A mean displacement of this fraction of the radius indicates probe motion, and resets the smoothing."""

NO_POINTS = np.empty((0, 2))


@dataclass(frozen=True, eq=False)
class LiveResult:
    """One live frame's analysis, and its view's history up to that frame."""

    timestamp_s: float
    analysis: ViewResult
    """This frame's result. `frame_index` counts the frames pushed for this patient, from 0."""
    outline: FloatArray = field(repr=False)
    """(N, 2) points (x, y), smoothed over time. For display: measurements come from `analysis`."""
    trace: FloatArray = field(repr=False)
    """(N, 2) rows of timestamp and area: cm2, or pixels without `spacing_cm`, and NaN for an abstention."""
    progress: float
    """From 0 to 1. At 1 the antrum has been visible for `settle_s`, and resting frames are available."""


class _Candidate(NamedTuple):
    result: ViewResult
    timestamp_s: float
    wall_time_s: float
    """Unlike the monotonic clock, the wall clock advances while the machine is suspended."""

    def get_age_s(self, current_timestamp_s: float) -> float:
        return max(time.time() - self.wall_time_s, current_timestamp_s - self.timestamp_s)


class ViewHistory:
    """One view's history, in bounded memory. A change of geometry, or a break in time, resets it."""

    def __init__(self, settle_s: float) -> None:
        self._settle_s = settle_s
        self._reset(None)

    def _reset(self, geometry: object) -> None:
        self._geometry = geometry
        self._trace: FloatArray = NO_POINTS
        self._outline: FloatArray = NO_POINTS
        self._candidates: deque[_Candidate] = deque(maxlen=MAX_CANDIDATE_COUNT)
        self._withheld: deque[_Candidate] = deque(maxlen=MAX_CANDIDATE_COUNT)
        """Results that abstained for a size-dependent cause, without their frames."""
        self._visible_duration_s = 0.0
        self._last_distinct_image: GrayImage | None = None
        self._last_distinct_time_s = self._last_outline_time_s = -math.inf

    def add_result(self, result: ViewResult, timestamp_s: float) -> LiveResult:
        # Without a scale, areas are in pixels, and a new scan area means that the depth changed.
        geometry = (result.shape, result.spacing_cm or (result.scan_area and result.scan_area.box))
        was_clock_reset = len(self._trace) and timestamp_s < self._trace[-1, 0] - MAX_TIMESTAMP_JITTER_S
        if was_clock_reset or (geometry != self._geometry and geometry[1] is not None):
            self._reset(geometry)
        retained_rows = self._trace[timestamp_s - TRACE_DURATION_S < self._trace[:, 0]]
        self._trace = np.concatenate(
            [retained_rows[1 - MAX_TRACE_POINT_COUNT :], [(timestamp_s, _get_trace_area(result))]]
        )
        self._trace.flags.writeable = False
        outline_age_s = timestamp_s - self._last_outline_time_s
        if outline_age_s > OUTLINE_TIMEOUT_S:
            self._outline = NO_POINTS
        if not result.reasons:
            self._outline = smooth_contour(self._outline, result.contour, outline_age_s)
            self._last_outline_time_s = timestamp_s
        if not is_repeated_image(self._last_distinct_image, result.image):
            previous_time_s = self._last_distinct_time_s
            self._last_distinct_image, self._last_distinct_time_s = result.image, timestamp_s
            self._update_candidates(result, timestamp_s, timestamp_s - previous_time_s)
        return LiveResult(timestamp_s, result, self._outline.copy(), self._trace, self._progress)

    def compute_resting_result(self, current_timestamp_s: float) -> ViewResult | None:
        """`current_timestamp_s` is the session's newest timestamp, of either view."""
        if self._progress < 1 or not self._candidates:
            return None
        first, last = self._candidates[0], self._candidates[-1]
        if last.get_age_s(current_timestamp_s) > RESTING_LIFETIME_S:
            return None
        areas = np.array([_get_trace_area(candidate.result) for candidate in self._candidates])
        indices = list(resting_frames(areas, CANDIDATE_PERIOD_S))
        if not indices:
            return None
        # Frames from after the last candidate are of the probe being moved away.
        withheld = [
            candidate.result
            for candidate in self._withheld
            if first.timestamp_s < candidate.timestamp_s < last.timestamp_s
        ]
        result = average_results([self._candidates[index].result for index in indices])
        if is_rest_withheld(get_pixel_area(result), len(areas), list(map(get_pixel_area, withheld))):
            return max(withheld, key=get_pixel_area)
        return replace(result, is_at_rest=self._visible_duration_s >= MIN_CLIP_DURATION_S)

    @property
    def _progress(self) -> float:
        return (
            1.0 if self._visible_duration_s >= self._settle_s else self._visible_duration_s / self._settle_s
        )

    def _update_candidates(self, result: ViewResult, timestamp_s: float, interval_s: float) -> None:
        """Store one result per CANDIDATE_PERIOD_S, unless too many recent frames abstained."""
        if result.reasons:
            if result.reasons[0].cause in SIZE_DEPENDENT_CAUSES:
                _append_periodically(self._withheld, replace(result, frame=None), timestamp_s)
            return
        timestamps, areas = self._trace.T
        if (
            np.isfinite(areas[timestamps >= timestamp_s - USABLE_FRACTION_WINDOW_S]).mean()
            < MIN_USABLE_FRACTION
        ):
            return
        if self._candidates and self._candidates[-1].get_age_s(timestamp_s) > MAX_PAUSE_S:
            self._candidates.clear()
            self._visible_duration_s = 0.0
        if 0 < interval_s <= MAX_FRAME_INTERVAL_S:
            self._visible_duration_s += interval_s
        _append_periodically(self._candidates, result, timestamp_s)


def _append_periodically(candidates: deque[_Candidate], result: ViewResult, timestamp_s: float) -> None:
    if not candidates or timestamp_s - candidates[-1].timestamp_s >= CANDIDATE_PERIOD_S:
        candidates.append(_Candidate(result, timestamp_s, time.time()))


def smooth_contour(previous: FloatArray, contour: FloatArray, elapsed_s: float) -> FloatArray:
    """Update `previous`, an exponential moving average of contours that may be empty, with `contour`."""
    points = interpolate_contour(contour, OUTLINE_POINT_COUNT)
    if not len(previous):
        return points
    points = _align_start_point(points, previous)
    mean_displacement = np.linalg.norm(points - previous, axis=1).mean()
    rms_radius = math.sqrt(points.var(axis=0).sum())
    if mean_displacement < SMOOTHING_RESET_FRACTION * rms_radius:
        return points + (previous - points) * math.exp(-elapsed_s / SMOOTHING_TIME_CONSTANT_S)
    return points


def _align_start_point(points: FloatArray, reference: FloatArray) -> FloatArray:
    """The cyclic shift of `points` with the least squared distance to `reference`."""
    indices = np.arange(len(points))
    shifted_contours = points.take(indices - indices[:, None], axis=0)  # (shift, point, 2)
    return shifted_contours[np.square(shifted_contours - reference).sum(axis=(1, 2)).argmin()]


def _get_trace_area(result: ViewResult) -> float:
    return math.nan if result.reasons else result.area_cm2 or get_pixel_area(result)
