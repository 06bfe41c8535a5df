"""MPEG-2, H.264 and HEVC inside DICOM. The stream is decoded where it lies, with no temporary file."""

from pydicom import Dataset

from reason_sdk.errors import InputError
from reason_sdk.inputs.frames import Scan
from reason_sdk.inputs.readers.dicom.fragments import PixelDataLocation, locate_fragments
from reason_sdk.inputs.readers.video.reader import read_video
from reason_sdk.inputs.readers.video.source import VideoSource


def read_encapsulated_video(name: str, header: Dataset, pixel_data: PixelDataLocation) -> Scan:
    """The video stream as a Scan, checked against the header's size and frame count."""
    fragments = locate_fragments(pixel_data)
    if not fragments or pixel_data.is_truncated(fragments[-1]):
        raise InputError("PixelData is truncated: the video stream is incomplete.")
    try:
        scan = read_video(VideoSource(pixel_data.location, fragments), name)
    except InputError as error:
        syntax = header.file_meta.TransferSyntaxUID
        raise InputError(f"{error} The transfer syntax is {syntax.name} ({syntax}).") from error
    expected_shape = (header.get("Rows"), header.get("Columns"))
    if scan.shape != expected_shape:
        raise InputError(
            f"The video has (Rows, Columns)={scan.shape}, but the tags specify {expected_shape}."
        )
    if len(scan.frames) < (expected_count := int(header.get("NumberOfFrames") or 1)):
        raise InputError(
            f"PixelData is truncated: the video has {len(scan.frames)} frames, "
            f"but NumberOfFrames={expected_count}."
        )
    return scan
