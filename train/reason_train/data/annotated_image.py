"""Checks that a Labelme file was drawn on the scan that the exam table pairs it with."""

from pathlib import Path

import cv2
import numpy as np

from reason_sdk.core.scan_area import ScanArea
from reason_sdk.core.types import GrayImage
from reason_sdk.errors import InputError
from reason_sdk.inputs.read_errors import wrap_read_errors
from reason_sdk.inputs.readers.image import read_image
from reason_sdk.inputs.readers.labelme import find_annotated_image
from reason_sdk.inputs.scan import read_scan
from reason_sdk.inputs.table.masks import is_labelme_file
from reason_sdk.preprocessing.resampling import resample

COMPARISON_SIZE = 192
TEXTURE_SIGMAS = (1.0, 3.0)
"""The band-pass filter that removes JPEG noise, and the brightness profile that all scans share."""
MAX_TEXTURE_AMPLITUDE = 2
"""In gray levels. Clipping keeps burned-in text, which two scans can share, from dominating."""
BORDER_KERNEL_SIZE = 15
MIN_TEXTURE_CORRELATION = 0.7


def check_annotated_image(mask_path: Path, frame: GrayImage, scan_area: ScanArea) -> str | None:
    """Raise InputError if `imageData` is not `frame`. Return a warning if `imagePath` names another image."""
    if not is_labelme_file(mask_path) or (source := find_annotated_image(mask_path)) is None:
        return None
    if isinstance(source, Path):
        # A moved annotation's imagePath is stale, and may resolve to an unrelated file or to none.
        try:
            if _is_same_image(read_scan(source).frames[0], frame, scan_area):
                return None
        except InputError:
            return None
        return f"The imagePath of {mask_path} names another image than this row's scan."
    with wrap_read_errors(f"the imageData of {mask_path}"):
        annotated_frame = read_image(source, "imageData").frames[0]
    if not _is_same_image(annotated_frame, frame, scan_area):
        raise InputError(f"The imageData of {mask_path} is another image than this row's scan.")
    return None


def _is_same_image(first: GrayImage, second: GrayImage, scan_area: ScanArea) -> bool:
    """Compare the texture inside the scan area, which survives recompression and a change of contrast."""
    if first.shape != second.shape:
        return False
    if np.array_equal(first, second):
        return True
    kernel = np.ones((BORDER_KERNEL_SIZE, BORDER_KERNEL_SIZE), np.uint8)
    interior = cv2.erode(scan_area.get_mask(COMPARISON_SIZE), kernel, borderValue=0) > 0
    textures = []
    for frame in (first, second):
        image = resample(frame, scan_area.box, COMPARISON_SIZE).astype(np.float32)
        fine, coarse = (cv2.GaussianBlur(image, (0, 0), sigma) for sigma in TEXTURE_SIGMAS)
        textures.append((fine - coarse)[interior].clip(-MAX_TEXTURE_AMPLITUDE, MAX_TEXTURE_AMPLITUDE))
    norm_product = np.linalg.norm(textures[0]) * np.linalg.norm(textures[1])
    return bool(textures[0] @ textures[1] > MIN_TEXTURE_CORRELATION * norm_product)
