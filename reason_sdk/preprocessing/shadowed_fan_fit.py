"""Finds a fan's sides when shadows hide both, from the center of its far arc.

This needs square pixels and the probe at the top.
"""

import numpy as np

from reason_sdk.preprocessing.border import Border
from reason_sdk.preprocessing.sides import EDGE_OFFSET, MAX_FAN_SLOPE, MIN_FAN_SLOPE, Sides

MIN_CHORD_LENGTH, MIN_ARC_LENGTH = 6, 32
"""In columns: the shortest segment of an arc, and the shortest arc."""
MAX_CHORD_SLOPE = 1.0
MAX_CHORD_DISTANCE = 1.5
MAX_RADIUS_STD = 0.5
MAX_RADIUS_RATIO = 2.2
"""A fan's radius is at most this multiple of its height. A flatter arc is a straight edge."""
MAX_AXIS_ERROR, MAX_APEX_ERROR = 3, 10
"""The accuracy of the far arc's center in x and y, in cells."""
NEAR_FIELD_HEIGHT = 8
MAX_OUTSIDE_CELL_COUNT = 3


def fit_shadowed_fan(
    border: Border, weak_sides: Sides | None, apex: tuple[float, float] | None, cell_aspect_ratio: float
) -> Sides | None:
    """The narrowest sides that contain `border`, from the far arc's center or from a stated `apex` near it.

    None unless there is a far arc and the near field is centered above it. Also None if `weak_sides`, fitted
    to what little shows of the sides, meet near that center, and no stated apex improves on them.
    """
    center = _find_far_arc_center(border, cell_aspect_ratio)
    if center is None:
        return None
    apex_x, apex_y = center
    is_confirmed = (
        apex is not None and abs(apex[0] - apex_x) < MAX_AXIS_ERROR and abs(apex[1] - apex_y) < MAX_APEX_ERROR
    )
    if weak_sides and not is_confirmed and _is_plausible(weak_sides, border, center):
        return None
    if apex is not None and abs(apex[0] - apex_x) < MAX_AXIS_ERROR:
        # Some scanners state a point on the axis, such as the center of the probe's face.
        apex_x, apex_y = apex[0], apex[1] if is_confirmed else apex_y
    columns, rows = border.points.T
    near_rows = (border.first_row, border.first_row + NEAR_FIELD_HEIGHT)
    near_columns = columns[rows < near_rows[1]]
    if (
        apex_y > border.first_row + 1
        or abs((near_columns.min() + near_columns.max()) / 2 - apex_x) > MAX_AXIS_ERROR
    ):
        return None
    slopes = np.sort(np.abs(columns - apex_x) / np.maximum(rows - apex_y, NEAR_FIELD_HEIGHT))
    slope = slopes.item(-1 - MAX_OUTSIDE_CELL_COUNT)
    if not MIN_FAN_SLOPE < slope < MAX_FAN_SLOPE:
        return None
    return Sides(apex_x, EDGE_OFFSET - slope * apex_y, slope, [near_rows], [near_rows], 2 * NEAR_FIELD_HEIGHT)


def _is_plausible(sides: Sides, border: Border, center: tuple[float, float]) -> bool:
    """Whether `sides` meet near the far arc's `center`, and contain `border`."""
    return (
        sides.slope > 0
        and abs(sides.center_x - center[0]) < MAX_AXIS_ERROR
        and abs(sides.apex_y - center[1]) < 2 * MAX_APEX_ERROR
        and all(
            abs(x - sides.center_x) < sides.get_half_width(y) + MAX_CHORD_DISTANCE
            for x, y, _, _ in border.segments
        )
    )


def _find_far_arc_center(border: Border, cell_aspect_ratio: float) -> tuple[float, float] | None:
    """The (x, y) center in cells of the circle through the deepest part of `border`, or None if none fits."""
    chords = [
        (x0, y0, x1, y1)
        for x0, y0, x1, y1 in border.segments
        if x1 - x0 >= MIN_CHORD_LENGTH and abs(y1 - y0) < MAX_CHORD_SLOPE * (x1 - x0)
    ]
    if not chords:
        return None
    deepest = max(chords, key=lambda chord: chord[1] + chord[3])
    corners = [deepest[:2], deepest[2:]]
    starts_by_end = {chord[2:]: chord[:2] for chord in chords}
    ends_by_start = {chord[:2]: chord[2:] for chord in chords}
    while corners[0] in starts_by_end:
        corners.insert(0, starts_by_end[corners[0]])
    while corners[-1] in ends_by_start:
        corners.append(ends_by_start[corners[-1]])
    if len(corners) < 3 or corners[-1][0] - corners[0][0] < MIN_ARC_LENGTH:
        return None
    corner_columns, corner_rows = zip(*corners, strict=True)
    columns, rows = border.points.T
    is_on_arc = rows >= np.interp(columns, corner_columns, corner_rows, np.inf, np.inf) - MAX_CHORD_DISTANCE
    x, y = columns[is_on_arc].astype(float) * cell_aspect_ratio, rows[is_on_arc].astype(float)
    # A circle is linear in its center: x^2 + y^2 = 2 * center_x * x + 2 * center_y * y + constant.
    center_x, center_y, _ = np.linalg.lstsq(
        np.array([2 * x, 2 * y, np.ones_like(x)]).T, x * x + y * y, rcond=None
    )[0].tolist()
    radii = np.hypot(x - center_x, y - center_y)
    if radii.std() > MAX_RADIUS_STD or radii[0] > MAX_RADIUS_RATIO * (y.max() - rows.min()):
        return None
    center_x /= cell_aspect_ratio
    is_centered = corner_columns[0] + MIN_CHORD_LENGTH <= center_x <= corner_columns[-1] - MIN_CHORD_LENGTH
    return (center_x, center_y) if is_centered else None
