"""Extends a scan to the thin corners and sparse echoes that the solid mask lacks. The probe is at the top."""

import math

import numpy as np

from reason_sdk.core.types import FloatArray
from reason_sdk.preprocessing.foreground import Foreground
from reason_sdk.preprocessing.sides import EDGE_OFFSET, Sides

APEX_HALF_WIDTH = 4
"""A top edge whose half width is below this many cells is a sector's apex."""
MAX_DARK_CONTRAST, MIN_DARK_ROW_FRACTION = 30, 0.1
"""A row of the dark near field has no cell above this contrast, and this fraction of foreground."""
TIP_WINDOW_RADIUS = 7
MIN_CROP_SHARPNESS = 0.75
"""The contrast 1 cell inside a cropped side over that 4 cells inside. A dark corner fades out."""
MIN_CROP_CONTRAST, MIN_CROP_HEIGHT = 12, 14
"""A cropped side is brighter or taller than this."""
MIN_CROP_WIDTH, MAX_CROP_ASYMMETRY = 1.5, 2


def find_top_edge(foreground: Foreground, sides: Sides, row: int, top_limit: int) -> float:
    """Follow the foreground up from `row`, the first row of solid tissue, as far as `top_limit`."""
    corner_limit = row - 2 * APEX_HALF_WIDTH if sides.slope else row
    while row > top_limit:
        half_width = sides.get_half_width(row - 1) + 0.75
        start, stop = math.ceil(sides.center_x - half_width), int(sides.center_x + half_width) + 1
        columns = slice(max(start, 0), max(stop, 0))
        cells = foreground.mask[row - 1, columns].tolist()
        # Test only the ends: a logo may lie between the top corners of a curvilinear scan.
        has_corner = row > corner_limit and (any(cells[:2]) or any(cells[-2:]))
        has_echoes = cells.count(255) > MIN_DARK_ROW_FRACTION * len(cells)
        if not (
            has_corner or (has_echoes and foreground.contrast[row - 1, columns].max() <= MAX_DARK_CONTRAST)
        ):
            break
        row -= 1
    if not sides.slope:
        return row - EDGE_OFFSET
    if row - 0.5 - sides.apex_y < 1 or _has_tip(foreground, sides):
        return sides.apex_y
    return row - 0.5


def _has_tip(foreground: Foreground, sides: Sides) -> bool:
    """Whether fluid has left a thin piece of tissue at the apex. Unlike text, it has nothing beside it."""
    row, column = round(sides.apex_y + 2 / sides.slope), round(sides.center_x)  # There it is 4 cells wide.
    size = len(foreground.mask)
    if not (0 <= sides.apex_y <= row < size and TIP_WINDOW_RADIUS <= column < size - TIP_WINDOW_RADIUS):
        return False
    cells = foreground.mask[row, column - TIP_WINDOW_RADIUS : column + TIP_WINDOW_RADIUS + 1].tolist()
    return all(cells[TIP_WINDOW_RADIUS - 1 : TIP_WINDOW_RADIUS + 2]) and not any(cells[:3] + cells[-3:])


def find_visible_half_width(
    foreground: Foreground, cells: FloatArray, center_x: float, half_width: float
) -> float:
    """Reduce a fan's `half_width` if the screen layout crops its corners. `cells` is its (2, N) border."""
    columns, rows = cells
    if not len(columns):
        return half_width
    last_column = len(foreground.mask) - 1
    left, right = int(columns.item(columns.argmin())), int(columns.item(columns.argmax()))
    widest = max(center_x - left, right - center_x)
    if abs(left + right - 2 * center_x) > MAX_CROP_ASYMMETRY:
        # A logo may touch one cropped side. Both sides then have a tall edge at the narrower one's distance.
        narrowest = min(center_x - left, right - center_x)
        is_on_edge = np.abs(np.abs(columns - center_x) - narrowest) < 1
        left_count = np.count_nonzero(is_on_edge & (columns < center_x))
        if min(left_count, np.count_nonzero(is_on_edge) - left_count) >= MIN_CROP_HEIGHT:
            return min(narrowest + 0.5, half_width)
    visible_half_width, is_cropped = 0.0, False
    for column, outward in ((left, -1), (right, 1)):
        if abs(column - center_x) < widest - MAX_CROP_ASYMMETRY:
            continue
        edge_rows = rows[columns == column].tolist()
        row_range = np.s_[int(min(edge_rows)) : int(max(edge_rows)) + 1]
        is_tall, outermost = len(edge_rows) >= MIN_CROP_HEIGHT, column
        # Opening removes the tip of a corner, so follow the foreground outward.
        for _ in range(0 if is_tall else APEX_HALF_WIDTH):
            if not 0 < outermost < last_column or not any(
                foreground.mask[row_range, outermost + outward].tolist()
            ):
                break
            outermost += outward
        visible_half_width = max(visible_half_width, abs(outermost - center_x) + 0.5)
        if visible_half_width >= half_width - MIN_CROP_WIDTH:
            return half_width
        outer, inner = [
            sum(foreground.contrast[row_range, min(max(column - inset * outward, 0), last_column)].tolist())
            for inset in (1, 4)
        ]
        is_distinct = is_tall or outer > MIN_CROP_CONTRAST * len(edge_rows)
        is_cropped |= is_distinct and outer > MIN_CROP_SHARPNESS * inner and 0 < column < last_column
    return visible_half_width if is_cropped else half_width
