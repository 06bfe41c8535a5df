"""Conversion from DICOM stored values to 8-bit gray or RGB, with black at 0."""

from collections.abc import Callable
from typing import cast

import cv2
import numpy as np
from pydicom import Dataset, uid
from pydicom.pixels import apply_color_lut

from reason_sdk.core.types import Pixels
from reason_sdk.errors import InputError
from reason_sdk.inputs.pixels import scale_to_uint8
from reason_sdk.inputs.readers.bit_depth import infer_file_max_pixel_value
from reason_sdk.inputs.readers.dicom.color_tags import detect_ybr
from reason_sdk.inputs.readers.dicom.compression import DecodedFrame

YBR_TO_RGB = np.array([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]])
PALETTE_TAGS = slice(0x00281101, 0x00281224)
MAX_PALETTE_ENTRY_COUNT = 2**16
DISCRETE_SEGMENT_OPCODE, LINEAR_SEGMENT_OPCODE = 0, 1
CHROMA_OFFSET = 128
PARTIAL_RANGE_LUMA_OFFSET = 16
PARTIAL_RANGE_SCALES = (255 / 219, 255 / 224, 255 / 224)


class PhotometricConverter:
    """The pixel conversion of one file. All its frames are scaled equally."""

    def __init__(
        self,
        header: Dataset,
        decode_frame: Callable[[int], DecodedFrame],
        frame_count: int,
        bit_depth: int | None,
    ) -> None:
        """`bit_depth` is the caller's. It replaces BitsStored for unsigned 16-bit samples."""
        first_frame, is_stated_ybr = decode_frame(0)
        interpretation = header.PhotometricInterpretation
        is_single_sample = interpretation in ("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR")
        if is_single_sample != (first_frame.ndim == 2) or not (
            is_single_sample or interpretation == "RGB" or interpretation.startswith("YBR")
        ):
            raise InputError(
                f"PhotometricInterpretation={interpretation!r} is unsupported or inconsistent with "
                f"SamplesPerPixel={header.get('SamplesPerPixel') or 1}."
            )
        self._is_inverted = interpretation == "MONOCHROME1"
        self._palette = _build_palette(header) if interpretation == "PALETTE COLOR" else None
        bits_stored = header.get("BitsStored") or header.BitsAllocated
        has_negative_values = first_frame.dtype.kind == "i" and any(
            decode_frame(index).values.min() < 0 for index in range(frame_count)
        )
        self._black_level = -(2 ** (bits_stored - 1)) if has_negative_values else 0
        self._max_value = 2**bits_stored - 1
        # Many writers declare 16 bits whatever the actual bit depth.
        if (bits_stored == 16 or bit_depth) and not has_negative_values and self._palette is None:
            self._max_value = infer_file_max_pixel_value(
                lambda index: decode_frame(index).values, frame_count, bit_depth
            )
        self._is_color_space_wrong = not is_single_sample and is_stated_ybr != detect_ybr(
            scale_to_uint8(first_frame, self._max_value), is_stated_ybr
        )
        is_partial_range = interpretation.startswith("YBR_PARTIAL")
        matrix = YBR_TO_RGB * (PARTIAL_RANGE_SCALES if is_partial_range else 1)
        offsets = (PARTIAL_RANGE_LUMA_OFFSET if is_partial_range else 0, CHROMA_OFFSET, CHROMA_OFFSET)
        self._ybr_to_rgb = np.column_stack([matrix, -matrix @ offsets])

    def convert_frame(self, frame: DecodedFrame) -> Pixels:
        values = frame.values
        if self._palette is not None:
            return self._palette.take(values, axis=0, mode="clip")
        pixels = scale_to_uint8(
            values.astype(np.int32) - self._black_level if self._black_level else values, self._max_value
        )
        if frame.is_ybr != self._is_color_space_wrong:
            return cast(Pixels, cv2.transform(pixels, self._ybr_to_rgb))
        return ~pixels if self._is_inverted else pixels


def _build_palette(header: Dataset) -> Pixels:
    """A lookup table from stored value to RGB, or to gray if every entry is gray."""
    tables = header[PALETTE_TAGS]
    tables.file_meta = header.file_meta
    is_big_endian = header.file_meta.TransferSyntaxUID == uid.ExplicitVRBigEndian
    for element in list(tables):
        if element.keyword.startswith("Segmented"):
            _check_segmented_palette_size(
                np.frombuffer(element.value, ">u2" if is_big_endian else "<u2").tolist()
            )
        elif element.keyword.endswith("TableData") and is_big_endian:
            # pydicom reads the table in native byte order.
            tables.add_new(element.tag, "OW", np.frombuffer(element.value, ">u2").astype("=u2").tobytes())
    colors = apply_color_lut(np.arange(2**header.BitsAllocated), tables)[None, :, :3]
    palette = scale_to_uint8(colors, 65535 if colors.max() > 255 else 255)[0]
    return palette if np.ptp(palette, axis=1).any() else palette[:, 0].copy()


def _check_segmented_palette_size(words: list[int]) -> None:
    """Limit a segmented palette's expanded size: pydicom would allocate billions of corrupt entries."""
    offset = entry_count = 0
    while offset + 1 < len(words):
        opcode, length = words[offset : offset + 2]
        entry_count += length
        if opcode == DISCRETE_SEGMENT_OPCODE:
            offset += 2 + length
        elif opcode == LINEAR_SEGMENT_OPCODE:
            offset += 3
        else:  # An indirect segment.
            offset += 4
    if entry_count > MAX_PALETTE_ENTRY_COUNT:
        raise InputError(
            f"The segmented palette is damaged: it expands to {entry_count:,} entries; "
            f"the limit is {MAX_PALETTE_ENTRY_COUNT:,}."
        )
