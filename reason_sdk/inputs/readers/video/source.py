"""A video's bytes as one seekable stream, from a whole file or from the fragments of a DICOM object."""

import io
import os
from bisect import bisect_right
from itertools import accumulate
from typing import NamedTuple


class VideoSource(NamedTuple):
    location: str | bytes
    """An absolute path, or the content itself."""
    extents: list[tuple[int, int]]
    """The offset and size of each part of the video within `location`."""


class VideoStream(io.BufferedIOBase):
    """Reads the concatenated extents. The file is open only during a read, so its owner can delete it."""

    def __init__(self, source: VideoSource) -> None:
        self._source, self._position = source, 0
        self._starts = [0, *accumulate(size for _, size in source.extents)]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._starts[-1]}[whence]
        self._position = max(origin + offset, 0)
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        location, extents = self._source
        end = self._starts[-1] if size is None or size < 0 else min(self._position + size, self._starts[-1])
        parts = []
        with io.BytesIO(location) if isinstance(location, bytes) else open(location, "rb", 0) as stream:
            while self._position < end:
                index = bisect_right(self._starts, self._position) - 1
                part_end = min(end, self._starts[index + 1])
                stream.seek(extents[index][0] + self._position - self._starts[index])
                parts.append(stream.read(part_end - self._position))
                self._position = part_end
        return b"".join(parts)
