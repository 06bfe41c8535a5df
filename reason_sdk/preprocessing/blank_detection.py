"""Detects a frame with no tissue when the scan area is stated and not detected."""

import cv2

from reason_sdk.core.scan_area import ScanArea
from reason_sdk.core.types import GrayImage
from reason_sdk.preprocessing.resampling import resample

MIN_TISSUE_STD = 2.0
"""The lowest standard deviation of tissue, in gray levels."""
SAMPLE_SIZE = 32


def is_blank_image(image: GrayImage, mask: GrayImage) -> bool:
    """Whether `image` is uniform inside the scan area's `mask`."""
    interior = cv2.erode(mask, None, iterations=2)  # type: ignore[call-overload]
    _, std = cv2.meanStdDev(image, mask=interior)
    return bool(std[0, 0] <= MIN_TISSUE_STD)


def is_blank_frame(frame: GrayImage, scan_area: ScanArea) -> bool:
    return is_blank_image(
        resample(frame, scan_area.box, SAMPLE_SIZE, nearest=True), scan_area.get_mask(SAMPLE_SIZE)
    )
