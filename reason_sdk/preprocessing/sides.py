"""The geometry that the stages of scan-area detection share. Coordinates are in cells (thumbnail pixels)."""

from typing import NamedTuple

EDGE_OFFSET = 0.2
"""The mean distance from the centers of the outermost tissue cells to the true edge."""
MIN_FAN_SLOPE, MAX_FAN_SLOPE = 0.08, 6.0
"""The range of |dx / dy| along a fan's side. A steeper side is vertical."""
MIN_BASELINE_LENGTH = 56
"""A strip (a spectral or M-mode trace) ends in a horizontal baseline of at least this many cells."""

RowRange = tuple[int, int]
"""(first, last), inclusive."""


class Sides(NamedTuple):
    """The scan's two sides: the lines x = center_x +- (intercept + slope * y)."""

    center_x: float
    intercept: float
    slope: float
    """Positive for a fan with the probe at the top, negative for a flipped one, 0 for a linear scan."""
    left_rows: list[RowRange]
    right_rows: list[RowRange]
    """The rows of each border segment that lies on that side."""
    support: float
    """The length of those segments, weighted by their sharpness."""

    @property
    def apex_y(self) -> float:
        return -self.intercept / self.slope

    def get_half_width(self, y: float) -> float:
        return self.intercept + self.slope * y

    def flip(self, max_row: int) -> "Sides":
        """The sides in the vertically flipped thumbnail, whose last row is `max_row`."""
        left_rows, right_rows = (
            [(max_row - last, max_row - first) for first, last in rows]
            for rows in (self.left_rows, self.right_rows)
        )
        return Sides(
            self.center_x, self.get_half_width(max_row), -self.slope, left_rows, right_rows, self.support
        )
