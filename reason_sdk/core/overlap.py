"""Overlap between masks or boxes."""

import numpy as np

from reason_sdk.core.types import Box, Mask


def compute_dice(first: Mask, second: Mask) -> float:
    """The Dice coefficient (equation 18) of two masks. Two empty masks agree, and score 1."""
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return float(2 * np.count_nonzero(first & second) / total) if total else 1.0


def compute_box_iou(first: Box, second: Box) -> float:
    """The intersection over union of two inclusive boxes."""
    width = min(first[2], second[2]) - max(first[0], second[0]) + 1
    height = min(first[3], second[3]) - max(first[1], second[1]) + 1
    intersection = max(width, 0) * max(height, 0)
    area_sum = sum((x1 - x0 + 1) * (y1 - y0 + 1) for x0, y0, x1, y1 in (first, second))
    return intersection / (area_sum - intersection)
