"""Converts a stored frame of any pixel format, range and orientation to upright gray, on the host."""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from reason_sdk.core.frames import HostFrame, Indices, SampleEncoding
from reason_sdk.core.types import GrayImage, Pixels
from reason_sdk.inputs.frame_format import FrameFormat, Orientation, PixelFormat
from reason_sdk.inputs.pixels import scale_to_uint8
from reason_sdk.preprocessing.color_sampling import convert_samples_to_rgb, expand_video_range

_GRAY_CONVERSIONS = {
    "rgb": cv2.COLOR_RGB2GRAY,
    "bgr": cv2.COLOR_BGR2GRAY,
    "rgba": cv2.COLOR_RGBA2GRAY,
    "bgra": cv2.COLOR_BGRA2GRAY,
    "argb": cv2.COLOR_RGBA2GRAY,  # After the alpha channel has been moved to the end.
}
_FLIP_CODE_BY_STEPS = {(-1, None): 0, (None, -1): 1, (-1, -1): -1}


def convert_frame(
    stored: NDArray[Any], pixel_format: PixelFormat, frame_format: FrameFormat, max_value: int
) -> HostFrame:
    """Convert `stored`, of shape (rows, columns, channels). Its color is converted only where it is read."""
    if frame_format.is_video_range and max_value > 255:
        # Round to 8 bits, because the range expansion would amplify a truncation.
        stored = stored.astype(np.int32) + (max_value + 1) // 512
    if stored.dtype != np.uint8:
        stored = scale_to_uint8(stored.reshape(len(stored), -1), max_value).reshape(stored.shape)
    planes = [stored[index] for index in pixel_format.get_plane_indices(len(stored))]
    orientation = frame_format.orientation
    gray = _orient_image(_compute_gray(stored, pixel_format, frame_format.is_video_range), orientation)
    if len(planes) == 1:
        return HostFrame(gray)
    planes = [(plane.T if orientation.is_transposed else plane)[orientation.flip_index] for plane in planes]
    encoding = SampleEncoding(pixel_format.is_yuv, frame_format.is_video_range)
    return HostFrame(gray, sample_rgb=partial(_sample_rgb, planes, encoding))


def _compute_gray(stored: Any, pixel_format: PixelFormat, is_video_range: bool) -> GrayImage:
    conversion = _GRAY_CONVERSIONS.get(pixel_format.name)
    if pixel_format.channel_count == 1:
        stored = stored[: pixel_format.get_height(len(stored)), :, 0]
    elif conversion is None:
        stored = cv2.extractChannel(stored, pixel_format.plane_channels[0])
    elif pixel_format.name == "argb":
        stored = np.ascontiguousarray(stored)
        stored = (stored.view("<u4") >> 8).view(np.uint8)
    if is_video_range:
        stored = expand_video_range(stored)
    return cast(GrayImage, stored if conversion is None else cv2.cvtColor(stored, conversion))


def _orient_image(image: Any, orientation: Orientation) -> GrayImage:
    """OpenCV transposes and flips several times faster than NumPy copies the equivalent view."""
    if orientation.is_transposed:
        image = cv2.transpose(image)
    rows, columns = orientation.flip_index
    flip_code = _FLIP_CODE_BY_STEPS.get((rows.step, columns.step))
    return np.ascontiguousarray(image if flip_code is None else cv2.flip(image, flip_code))


def _sample_rgb(
    planes: Sequence[Pixels], encoding: SampleEncoding, rows: Indices, columns: Indices
) -> Pixels:
    height, width = planes[0].shape
    samples = [
        plane[(rows * plane.shape[0] // height)[:, None], columns * plane.shape[1] // width]
        for plane in planes
    ]
    return convert_samples_to_rgb(cast(Pixels, cv2.merge(samples)), encoding)
