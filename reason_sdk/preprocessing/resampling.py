"""Resampling of a frame to the square network image. Training and every backend use this definition."""

import cv2

from reason_sdk.core.types import Box, GrayImage


def resample(frame: GrayImage, box: Box, size: int, nearest: bool = False) -> GrayImage:
    """Resize `box` to (2 * size, 2 * size), bilinearly or by nearest neighbor, then average 2x2 blocks."""
    x0, y0, x1, y1 = box
    crop = frame[y0 : y1 + 1, x0 : x1 + 1]
    interpolation = cv2.INTER_NEAREST_EXACT if nearest else cv2.INTER_LINEAR_EXACT
    supersampled = cv2.resize(crop, (2 * size, 2 * size), interpolation=interpolation)
    return cv2.resize(supersampled, (size, size), interpolation=cv2.INTER_AREA)  # type: ignore[return-value]


def create_network_image(frame: GrayImage, box: Box, mask: GrayImage) -> GrayImage:
    """Resample `box` to the size of the scan area's `mask`, and set the pixels outside the mask to 0."""
    return resample(frame, box, len(mask)) & mask
