"""What a DICOM header states about the kind of image, its timing and its pixel shape."""

import re
from contextlib import suppress

import numpy as np
from pydicom import Dataset, uid
from pydicom.datadict import tag_for_keyword

from reason_sdk.errors import InputError

ULTRASOUND_SOP_CLASSES = (
    uid.UltrasoundImageStorage,
    uid.UltrasoundMultiFrameImageStorage,
    "1.2.840.10008.5.1.4.1.1.6",  # The retired forms of both.
    "1.2.840.10008.5.1.4.1.1.3",
)
SECONDARY_CAPTURE_SOP_CLASSES = (
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
)
VIDEO_SOP_CLASSES = (uid.VideoPhotographicImageStorage, uid.VideoEndoscopicImageStorage)
"""Recorders store a scanner's video output in these, with Modality US."""
OTHER_IMAGING_MODALITIES = ("CT", "MR", "PT", "NM", "CR", "DX", "MG")
TIMING_KEYWORDS = ("FrameTime", "FrameTimeVector", "CineRate", "RecommendedDisplayFrameRate")
MAX_TIMING_VALUE = 10_000
"""The upper bound of a plausible frame time in ms, or frame rate in Hz."""
COLOR_FLOW_IMAGE_TYPE_BITS = 0x0010 | 0x0020 | 0x0100
"""Color Doppler, color M-mode and color power mode, in ImageType's fourth value."""


def check_sop_class(header: Dataset) -> None:
    """Raise InputError unless the object is a 2D ultrasound image, a capture, or states no SOP class."""
    sop_class = str(header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID") or "")
    modality = header.get("Modality")
    if sop_class in ULTRASOUND_SOP_CLASSES or (sop_class in VIDEO_SOP_CLASSES and modality == "US"):
        return
    if sop_class and sop_class not in SECONDARY_CAPTURE_SOP_CLASSES:
        if not re.fullmatch(r"[0-9.]{1,64}", sop_class):  # Damage can put other elements' values in it.
            raise InputError("The DICOM header is damaged: SOPClassUID is not a UID.")
        name = uid.UID(sop_class).name
        raise InputError(
            f"The SOP class is {'private or unknown' if name == sop_class else name} "
            f"(SOPClassUID={sop_class}); expected a 2D ultrasound image or a secondary capture."
        )
    if modality in OTHER_IMAGING_MODALITIES:
        raise InputError(f"The image has Modality={modality}; expected ultrasound (US).")


def get_frame_time_s(header: Dataset) -> float | None:
    """The mean frame interval. The attribute that FrameIncrementPointer names has priority."""
    pointers = np.ravel(header.get("FrameIncrementPointer") or []).tolist()
    for keyword in sorted(TIMING_KEYWORDS, key=lambda keyword: tag_for_keyword(keyword) not in pointers):
        with suppress(TypeError, ValueError):
            values = np.atleast_1d(np.array(header.get(keyword) or 0, float))
            value = float(values[1:].mean() if len(values) > 1 else values[0])  # A vector starts with 0.
            if 0 < value < MAX_TIMING_VALUE:
                return 1 / value if keyword.endswith("Rate") else value / 1000
    return None


def get_pixel_aspect_ratio(header: Dataset) -> float | None:
    """A pixel's width over its height. PixelAspectRatio lists the height first."""
    with suppress(TypeError, ValueError):
        height, width = map(float, header.get("PixelAspectRatio") or ())
        if height > 0 and width > 0:
            return width / height
    return None


def has_color_flow_image_type(header: Dataset) -> bool:
    values = np.ravel(header.get("ImageType") or []).tolist()
    is_bit_map = len(values) > 3 and re.fullmatch(r"[0-9A-Fa-f]{4}", str(values[3]).strip())
    return bool(is_bit_map and int(values[3], 16) & COLOR_FLOW_IMAGE_TYPE_BITS)
