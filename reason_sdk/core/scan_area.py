"""The region of a frame that shows the ultrasound image."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np

from reason_sdk.core.contour import parse_points
from reason_sdk.core.types import Box, FloatArray, GrayImage
from reason_sdk.errors import InputError

_FRACTIONAL_BITS = 4  # The fixed-point precision of the vertices passed to cv2.fillPoly.


@dataclass(frozen=True, eq=False)
class ScanArea:
    """The sector or rectangle that holds the ultrasound image, without the screen's text and borders.

    Take one from `ViewResult.scan_area` or `from_polygon`, and pass it to `read_scan` to skip detection.
    """

    box: Box
    """(x0, y0, x1, y1) in the source's pixels, inclusive."""
    normalized_polygon: FloatArray = field(repr=False)
    """(N, 2) vertices (x, y), with (0, 0) at the top left corner of `box` and (1, 1) at the bottom right."""
    _masks: dict[int, GrayImage] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_polygon(cls, points: Any) -> ScanArea:
        """Create a scan area from its boundary.

        Args:
            points: At least three (x, y) vertices in the source's pixels. Pixel centers are integers.

        Returns:
            The scan area, whose `box` bounds the vertices.

        Raises:
            InputError: `points` is not a list of finite points that encloses an area.
        """
        polygon = parse_points(points, "polygon")
        if cv2.contourArea(polygon) < 1:
            raise InputError("polygon encloses no area.")
        # A vertex on a pixel's edge, at n + 0.5, does not add the pixel beyond that edge.
        x0, y0 = (int(value) for value in np.floor(polygon.min(axis=0) + 0.5))
        x1, y1 = (int(value) for value in np.ceil(polygon.max(axis=0) - 0.5))
        return cls((x0, y0, x1, y1), (polygon - (x0 - 0.5, y0 - 0.5)) / (x1 - x0 + 1, y1 - y0 + 1))

    @property
    def width(self) -> int:
        return self.box[2] - self.box[0] + 1

    @property
    def height(self) -> int:
        return self.box[3] - self.box[1] + 1

    @property
    def polygon(self) -> FloatArray:
        """(N, 2) vertices (x, y) in the source's pixels."""
        return self.normalized_polygon * (self.width, self.height) + self.box[:2] - 0.5

    def get_mask(self, size: int) -> GrayImage:
        """A read-only (size, size) image of `box`: 255 inside the polygon dilated by one pixel, else 0."""
        if size not in self._masks:
            scale = 1 << _FRACTIONAL_BITS
            vertices = self.normalized_polygon * (scale * size) - scale / 2
            filled = np.zeros((size, size), np.uint8)
            cv2.fillPoly(filled, [vertices.astype(np.int32)], 255, shift=_FRACTIONAL_BITS)
            mask = np.asarray(cv2.dilate(filled, np.ones((3, 3), np.uint8)), np.uint8)
            mask.flags.writeable = False
            self._masks[size] = mask
        return self._masks[size]
