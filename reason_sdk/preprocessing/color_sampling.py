"""The Doppler check for frames that are never converted to RGB as a whole."""

from typing import cast

import cv2
import numpy as np

from reason_sdk.core.frames import HostFrame, Indices, SampleEncoding
from reason_sdk.core.scan_area import ScanArea
from reason_sdk.core.types import Box, Pixels
from reason_sdk.preprocessing.doppler_detection import (
    GRID_SIZE,
    NEUTRAL_CHROMA,
    detect_color_doppler,
    detect_color_doppler_in_sample,
)

VIDEO_BLACK_LEVEL, VIDEO_LUMA_SPAN, VIDEO_CHROMA_SPAN = 16, 219, 224


def _create_expansion_table(video_origin: int, video_span: int, full_origin: int) -> Pixels:
    levels = (np.arange(256) - video_origin) * 255 / video_span + full_origin
    return cast(Pixels, np.rint(levels).clip(0, 255).astype(np.uint8))


_LUMA_TABLE = _create_expansion_table(VIDEO_BLACK_LEVEL, VIDEO_LUMA_SPAN, 0)
_CHROMA_TABLE = _create_expansion_table(NEUTRAL_CHROMA, VIDEO_CHROMA_SPAN, NEUTRAL_CHROMA)
_YUV_TABLE = np.dstack([_LUMA_TABLE, _CHROMA_TABLE, _CHROMA_TABLE])


def expand_video_range(levels: Pixels) -> Pixels:
    """Map gray, luma or RGB levels from 16-235 to 0-255."""
    return cast(Pixels, cv2.LUT(levels, _LUMA_TABLE))


def convert_samples_to_rgb(samples: Pixels, encoding: SampleEncoding) -> Pixels:
    """Convert (H, W, 3) 8-bit RGB or BT.601 YUV samples to full-range RGB."""
    if not encoding.is_yuv:
        return expand_video_range(samples) if encoding.is_video_range else samples
    luma, cb, cr = cv2.split(cv2.LUT(samples, _YUV_TABLE) if encoding.is_video_range else samples)
    return cast(Pixels, cv2.cvtColor(cv2.merge([luma, cr, cb]), cv2.COLOR_YCrCb2RGB))


def compute_sample_indices(box: Box) -> tuple[Indices, Indices]:
    """The rows and the columns that `detect_color_doppler` reads, by the arithmetic of INTER_NEAREST."""
    x0, y0, x1, y1 = box
    rows, columns = (
        first + (np.arange(GRID_SIZE) * (1 / (GRID_SIZE / (last - first + 1)))).astype(np.intp)
        for first, last in ((y0, y1), (x0, x1))
    )
    return rows, columns


def detect_color_doppler_in_frame(frame: HostFrame, scan_area: ScanArea) -> bool:
    if frame.sample_rgb is not None:
        sample = frame.sample_rgb(*compute_sample_indices(scan_area.box))
        return detect_color_doppler_in_sample(sample, scan_area)
    return frame.rgb is not None and detect_color_doppler(frame.rgb, scan_area)
