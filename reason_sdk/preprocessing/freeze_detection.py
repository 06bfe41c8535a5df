"""Detects a frame that repeats an earlier one, as on a frozen screen."""

import cv2

from reason_sdk.core.types import GrayImage

MAX_REPEAT_DIFFERENCE = 0.02
"""The mean absolute difference, relative to the mean gray level, that compression and grabber noise cause.
Speckle changes more within a fraction of a second."""


def is_repeated_image(previous: GrayImage | None, current: GrayImage | None) -> bool:
    """Compare two network images of one scan area. They exclude the screen's clock and other text."""
    if previous is None or current is None:
        return False
    return cv2.norm(previous, current, cv2.NORM_L1) <= MAX_REPEAT_DIFFERENCE * cv2.norm(current, cv2.NORM_L1)
