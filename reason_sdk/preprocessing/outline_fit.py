"""Completes a scan's outline between its sides: the far edge, the near edge and any lateral crop.

The probe is at the top. Coordinates are in cells (thumbnail pixels), whose centers are integers.
"""

import math
from typing import NamedTuple

import numpy as np

from reason_sdk.core.types import FloatArray
from reason_sdk.preprocessing.border import Border, merge_borders
from reason_sdk.preprocessing.far_edge_fit import Arc, FlatEdge, find_flat_edges, fit_far_arc
from reason_sdk.preprocessing.foreground import Foreground
from reason_sdk.preprocessing.scan_rows import ScanRows, find_scan_rows, is_scan_fragment
from reason_sdk.preprocessing.sides import EDGE_OFFSET, Sides
from reason_sdk.preprocessing.visible_extent import APEX_HALF_WIDTH, find_top_edge, find_visible_half_width

EDGE_TOLERANCE = 1.5
"""A cell at most this far outside a fitted edge is inside the scan."""
MIN_CONFIRMED_SIDE_HEIGHT = 25
"""Sides are confirmed if the border follows each of them for this many rows."""
MAX_OUTSIDE_RATIO, MAX_CONFIRMED_OUTSIDE_RATIO = 0.3, 3.0
"""Sides are wrong if the border outside them is longer than this multiple of their support."""
MIN_FLAT_EDGE_FRACTION = 0.4
"""A horizontal far edge spans at least this fraction of the scan's width."""
MAX_CELL_COUNT_BEYOND_EDGE = 40
"""An edge with more border cells than this beyond it is the near wall of fluid, not the far edge."""
MAX_TRAPEZOID_SLOPE = 0.42
"""In source pixels. A scan with wider sides always ends in an arc, even where that is dark."""

_ARC_POINT_COUNT = 17
_ANGLE_FRACTIONS = np.concatenate(
    [np.linspace(-1, 1, _ARC_POINT_COUNT), np.linspace(1, -1, _ARC_POINT_COUNT)]
)


class Outline(NamedTuple):
    """A scan area: the part of `polygon` that lies inside the four edges."""

    left: float
    top: float
    right: float
    bottom: float
    polygon: FloatArray


def fit_outline(
    foreground: Foreground, borders: list[Border], sides: Sides, cell_aspect_ratio: float
) -> Outline | None:
    """None if `sides`, whose slope is at least 0, miss the tissue. `cell_aspect_ratio` is width / height."""
    main, *fragments = borders
    size = len(foreground.mask)
    border = merge_borders([main, *[each for each in fragments if is_scan_fragment(each, main, sides, size)]])
    flat_edges = find_flat_edges(border.segments, foreground.solid_mask)
    scan_rows = find_scan_rows(border, sides, flat_edges, size - 1)
    if scan_rows is None or (cells := _select_scan_cells(border, sides, scan_rows)) is None:
        return None
    rows = cells[1]
    last_row = rows.item(rows.argmax())
    top = find_top_edge(foreground, sides, int(rows.item(rows.argmin())), scan_rows.top_limit)
    flat_row = _select_flat_row(flat_edges, rows, sides, scan_rows, size)
    center_x, slope = sides.center_x, sides.slope
    if not slope:
        left, right = center_x - sides.intercept, center_x + sides.intercept
        bottom = (flat_row or last_row) + EDGE_OFFSET
        return Outline(
            left, top, right, bottom, np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
        )

    apex_y = sides.apex_y
    x_offsets, y_offsets = (cells[0] - center_x) * cell_aspect_ratio, rows - apex_y
    arc = None
    if flat_row is None or flat_row > scan_rows.last_side_row + 2:
        segments = [
            (x0, y0, x1, y1)
            for x0, y0, x1, y1 in border.segments
            if x1 > x0
            and scan_rows.last_side_row - 2 <= max(y0, y1) <= scan_rows.bottom_limit + 1
            and not (flat_row and flat_row - 1 <= min(y0, y1) and max(y0, y1) <= flat_row + 1)
            and abs((x0 + x1) / 2 - center_x) < sides.get_half_width(y0)
        ]
        arc = fit_far_arc(segments, x_offsets, y_offsets, sides, scan_rows.last_side_row, cell_aspect_ratio)
    radii = np.hypot(x_offsets * arc.aspect_ratio if arc else x_offsets, y_offsets)
    if (
        arc
        and not scan_rows.has_strip
        and np.count_nonzero(radii > arc.radius + 2 * EDGE_TOLERANCE) > MAX_CELL_COUNT_BEYOND_EDGE
    ):
        arc, radii = None, np.hypot(x_offsets, y_offsets)
    may_be_trapezoid = slope * cell_aspect_ratio <= MAX_TRAPEZOID_SLOPE
    bottom = (flat_row or (last_row if may_be_trapezoid else math.inf)) + EDGE_OFFSET
    if arc is None and (flat_row or may_be_trapezoid):
        arc = Arc((bottom - apex_y) * math.hypot(1, slope * cell_aspect_ratio))  # Through the far corners.
    arc = arc or Arc(float(radii.max()) + EDGE_OFFSET)
    if apex_y + arc.radius < bottom + EDGE_TOLERANCE:
        bottom = apex_y + arc.radius

    x_scale = arc.aspect_ratio * cell_aspect_ratio
    half_angle = math.atan(slope * x_scale)
    half_width = arc.radius * math.sin(half_angle) / x_scale
    half_width = find_visible_half_width(
        foreground, cells.compress(radii < arc.radius + 1, axis=1), center_x, half_width
    )
    # The near arc passes through the nearest tissue, and never cuts off the top corners.
    near_radius = min(radii.item(radii.argmin()) - EDGE_OFFSET, (top + 1 - apex_y) / math.cos(half_angle))
    if near_radius * slope < APEX_HALF_WIDTH:
        near_radius = 0.0
    angles, point_radii = (
        _ANGLE_FRACTIONS * half_angle,
        np.array([arc.radius, near_radius]).repeat(_ARC_POINT_COUNT),
    )
    polygon = np.array(
        [np.sin(angles) * point_radii / x_scale + center_x, np.cos(angles) * point_radii + apex_y]
    ).T
    return Outline(center_x - half_width, top, center_x + half_width, bottom, polygon)


def _select_scan_cells(border: Border, sides: Sides, scan_rows: ScanRows) -> FloatArray | None:
    """(2, N): the columns and rows of the border's cells inside the scan. None if too many are outside."""
    cells = border.points.T.copy()
    if scan_rows.top_limit > border.first_row or scan_rows.bottom_limit < border.last_row:
        cells = cells.compress(
            (cells[1] >= scan_rows.top_limit) & (cells[1] <= scan_rows.bottom_limit), axis=1
        )
    reach = sides.intercept + EDGE_TOLERANCE * math.hypot(1, sides.slope)
    if (
        all(abs(x - sides.center_x) - sides.slope * y < reach for x, y, _, _ in border.segments)
        and cells.size
    ):
        return cells
    inside_cells = cells.compress(np.abs(cells[0] - sides.center_x) - sides.slope * cells[1] < reach, axis=1)
    side_height = min(
        [sum([last - first for first, last in rows]) for rows in (sides.left_rows, sides.right_rows)]
    )
    is_confirmed = scan_rows.has_strip or side_height > MIN_CONFIRMED_SIDE_HEIGHT
    max_outside_count = sides.support * (MAX_CONFIRMED_OUTSIDE_RATIO if is_confirmed else MAX_OUTSIDE_RATIO)
    inside_count = inside_cells.shape[1]
    return inside_cells if inside_count and cells.shape[1] - inside_count <= max_outside_count else None


def _select_flat_row(
    flat_edges: list[FlatEdge], rows: FloatArray, sides: Sides, scan_rows: ScanRows, size: int
) -> int | None:
    """The row of the scan's far edge, if that is horizontal. `rows` are those of the border's cells."""
    for edge in reversed(flat_edges):
        min_length = MIN_FLAT_EDGE_FRACTION * min(2 * sides.get_half_width(edge.row), size)
        if (
            scan_rows.last_side_row - 2 <= edge.row <= scan_rows.bottom_limit + 1
            and edge.length >= min_length
        ):
            is_last = (
                scan_rows.has_strip or np.count_nonzero(rows > edge.row + 2) <= MAX_CELL_COUNT_BEYOND_EDGE
            )
            return edge.row if is_last else None
    return None
