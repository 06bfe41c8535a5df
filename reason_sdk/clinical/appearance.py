"""Measures how the lumen and the wall look in the network image, relative to the surrounding tissue."""

from typing import NamedTuple

import cv2
import numpy as np

from reason_sdk.core.types import FloatArray, GrayImage

RAY_COUNT = 48
LUMEN_RADIUS_FRACTIONS = (0.15, 0.3, 0.45, 0.6)
"""Where the lumen is sampled along each ray from the contour's center to its boundary."""
SURROUNDING_OFFSETS = (2 / 128, 3.5 / 128, 5 / 128)
"""Where the surrounding tissue is sampled beyond the contour, as fractions of the image size."""
WALL_ARC_RAY_COUNT = RAY_COUNT // 8

_LUMEN_RING_COUNT = len(LUMEN_RADIUS_FRACTIONS)
# Each ring of samples is a weighted sum of the center, the boundary and the outward direction.
_RING_WEIGHTS = np.array(
    [(1 - fraction, fraction, 0) for fraction in LUMEN_RADIUS_FRACTIONS]
    + [(0, 1, offset) for offset in SURROUNDING_OFFSETS],
    np.float32,
)
_RAY_INDICES = np.arange(RAY_COUNT)
_ARC_WEIGHTS = ((_RAY_INDICES - _RAY_INDICES[:, None]) % RAY_COUNT < WALL_ARC_RAY_COUNT).astype(np.float32)
_ARC_WEIGHTS /= WALL_ARC_RAY_COUNT * len(SURROUNDING_OFFSETS)
"""Row i averages the surrounding samples of the arc that starts at ray i."""


class Appearance(NamedTuple):
    lumen_echogenicity: float = 0.0
    """The lumen's lower-quartile gray level divided by the surrounding median. Markings do not raise it."""
    wall_visibility: float = 1.0
    """The gray level around the darkest eighth of the wall, divided by the surrounding median."""
    solidity: float = 1.0
    """The contour's area divided by its convex hull's. Solid content fragments the segmentation."""


def measure_appearance(points: FloatArray, image: GrayImage, mask: GrayImage) -> Appearance:
    """`points`, `image` and the scan area's `mask` are in network pixels."""
    moments = cv2.moments(points)
    area = moments["m00"]
    if not area:
        return Appearance()
    basis = np.empty((3, RAY_COUNT, 2), np.float32)
    center, boundary, directions = basis
    center[:] = moments["m10"] / area, moments["m01"] / area
    points.take(_RAY_INDICES * len(points) // RAY_COUNT, axis=0, out=boundary)
    rays = boundary - center
    np.multiply(rays, len(image) / (np.hypot(rays[:, :1], rays[:, 1:]) + 1e-6), out=directions)
    rings = (_RING_WEIGHTS @ basis.reshape(3, -1)).reshape(-1, RAY_COUNT, 2)
    levels = _sample(image, rings)
    lumen, surroundings = levels[:_LUMEN_RING_COUNT], levels[_LUMEN_RING_COUNT:]
    is_inside_scan = _sample(mask, rings[_LUMEN_RING_COUNT:]) == 255
    reference = max(_get_quantile(surroundings[is_inside_scan], 0.5), 1)
    surroundings[~is_inside_scan] = reference
    darkest_arc = (_ARC_WEIGHTS @ surroundings.sum(axis=0, dtype=np.float32)).min()
    return Appearance(
        lumen_echogenicity=_get_quantile(lumen.ravel(), 0.25) / reference,
        wall_visibility=float(darkest_arc) / reference,
        solidity=area / cv2.contourArea(cv2.convexHull(points)),
    )


def _sample(image: GrayImage, points: FloatArray) -> GrayImage:
    return cv2.remap(image, points, None, cv2.INTER_LINEAR)  # type: ignore[call-overload, return-value]


def _get_quantile(values: GrayImage, fraction: float) -> int:
    """A nearest-rank quantile. np.quantile takes longer than all the sampling."""
    return int(np.sort(values)[int(fraction * len(values))]) if len(values) else 0
