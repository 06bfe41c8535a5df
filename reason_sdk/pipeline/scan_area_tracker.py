"""One scan area for all the frames of a loop or a live stream."""

from collections import deque

import cv2
import numpy as np

from reason_sdk.backends.protocol import Backend
from reason_sdk.core.contour import map_to_network, rasterize_contour
from reason_sdk.core.scan_area import ScanArea
from reason_sdk.core.types import Box, GrayImage
from reason_sdk.inputs.scan import Scan
from reason_sdk.preprocessing.scan_area import create_thumbnail, detect_scan_area_in_thumbnail

LOOP_SAMPLE_COUNT = 8
CHECK_PERIOD_S = 0.1
WINDOW_CHECK_COUNT = 3
"""A change is followed once this many consecutive checks show it, which is within half a second."""
MIN_CHANGED_FRACTION = 0.02
"""The fraction of the scan area that must turn from background to tissue, or the reverse."""
MIN_SIDE_BALANCE = 0.5
"""A change of depth or zoom affects both sides of the scan. A shadow rarely does."""
BACKGROUND_TOLERANCE = 2
"""In gray levels."""
_MARGIN_KERNEL = np.ones((3, 3), np.uint8)


def _create_scan_thumbnail(scan: Scan, frame_index: int, backend: Backend) -> GrayImage:
    return create_thumbnail(scan.get_frame(frame_index), scan.search_box, backend.resample)


def estimate_loop_scan_area(scan: Scan, backend: Backend) -> ScanArea | None:
    """Detect the scan area in the per-pixel maximum of evenly spaced frames, where moving shadows vanish."""
    indices = np.unique(np.linspace(0, len(scan.frames) - 1, LOOP_SAMPLE_COUNT).astype(int)).tolist()
    thumbnails = [_create_scan_thumbnail(scan, index, backend) for index in indices]
    # A flash or a title frame would cover the whole maximum, so each pixel's brightest value is dropped.
    rank = -2 if len(thumbnails) > 2 else -1
    return detect_scan_area_in_thumbnail(np.sort(thumbnails, axis=0)[rank], scan.search_box, scan.apex)


class ScanAreaTracker:
    """Keeps a stream's scan area until the screen shows that its geometry changed. It is not thread-safe."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._settings: object = None
        self._scan_area: ScanArea | None = None
        self._thumbnails: deque[GrayImage] = deque(maxlen=WINDOW_CHECK_COUNT)
        self._reference: GrayImage = np.zeros((0, 0), np.uint8)
        """The thumbnail in which `_scan_area` was detected."""
        self._last_check_s = -np.inf

    def update(self, scan: Scan, timestamp_s: float) -> ScanArea | None:
        """The scan area of the one frame of `scan`; None until a frame has shown tissue."""
        if (settings := (scan.shape, scan.spacing_cm, scan.region)) != self._settings:
            self._settings, self._scan_area = settings, None
        if self._scan_area is not None and 0 <= timestamp_s - self._last_check_s < CHECK_PERIOD_S - 1e-6:
            return self._scan_area
        self._last_check_s = timestamp_s
        thumbnail, box = _create_scan_thumbnail(scan, 0, self._backend), scan.search_box
        if self._scan_area is None:
            self._thumbnails.clear()
            self._scan_area = detect_scan_area_in_thumbnail(thumbnail, box, scan.apex)
            self._reference = thumbnail
        self._thumbnails.append(thumbnail)
        if self._scan_area is not None and len(self._thumbnails) == WINDOW_CHECK_COUNT:
            self._follow_geometry(self._scan_area, box, scan.apex)
        return self._scan_area

    def _follow_geometry(self, current: ScanArea, box: Box, apex: tuple[float, float] | None) -> None:
        brightest, darkest = np.max(self._thumbnails, axis=0), np.min(self._thumbnails, axis=0)
        inside = _rasterize_scan_area(current, box, len(brightest))
        min_pixel_count = MIN_CHANGED_FRACTION * np.count_nonzero(inside)
        outside_levels = self._reference[~inside]
        background = np.bincount(outside_levels).argmax() if len(outside_levels) else 0

        def is_background(image: GrayImage) -> np.ndarray:
            return np.abs(image.astype(np.int16) - background) <= BACKGROUND_TOLERANCE

        was_background = is_background(self._reference)
        appeared = ~inside & was_background & ~is_background(darkest)
        vanished = inside & ~was_background & is_background(brightest) & is_background(darkest)
        if np.count_nonzero(appeared | vanished) < min_pixel_count:
            return
        candidate = detect_scan_area_in_thumbnail(brightest, box, apex)
        if candidate is None:
            return  # The probe is in the air.
        candidate_inside = _rasterize_scan_area(candidate, box, len(brightest))
        has_grown = np.count_nonzero(candidate_inside & ~_dilate(inside)) >= min_pixel_count / 2
        removed_columns = np.nonzero(inside & ~_dilate(candidate_inside))[1]
        left_count = np.count_nonzero(removed_columns < np.nonzero(inside)[1].mean())
        smaller_side, larger_side = sorted((left_count, len(removed_columns) - left_count))
        has_shrunk = (
            len(removed_columns) >= min_pixel_count / 2 and smaller_side >= MIN_SIDE_BALANCE * larger_side
        )
        if has_grown or has_shrunk:
            self._scan_area, self._reference = candidate, brightest


def _rasterize_scan_area(scan_area: ScanArea, box: Box, size: int) -> np.ndarray:
    """The scan area's mask in a (size, size) thumbnail of `box`."""
    return rasterize_contour(map_to_network(scan_area.polygon, box, size), (size, size))


def _dilate(mask: np.ndarray) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), _MARGIN_KERNEL).view(np.bool_)
