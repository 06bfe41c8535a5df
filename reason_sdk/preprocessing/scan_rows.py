"""Separates the scan from banners above it and from strips below it, once its sides are known.

A strip is a spectral or M-mode trace, which has the texture of tissue. The probe is at the top.
"""

from typing import NamedTuple

from reason_sdk.preprocessing.border import Border, Segment
from reason_sdk.preprocessing.far_edge_fit import FlatEdge
from reason_sdk.preprocessing.sides import MIN_BASELINE_LENGTH, RowRange, Sides

MIN_OVERHANG = 3
"""A corner this many cells outside a side does not belong to the scan."""
MAX_OVERHANG_FRACTION = 0.15
"""A fragment is graphics if more than this fraction of its corners overhang the sides."""
MIN_SHADOW_HEIGHT = 30
"""A fragment that lies beside the main component for this many rows may be cut off by a shadow."""
MIN_STRIP_WIDTH_RATIO = 1.15
"""A separate strip's baseline is this much wider than the main component above it."""
MAX_SIDE_GAP = 3
"""Segments of a side at most this many rows apart are contiguous."""
MAX_BANNER_HEIGHT, MAX_TOOLBAR_HEIGHT = 8, 14
"""A fragment within this many rows of the top, or of the bottom, is graphics."""
NO_LIMIT = 1000


class ScanRows(NamedTuple):
    top_limit: int
    """The scan has no row above this."""
    last_side_row: int
    """The last row in which the tissue follows a side."""
    bottom_limit: int
    has_strip: bool
    """Whether a strip touches the scan. It is beyond `bottom_limit` only if it overhangs both sides."""


def is_scan_fragment(fragment: Border, main: Border, sides: Sides, size: int) -> bool:
    """Whether `fragment` belongs to the same scan as `main`, and is not text, a panel or a trace."""
    if min(fragment.last_row, main.last_row) - max(fragment.first_row, main.first_row) > MIN_SHADOW_HEIGHT:
        return True
    left_overhangs, right_overhangs = _find_overhang_rows(fragment.segments, sides)
    if len(left_overhangs) + len(right_overhangs) > MAX_OVERHANG_FRACTION * len(fragment.segments):
        return False
    if all(_select_within(rows, fragment) for rows in (sides.left_rows, sides.right_rows)):
        return True
    if fragment.last_row < main.first_row:
        return min(fragment.first_row, fragment.last_row - fragment.first_row) > MAX_BANNER_HEIGHT
    if fragment.first_row >= size - MAX_TOOLBAR_HEIGHT:
        return False
    if not sides.slope or fragment.first_row <= main.last_row:
        return True
    main_width = 2 * sides.get_half_width(main.last_row)
    min_length = max(MIN_BASELINE_LENGTH, MIN_STRIP_WIDTH_RATIO * main_width)
    return not any(x1 - x0 >= min_length and abs(y1 - y0) <= 2 for x0, y0, x1, y1 in fragment.segments)


def find_scan_rows(border: Border, sides: Sides, flat_edges: list[FlatEdge], max_row: int) -> ScanRows | None:
    """None if no part of `border` lies on `sides`. `max_row` is the thumbnail's last row."""
    side_rows = sorted(_select_within(sides.left_rows + sides.right_rows, border))
    if not side_rows:
        return None
    first_row, last_row = side_rows[0][0], max([last for _, last in side_rows])
    overhang_rows = _find_overhang_rows(border.segments, sides)
    top_limit = min([max([row + 1 for row in rows if row < first_row], default=0) for rows in overhang_rows])
    if top_limit - border.first_row > MAX_BANNER_HEIGHT:
        top_limit = 0  # Too tall for a banner: this is the near field, above two shadows.
    if not any(
        side_rows[0][1] + MAX_SIDE_GAP < edge.row < max_row and _is_baseline(edge, sides)
        for edge in flat_edges
    ):
        return ScanRows(top_limit, last_row, NO_LIMIT, has_strip=False)
    last_row = _find_last_row_above_strip(sides, side_rows)
    strip_row = max(
        [min([row for row in rows if row >= last_row - 1], default=NO_LIMIT) for rows in overhang_rows]
    )
    return ScanRows(top_limit, last_row, max(strip_row - 1, last_row), has_strip=True)


def _select_within(row_ranges: list[RowRange], border: Border) -> list[RowRange]:
    return [
        (first, last) for first, last in row_ranges if border.first_row <= first and last <= border.last_row
    ]


def _find_overhang_rows(segments: list[Segment], sides: Sides) -> tuple[list[int], list[int]]:
    """The rows of the corners that lie outside the left side, and of those outside the right side."""
    center_x, reach, slope = sides.center_x, sides.intercept + MIN_OVERHANG, sides.slope
    corners = [(x, y) for x, y, _, _ in segments if abs(x - center_x) > reach + slope * y]
    return [y for x, y in corners if x < center_x], [y for x, y in corners if x >= center_x]


def _is_baseline(edge: FlatEdge, sides: Sides) -> bool:
    """Whether `edge` is long and, unlike the scan's own far edge, does not end on both sides."""
    half_width = sides.get_half_width(edge.row)
    left_error, right_error = (
        sides.center_x - edge.left - half_width,
        edge.right - sides.center_x - half_width,
    )
    return edge.length >= MIN_BASELINE_LENGTH and max(abs(left_error), abs(right_error)) > MIN_OVERHANG


def _find_last_row_above_strip(sides: Sides, side_rows: list[RowRange]) -> int:
    """A peak of a trace can lie on one side by chance. So beyond a gap, both sides must resume together."""
    last_row = max(side_rows, key=lambda rows: rows[1] - rows[0])[1]
    for left_first, left_last in sides.left_rows:
        for right_first, right_last in sides.right_rows:
            if min(left_last, right_last) - max(left_first, right_first) > MAX_SIDE_GAP:
                last_row = max(last_row, min(left_last, right_last))
    for first, last in side_rows:
        if first <= last_row + MAX_SIDE_GAP:
            last_row = max(last_row, last)
    return last_row
