"""Contours at the point limit, on a large frame."""

import tracemalloc

import numpy as np
import pytest

from reason_sdk.core.contour import MAX_POINT_COUNT, measure_contour, rasterize_contour, validate_contour

SIDE = 2048
MAX_PEAK_BYTES = 64 * 2**20


def create_circle():
    angles = np.linspace(0, 2 * np.pi, MAX_POINT_COUNT, endpoint=False)
    return SIDE / 2 + 1000 * np.column_stack([np.cos(angles), np.sin(angles)])


def create_zigzag():
    """A simple polygon whose every edge crosses nearly every row."""
    x = np.linspace(10, 2010, MAX_POINT_COUNT - 2)
    y = np.where(np.arange(len(x)) % 2, 10, 2010)
    return np.vstack([np.column_stack([x, y]), [(2010, 2020), (10, 2020)]])


@pytest.mark.parametrize(
    ("create_contour", "expected_area"), [(create_circle, np.pi * 1000**2), (create_zigzag, 2000 * 1010)]
)
def test_memory_is_bounded_and_area_is_correct(create_contour, expected_area):
    tracemalloc.start()
    try:
        points = validate_contour(create_contour(), (SIDE, SIDE))
        size, mask = measure_contour(points, (1, 1)), rasterize_contour(points, (SIDE, SIDE))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < MAX_PEAK_BYTES
    assert (size.area, mask.sum()) == pytest.approx((expected_area, expected_area), rel=0.01)
