"""Container signatures, and the MP4 fields that OpenCV reports wrongly or not at all."""

import os
import struct
from collections.abc import Iterator
from typing import IO, Literal, NamedTuple

import numpy as np

from reason_sdk.errors import InputError

Container = Literal["mp4", "avi", "mpeg"]

SIGNATURE_SIZE = 1024
MP4_FIRST_BOX_TYPES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip")
MPEG_START_CODES = (b"\0\0\1\xba", b"\0\0\1\xb3")
"""A program stream's pack header, and an MPEG-1 or MPEG-2 sequence header."""
NAL_START_CODES = (b"\0\0\0\1", b"\0\0\1")
TRANSPORT_SYNC_BYTES = b"\x47" * 4
TRANSPORT_PACKET_LAYOUTS = ((0, 188), (4, 192))
"""The sync byte's offset and the packet size, in a transport stream and in its M2TS variant."""
BOX_HEADER_SIZE, EXTENDED_BOX_HEADER_SIZE = 8, 16
EXTENDED_SIZE_MARKER = 1
MAX_FIELD_BOX_SIZE = 256
EMPTY_EDIT_MEDIA_TIME = -1


class Orientation(NamedTuple):
    """The operations, in order, that turn a stored frame into the displayed one."""

    is_transposed: bool = False
    is_flipped_horizontally: bool = False
    is_flipped_vertically: bool = False


class TrackInfo(NamedTuple):
    orientation: Orientation = Orientation()
    edit_duration_s: float | None = None
    """The duration that the edit list presents: 0 if the list has several edits, None if there is no list."""


class _Box(NamedTuple):
    box_type: bytes
    start: int
    """The payload's offset."""
    end: int


def identify_container(leading_bytes: bytes) -> Container | None:
    """The container with this signature. Nothing else may reach FFmpeg, which also opens playlists."""
    if leading_bytes[4:8] in MP4_FIRST_BOX_TYPES:
        return "mp4"
    if (leading_bytes[:4], leading_bytes[8:12]) == (b"RIFF", b"AVI "):
        return "avi"
    if leading_bytes.startswith(MPEG_START_CODES + NAL_START_CODES) or any(
        leading_bytes[offset::size].startswith(TRANSPORT_SYNC_BYTES)
        for offset, size in TRANSPORT_PACKET_LAYOUTS
    ):
        return "mpeg"
    return None


def check_not_truncated(size: int, expected_size: int) -> None:
    """FFmpeg does not report truncation."""
    if expected_size > size:
        raise InputError(f"The video is truncated: it has {size:,} bytes; expected {expected_size:,}.")


def read_mp4_track_info(stream: IO[bytes]) -> TrackInfo:
    """Describe the first video track, which is the one that OpenCV decodes."""
    size = stream.seek(0, os.SEEK_END)
    root = _Box(b"", 0, size)
    check_not_truncated(size, max((box.end for box in _iterate_boxes(stream, root)), default=0))
    for movie in _find_boxes(stream, root, b"moov"):
        for track in _find_boxes(stream, movie, b"trak"):
            if _read_box(stream, track, b"mdia", b"hdlr")[8:12] == b"vide":
                return _parse_track(
                    _read_box(stream, movie, b"mvhd"),
                    _read_box(stream, track, b"tkhd"),
                    _read_box(stream, track, b"edts", b"elst"),
                )
    raise InputError("The MP4 data has no video track, or its moov box is missing.")


def _parse_track(movie_header: bytes, track_header: bytes, edit_list: bytes) -> TrackInfo:
    """The offsets are from ISO/IEC 14496-12. A box's first byte is its version; version 1 has wider times."""
    movie_matrix = np.frombuffer(movie_header, ">i4", 9, 48 if movie_header[0] else 36).reshape(3, 3)
    track_matrix = np.frombuffer(track_header, ">i4", 9, 52 if track_header[0] else 40).reshape(3, 3)
    (x_to_x, x_to_y), (y_to_x, y_to_y) = (track_matrix[:2, :2].astype(float) @ movie_matrix[:2, :2]).tolist()
    if abs(x_to_y) > abs(x_to_x):
        orientation = Orientation(True, y_to_x < 0, x_to_y < 0)
    else:
        orientation = Orientation(False, x_to_x < 0, y_to_y < 0)
    if not edit_list:
        return TrackInfo(orientation)
    (timescale,) = struct.unpack_from(">I", movie_header, 20 if movie_header[0] else 12)
    entry = struct.Struct(">QqI" if edit_list[0] else ">IiI")
    edits = [
        entry.unpack_from(edit_list, offset)
        for offset in range(8, len(edit_list) - entry.size + 1, entry.size)
    ]
    durations = [duration for duration, media_time, _ in edits if media_time != EMPTY_EDIT_MEDIA_TIME]
    return TrackInfo(orientation, durations[0] / timescale if len(durations) == 1 and timescale else 0.0)


def _iterate_boxes(stream: IO[bytes], parent: _Box) -> Iterator[_Box]:
    offset = parent.start
    while offset + BOX_HEADER_SIZE <= parent.end:
        stream.seek(offset)
        header = stream.read(EXTENDED_BOX_HEADER_SIZE).ljust(EXTENDED_BOX_HEADER_SIZE, b"\0")
        size, box_type, extended_size = struct.unpack(">I4sQ", header)
        header_size = BOX_HEADER_SIZE
        if size == EXTENDED_SIZE_MARKER:
            size, header_size = extended_size, EXTENDED_BOX_HEADER_SIZE
        size = size or parent.end - offset
        if size < header_size or (not parent.box_type and not box_type.isalpha()):
            return  # Some writers append data that is not a box.
        yield _Box(box_type, offset + header_size, offset + size)
        offset += size


def _find_boxes(stream: IO[bytes], parent: _Box, box_type: bytes) -> Iterator[_Box]:
    return (box for box in _iterate_boxes(stream, parent) if box.box_type == box_type)


def _read_box(stream: IO[bytes], box: _Box, *path: bytes) -> bytes:
    """The start of the payload of the first descendant at `path`, or no bytes if there is none."""
    for box_type in path:
        if (child := next(_find_boxes(stream, box, box_type), None)) is None:
            return b""
        box = child
    stream.seek(box.start)
    return stream.read(min(box.end - box.start, MAX_FIELD_BOX_SIZE))
