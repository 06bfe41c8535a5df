"""Reads a DICOM file or dataset into a Scan."""

import io
import os
import struct
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import pydicom
from pydicom import Dataset, uid

from reason_sdk.core.types import Box
from reason_sdk.errors import InputError
from reason_sdk.inputs.frames import LazyFrames, Scan
from reason_sdk.inputs.read_errors import suppress_decoder_warnings
from reason_sdk.inputs.readers.dicom import attributes
from reason_sdk.inputs.readers.dicom.decoding import FrameDecoder
from reason_sdk.inputs.readers.dicom.fragments import PixelDataLocation
from reason_sdk.inputs.readers.dicom.header import PIXEL_GROUP, HeaderStream, extract_header
from reason_sdk.inputs.readers.dicom.photometry import PhotometricConverter
from reason_sdk.inputs.readers.dicom.regions import is_color_flow_declared, select_tissue_region
from reason_sdk.inputs.readers.dicom.video import read_encapsulated_video

DATASET_NAME = "the DICOM dataset"
PIXEL_DATA_TAG = (PIXEL_GROUP, 0x0010)
EXPLICIT_VR_HEADER_SIZE = 12
MISSING_PIXEL_DATA_MESSAGE = (
    "PixelData is missing: the file is truncated, or the DICOM object is not an image."
)


def read_file(path: Path, region: Box | int | None, bit_depth: int | None) -> Scan:
    """Read the header and the first frame. The other frames are read on demand."""
    with suppress_decoder_warnings(), HeaderStream(io.FileIO(str(path))) as stream:
        header = extract_header(
            pydicom.dcmread(stream, defer_size="1 MB", stop_before_pixels=True, force=True)
        )
        syntax = header.file_meta.TransferSyntaxUID
        if syntax == uid.DeflatedExplicitVRLittleEndian:
            stream.seek(0)
            return read_dataset(pydicom.dcmread(stream, force=True), region, bit_depth, str(path))
        element_header = stream.read(EXPLICIT_VR_HEADER_SIZE)
        byte_order = ">" if syntax == uid.ExplicitVRBigEndian else "<"
        if (
            len(element_header) < EXPLICIT_VR_HEADER_SIZE
            or struct.unpack(f"{byte_order}HH", element_header[:4]) != PIXEL_DATA_TAG
        ):
            raise InputError(MISSING_PIXEL_DATA_MESSAGE)
        is_explicit_vr = element_header[4:8] in (b"OB\0\0", b"OW\0\0", b"UN\0\0")
        (declared_length,) = struct.unpack(
            f"{byte_order}I", element_header[8:] if is_explicit_vr else element_header[4:8]
        )
        offset = stream.tell() - (0 if is_explicit_vr else 4)
        length = min(declared_length, stream.seek(0, os.SEEK_END) - offset)
        pixel_data = PixelDataLocation(
            str(path.absolute()), offset, length, is_word_vr=element_header[4:6] == b"OW"
        )
        return _build_scan(str(path), header, pixel_data, region, bit_depth)


def read_dataset(
    dataset: Dataset, region: Box | int | None, bit_depth: int | None, name: str = DATASET_NAME
) -> Scan:
    with suppress_decoder_warnings():
        content = dataset.get("PixelData")
        if not content:
            raise InputError(MISSING_PIXEL_DATA_MESSAGE)
        pixel_data = PixelDataLocation(bytes(content), 0, len(content), dataset["PixelData"].VR == "OW")
        return _build_scan(name, deepcopy(extract_header(dataset)), pixel_data, region, bit_depth)


def _build_scan(
    name: str,
    header: Dataset,
    pixel_data: PixelDataLocation,
    requested_region: Box | int | None,
    bit_depth: int | None,
) -> Scan:
    attributes.check_sop_class(header)
    if header.file_meta.TransferSyntaxUID in uid.MPEGTransferSyntaxes:
        scan = read_encapsulated_video(name, header, pixel_data)
    else:
        scan = _read_frames(name, header, pixel_data, bit_depth)
    region = select_tissue_region(header, requested_region)
    frame_time_s = attributes.get_frame_time_s(header) or scan.frame_time_s
    return replace(
        scan,
        spacing_cm=region.spacing_cm,
        region=region.box,
        frame_time_s=frame_time_s if len(scan.frames) > 1 else None,
        header=header,
        scale_note=region.scale_note,
        apex=region.apex,
        pixel_aspect_ratio=attributes.get_pixel_aspect_ratio(header) or scan.pixel_aspect_ratio,
        is_doppler_declared=is_color_flow_declared(header, region.box),
    )


def _read_frames(name: str, header: Dataset, pixel_data: PixelDataLocation, bit_depth: int | None) -> Scan:
    decoder = FrameDecoder(header, pixel_data)
    decode_frame = lru_cache(1)(decoder.decode_frame)
    converter = PhotometricConverter(header, decode_frame, decoder.frame_count, bit_depth)
    frames = LazyFrames(name, decoder.frame_count, lambda index: converter.convert_frame(decode_frame(index)))
    frames.get_pixels(0)  # Report a conversion error now, not at the first use.
    return Scan(name, frames, decoder.shape)
