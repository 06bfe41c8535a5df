"""Distinguishes color Doppler from a tinted B-mode image and from colored annotations."""

from typing import Any

import cv2
import numpy as np

from reason_sdk.core.scan_area import ScanArea
from reason_sdk.core.types import FloatArray, Pixels
from reason_sdk.preprocessing.annotation_detection import is_annotation

GRID_SIZE = 160
"""The side length of the grid on which the scan area is sampled."""
MIN_FLOW_THICKNESS = 4
"""In grid cells."""
MIN_FLOW_FRACTION = 0.003
"""The fraction of the grid that solid color must cover. An orientation marker covers less."""
NEUTRAL_CHROMA = 128
GRAY_CHROMA_THRESHOLD = 18
"""A cell is gray if Cr and Cb are both within this distance of neutral."""
DOPPLER_CHROMA_THRESHOLD = 36
"""The minimum (Cr, Cb) distance of flow from the image's tint."""
MAX_TINT_SATURATION = 0.5
"""In chroma per unit of luma."""
MIN_TINT_LUMA = 30
"""Darker cells are excluded from the tint estimate."""
MAX_TINT_GAIN = 1.3
"""A tinted gray has at most this multiple of the chroma that its luma implies."""


def detect_color_doppler(pixels: Pixels, scan_area: ScanArea) -> bool:
    """Whether `scan_area` contains solid regions of saturated color that are not annotations."""
    if pixels.ndim == 2:
        return False
    x0, y0, x1, y1 = scan_area.box
    sample = cv2.resize(
        pixels[y0 : y1 + 1, x0 : x1 + 1], (GRID_SIZE, GRID_SIZE), interpolation=cv2.INTER_NEAREST
    )
    return detect_color_doppler_in_sample(sample, scan_area)


def detect_color_doppler_in_sample(sample: Any, scan_area: ScanArea) -> bool:
    """The same test on the GRID_SIZE x GRID_SIZE RGB sample. color_sampling.py has the same grid."""
    ycrcb = cv2.cvtColor(sample, cv2.COLOR_RGB2YCrCb)
    min_chroma, max_chroma = NEUTRAL_CHROMA - GRAY_CHROMA_THRESHOLD, NEUTRAL_CHROMA + GRAY_CHROMA_THRESHOLD
    gray_mask = cv2.inRange(ycrcb, (0, min_chroma, min_chroma), (255, max_chroma, max_chroma))
    if not _has_solid_regions(cv2.bitwise_not(gray_mask)):
        return False
    scan_area_mask = scan_area.get_mask(GRID_SIZE) > 0
    luma = ycrcb[..., 0].astype(np.float32)
    chroma = ycrcb[..., 1:] - np.float32(NEUTRAL_CHROMA)
    tint = _estimate_tint(luma[scan_area_mask], chroma[scan_area_mask])
    # The chroma of a tinted gray is a multiple of `tint`. Project onto it, and measure the residual.
    projection = (chroma @ tint / (tint @ tint + 1e-9)).clip(0, MAX_TINT_GAIN * luma)
    residual = np.hypot(chroma[..., 0] - projection * tint[0], chroma[..., 1] - projection * tint[1])
    flow_mask = scan_area_mask & (residual > DOPPLER_CHROMA_THRESHOLD)
    return _has_flow_regions(flow_mask.view(np.uint8), ycrcb)


def _has_solid_regions(mask: Any) -> bool:
    return cv2.countNonZero(_remove_thin_parts(mask)) > MIN_FLOW_FRACTION * GRID_SIZE**2


def _has_flow_regions(color_mask: Any, ycrcb: Any) -> bool:
    """Whether the solid parts of the regions that are not annotations exceed MIN_FLOW_FRACTION."""
    solid_mask = _remove_thin_parts(color_mask)
    _, labels = cv2.connectedComponents(color_mask)
    solid_counts = np.bincount(labels[solid_mask > 0], minlength=1)
    flow_count = 0
    for label in np.flatnonzero(solid_counts):
        region_mask = (labels == label).view(np.uint8)
        if not is_annotation(region_mask, solid_mask & region_mask, ycrcb):
            flow_count += solid_counts[label]
            if flow_count > MIN_FLOW_FRACTION * GRID_SIZE**2:
                return True
    return False


def _remove_thin_parts(mask: Any) -> Any:
    """Morphological opening. With an even kernel, OpenCV's own shifts the result by one cell."""
    kernel, last = np.ones((MIN_FLOW_THICKNESS, MIN_FLOW_THICKNESS), np.uint8), MIN_FLOW_THICKNESS - 1
    eroded_mask = cv2.erode(mask, kernel, anchor=(0, 0), borderValue=(0,))
    return cv2.dilate(eroded_mask, kernel, anchor=(last, last))


def _estimate_tint(luma: FloatArray, chroma: FloatArray) -> FloatArray:
    """(Cr, Cb) per unit of luma, at the lower tertile of saturation because flow may cover much tissue."""
    no_tint = np.zeros(2, np.float32)
    is_bright = luma > MIN_TINT_LUMA
    if not is_bright.any():
        return no_tint
    ratios = chroma[is_bright] / luma[is_bright, None]
    saturations = np.hypot(ratios[:, 0], ratios[:, 1])
    tertile_rank = len(saturations) // 3
    index = saturations.argpartition(tertile_rank)[tertile_rank]
    return ratios[index] if saturations[index] < MAX_TINT_SATURATION else no_tint
