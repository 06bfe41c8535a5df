"""Finds the scan's far edge: an arc about the apex, a horizontal line, or an arc cropped by a line.

The probe is at the top. Fluid also has a far-facing border, so the far edge lies beyond the last row of the
sides, and is the deepest one found.
"""

import math
from typing import NamedTuple

import numpy as np

from reason_sdk.core.types import FloatArray, GrayImage
from reason_sdk.preprocessing.border import Segment
from reason_sdk.preprocessing.sides import EDGE_OFFSET, Sides

MIN_FLAT_SEGMENT_LENGTH, MAX_FLAT_SLOPE = 6, 0.06
ARC_DISTANCE = 1.6
"""A segment lies on an arc if both of its ends are within this many cells."""
MIN_ARC_LENGTH = 14
MIN_DEEPER_ARC_LENGTH_RATIO = 0.4
"""Fluid can have a longer arc than the far edge. The deepest arc with this fraction of the longest wins."""
COMPLETE_ARC_FRACTION = 0.75
"""An arc that covers this fraction of the far-facing border needs no search for non-square pixels."""
ASPECT_RATIO_CANDIDATES = (1.03 ** np.array(sorted(range(-16, 27), key=abs), np.float32))[:, None]
"""Ordered by distance from 1. With non-square pixels, the far arc is elliptical."""
MAX_ELLIPSE_SPREAD, SQUARE_PIXEL_BONUS = 0.8, 0.15
"""In cells: the range of the radii of the best 40% of an elliptical arc's cells, and a circle's advantage."""


class FlatEdge(NamedTuple):
    row: int
    left: int
    right: int
    length: int
    """Without any gaps between `left` and `right`."""


class Arc(NamedTuple):
    """The points whose offsets (x, y) from the apex satisfy hypot(aspect_ratio * x, y) = radius."""

    radius: float
    """In cell heights."""
    aspect_ratio: float = 1.0
    """The width of a source pixel over its height."""


def find_flat_edges(segments: list[Segment], solid_mask: GrayImage) -> list[FlatEdge]:
    """The horizontal far edges among `segments`, one per row, from the top down."""
    edges: list[FlatEdge] = []
    for row, x0, x1 in sorted(
        [
            (max(y0, y1), x0, x1)
            for x0, y0, x1, y1 in segments
            if x1 - x0 >= max(MIN_FLAT_SEGMENT_LENGTH, abs(y1 - y0) / MAX_FLAT_SLOPE)
        ]
    ):
        if row + 1 < len(solid_mask) and solid_mask[row + 1, (x0 + x1) // 2]:
            continue  # A chord of an arc.
        left, right, length = x0, x1, x1 - x0
        if edges and row - edges[-1].row <= 1:
            previous = edges.pop()
            left, right, length = (
                min(left, previous.left),
                max(right, previous.right),
                length + previous.length,
            )
        edges.append(FlatEdge(row, left, right, length))
    return edges


def fit_far_arc(
    segments: list[Segment],
    x_offsets: FloatArray,
    y_offsets: FloatArray,
    sides: Sides,
    last_side_row: int,
    cell_aspect_ratio: float,
) -> Arc | None:
    """The arc through far-facing `segments` that lies beyond `last_side_row`.

    The offsets are those of the border's cells from the apex, both in cell heights.
    """
    center_x, apex_y = sides.center_x, sides.apex_y
    side_depth = last_side_row - apex_y
    min_radius = side_depth * math.hypot(1, sides.slope * cell_aspect_ratio) - 2 * ARC_DISTANCE
    chords, total_length = [], 0
    for x0, y0, x1, y1 in segments:
        start_radius = math.hypot((x0 - center_x) * cell_aspect_ratio, y0 - apex_y)
        end_radius = math.hypot((x1 - center_x) * cell_aspect_ratio, y1 - apex_y)
        if max(y0, y1) - apex_y > side_depth:
            total_length += x1 - x0
        if abs(end_radius - start_radius) <= 1.5 * ARC_DISTANCE and end_radius > min_radius:
            chords.append(((start_radius + end_radius) / 2, x1 - x0))
    arcs = [
        (radius, sum([length for other, length in chords if abs(other - radius) <= ARC_DISTANCE]))
        for radius, _ in chords
    ]
    max_length = max([length for _, length in arcs], default=0)
    if max_length < COMPLETE_ARC_FRACTION * total_length:
        is_far = y_offsets > side_depth + 1
        if arc := _fit_elliptical_arc(x_offsets[is_far], y_offsets[is_far]):
            return arc
    min_length = max(MIN_ARC_LENGTH, MIN_DEEPER_ARC_LENGTH_RATIO * max_length)
    radius = max([radius for radius, length in arcs if length >= min_length], default=0)
    if not radius:
        return None
    radii = np.hypot(x_offsets, y_offsets)
    inliers = np.sort(radii[np.abs(radii - radius) < ARC_DISTANCE])
    return Arc((inliers.item(len(inliers) // 2) if len(inliers) else radius) + EDGE_OFFSET)


def _fit_elliptical_arc(x_offsets: FloatArray, y_offsets: FloatArray) -> Arc | None:
    """The arc, of any aspect ratio, on which 40% of the points lie, if at most 25% lie beyond it."""
    if len(y_offsets) < 2 * MIN_ARC_LENGTH:
        return None
    step = len(y_offsets) // 48 + 1
    radii = np.sqrt(np.square(ASPECT_RATIO_CANDIDATES * x_offsets[::step]) + np.square(y_offsets[::step]))
    radii.sort(axis=1)
    point_count = radii.shape[1]
    window_length = 2 * point_count // 5
    spreads = radii[:, window_length:] - radii[:, :-window_length]
    spreads[0] -= SQUARE_PIXEL_BONUS
    index, window_start = divmod(int(spreads.argmin()), point_count - window_length)
    radius = radii.item(index, window_start + window_length // 2)
    if (
        spreads[index, window_start] < MAX_ELLIPSE_SPREAD
        and radii[index, -point_count // 4] < radius + ARC_DISTANCE
    ):
        return Arc(radius + EDGE_OFFSET, ASPECT_RATIO_CANDIDATES.item(index))
    return None
