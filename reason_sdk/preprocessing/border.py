"""Traces the tissue's borders in the thumbnail's foreground, and simplifies them to straight segments."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from reason_sdk.core.types import FloatArray, GrayImage
from reason_sdk.preprocessing.blank_detection import MIN_TISSUE_STD

MIN_SCAN_AREA, MIN_COMPONENT_AREA = 490, 40
"""In cells: 3% and 0.25% of the thumbnail."""
MIN_MAIN_HEIGHT = 12
"""In cells. A banner is shorter."""
MIN_TISSUE_MEAN = 4
"""In gray levels. An empty scan on a gray screen is darker."""
MAX_TISSUE_ROUGHNESS = 0.45
"""The mean difference between adjacent rows over the mean brightness. Text exceeds it; tissue does not."""
MAX_FRAGMENT_ROUGHNESS = 0.55
"""The same for a component other than the main one, which may be the layered near wall alone."""
DARK_TISSUE_ROUGHNESS = 2
"""Gray levels added to both limits, since sparse echoes are rough for their brightness."""
TEXTURE_ROW_COUNT = 16
MAX_COMPONENT_GAP = 12
"""A shadow separates a component from the main one by at most this many columns."""
MAX_SCAN_ASPECT_RATIO = 1.5
"""A component that is wider than this, relative to its height, may be a trace or a toolbar."""
SIMPLIFICATION_TOLERANCE = 1.3

Segment = tuple[int, int, int, int]
"""(x0, y0, x1, y1) in cells. Segments run down a left edge, right along a far edge and up a right edge."""


class Border(NamedTuple):
    """The outer border of one or more components, with any graphics that touch them."""

    points: FloatArray
    """(N, 2) cells (x, y)."""
    segments: list[Segment]
    first_row: int
    last_row: int

    def flip(self, max_row: int) -> "Border":
        """The border in the vertically flipped thumbnail, whose last row is `max_row`."""
        points = self.points.copy()
        points[:, 1] = max_row - points[:, 1]
        segments = [(x1, max_row - y1, x0, max_row - y0) for x0, y0, x1, y1 in self.segments]
        return Border(points, segments, max_row - self.last_row, max_row - self.first_row)


class _Component(NamedTuple):
    contour: Any
    area: float
    x: int
    y: int
    width: int
    height: int


class _Texture(NamedTuple):
    mean: float
    std: float
    row_difference: float
    """The mean absolute difference between adjacent rows."""

    def is_smooth(self, max_roughness: float) -> bool:
        return self.row_difference < max_roughness * self.mean + DARK_TISSUE_ROUGHNESS


def find_borders(thumbnail: GrayImage, solid_mask: GrayImage) -> list[Border]:
    """The borders of the main tissue component and then of its fragments. Empty if there is no tissue.

    A fragment is a component that fluid or a shadow may have separated from the main one.
    """
    components = [
        _Component(contour, area, *cv2.boundingRect(contour))
        for contour in cv2.findContours(solid_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
        if (area := cv2.contourArea(contour)) > MIN_COMPONENT_AREA
    ]
    components.sort(key=lambda each: each.area * min(1, MAX_SCAN_ASPECT_RATIO * each.height / each.width))
    while components and not _is_main_tissue(thumbnail, solid_mask, components[-1]):
        components.pop()
    if not components:
        return []
    main = components.pop()
    components = [main] + [
        each
        for each in components
        if max(each.x - main.x - main.width, main.x - each.x - each.width) <= MAX_COMPONENT_GAP
        and _measure_texture(thumbnail, solid_mask, each).is_smooth(MAX_FRAGMENT_ROUGHNESS)
    ]
    if sum([each.area for each in components]) < MIN_SCAN_AREA:
        return []
    return [_create_border(each) for each in components]


def merge_borders(borders: list[Border]) -> Border:
    if len(borders) == 1:
        return borders[0]
    points, segment_lists, first_rows, last_rows = zip(*borders, strict=True)
    segments = [segment for each in segment_lists for segment in each]
    return Border(np.concatenate(points), segments, min(first_rows), max(last_rows))


def _is_main_tissue(thumbnail: GrayImage, solid_mask: GrayImage, component: _Component) -> bool:
    if component.height < MIN_MAIN_HEIGHT:
        return False
    texture = _measure_texture(thumbnail, solid_mask, component)
    return (
        texture.mean > MIN_TISSUE_MEAN
        and texture.std > MIN_TISSUE_STD
        and texture.is_smooth(MAX_TISSUE_ROUGHNESS)
    )


def _measure_texture(thumbnail: GrayImage, solid_mask: GrayImage, component: _Component) -> _Texture:
    _, _, x, y, width, height = component
    window = np.s_[y : y + height - 1 : 1 + height // TEXTURE_ROW_COUNT, x : x + width]
    rows, next_rows, mask = thumbnail[window], thumbnail[1:][window], solid_mask[window]
    mean, std = cv2.meanStdDev(rows, mask=mask)
    return _Texture(mean.item(), std.item(), cv2.mean(cv2.absdiff(rows, next_rows), mask)[0])


def _create_border(component: _Component) -> Border:
    corners = cv2.approxPolyDP(component.contour, SIMPLIFICATION_TOLERANCE, True)[:, 0].tolist()
    segments = [
        (x0, y0, x1, y1) for (x0, y0), (x1, y1) in zip(corners, corners[1:] + corners[:1], strict=True)
    ]
    points = component.contour[:, 0].astype(np.float32)
    return Border(points, segments, component.y, component.y + component.height - 1)
