"""Scan-area detection on a thumbnail of the frame. A cell is one pixel of the thumbnail.

`foreground` removes the background and panels, `border` traces the tissue, `side_fit` finds the scan's two
sides on that border, and `outline_fit` its far and near edges.
"""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from reason_sdk.core.scan_area import ScanArea
from reason_sdk.core.types import Box, GrayImage
from reason_sdk.preprocessing.border import Border, find_borders, merge_borders
from reason_sdk.preprocessing.foreground import Foreground, compute_foreground
from reason_sdk.preprocessing.outline_fit import Outline, fit_outline
from reason_sdk.preprocessing.resampling import resample
from reason_sdk.preprocessing.scan_rows import MAX_BANNER_HEIGHT, MAX_TOOLBAR_HEIGHT
from reason_sdk.preprocessing.shadowed_fan_fit import fit_shadowed_fan
from reason_sdk.preprocessing.side_fit import fit_sides
from reason_sdk.preprocessing.sides import EDGE_OFFSET

THUMBNAIL_SIZE = 128
EDGE_SNAP_DISTANCE = 2.5
"""An edge of the scan area within this many cells of the thumbnail's edge is snapped to it."""
MIN_RELIABLE_SUPPORT = 0.8
"""With less support per row of tissue, shadows hide both sides, and the far arc locates the apex better."""
MIN_OUTLINE_SIZE = 8
"""A fitted outline is used only if both of its dimensions reach this many cells."""


def create_thumbnail(
    frame: Any, box: Box, resample_function: Callable[[Any, Box, int, bool], GrayImage] = resample
) -> GrayImage:
    """Resample `box` to a 128x128 thumbnail.

    For a device frame, `resample_function` runs on the GPU and only the thumbnail is copied to the host.
    """
    x0, y0, x1, y1 = box
    # With at least one source pixel per sample, bilinear interpolation is four times slower and no better.
    use_nearest = min(x1 - x0, y1 - y0) >= 2 * THUMBNAIL_SIZE
    return resample_function(frame, box, THUMBNAIL_SIZE, use_nearest)


def detect_scan_area(
    frame: GrayImage, region: Box | None = None, apex: tuple[float, float] | None = None
) -> ScanArea | None:
    """The scan area inside `region`, or inside the whole frame. None if the frame shows no tissue."""
    box = region or (0, 0, frame.shape[1] - 1, frame.shape[0] - 1)
    return detect_scan_area_in_thumbnail(create_thumbnail(frame, box), box, apex)


def detect_scan_area_in_thumbnail(
    thumbnail: GrayImage, box: Box, apex: tuple[float, float] | None = None
) -> ScanArea | None:
    """The scan area in the source's pixels, given the `thumbnail` of `box`. None if it shows no tissue.

    `apex` is the (x, y) source position at which the file says the beams meet. It is ignored unless the
    tissue's sides agree with it.
    """
    foreground = compute_foreground(thumbnail)
    borders = find_borders(thumbnail, foreground.solid_mask)
    if not borders:
        return None
    cell_width, cell_height = _get_cell_size(box)
    if apex is not None:
        apex = ((apex[0] - box[0] + 0.5) / cell_width - 0.5, (apex[1] - box[1] + 0.5) / cell_height - 0.5)
    outline = _fit_scan_geometry(foreground, borders, apex, cell_width / cell_height)
    return _create_scan_area(outline or _compute_convex_hull(borders), box)


def _get_cell_size(box: Box) -> tuple[float, float]:
    x0, y0, x1, y1 = box
    return (x1 - x0 + 1) / THUMBNAIL_SIZE, (y1 - y0 + 1) / THUMBNAIL_SIZE


def _fit_scan_geometry(
    foreground: Foreground, borders: list[Border], apex: tuple[float, float] | None, cell_aspect_ratio: float
) -> Outline | None:
    """The outline of a sector, curved, trapezoid or linear scan, with the probe at the top or the bottom."""
    border = merge_borders(borders)
    sides = fit_sides(border, foreground.contrast, apex)
    if sides is None or sides.support < MIN_RELIABLE_SUPPORT * (borders[0].last_row - borders[0].first_row):
        sides = fit_shadowed_fan(_merge_without_toolbars(borders), sides, apex, cell_aspect_ratio) or sides
    if sides is None:
        return None
    is_flipped, last_row = sides.slope < 0, THUMBNAIL_SIZE - 1
    if is_flipped:
        foreground = Foreground(*(image[::-1] for image in foreground))
        borders, sides = [each.flip(last_row) for each in borders], sides.flip(last_row)
    outline = fit_outline(foreground, borders, sides, cell_aspect_ratio)
    if outline is None or min(outline.right - outline.left, outline.bottom - outline.top) < MIN_OUTLINE_SIZE:
        return None
    if is_flipped:
        polygon = outline.polygon * (1, -1) + (0, last_row)
        return outline._replace(top=last_row - outline.bottom, bottom=last_row - outline.top, polygon=polygon)
    return outline


def _compute_convex_hull(borders: list[Border]) -> Outline:
    polygon = cv2.convexHull(_merge_without_toolbars(borders).points)[:, 0].astype(float)
    (left, top), (right, bottom) = polygon.min(axis=0) - EDGE_OFFSET, polygon.max(axis=0) + EDGE_OFFSET
    return Outline(left, top, right, bottom, polygon)


def _merge_without_toolbars(borders: list[Border]) -> Border:
    main, *fragments = borders
    toolbar_row = THUMBNAIL_SIZE - MAX_TOOLBAR_HEIGHT
    return merge_borders(
        [
            main,
            *[
                each
                for each in fragments
                if each.last_row > MAX_BANNER_HEIGHT and each.first_row < toolbar_row
            ],
        ]
    )


def _snap_to_edge(coordinate: float) -> float:
    if coordinate < EDGE_SNAP_DISTANCE:
        return 0
    return THUMBNAIL_SIZE if coordinate > THUMBNAIL_SIZE - EDGE_SNAP_DISTANCE else coordinate


def _create_scan_area(outline: Outline, box: Box) -> ScanArea:
    """Convert `outline` from thumbnail cells to a ScanArea in the source's pixels."""
    x0, y0, _, _ = box
    cell_width, cell_height = _get_cell_size(box)
    left, right = (round(_snap_to_edge(x + 0.5) * cell_width) for x in (outline.left, outline.right))
    top, bottom = (round(_snap_to_edge(y + 0.5) * cell_height) for y in (outline.top, outline.bottom))
    right, bottom = max(right, left + 1), max(bottom, top + 1)
    origin_in_cells = np.array([left / cell_width - 0.5, top / cell_height - 0.5])
    scale = np.array([cell_width / (right - left), cell_height / (bottom - top)])
    polygon = (outline.polygon - origin_in_cells) * scale
    return ScanArea((x0 + left, y0 + top, x0 + right - 1, y0 + bottom - 1), polygon)
