"""Finds an antrum that an edge of the scan cuts in half, which the segmenter often misses."""

import cv2
import numpy as np

from reason_sdk.backends.protocol import Backend, InferenceRequest
from reason_sdk.core.contour import extract_contour
from reason_sdk.core.enums import View
from reason_sdk.core.frames import HostFrame
from reason_sdk.core.types import GrayImage

EDGE_MARGIN = 2
"""The network image's outermost pixels can lie outside the scan."""
MIN_EDGE_CONTACT_FRACTION = 0.3
"""How much of an edge of the box the scan must touch. The far arc of a shallow sector touches this much."""
MIN_PROBABILITY_MASS_FRACTION = 0.6
_EDGES = ((0, False), (1, False), (1, True))
"""(axis, whether it is the axis's start) of the bottom, right and left edges."""


def is_antrum_truncated(backend: Backend, view: View, image: GrayImage, mask: GrayImage) -> bool:
    """Mirror the image across each edge that the scan touches, and test for an antrum across the seam.

    It costs up to three inferences, so it runs only on an image that abstains anyway.
    """
    size = len(image)
    for axis, is_start in _EDGES:
        indices = np.arange(size - 1, EDGE_MARGIN - 1, -1) if is_start else np.arange(size - EDGE_MARGIN)
        if np.count_nonzero(mask.take(indices[-1], axis)) < MIN_EDGE_CONTACT_FRACTION * size:
            continue
        mirrored = HostFrame(image.take(np.concatenate([indices, indices[::-1]]), axis))
        box = (0, 0, mirrored.shape[1] - 1, mirrored.shape[0] - 1)
        (output,) = backend.run([InferenceRequest(view, mirrored, box, np.full_like(mask, 255))])
        points = extract_contour(output.logits)
        offsets = points[:, 1 - axis] - (size - 1) / 2
        straddles_seam = len(points) and offsets.min() < -1 and offsets.max() > 1
        if (
            straddles_seam
            and cv2.contourArea(points) > MIN_PROBABILITY_MASS_FRACTION * output.probability_sum
        ):
            return True
    return False
