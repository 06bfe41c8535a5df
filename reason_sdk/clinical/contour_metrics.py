"""The measurements of a segmentation that the abstention policy tests."""

from typing import NamedTuple

import cv2
import numpy as np

from reason_sdk.clinical.appearance import Appearance, measure_appearance
from reason_sdk.core.types import FloatArray, GrayImage

BOUNDARY_BAND_DIVISOR = 42
"""A contour point is on the scan area's boundary if it lies within image_size / 42 pixels of it."""


class ContourMetrics(NamedTuple):
    area_fraction: float = 0.0
    """The contour's area divided by the network image's."""
    probability_mass_fraction: float = 0.0
    """The contour's area divided by the probability map's sum: low when the map is fragmented."""
    boundary_fraction: float = 0.0
    """The fraction of the contour's points that lie on the scan area's boundary."""
    appearance: Appearance = Appearance()


def compute_contour_metrics(
    points: FloatArray, probability_sum: float, image: GrayImage, mask: GrayImage
) -> ContourMetrics:
    """`points`, `image` and the scan area's `mask` are in network pixels."""
    if not len(points):
        return ContourMetrics()
    area = cv2.contourArea(points)
    return ContourMetrics(
        area / mask.size,
        area / max(probability_sum, 1.0),
        compute_boundary_fraction(points, mask, max(1, len(mask) // BOUNDARY_BAND_DIVISOR)),
        measure_appearance(points, image, mask),
    )


def compute_boundary_fraction(points: FloatArray, mask: GrayImage, band_width: int) -> float:
    """The fraction of `points` that lie outside `mask`, or within `band_width` pixels of its boundary."""
    interior = cv2.erode(mask, None, iterations=band_width, borderValue=0)  # type: ignore[call-overload]
    is_interior = cv2.remap(interior, points[None], None, cv2.INTER_NEAREST)  # type: ignore[call-overload]
    return float(1 - np.count_nonzero(is_interior) / len(points))


def compute_mahalanobis_distance(features: FloatArray, mean: FloatArray, whitening: FloatArray) -> FloatArray:
    """The distance from the training distribution, over the last axis of `features`."""
    # Not a matrix product, for which OpenBLAS can start threads that spin between frames.
    whitened = np.einsum("...f,kf->...k", features - mean, whitening)
    return np.sqrt(np.square(whitened).sum(axis=-1))
