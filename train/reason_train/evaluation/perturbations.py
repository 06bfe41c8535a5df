"""Image perturbations that imitate solid content, acoustic shadows, markings and a cropped antrum.

Each takes a gray frame, its antrum mask and a random generator, and returns a new frame.
"""

from typing import Any

import cv2
import numpy as np

from reason_sdk.core.types import FloatArray, GrayImage, Mask

LUMEN_DEPTH_FRACTION = 0.2
"""The lumen begins at this fraction of the antrum's inscribed radius from the serosa."""
SHADOW_COVERAGE = 0.4


def _sample_texture(shape: tuple[int, ...], sigma: float, rng: np.random.Generator) -> FloatArray:
    """Smooth noise with unit standard deviation."""
    noise: Any = cv2.GaussianBlur(rng.standard_normal(shape, np.float32), (0, 0), sigma)
    return noise / noise.std()


def _get_tissue_level(frame: GrayImage, mask: Mask) -> float:
    """The median gray level of the tissue around the antrum."""
    distance = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3)
    return float(np.median(frame[~mask & (frame > 0) & (distance < np.sqrt(mask.sum()) / 2)]))


def _get_lumen_weight(mask: Mask) -> FloatArray:
    depth: Any = cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 3)
    return np.clip((depth - LUMEN_DEPTH_FRACTION * depth.max()) / 2 + 0.5, 0, 1) * mask


def _blend(frame: GrayImage, values: Any, weight: Any) -> GrayImage:
    return np.clip(frame + weight * (values - frame), 0, 255).astype(np.uint8)


def _create_speckle(frame: GrayImage, rng: np.random.Generator) -> FloatArray:
    return np.exp(0.25 * _sample_texture(frame.shape, max(len(frame) / 400, 0.6), rng))


def add_thick_fluid(frame: GrayImage, mask: Mask, rng: np.random.Generator) -> GrayImage:
    """Fill the lumen with uniform echoes, as milk does."""
    level = _get_tissue_level(frame, mask) * rng.uniform(0.7, 1.6)
    return _blend(frame, level * _create_speckle(frame, rng), _get_lumen_weight(mask))


def add_solid_content(frame: GrayImage, mask: Mask, rng: np.random.Generator) -> GrayImage:
    """Fill the lumen with mottled echoes, as a partly digested meal does."""
    level = _get_tissue_level(frame, mask) * rng.uniform(0.8, 2.0)
    mottle = np.exp(0.4 * _sample_texture(frame.shape, len(frame) * rng.uniform(0.005, 0.015), rng))
    return _blend(frame, level * mottle * _create_speckle(frame, rng), _get_lumen_weight(mask))


def add_frosted_glass(frame: GrayImage, mask: Mask, rng: np.random.Generator) -> GrayImage:
    """Draw a bright arc under the anterior wall and a haze that hides everything below, as after a meal."""
    rows_below_arc = np.cumsum(np.maximum.accumulate(_get_lumen_weight(mask) > 0.5, axis=0), axis=0)
    decay_rows = np.sqrt(mask.sum()) * rng.uniform(0.2, 0.6)
    haze = 15 + rng.uniform(150, 220) * np.exp(-rows_below_arc / decay_rows)
    weight = cv2.GaussianBlur(((rows_below_arc > 0) & (frame > 0)).astype(np.float32), (0, 0), 1.5)
    return _blend(frame, haze * _create_speckle(frame, rng), weight)


def add_shadow(frame: GrayImage, mask: Mask, rng: np.random.Generator) -> GrayImage:
    """Darken a band over 40% of the antrum's width, from above it to the bottom, as a rib or gas does."""
    rows, columns = np.nonzero(mask)
    width = np.ptp(columns) + 1
    left, right = [(-0.3, SHADOW_COVERAGE), (1 - SHADOW_COVERAGE, 1.3), (0.3, 0.3 + SHADOW_COVERAGE)][
        rng.integers(3)
    ]
    band = np.zeros(frame.shape, np.float32)
    top = int(rows.min() * rng.uniform(0.3, 0.95))
    band[top:, max(round(columns.min() + left * width), 0) : round(columns.min() + right * width)] = 1
    weight = cv2.GaussianBlur(band, (0, 0), max(width * rng.uniform(0.005, 0.04), 0.5))
    return _blend(frame, frame * rng.uniform(0.03, 0.25), weight)


def add_markings(frame: GrayImage, mask: Mask, rng: np.random.Generator) -> GrayImage:
    """Draw calipers across the antrum and a label on its lumen."""
    rows, columns = np.nonzero(mask)
    marked, y = frame.copy(), int(rows.mean())
    for x in (int(columns.min()), int(columns.max())):
        cv2.drawMarker(marked, (x, y), (255,), cv2.MARKER_CROSS, max(len(frame) // 40, 3))
    origin = (int(columns.mean() - len(frame) * rng.uniform(0.03, 0.1)), y)
    cv2.putText(marked, "ANTRUM", origin, cv2.FONT_HERSHEY_SIMPLEX, len(frame) / 900, (255,), 1, cv2.LINE_AA)
    return marked


def crop_antrum(frame: GrayImage, mask: Mask, rng: np.random.Generator) -> GrayImage:
    """Crop the frame through the antrum's center, at the bottom or on one side."""
    y, x = (int(indices.mean()) for indices in np.nonzero(mask))
    return np.ascontiguousarray([frame[:y], frame[:, :x], frame[:, x:]][rng.integers(3)])
