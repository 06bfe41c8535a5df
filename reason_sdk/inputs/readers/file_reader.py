"""Selects the reader for a file by its signature."""

from pathlib import Path

from reason_sdk.core.types import Box
from reason_sdk.errors import InputError
from reason_sdk.inputs.frames import Scan
from reason_sdk.inputs.readers.video.containers import SIGNATURE_SIZE, identify_container

IMAGE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"BM", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"GIF8")
WEBP_SIGNATURE = (b"RIFF", b"WEBP")
NO_PREAMBLE_DICOM_SIGNATURES = (b"\x02\0", b"\x08\0", b"\0\x08\0")
"""Without its preamble, a DICOM file starts with a tag of group 2 or 8."""
DICOM_PREAMBLE_LENGTH = 128
DICOM_PREFIX = b"DICM"


def read_file(path: Path, region: Box | int | None, bit_depth: int | None) -> Scan:
    """Select the reader by the file's signature. For a Labelme file, read the image that it annotates."""
    if path.exists() and not path.is_file():
        raise InputError("The path is a directory or a device, not a regular file.")
    with path.open("rb") as stream:
        leading_bytes = stream.read(SIGNATURE_SIZE)
    if leading_bytes.startswith(DICOM_PREFIX, DICOM_PREAMBLE_LENGTH) or leading_bytes.startswith(
        NO_PREAMBLE_DICOM_SIGNATURES
    ):
        from reason_sdk.inputs.readers.dicom import reader

        return reader.read_file(path, region, bit_depth)
    if (
        leading_bytes.startswith(IMAGE_SIGNATURES)
        or (leading_bytes[:4], leading_bytes[8:12]) == WEBP_SIGNATURE
    ):
        from reason_sdk.inputs.readers.image import read_image

        return read_image(path, str(path), bit_depth)
    if container := identify_container(leading_bytes):
        from reason_sdk.inputs.readers.video.reader import read_video_file

        return read_video_file(path, container)
    if path.suffix.lower() == ".json":
        from reason_sdk.inputs.readers.image import read_image
        from reason_sdk.inputs.readers.labelme import get_annotated_image

        return read_image(get_annotated_image(path), str(path), bit_depth)
    if not leading_bytes:
        raise InputError("The file is empty.")
    raise InputError("The file is not a DICOM, PNG, JPEG, BMP, TIFF, GIF, WebP, MP4, AVI or MPEG file.")
