"""AVI structure, and the reader for uncompressed RGB frames, whose bottom-up rows crash OpenCV."""

import io
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from reason_sdk.core.types import Pixels
from reason_sdk.errors import InputError
from reason_sdk.inputs.frames import LazyFrames, Scan
from reason_sdk.inputs.limits import check_frame_size
from reason_sdk.inputs.readers.video.containers import check_not_truncated

CHUNK_HEADER = struct.Struct("<4sI4s")
"""The ID, the payload size and, for a list, its type."""
CHUNK_HEADER_SIZE = 8
UNKNOWN_SIZES = (0, 0xFFFFFFFF)
"""What a writer that cannot seek leaves as the RIFF size."""
BITMAP_HEADER = struct.Struct("<IiiHH4s12xI4x")
"""BITMAPINFOHEADER: its size, width, height, planes, bits per pixel, compression and palette entry count."""
BI_RGB, BI_BITFIELDS = b"\0\0\0\0", b"\3\0\0\0"
UNCOMPRESSED_CODES = (BI_RGB, BI_BITFIELDS, b"DIB ", b"RGB ", b"RAW ")
BITS_PER_PIXEL = (1, 4, 8, 16, 24, 32)
BITFIELDS_SIZE = 12
PALETTE_ENTRY_SIZE = 4
ROW_ALIGNMENT, MAX_ROW_ALIGNMENT = 4, 64
MAX_HEADER_CHUNK_SIZE = 2048


class _Chunk(NamedTuple):
    chunk_id: bytes
    start: int
    """The payload's offset."""
    size: int


@dataclass
class _VideoHeaders:
    stream_index: int = -1
    payloads: dict[bytes, bytes] = field(default_factory=dict)
    """The first video stream's strh, strf and vprp chunks."""


def read_uncompressed_avi(path: Path) -> Scan | None:
    """Read an AVI file of device-independent bitmaps. Returns None for any other codec."""
    with path.open("rb") as stream:
        headers = _read_video_headers(stream)
        bitmap_info = headers.payloads.get(b"strf", b"")
        if bitmap_info[16:20] not in UNCOMPRESSED_CODES:
            return None
        decoder = _BitmapDecoder(path.absolute(), bitmap_info)
        decoder.index_frames(stream, headers.stream_index)
    height, width = decoder.shape
    scale, rate = struct.unpack_from("<II", headers.payloads[b"strh"], 20)
    aspect_height, aspect_width = struct.unpack_from("<HH", headers.payloads.get(b"vprp", bytes(24)), 20)
    return Scan(
        str(path),
        LazyFrames(str(path), len(decoder.frames), decoder.decode_frame),
        decoder.shape,
        frame_time_s=scale / rate if scale and rate and len(decoder.frames) > 1 else None,
        pixel_aspect_ratio=aspect_width * height / (aspect_height * width)
        if aspect_width and aspect_height
        else 1.0,
    )


def _iterate_chunks(stream: IO[bytes]) -> Iterator[_Chunk]:
    """Every chunk that is not a list, in file order, including those of OpenDML's further RIFF chunks."""
    file_size, riff_ranges, offset = stream.seek(0, os.SEEK_END), [], 0
    while offset + CHUNK_HEADER.size <= file_size:
        stream.seek(offset)
        chunk_id, size, _ = CHUNK_HEADER.unpack(stream.read(CHUNK_HEADER.size))
        if chunk_id != b"RIFF":
            break
        end = file_size if size in UNKNOWN_SIZES else offset + CHUNK_HEADER_SIZE + size
        check_not_truncated(file_size, end)
        riff_ranges.append((offset + CHUNK_HEADER.size, end))
        offset = end + end % 2
    for offset, end in riff_ranges:
        while offset + CHUNK_HEADER_SIZE <= end:
            stream.seek(offset)
            chunk_id, size, _ = CHUNK_HEADER.unpack(stream.read(CHUNK_HEADER.size).ljust(CHUNK_HEADER.size))
            if chunk_id == b"LIST":
                offset += CHUNK_HEADER.size
                continue
            if not chunk_id.replace(b" ", b"").isalnum() or offset + CHUNK_HEADER_SIZE + size > end:
                break
            yield _Chunk(chunk_id, offset + CHUNK_HEADER_SIZE, size)
            offset += CHUNK_HEADER_SIZE + size + size % 2


def _read_payload(stream: IO[bytes], chunk: _Chunk, max_size: int = MAX_HEADER_CHUNK_SIZE) -> bytes:
    stream.seek(chunk.start)
    return stream.read(min(chunk.size, max_size))


def _read_video_headers(stream: IO[bytes]) -> _VideoHeaders:
    headers = _VideoHeaders()
    for chunk in _iterate_chunks(stream):
        if chunk.chunk_id[:2].isdigit() or (chunk.chunk_id == b"strh" and headers.payloads):
            break
        if chunk.chunk_id == b"strh":
            headers.stream_index += 1
            if (payload := _read_payload(stream, chunk)).startswith(b"vids"):
                headers.payloads[b"strh"] = payload
        elif headers.payloads and chunk.chunk_id in (b"strf", b"vprp"):
            headers.payloads[chunk.chunk_id] = _read_payload(stream, chunk)
    return headers


class _BitmapDecoder:
    """The stream format followed by one frame's rows is a DIB file, which Pillow decodes."""

    def __init__(self, path: Path, bitmap_info: bytes) -> None:
        header_size, width, height, _, bit_count, code, entry_count = BITMAP_HEADER.unpack_from(bitmap_info)
        if bit_count not in BITS_PER_PIXEL:
            raise InputError(f"The uncompressed video has biBitCount={bit_count}; expected {BITS_PER_PIXEL}.")
        self._path, self.shape = path, (abs(height), width)
        check_frame_size(*self.shape)
        self._row_size = -(-width * bit_count // 8)
        self._aligned_row_size = self._row_size + -self._row_size % ROW_ALIGNMENT
        self._color_table = b""
        if code == BI_BITFIELDS:
            self._color_table = bitmap_info[BITMAP_HEADER.size :][:BITFIELDS_SIZE]
        elif bit_count <= 8:
            palette = bitmap_info[header_size:][: PALETTE_ENTRY_SIZE * (entry_count or 2**bit_count)]
            gray_ramp = np.linspace(0, 255, 2**bit_count).astype(np.uint8).repeat(PALETTE_ENTRY_SIZE)
            palette_size = gray_ramp.size
            self._color_table = (palette or gray_ramp.tobytes()).ljust(palette_size, b"\0")[:palette_size]
        code = BI_BITFIELDS if code == BI_BITFIELDS else BI_RGB
        self._header = BITMAP_HEADER.pack(BITMAP_HEADER.size, width, height, 1, bit_count, code, 0)
        self.frames: list[tuple[_Chunk, bytes]] = []
        """Each frame's chunk and color table."""

    def index_frames(self, stream: IO[bytes], stream_index: int) -> None:
        prefix, color_table, declared_count, chunk_count = b"%02d" % stream_index, self._color_table, 0, 0
        for chunk in _iterate_chunks(stream):
            if chunk.chunk_id == b"strh" and (payload := _read_payload(stream, chunk)).startswith(b"vids"):
                declared_count = declared_count or struct.unpack_from("<I", payload, 32)[0]
            elif chunk.chunk_id == prefix + b"pc":
                color_table = _apply_palette_change(color_table, _read_payload(stream, chunk))
            elif chunk.chunk_id in (prefix + b"db", prefix + b"dc"):
                chunk_count += 1
                if chunk.size:
                    self.frames.append((chunk, color_table))
                else:  # An empty chunk repeats the previous frame.
                    self.frames += self.frames[-1:]
                check_frame_size(*self.shape, chunk_count)
        if not self.frames or chunk_count < declared_count:
            raise InputError(
                f"The video is damaged: {len(self.frames)} of {declared_count} frames are stored."
            )

    def decode_frame(self, index: int) -> Pixels:
        from reason_sdk.inputs.readers.image import open_image

        (chunk, color_table), height = self.frames[index], self.shape[0]
        stride = chunk.size // height  # Writers align rows to 1, 2, 4 or more bytes.
        if stride > self._aligned_row_size and chunk.size % height:
            stride = self._aligned_row_size  # The padding follows the last row.
        if not self._row_size <= stride < self._row_size + MAX_ROW_ALIGNMENT:
            raise InputError(
                f"Frame {index} has {chunk.size:,} bytes; expected {self._aligned_row_size * height:,}."
            )
        with self._path.open("rb") as stream:
            content = _read_payload(stream, chunk, stride * height)
        if stride != self._aligned_row_size:
            rows = np.frombuffer(content, np.uint8).reshape(height, stride)[:, : self._row_size]
            content = np.pad(rows, ((0, 0), (0, self._aligned_row_size - self._row_size))).tobytes()
        image = open_image(io.BytesIO(self._header + color_table + content), ("DIB",))
        return np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))


def _apply_palette_change(palette: bytes, change: bytes) -> bytes:
    """`change` is an AVIPALCHANGE: the first index, a count, flags, then entries in RGB order."""
    entries = np.frombuffer(palette, np.uint8).reshape(-1, PALETTE_ENTRY_SIZE).copy()
    new_entries = np.frombuffer(change, np.uint8, offset=4).reshape(-1, PALETTE_ENTRY_SIZE)
    entries[change[0] : change[0] + len(new_entries), :3] = new_entries[:, 2::-1]
    return entries.tobytes()
