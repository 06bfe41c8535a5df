"""Cine loop analysis: track the antral area, then average the frames between contractions."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import cv2
import numpy as np

from reason_sdk._utils.parallel import map_ahead
from reason_sdk.clinical.resting import SIZE_DEPENDENT_CAUSES, has_plateau, is_rest_withheld, resting_frames
from reason_sdk.core.enums import Cause, View
from reason_sdk.inputs.limits import check_frame_time
from reason_sdk.inputs.read_errors import wrap_read_errors
from reason_sdk.inputs.scan import Scan
from reason_sdk.pipeline.frame_analyzer import FrameAnalyzer, FrameRequest
from reason_sdk.pipeline.scan_area_tracker import estimate_loop_scan_area
from reason_sdk.preprocessing.freeze_detection import is_repeated_image
from reason_sdk.results import Reason, ViewResult

SAMPLE_PERIOD_S = 0.25  # A contraction lasts several seconds.
MIN_SAMPLE_COUNT = 30
MAX_DISTINCT_INTERVAL_S = 0.5  # Frames that differ less often than this were partly frozen.
MIN_USABLE_FRACTION = 1 / 3  # Below this fraction, the frames that pass are probably outliers.


class _Sample(NamedTuple):
    frame_index: int
    area: float
    """In source pixels."""
    cause: Cause | None


def analyze_cine(analyzer: FrameAnalyzer, view: View, scan: Scan) -> ViewResult:
    """Store one area for each sampled frame, then analyze the resting frames in full."""
    if scan.frame_time_s is not None:
        with wrap_read_errors(scan.name):
            check_frame_time(scan.frame_time_s)
    scan = replace(scan, scan_area=scan.scan_area or estimate_loop_scan_area(scan, analyzer.backend))

    def analyze_frame(frame_index: int) -> ViewResult:
        return analyzer.analyze([FrameRequest(view, scan, frame_index)])[0]

    stride = max(1, int(SAMPLE_PERIOD_S / scan.frame_time_s + 0.01)) if scan.frame_time_s else 1
    stride = min(stride, max(1, len(scan.frames) // MIN_SAMPLE_COUNT))
    period_s = scan.frame_time_s and scan.frame_time_s * stride
    samples = list(_sample_distinct_frames(analyzer, scan, range(0, len(scan.frames), stride)))
    areas = np.array([np.nan if sample.cause else sample.area for sample in samples])
    usable_count = int(np.isfinite(areas).sum())
    resting = [samples[index] for index in resting_frames(areas, period_s)]
    if not resting or usable_count < MIN_USABLE_FRACTION * len(samples):
        return analyze_frame(_find_typical_abstention(samples).frame_index)
    resting_area = float(np.mean([sample.area for sample in resting]))
    withheld = [sample for sample in samples if sample.cause in SIZE_DEPENDENT_CAUSES]
    if is_rest_withheld(resting_area, usable_count, [sample.area for sample in withheld]):
        return analyze_frame(_find_typical_abstention(withheld).frame_index)
    result = average_results([analyze_frame(sample.frame_index) for sample in resting])
    duration_s = period_s and _measure_usable_duration(samples, scan.frame_time_s or 0.0, period_s)
    if not result.reasons and (
        causes := analyzer.policy.check_clip(duration_s, has_plateau(areas, resting_area))
    ):
        reasons = tuple(Reason(view, cause) for cause in causes)
        return replace(result, reasons=reasons, area_cm2=None, diameters_cm=None)
    return replace(result, is_at_rest=duration_s is not None and not result.reasons)


def _sample_distinct_frames(analyzer: FrameAnalyzer, scan: Scan, frame_indices: range) -> Iterator[_Sample]:
    def decode_pair(start: int) -> list[FrameRequest]:
        # Both views share the segmenter, so two frames of one loop can run concurrently as different views.
        pair = zip(View, frame_indices[start : start + len(View)], strict=False)
        return [FrameRequest(slot, scan, index, scan.get_frame(index)) for slot, index in pair]

    previous_image = None
    for requests in map_ahead(decode_pair, range(0, len(frame_indices), len(View))):
        for result in analyzer.analyze(requests, segmenter_only=True):
            if not is_repeated_image(previous_image, result.image):
                previous_image = result.image
                cause = result.reasons[0].cause if result.reasons else None
                yield _Sample(result.frame_index, get_pixel_area(result), cause)


def _measure_usable_duration(samples: list[_Sample], frame_time_s: float, period_s: float) -> float:
    """Each usable sample counts for the time since the previous distinct one, up to a limit."""
    intervals_s = np.diff([sample.frame_index * frame_time_s for sample in samples], prepend=-period_s)
    is_usable = [sample.cause is None for sample in samples]
    return float(np.minimum(intervals_s, max(period_s, MAX_DISTINCT_INTERVAL_S))[is_usable].sum().round(6))


def _find_typical_abstention(samples: list[_Sample]) -> _Sample:
    """The sample with the median area among those with the most common cause."""
    ((cause, _),) = Counter(sample.cause for sample in samples if sample.cause).most_common(1)
    matching = sorted((sample for sample in samples if sample.cause is cause), key=lambda sample: sample.area)
    return matching[len(matching) // 2]


def get_pixel_area(result: ViewResult) -> float:
    return cv2.contourArea(result.contour) if len(result.contour) else 0.0


def average_results(results: list[ViewResult]) -> ViewResult:
    """The images and contour of the frame with the median area, with the mean of all measurements."""
    if abstained := [result for result in results if result.reasons]:
        return abstained[0]

    def compute_mean(values: list[Any]) -> Any:
        return None if any(value is None for value in values) else np.mean(values, axis=0)

    areas = [result.area_cm2 or result.normalized_size[0] for result in results]
    area_cm2 = compute_mean([result.area_cm2 for result in results])
    diameters_cm = compute_mean([result.diameters_cm for result in results])
    return replace(
        results[np.argsort(areas)[len(results) // 2]],
        area_cm2=None if area_cm2 is None else float(area_cm2),
        diameters_cm=None if diameters_cm is None else tuple(diameters_cm.tolist()),
        normalized_size=tuple(compute_mean([result.normalized_size for result in results]).tolist()),
        branch_probabilities=compute_mean([result.branch_probabilities for result in results]),
        frames_used=tuple(sorted(result.frame_index for result in results)),
        area_spread=float(np.ptp(areas) / np.mean(areas)),
    )
