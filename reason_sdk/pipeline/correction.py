"""Replaces a view's contour with the operator's, after rejecting one that cannot be an antrum."""

from dataclasses import replace
from functools import partial
from typing import Any

import cv2

from reason_sdk.clinical.abstention import AbstentionPolicy
from reason_sdk.clinical.contour_metrics import (
    ContourMetrics,
    compute_boundary_fraction,
    compute_contour_metrics,
)
from reason_sdk.core.contour import interpolate_contour, map_to_network, measure_contour, validate_contour
from reason_sdk.core.types import FloatArray
from reason_sdk.errors import InputError
from reason_sdk.model.manifest import PostprocessingConfig
from reason_sdk.pipeline.frame_analyzer import compute_measurements
from reason_sdk.results import ViewResult

SAMPLE_POINT_COUNT = 96
MAX_OUTSIDE_FRACTION = 0.2
"""The fraction of the contour that may lie outside the scan area."""
MAX_TRIANGLE_FILL = 0.9
"""A contour that fills more of its enclosing triangle is a triangle. An ellipse fills 0.6."""
MIN_AREA_MULTIPLE = 2
"""The smallest correction, in multiples of the abstention threshold: half of the smallest known antrum."""


def replace_contour(result: ViewResult, contour: Any, policy: AbstentionPolicy) -> ViewResult:
    """`result` with the operator's contour, and the measurements and causes that follow from it."""
    points = validate_contour(contour, result.shape)
    metrics = ContourMetrics()
    if result.scan_area is not None and result.image is not None:
        size = policy.config.image_size
        mask = result.scan_area.get_mask(size)
        samples = map_to_network(interpolate_contour(points, SAMPLE_POINT_COUNT), result.scan_area.box, size)
        outside_fraction = compute_boundary_fraction(samples, mask, band_width=0)
        if outside_fraction > MAX_OUTSIDE_FRACTION:
            raise InputError(
                f"{outside_fraction:.0%} of contour lies outside the scan area {result.scan_area.box}. "
                "Give (x, y) in the source's pixels, not in cm."
            )
        metrics = compute_contour_metrics(samples, 0.0, result.image, mask)
        _check_plausible(points, metrics, result, policy.config)
    get_causes = partial(policy.check_correction, [reason.cause for reason in result.reasons], metrics)
    return replace(
        result,
        frames_used=(result.frame_index,),
        area_spread=None,
        corrected=True,
        model_area_ratio=_get_model_area_ratio(result, points),
        **compute_measurements(result.view, points, result.scan_area, result.spacing_cm, get_causes),
    )


def _check_plausible(
    points: FloatArray, metrics: ContourMetrics, result: ViewResult, config: PostprocessingConfig
) -> None:
    triangle_area, _ = cv2.minEnclosingTriangle(cv2.approxPolyDP(cv2.convexHull(points), 0.5, True))
    if cv2.contourArea(points) > MAX_TRIANGLE_FILL * triangle_area:
        raise InputError("contour is a triangle, which understates the area. Trace the whole serosa.")
    is_too_small = metrics.area_fraction < MIN_AREA_MULTIPLE * config.min_area_fraction
    if config.area_range_cm2 and result.spacing_cm and not result.reasons:  # The scale is known to be right.
        area_cm2 = measure_contour(points, result.spacing_cm).area
        is_too_small = area_cm2 < MIN_AREA_MULTIPLE * config.area_range_cm2[0]
    if is_too_small:
        raise InputError(
            "contour encloses less than half of the smallest antrum that the model knows. "
            "Trace the whole serosa, and give (x, y) in the source's pixels, not in cm."
        )


def _get_model_area_ratio(result: ViewResult, points: FloatArray) -> float | None:
    """The area of `points` relative to the model's own contour, through any earlier corrections."""
    previous_ratio = result.model_area_ratio if result.corrected else 1.0
    if result.reasons or previous_ratio is None:
        return None
    return previous_ratio * cv2.contourArea(points) / cv2.contourArea(result.contour)
