"""Recognizes a drawn annotation among the colored regions of the Doppler check's sample.

An annotation has one flat color, whereas flow is shaded by velocity or power. Saturated flow can be flat too,
so in a hue of the flow maps an annotation also needs a drawn shape: an arrow, an arrowhead or a stroke.
"""

from typing import Any

import cv2
import numpy as np

MAX_ANNOTATION_FRACTION = 0.05
"""A region that covers more of the sample hides too much tissue to be ignored."""
MAX_COLOR_DEVIATIONS = (4, 9, 9)
"""In levels of Y, Cr and Cb. It allows for JPEG noise."""
FLAT_COLOR_QUANTILE = 0.7
NON_FLOW_HUE_RANGES_DEG = ((50, 185), (275, 335))
"""Yellow to cyan, and purple to pink. Flow maps show these only as the extremes of a gradient."""
MIN_TRIANGLE_FILL = 0.8
"""The fraction of its enclosing triangle that an arrowhead fills. An ellipse fills 0.6."""
MAX_CONCAVE_SOLIDITY = 0.85
POLYGON_TOLERANCE = 1.3
"""In grid cells."""
MAX_ARROW_VERTEX_COUNT = 10
"""A block arrow has 7 vertices, or 10 with two heads."""
MAX_STROKE_VERTEX_COUNT = 16
"""The outline of a narrow jet of flow is ragged, and has more."""
MAX_STROKE_WIDTH = 4.5
"""The mean width, in grid cells."""


def is_annotation(region_mask: Any, solid_mask: Any, ycrcb: Any) -> bool:
    """Classify one connected region. `solid_mask` excludes its thin parts; both masks are uint8."""
    if cv2.countNonZero(solid_mask) > MAX_ANNOTATION_FRACTION * solid_mask.size:
        return False
    # Compression and antialiasing blend the border with the tissue.
    colors = ycrcb[cv2.erode(solid_mask, np.ones((3, 3), np.uint8)) > 0].astype(np.float32)
    color = np.median(colors, axis=0)
    if (np.quantile(abs(colors - color), FLAT_COLOR_QUANTILE, axis=0) > MAX_COLOR_DEVIATIONS).any():
        return False
    rgb = cv2.cvtColor(color.astype(np.uint8).reshape(1, 1, 3), cv2.COLOR_YCrCb2RGB)
    hue_deg = cv2.cvtColor(rgb.astype(np.float32), cv2.COLOR_RGB2HSV)[0, 0, 0]
    return any(low <= hue_deg <= high for low, high in NON_FLOW_HUE_RANGES_DEG) or _has_drawn_shape(
        region_mask
    )


def _has_drawn_shape(region_mask: Any) -> bool:
    contours, _ = cv2.findContours(region_mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    outline = max(contours, key=cv2.contourArea)
    hull = cv2.convexHull(outline)
    hull_area = cv2.contourArea(hull)
    area = 2 * cv2.contourArea(outline) - sum(map(cv2.contourArea, contours))  # Without the holes.
    if area > MAX_CONCAVE_SOLIDITY * hull_area:
        return hull_area > MIN_TRIANGLE_FILL * cv2.minEnclosingTriangle(hull.astype(np.float32))[0]
    mean_width = 2 * area / sum(cv2.arcLength(contour, True) for contour in contours)
    vertex_count = len(cv2.approxPolyDP(outline, POLYGON_TOLERANCE, True))
    return vertex_count <= (
        MAX_STROKE_VERTEX_COUNT if mean_width <= MAX_STROKE_WIDTH else MAX_ARROW_VERTEX_COUNT
    )
