"""Synthetic scanner screens with a known scan area."""

import cv2
import numpy as np

SCAN_GEOMETRIES = ("sector", "curved", "linear")


def create_scan_area_mask(geometry, rng, shape=(600, 800), x_scale=1.0):
    """A mask of the scan area, with a random position and size."""
    height, width = shape
    y, x = np.mgrid[:height, :width].astype(np.float32)
    x = (x - width * rng.uniform(0.48, 0.52)) / x_scale
    top, depth = height * rng.uniform(0.12, 0.16), height * rng.uniform(0.55, 0.72)
    if geometry == "linear":
        return (abs(x) < width * rng.uniform(0.18, 0.3)) & (y > top) & (y < top + depth)
    angle = np.radians(rng.uniform(26, 36))
    near_radius = depth * rng.uniform(0.15, 0.3) if geometry == "curved" else 0
    y -= top - near_radius * np.cos(angle)
    radius = np.hypot(x, y)
    return (
        (abs(np.arctan2(x, y)) < angle)
        & (radius > near_radius)
        & (radius < near_radius * np.cos(angle) + depth)
    )


def create_tissue_texture(rng, shape=(600, 800)):
    """Speckle over regions of varying brightness. No pixel is 0."""
    brightness = cv2.resize(
        rng.uniform(30, 130, (9, 12)).astype(np.float32), shape[::-1], interpolation=cv2.INTER_CUBIC
    )
    speckle = cv2.resize(rng.rayleigh(0.8, (shape[0] // 2, shape[1] // 4)).astype(np.float32), shape[::-1])
    return (brightness * np.sqrt(speckle)).clip(3, 255).astype(np.uint8)


def get_bounding_box(mask):
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return x, y, x + width - 1, y + height - 1


def add_annotations(frame, scan_mask, rng, gap=14, color=255):
    """Burn in a banner, text, a logo, a gray bar, ticks and an ECG, at least `gap` pixels from the scan."""
    height, width = scan_mask.shape
    x0, y0, x1, y1 = get_bounding_box(scan_mask)
    overlay = np.zeros(scan_mask.shape, np.uint8)
    overlay[: height // 14] = 60
    for x, y in ((8, y0), (x0, y0 + 14), (x1 - 110, y0 + 14), (x0, y1 - 40), (x1 - 110, y1 - 40), (20, 16)):
        for line in range(rng.integers(2, 6)):
            text = "".join(rng.choice(list("ABEGHMNRW0123456789 "), 10))
            cv2.putText(overlay, text, (int(x), int(y) + 18 * line), cv2.FONT_HERSHEY_SIMPLEX, 0.55, 255, 2)
    cv2.circle(overlay, ((x0 + x1) // 2 - width // 7, y0), 10, 200, -1)
    overlay[y0 : y0 + 200, width - 30 : width - 12] = np.linspace(255, 0, 200)[: height - y0, None]
    overlay[y0:y1:30, x1 + 4 : x1 + 30] = 255
    trace_x = np.arange(20, width - 20)
    trace = np.column_stack([trace_x, height - 30 - 60 * np.exp(-((trace_x % 170 - 80) ** 2) / 20)])
    cv2.polylines(overlay, [trace.astype(np.int32)], False, 220, 2)
    overlay[cv2.distanceTransform((~scan_mask).view(np.uint8), cv2.DIST_L2, 3) <= gap] = 0
    if frame.ndim == 3:
        return np.where(overlay[..., None] > 0, overlay[..., None] / 255 * color, frame).astype(np.uint8)
    return np.where(overlay > 0, overlay, frame)


def create_screen(seed, geometry="curved", shape=(600, 800), x_scale=1.0):
    """A frame without annotations, and the mask of its scan area."""
    rng = np.random.default_rng(seed)
    scan_mask = create_scan_area_mask(geometry, rng, shape, x_scale)
    return create_tissue_texture(rng, shape) * scan_mask, scan_mask


def create_small_frame(seed=0, shape=(96, 128)):
    """A small frame for tests of file formats."""
    return create_screen(seed, shape=shape)[0]
