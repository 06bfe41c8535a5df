"""The location of DICOM pixel data, and of the fragments of encapsulated pixel data."""

import io
from dataclasses import dataclass
from typing import BinaryIO

from pydicom import encaps

ITEM_TAG_SIZE = 4
ITEM_HEADER_SIZE = 8
"""An encapsulated fragment starts with a tag and a 4-byte length."""

Extent = tuple[int, int]
"""An offset and a size in bytes."""


@dataclass(frozen=True)
class PixelDataLocation:
    """The location of the Pixel Data element's value."""

    location: str | bytes
    """An absolute path, or the content itself."""
    offset: int
    length: int
    is_word_vr: bool
    """Whether its VR is OW, in which big-endian files swap each pair of bytes."""

    def open_stream(self) -> BinaryIO:
        return io.BytesIO(self.location) if isinstance(self.location, bytes) else open(self.location, "rb")

    def is_truncated(self, fragment: Extent) -> bool:
        return sum(fragment) > self.offset + self.length


def locate_fragments(pixel_data: PixelDataLocation) -> list[Extent]:
    """Each fragment's payload. The Basic Offset Table is ignored: it is often empty or wrong."""
    with pixel_data.open_stream() as stream:
        stream.seek(pixel_data.offset)
        _, item_offsets = encaps.parse_fragments(stream)
        return [
            (
                offset + ITEM_HEADER_SIZE,
                int.from_bytes(read_extent(stream, (offset + ITEM_TAG_SIZE, 4)), "little"),
            )
            for offset in item_offsets[1:]
        ]


def read_extent(stream: BinaryIO, extent: Extent) -> bytes:
    offset, size = extent
    stream.seek(offset)
    return stream.read(size)
