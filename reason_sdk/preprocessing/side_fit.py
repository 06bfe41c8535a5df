"""Fits the scan's two straight sides, which mirror each other about a vertical axis.

Shadows move the tissue's border inward and graphics move it outward. So each side is the line on which the
most sharp border lies, with the least border just outside it. One intact side gives the slope of both.

A position is measured outward: it is x on the right side and -x on the left side.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from reason_sdk.core.types import GrayImage
from reason_sdk.preprocessing.border import Border
from reason_sdk.preprocessing.sides import (
    EDGE_OFFSET,
    MAX_FAN_SLOPE,
    MIN_BASELINE_LENGTH,
    MIN_FAN_SLOPE,
    Sides,
)

INLIER_DISTANCE, INLIER_DISTANCE_PER_ROW = 1.2, 0.012
"""A segment lies on a line if both ends are this near. A tall one magnifies any error in the slope."""
REFINEMENT_DISTANCE = 1.2
MIN_EDGE_HEIGHT = 5
MAX_FAN_SLOPE_COUNT = 2
OUTER_INSET, INNER_INSET, SHARPNESS_SAMPLE_COUNT = 1, 4, 4
SOFT_EDGE_RATIO, SHARP_EDGE_RATIO = 0.45, 0.8
"""The contrast at the outer inset over that at the inner one. A shadow fades in; a side does not."""
SOFT_EDGE_WEIGHT = 0.15
"""The weight of a soft edge, and of tissue that ends at the thumbnail's edge. A sharp edge has weight 1."""
STRAIGHT_EDGE_LENGTH = 200
"""A soft edge's weight rises to 1 at this length, since a shadow's edge is seldom straight for long."""
MAX_STRIP_HEIGHT, STRIP_EDGE_WEIGHT = 52, 0.25
"""An edge that starts within this many rows above a baseline may be a trace's peak, and has this weight."""
VERTICAL_PRIOR, FLIPPED_PRIOR = 0.6, 0.7
"""Factors on the score: a cropped fan has vertical edges, and a far arc resembles a flipped fan's sides."""
MIN_FLIPPED_HEIGHT_FRACTION = 0.27
"""A flipped fan has a side at least this tall, relative to the tissue. A far arc's chords are shorter."""
OUTSIDE_PENALTY, NEAR_OUTSIDE_PENALTY = 0.3, 0.8
"""Per row of border outside a line, and nearer the probe than its inliers, as it is for a shadow's edge."""
OUTSIDE_RANGE = 14
"""Border up to this many cells outside a line counts against it. Beyond that it is a panel or a trace."""
MIN_SCORE, MIN_SINGLE_SIDE_SCORE = 6.0, 30.0
MIN_STATED_APEX_SCORE_RATIO = 0.85
"""A stated apex is used if lines through it reach this fraction of the best lines' score."""


class _Edge(NamedTuple):
    """A border segment that faces left or right."""

    weight: float
    """The length times the sharpness. Edges compare by it first."""
    top: int
    bottom: int
    top_position: int
    bottom_position: int


class _Line(NamedTuple):
    """position = intercept + slope * y, for a known slope."""

    score: float
    intercept: float
    inliers: list[_Edge]


def fit_sides(border: Border, contrast: GrayImage, apex: tuple[float, float] | None) -> Sides | None:
    """None unless the tissue has straight, symmetric sides. `apex` is a stated one, in cells."""
    left_edges, right_edges = _collect_edges(border, contrast)
    if not left_edges or not right_edges:
        return None
    edges = sorted(left_edges + right_edges, reverse=True)
    total_weight = sum([edge.weight for edge in edges])
    best_score, best_fit = MIN_SCORE, None
    for slope in _propose_slopes(edges, border.last_row - border.first_row):
        prior = 1.0 if slope > 0 else FLIPPED_PRIOR if slope < 0 else VERTICAL_PRIOR
        if prior * total_weight <= best_score:
            continue
        left, right = _find_best_line(left_edges, slope), _find_best_line(right_edges, slope)
        score = prior * (left.score + right.score)
        if score > best_score and (
            (left.inliers and right.inliers) or (slope > 0 and score >= MIN_SINGLE_SIDE_SCORE)
        ):
            best_score, best_fit = score, (slope, left, right)
    if apex is not None:
        score, sides = _fit_sides_through_apex(left_edges, right_edges, apex)
        if score >= max(MIN_STATED_APEX_SCORE_RATIO * best_score, MIN_SCORE):
            return sides
    return _refine_sides(border, *best_fit) if best_fit else None


def _collect_edges(border: Border, contrast: GrayImage) -> tuple[list[_Edge], list[_Edge]]:
    """The left and right edges, each from the heaviest down."""
    baseline_rows = [
        y0
        for x0, y0, x1, y1 in border.segments
        if x1 - x0 >= MIN_BASELINE_LENGTH and abs(y1 - y0) <= 2 and y0 < len(contrast) - 1
    ]
    strip_top = max(baseline_rows) - MAX_STRIP_HEIGHT if baseline_rows else math.inf
    cells = contrast.data
    left_edges, right_edges = [], []
    for x0, y0, x1, y1 in border.segments:
        if y1 - y0 >= MIN_EDGE_HEIGHT:
            weight = _compute_weight(cells, x0, y0, x1, y1, 1) * (STRIP_EDGE_WEIGHT if y0 > strip_top else 1)
            left_edges.append(_Edge(weight, y0, y1, -x0, -x1))
        elif y0 - y1 >= MIN_EDGE_HEIGHT:
            weight = _compute_weight(cells, x1, y1, x0, y0, -1) * (STRIP_EDGE_WEIGHT if y1 > strip_top else 1)
            right_edges.append(_Edge(weight, y1, y0, x1, x0))
    return sorted(left_edges, reverse=True), sorted(right_edges, reverse=True)


def _compute_weight(contrast: memoryview, x0: int, y0: int, x1: int, y1: int, inward: int) -> float:
    """The length of a downward segment, times its sharpness. The tissue lies toward `inward` in x."""
    length, last_column = math.hypot(x1 - x0, y1 - y0), len(contrast) - 1
    if x0 == x1 and x0 in (0, last_column):
        return SOFT_EDGE_WEIGHT * length
    slope = (x1 - x0) / (y1 - y0)
    outer = inner = 1
    for y in range(y0 + 1, y1, 1 + (y1 - y0) // SHARPNESS_SAMPLE_COUNT):
        x = int(x0 + slope * (y - y0) + 0.5)
        if 0 <= x + INNER_INSET * inward <= last_column:
            outer += contrast[y, x + OUTER_INSET * inward]
            inner += contrast[y, x + INNER_INSET * inward]
    sharpness = (outer / inner - SOFT_EDGE_RATIO) / (SHARP_EDGE_RATIO - SOFT_EDGE_RATIO)
    return length * min(max(sharpness, SOFT_EDGE_WEIGHT, length / STRAIGHT_EDGE_LENGTH), 1)


def _propose_slopes(edges: list[_Edge], tissue_height: int) -> list[float]:
    """The distinct slopes of the first slanted `edges`, and 0."""
    slopes: list[float] = []
    for _, top, bottom, top_position, bottom_position in edges:
        height = bottom - top
        slope = (bottom_position - top_position) / height
        if (
            MIN_FAN_SLOPE < abs(slope) < MAX_FAN_SLOPE
            and (slope > 0 or height >= MIN_FLIPPED_HEIGHT_FRACTION * tissue_height)
            and (not slopes or abs(slope - slopes[-1]) * height > 1)
        ):
            slopes.append(slope)
            if len(slopes) == MAX_FAN_SLOPE_COUNT:
                break
    return [*slopes, 0.0]


def _find_best_line(edges: list[_Edge], slope: float) -> _Line:
    """The best line of `slope` through one of `edges`, or their tangent if none is parallel to it."""
    best_line = None
    scale = math.hypot(1, slope)
    for edge in edges:
        _, top, bottom, top_position, bottom_position = edge
        tolerance = 2 * (scale * INLIER_DISTANCE + INLIER_DISTANCE_PER_ROW * (bottom - top))
        if abs(bottom_position - top_position - slope * (bottom - top)) > tolerance:
            continue
        if best_line is None or edge not in best_line.inliers:
            line = _score_line(edges, slope, (top_position + bottom_position - slope * (top + bottom)) / 2)
            if best_line is None or line.score > best_line.score:
                best_line = line
    if best_line is not None:
        return best_line
    intercepts = [
        max(each.top_position - slope * each.top, each.bottom_position - slope * each.bottom)
        for each in edges
    ]
    return _Line(0, max(intercepts), [])


def _score_line(edges: list[_Edge], slope: float, intercept: float) -> _Line:
    score, inliers, outliers = 0.0, [], []
    min_tolerance = INLIER_DISTANCE * math.hypot(1, slope)
    for edge in edges:
        weight, top, bottom, top_position, bottom_position = edge
        inner, outer = top_position - slope * top - intercept, bottom_position - slope * bottom - intercept
        if inner > outer:
            inner, outer = outer, inner
        tolerance = min_tolerance + INLIER_DISTANCE_PER_ROW * (bottom - top)
        if outer <= tolerance:
            if inner >= -tolerance:
                score += weight
                inliers.append(edge)
        elif inner < OUTSIDE_RANGE:
            outside_fraction = 1 if inner >= tolerance else (outer - tolerance) / (outer - inner)
            outliers.append((top, outside_fraction * (bottom - top)))
    if outliers:
        direction = -1 if slope < 0 else 1
        first_depth = min([direction * edge.top for edge in inliers], default=math.inf)
        for top, height in outliers:
            score -= height * (NEAR_OUTSIDE_PENALTY if direction * top < first_depth else OUTSIDE_PENALTY)
    return _Line(score, intercept, inliers)


def _fit_sides_through_apex(
    left_edges: list[_Edge], right_edges: list[_Edge], apex: tuple[float, float]
) -> tuple[float, Sides | None]:
    """The score and the sides of the best pair of lines that meet at `apex`."""
    apex_x, apex_y = apex
    best_score, best_sides = 0.0, None
    for edges, apex_position in ((left_edges, -apex_x), (right_edges, apex_x)):
        for _, top, bottom, top_position, bottom_position in edges[:MAX_FAN_SLOPE_COUNT]:
            depth = (top + bottom) / 2 - apex_y
            half_width = (top_position + bottom_position) / 2 - apex_position
            if not MIN_FAN_SLOPE * abs(depth) < half_width < MAX_FAN_SLOPE * abs(depth):
                continue
            slope = half_width / depth
            left = _score_line(left_edges, slope, -apex_x - slope * apex_y)
            right = _score_line(right_edges, slope, apex_x - slope * apex_y)
            if left.score + right.score > best_score:
                best_score = left.score + right.score
                best_sides = _create_sides(apex_x, -slope * apex_y, slope, left, right)
    return best_score, best_sides


def _refine_sides(border: Border, slope: float, left: _Line, right: _Line) -> Sides:
    """Fit each line to the border cells near it, then average the slopes. A `slope` of 0 stays 0."""
    normals = np.array([[-1, -slope], [1, -slope]], np.float32)
    left_positions, right_positions = normals @ border.points.T
    anchors, slope_sum, weight_sum = [], 0.0, 0.0
    for line, positions, outward in ((left, left_positions, -1), (right, right_positions, 1)):
        cells = border.points.compress(np.abs(positions - line.intercept) < REFINEMENT_DISTANCE, axis=0)
        if not line.inliers or len(cells) < 2:
            anchors.append((line.intercept + slope * border.first_row, float(border.first_row)))
            continue
        dx, dy, x, y = cv2.fitLine(cells, cv2.DIST_L2, 0, 0, 0).ravel().tolist()
        anchors.append((outward * x, y))
        if abs(dx) < MAX_FAN_SLOPE * abs(dy):
            weight = len(cells) ** 3  # The inverse of the variance of a fitted slope.
            slope_sum, weight_sum = slope_sum + weight * outward * dx / dy, weight_sum + weight
    if slope and weight_sum:
        slope = slope_sum / weight_sum
    if abs(slope) < MIN_FAN_SLOPE / 2:
        slope = 0.0
    left_intercept, right_intercept = [position - slope * y for position, y in anchors]
    center_x, intercept = (right_intercept - left_intercept) / 2, (right_intercept + left_intercept) / 2
    return _create_sides(center_x, intercept, slope, left, right)


def _create_sides(center_x: float, intercept: float, slope: float, left: _Line, right: _Line) -> Sides:
    left_rows = [(edge.top, edge.bottom) for edge in left.inliers]
    right_rows = [(edge.top, edge.bottom) for edge in right.inliers]
    support = sum([edge.weight for edge in left.inliers + right.inliers])
    return Sides(center_x, intercept + EDGE_OFFSET, slope, left_rows, right_rows, support)
