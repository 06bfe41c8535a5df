"""Contour geometry: extraction from logits, measurement, rasterization and validation."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from reason_sdk.core.types import Box, FloatArray, Mask, Spacing
from reason_sdk.errors import InputError

MAX_POINT_COUNT = 20_000
MIN_BORDER_PIXEL_COUNT = 4
LOGIT_OUTSIDE_IMAGE = -1e4
_QUARTER_TURN = np.array([[0, -1], [1, 0]], np.float32)
CHORD_BLOCK_SIZE = 128
CROSSING_BLOCK_SIZE = 2**16


class ContourSize(NamedTuple):
    area: float
    length: float
    """The longest diameter."""
    width: float
    """The extent perpendicular to the longest diameter."""


def extract_contour(logits: FloatArray) -> FloatArray:
    """The largest positive region's boundary as (x, y) points, interpolated to the logits' zero crossing."""
    borders, _ = cv2.findContours((logits > 0).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    border = max(borders, key=cv2.contourArea, default=None)
    if border is None or len(border) < MIN_BORDER_PIXEL_COUNT:
        return np.empty((0, 2), np.float32)
    points = border.astype(np.float32)  # (N, 1, 2), which is a map for cv2.remap.
    wrapped = np.concatenate([points[-1:], points, points[:1]])
    # OpenCV traces an outer border counterclockwise on the screen, so (-dy, dx) points outward.
    normals = cv2.transform(wrapped[2:] - wrapped[:-2], _QUARTER_TURN)
    magnitudes = abs(normals)
    normals = normals / np.maximum(np.maximum(magnitudes[..., :1], magnitudes[..., 1:]), 1)
    inner_logits = cv2.remap(logits, points, None, cv2.INTER_NEAREST)  # type: ignore[call-overload]
    outer_logits = cv2.remap(  # type: ignore[call-overload]
        logits, points + normals, None, cv2.INTER_LINEAR, borderValue=LOGIT_OUTSIDE_IMAGE
    )
    zero_crossings = inner_logits / np.maximum(inner_logits - outer_logits, inner_logits)
    return points[:, 0] + normals[:, 0] * zero_crossings


def map_to_source(points: FloatArray, box: Box, size: int) -> FloatArray:
    """Map points from the (size, size) network image of `box` to the source's pixels."""
    x0, y0, x1, y1 = box
    scale = np.array([x1 - x0 + 1, y1 - y0 + 1], np.float32) / size
    return (points + 0.5) * scale + np.array([x0 - 0.5, y0 - 0.5], np.float32)


def map_to_network(points: FloatArray, box: Box, size: int) -> FloatArray:
    """The inverse of `map_to_source`."""
    x0, y0, x1, y1 = box
    return ((points - (x0 - 0.5, y0 - 0.5)) * size / (x1 - x0 + 1, y1 - y0 + 1) - 0.5).astype(np.float32)


def interpolate_contour(contour: FloatArray, point_count: int) -> FloatArray:
    """Interpolate `point_count` points at equal arc lengths along the closed `contour`."""
    vertices = np.concatenate([contour, contour[:1]], dtype=float)
    arc_lengths = np.append(0, np.linalg.norm(np.diff(vertices, axis=0), axis=1).cumsum())
    sample_lengths = np.linspace(0, arc_lengths[-1], point_count, endpoint=False)
    return np.column_stack([np.interp(sample_lengths, arc_lengths, values) for values in vertices.T])


def measure_contour(contour: FloatArray, spacing: Spacing) -> ContourSize:
    """Measure `contour` in the unit of `spacing`."""
    if len(contour) < 3:
        return ContourSize(0.0, 0.0, 0.0)
    points = (contour * np.array(spacing[::-1])).astype(np.float32)
    hull: Any = cv2.convexHull(points)[:, 0]
    dx, dy = _find_longest_chord(hull)
    length = float(np.hypot(dx, dy))
    perpendicular_offsets = hull[:, 1] * dx - hull[:, 0] * dy
    width = float(perpendicular_offsets.max() - perpendicular_offsets.min()) / max(length, 1e-12)
    return ContourSize(cv2.contourArea(points), length, width)


def _find_longest_chord(hull: FloatArray) -> FloatArray:
    """The vector between the two most distant vertices of a convex hull, in memory linear in its length."""
    longest = np.zeros(2, np.float32)
    for start in range(0, len(hull), CHORD_BLOCK_SIZE):
        block = hull[start : start + CHORD_BLOCK_SIZE]
        dx, dy = block[:, :1] - hull[start:, 0], block[:, 1:] - hull[start:, 1]
        squared_lengths = dx * dx + dy * dy
        index = squared_lengths.argmax()
        if squared_lengths.flat[index] > longest @ longest:
            longest = np.array([dx.flat[index], dy.flat[index]])
    return longest


def rasterize_contour(contour: FloatArray, shape: tuple[int, int]) -> Mask:
    """The pixels whose centers lie inside `contour`, by the even-odd rule."""
    height, width = shape
    start, end = contour.astype(float), np.roll(contour, -1, axis=0).astype(float)
    # cv2.fillPoly also sets every pixel that an edge touches, which inflates a small antrum.
    first_rows, stop_rows = (
        np.ceil(extreme(start[:, 1], end[:, 1])).clip(0, height).astype(int)
        for extreme in (np.minimum, np.maximum)
    )
    row_counts = stop_rows - first_rows
    crossing_counts = np.cumsum(row_counts)
    toggles = np.zeros((height, width + 1), np.uint8)
    # In blocks of edges, because a zigzag has as many crossings as points times rows.
    block_starts = np.flatnonzero(np.diff(crossing_counts // CROSSING_BLOCK_SIZE)) + 1
    for block in np.split(np.arange(len(contour)), block_starts):
        counts = row_counts[block]
        rows = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - stop_rows[block], counts)
        x0, y0, x1, y1 = (np.repeat(values, counts) for values in (*start[block].T, *end[block].T))
        crossings = x0 + (rows - y0) * (x1 - x0) / (y1 - y0)
        columns = np.ceil(crossings).clip(0, width).astype(int)
        np.add.at(toggles.ravel(), rows * (width + 1) + columns, np.uint8(1))  # Overflow keeps the parity.
    toggles &= 1
    return np.bitwise_xor.accumulate(toggles[:, :width], axis=1).view(np.bool_)


def parse_points(value: Any, parameter_name: str) -> FloatArray:
    """Convert a caller's polygon to (N, 2) finite float32 points, or raise InputError."""
    try:
        points = np.array(value, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"{parameter_name} must be a list of (x, y) points: {error}") from error
    points = points[:, 0] if points.ndim == 3 and points.shape[1] == 1 else points  # OpenCV's layout.
    if points.shape[1:] != (2,) or not 3 <= len(points) <= MAX_POINT_COUNT:
        raise InputError(
            f"{parameter_name} must be a list of 3 to {MAX_POINT_COUNT} (x, y) points, "
            f"but has shape {points.shape}."
        )
    if not np.isfinite(points).all():
        raise InputError(f"{parameter_name} has a coordinate that is NaN or infinite.")
    return points


def validate_contour(contour: Any, shape: tuple[int, int]) -> FloatArray:
    """Convert a caller's contour to (N, 2) points. It must be a simple polygon inside a frame of `shape`."""
    points = parse_points(contour, "contour")
    if not ((points >= -1) & (points <= shape[::-1])).all():
        raise InputError(
            f"contour extends outside the {shape[1]}x{shape[0]} frame. Give (x, y) in the source's pixels."
        )
    area = cv2.contourArea(points)
    # The signed area and the even-odd area of a simple polygon differ only by rasterization error.
    max_rasterization_error = 0.01 * area + cv2.arcLength(points, True) / 2
    if area < 1 or abs(rasterize_contour(points, shape).sum() - area) > max_rasterization_error:
        raise InputError("contour encloses no area, or intersects itself.")
    return points
