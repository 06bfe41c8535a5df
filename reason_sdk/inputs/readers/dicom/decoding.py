"""Random access to the frames of DICOM pixel data."""

import struct
from itertools import pairwise
from typing import Any

from pydicom import Dataset, uid
from pydicom.pixels import as_pixel_options, get_decoder

from reason_sdk.errors import InputError
from reason_sdk.inputs.limits import check_frame_size
from reason_sdk.inputs.read_errors import suppress_decoder_warnings
from reason_sdk.inputs.readers.dicom.color_tags import is_other_layout_smoother
from reason_sdk.inputs.readers.dicom.compression import DECODERS_BY_SYNTAX, DecodedFrame
from reason_sdk.inputs.readers.dicom.fragments import Extent, PixelDataLocation, locate_fragments, read_extent

REQUIRED_KEYWORDS = ("Rows", "Columns", "BitsAllocated", "PhotometricInterpretation")
CODESTREAM_SIGNATURES = (b"\xff\xd8\xff", b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP")
"""JPEG and JPEG-LS, a JPEG 2000 codestream, and a JP2 file."""
SIGNATURE_SIZE = 8
RLE_HEADER_SIZE = 64


class FrameDecoder:
    """Validates the Image Pixel attributes, and decodes any one frame without reading the others."""

    def __init__(self, header: Dataset, pixel_data: PixelDataLocation) -> None:
        self._pixel_data = pixel_data
        self._syntax = syntax = uid.UID(header.file_meta.TransferSyntaxUID)
        if syntax not in DECODERS_BY_SYNTAX and syntax not in uid.UncompressedTransferSyntaxes:
            raise InputError(
                f"The transfer syntax {syntax.name} (TransferSyntaxUID={syntax}) is not supported. "
                "Export the scan as uncompressed, RLE or JPEG DICOM, or as MP4."
            )
        if missing_keywords := [keyword for keyword in REQUIRED_KEYWORDS if not header.get(keyword)]:
            raise InputError(f"The DICOM header lacks {', '.join(missing_keywords)}.")
        bits_allocated = header.BitsAllocated
        defaults = {"samples_per_pixel": 1, "bits_stored": bits_allocated, "pixel_representation": 0}
        header_options = {
            name: value for name, value in as_pixel_options(header).items() if value is not None
        }
        self._options: dict[str, Any] = defaults | {"planar_configuration": 0} | header_options
        sample_count = self._options["samples_per_pixel"]
        if bits_allocated not in (8, 16) or sample_count not in (1, 3):
            raise InputError(
                f"SamplesPerPixel={sample_count} with BitsAllocated={bits_allocated} is unsupported; "
                "expected 1 or 3 samples of 8 or 16 bits."
            )
        self.shape = (header.Rows, header.Columns)
        self.frame_count = int(self._options["number_of_frames"])
        bytes_per_pixel = sample_count * bits_allocated // 8
        check_frame_size(*self.shape, self.frame_count, bytes_per_pixel)
        if syntax in DECODERS_BY_SYNTAX:
            self._fragments_by_frame = self._group_fragments(bytes_per_pixel)
            self.frame_count = len(self._fragments_by_frame)  # NumberOfFrames can be too low.
            check_frame_size(*self.shape, self.frame_count, bytes_per_pixel)
            return
        frame_size = header.Rows * header.Columns * bytes_per_pixel
        if header.PhotometricInterpretation.endswith("_422") and sample_count == 3:
            # Some tools decompress to three samples per pixel and leave PhotometricInterpretation unchanged.
            if 0 <= pixel_data.length - frame_size * self.frame_count < frame_size // 3:
                self._options["photometric_interpretation"] = "YBR_FULL"
            else:
                self._options["photometric_interpretation"] = "YBR_FULL_422"
                sample_count, frame_size = 2, frame_size * 2 // 3
        self._check_length(frame_size)
        if sample_count == 3:
            self._correct_planar_configuration()

    def decode_frame(self, index: int) -> DecodedFrame:
        with self._pixel_data.open_stream() as stream:
            if self._syntax in DECODERS_BY_SYNTAX:
                codestream = b"".join(read_extent(stream, part) for part in self._fragments_by_frame[index])
                return DECODERS_BY_SYNTAX[self._syntax](
                    codestream, self._syntax, self._options | {"number_of_frames": 1}
                )
            stream.seek(self._pixel_data.offset)
            element_options: Any = {
                "pixel_keyword": "PixelData",
                "pixel_vr": "OW" if self._pixel_data.is_word_vr else "OB",
            }
            with suppress_decoder_warnings():
                values, _ = get_decoder(self._syntax).as_array(
                    stream, index=index, raw=True, **self._options | element_options
                )
        return DecodedFrame(values, is_ybr=self._options["photometric_interpretation"].startswith("YBR"))

    def _check_length(self, frame_size: int) -> None:
        """Surplus frames are an error, because wrong Rows or SamplesPerPixel would explain them equally."""
        length, expected_length = self._pixel_data.length, frame_size * self.frame_count
        if length < expected_length:
            raise InputError(
                f"PixelData is truncated: it has {length:,} bytes; expected {expected_length:,}."
            )
        if length >= expected_length + frame_size:
            with self._pixel_data.open_stream() as stream:
                surplus = read_extent(stream, (self._pixel_data.offset + expected_length, frame_size))
            if surplus.strip(b"\0") or length >= expected_length + 2 * frame_size:
                raise InputError(
                    f"PixelData holds {length // frame_size} frames of the size that the tags specify, "
                    f"but NumberOfFrames={self.frame_count}."
                )

    def _correct_planar_configuration(self) -> None:
        index, stated_options = self.frame_count // 2, self._options  # The first frame is sometimes blank.
        stated_values = self.decode_frame(index).values
        self._options = stated_options | {
            "planar_configuration": int(not stated_options["planar_configuration"])
        }
        if not is_other_layout_smoother(stated_values, self.decode_frame(index).values):
            self._options = stated_options

    def _group_fragments(self, bytes_per_pixel: int) -> list[list[Extent]]:
        """Each frame's fragments. Where they outnumber the frames, a frame starts at each signature."""
        fragments = locate_fragments(self._pixel_data)
        start_indices = list(range(len(fragments)))
        if len(fragments) > self.frame_count:
            # An RLE header starts with the segment count and the first segment's offset.
            rle_signature = struct.pack("<II", bytes_per_pixel, RLE_HEADER_SIZE)
            signatures = rle_signature if self._syntax == uid.RLELossless else CODESTREAM_SIGNATURES
            with self._pixel_data.open_stream() as stream:
                start_indices = [
                    index
                    for index, (offset, _) in enumerate(fragments)
                    if read_extent(stream, (offset, SIGNATURE_SIZE)).startswith(signatures)
                ]
        is_truncated = bool(start_indices) and self._pixel_data.is_truncated(fragments[-1])
        complete_count = len(start_indices) - is_truncated
        if complete_count < (expected_count := max(self.frame_count, len(start_indices))):
            raise InputError(
                f"PixelData is truncated: {complete_count} of {expected_count} frames are complete."
            )
        return [fragments[start:stop] for start, stop in pairwise([*start_indices, len(fragments)])]
