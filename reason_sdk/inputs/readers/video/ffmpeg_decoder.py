"""Decodes compressed video with OpenCV's FFmpeg. This module runs in the decoder process."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, cast

import cv2
import numpy as np

from reason_sdk.core.types import Pixels
from reason_sdk.errors import InputError
from reason_sdk.inputs.limits import check_frame_size
from reason_sdk.inputs.readers.decoder_process import Reply
from reason_sdk.inputs.readers.video.source import VideoSource, VideoStream

MAX_OPEN_VIDEO_COUNT = 4
MAX_SEQUENTIAL_DECODE_COUNT = 32
"""Up to this many frames ahead, sequential decoding is faster than seeking."""
CHANNEL_COUNT = 3
MAX_DURATION_MS = 1e10
PROBE_FRAME_COUNT = 3
PROBE_TOLERANCE_MS = 1.0
SEEK_TOLERANCE_MS = 0.001
INTER_FRAME_CODECS = (b"h264", b"hevc", b"FMP4")
"""Codecs in which a packet normally holds one frame. In others, a packet can decode to nothing."""
MAX_NOT_CODED_PACKET_SIZE = 19
"""MPEG-4 Part 2 marks a skipped frame with a packet of at most this size."""

_decoders: OrderedDict[str, "_VideoDecoder"] = OrderedDict()


def handle_request(arguments: dict[str, Any], payload: bytes, report_progress: Callable[[], None]) -> Reply:
    """Decode frame `index` of video `key`, or describe the video if `index` is None.

    If the video is not open and `arguments` has no `extents`, the reply is empty.
    """
    key, index = arguments["key"], arguments["index"]
    if key not in _decoders:
        if "extents" not in arguments:
            return Reply({})
        source = VideoSource(arguments["path"] or payload, arguments["extents"])
        _decoders[key] = _VideoDecoder(source, arguments["is_indexed"], report_progress)
        if len(_decoders) > MAX_OPEN_VIDEO_COUNT:
            _decoders.popitem(last=False)
    _decoders.move_to_end(key)
    if index is None:
        return Reply(_decoders[key].describe_video(arguments["edit_duration_s"]))
    return Reply({}, _decoders[key].decode_frame(index))


def _compute_frame_time_s(timestamps_ms: list[float]) -> float | None:
    """The mean interval. OpenCV gives a flushed frame the time 0, and may add a huge offset to the rest."""
    elapsed_ms = np.subtract(timestamps_ms, timestamps_ms[0])
    last_index = int(np.argmax(np.where(elapsed_ms < MAX_DURATION_MS, elapsed_ms, 0)))
    return float(elapsed_ms[last_index]) / last_index / 1000 if last_index else None


class _VideoDecoder:
    def __init__(self, source: VideoSource, is_indexed: bool, report_progress: Callable[[], None]) -> None:
        """`is_indexed` is whether the container lists its key frames, without which seeking is inexact."""
        self._source, self._is_indexed, self._report_progress = source, is_indexed, report_progress
        self._timestamps_ms: list[float] = []
        """Of the frames decoded so far, or of all frames if the packets give them."""
        self._next_index = 0
        self._rewind()
        height, width = map(self._capture.get, (cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FRAME_WIDTH))
        self._shape = (int(height), int(width))
        check_frame_size(*self._shape)

    def describe_video(self, edit_duration_s: float | None) -> dict[str, Any]:
        aspect_width, aspect_height = map(self._capture.get, (cv2.CAP_PROP_SAR_NUM, cv2.CAP_PROP_SAR_DEN))
        timestamps_ms = self._read_packet_timestamps()
        if self._is_one_frame_per_packet(timestamps_ms, edit_duration_s):
            offset_ms = self._timestamps_ms[0] - timestamps_ms[0]
            self._timestamps_ms = [time_ms + offset_ms for time_ms in timestamps_ms]
        else:
            while self._grab_frame():
                pass
            timestamps_ms = self._timestamps_ms
        if not self._timestamps_ms:
            raise InputError("No frame of the video can be decoded.")
        return {
            "shape": self._shape,
            "frame_count": len(timestamps_ms),
            "frame_time_s": _compute_frame_time_s(timestamps_ms),
            "pixel_aspect_ratio": aspect_width / aspect_height if min(aspect_width, aspect_height) > 0 else 1,
        }

    def decode_frame(self, index: int) -> Pixels:
        if not self._next_index - 1 <= index <= self._next_index + MAX_SEQUENTIAL_DECODE_COUNT:
            self._seek(min(index, len(self._timestamps_ms) - 1))
        while self._next_index <= index:
            if not self._grab_frame():
                raise InputError(f"The video is damaged: frame {index} cannot be decoded.")
        is_decoded, pixels = self._capture.retrieve()
        if not is_decoded or pixels.shape[:2] != self._shape:
            raise InputError(f"The video is damaged: frame {index} cannot be decoded.")
        return cast(Pixels, cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))

    def _read_packet_timestamps(self) -> list[float]:
        """Demultiplex without decoding. The result is sorted, or empty if a packet may yield no frame."""
        capture = self._open_capture(cv2.CAP_PROP_FORMAT, -1)
        codec = int(capture.get(cv2.CAP_PROP_FOURCC)).to_bytes(8, "little", signed=True)[:4]
        timestamps_ms: list[float] = []
        while capture.grab():
            is_key_frame = capture.get(cv2.CAP_PROP_LRF_HAS_KEY_FRAME)
            if not is_key_frame and (not timestamps_ms or codec not in INTER_FRAME_CODECS):
                return []
            if codec == b"FMP4" and np.size(capture.retrieve()[1]) <= MAX_NOT_CODED_PACKET_SIZE:
                return []
            timestamps_ms.append(capture.get(cv2.CAP_PROP_POS_MSEC))
            if timestamps_ms[-1] < timestamps_ms[0]:  # An open GOP's leading frames lack their reference.
                return []
            check_frame_size(*self._shape, len(timestamps_ms), CHANNEL_COUNT)
            self._report_progress()
        return sorted(timestamps_ms)

    def _is_one_frame_per_packet(self, packet_times_ms: list[float], edit_duration_s: float | None) -> bool:
        """False if an edit list hides frames, or if the first frames' times differ, as with field packets."""
        if len(packet_times_ms) <= PROBE_FRAME_COUNT or np.diff(packet_times_ms).min() <= 0:
            return False
        span_ms = packet_times_ms[-1] - packet_times_ms[0]
        last_frame_center_ms = span_ms + span_ms / (len(packet_times_ms) - 1) / 2
        if edit_duration_s is not None and edit_duration_s * 1000 < last_frame_center_ms:
            return False
        return all(self._grab_frame() for _ in range(PROBE_FRAME_COUNT)) and np.allclose(
            np.diff(self._timestamps_ms),
            np.diff(packet_times_ms[:PROBE_FRAME_COUNT]),
            atol=PROBE_TOLERANCE_MS,
        )

    def _grab_frame(self) -> bool:
        self._report_progress()
        if not self._capture.grab():
            self._rewind()
            return False
        if self._next_index == len(self._timestamps_ms):
            self._timestamps_ms.append(self._capture.get(cv2.CAP_PROP_POS_MSEC))
            check_frame_size(*self._shape, len(self._timestamps_ms), CHANNEL_COUNT)
        self._next_index += 1
        return True

    def _seek(self, index: int) -> None:
        """Move to or before frame `index`. A seek is trusted only if it reaches that frame's known time."""
        if index < self._next_index - 1 and (not self._is_indexed or index < MAX_SEQUENTIAL_DECODE_COUNT):
            self._rewind()
        elif self._is_indexed and index >= 0 and index != self._next_index - 1:
            expected_ms = self._timestamps_ms[index]
            self._capture.set(cv2.CAP_PROP_POS_FRAMES, index)
            self._next_index = index + 1
            actual_ms = self._capture.get(cv2.CAP_PROP_POS_MSEC) if self._capture.grab() else 0
            if actual_ms <= 0 or abs(actual_ms - expected_ms) > SEEK_TOLERANCE_MS:
                self._is_indexed = False  # Otherwise each forward seek would decode from the start again.
                self._rewind()

    def _rewind(self) -> None:
        self._capture, self._next_index = self._open_capture(), 0

    def _open_capture(self, *properties: int) -> cv2.VideoCapture:
        stream: Any = VideoStream(self._source)
        capture = cv2.VideoCapture(stream, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1, *properties])
        if capture.get(cv2.CAP_PROP_FRAME_WIDTH) <= 0:
            raise InputError("The video is damaged, or its codec is not supported.")
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)  # OpenCV takes a mirror for a rotation.
        return capture
