"""Reads a video file, or the video stream of a DICOM object, into a Scan."""

import uuid
from pathlib import Path
from typing import Any, cast

import cv2

from reason_sdk.core.types import Pixels
from reason_sdk.errors import InputError
from reason_sdk.inputs.frames import LazyFrames, Scan
from reason_sdk.inputs.readers.decoder_process import Reply, run_in_decoder_process
from reason_sdk.inputs.readers.video import containers
from reason_sdk.inputs.readers.video.avi import read_uncompressed_avi
from reason_sdk.inputs.readers.video.ffmpeg_decoder import handle_request
from reason_sdk.inputs.readers.video.source import VideoSource, VideoStream


def read_video_file(path: Path, container: containers.Container) -> Scan:
    if container == "avi" and (scan := read_uncompressed_avi(path)):
        return scan
    return read_video(VideoSource(str(path.absolute()), [(0, path.stat().st_size)]), str(path))


def read_video(source: VideoSource, name: str) -> Scan:
    """Open a compressed video. Its frames are decoded on demand, in the decoder process."""
    stream: Any = VideoStream(source)
    container = containers.identify_container(stream.read(containers.SIGNATURE_SIZE))
    if container is None:
        raise InputError("The video data is not an MP4 or MPEG stream.")
    track = containers.read_mp4_track_info(stream) if container == "mp4" else containers.TrackInfo()
    orientation = track.orientation
    path, content = (None, source.location) if isinstance(source.location, bytes) else (source.location, b"")
    key = uuid.uuid4().hex

    def open_and_request(index: int | None) -> Reply:
        arguments = {
            "key": key,
            "index": index,
            "path": path,
            "extents": source.extents,
            "is_indexed": container != "mpeg",
            "edit_duration_s": track.edit_duration_s,
        }
        return run_in_decoder_process(handle_request, arguments, content)

    def decode_frame(index: int) -> Pixels:
        pixels = run_in_decoder_process(handle_request, {"key": key, "index": index}).array
        if pixels is None:  # The process was replaced, or has closed this video to open others.
            pixels = cast(Pixels, open_and_request(index).array)
        return _orient_frame(pixels, orientation)

    description = open_and_request(None).fields
    (height, width), aspect_ratio = description["shape"], float(description["pixel_aspect_ratio"])
    if orientation.is_transposed:
        height, width, aspect_ratio = width, height, 1 / aspect_ratio
    return Scan(
        name,
        LazyFrames(name, description["frame_count"], decode_frame),
        (height, width),
        frame_time_s=description["frame_time_s"],
        pixel_aspect_ratio=aspect_ratio,
    )


def _orient_frame(pixels: Pixels, orientation: containers.Orientation) -> Pixels:
    if orientation.is_transposed:
        pixels = cast(Pixels, cv2.transpose(pixels))
    if orientation.is_flipped_horizontally:
        pixels = cast(Pixels, cv2.flip(pixels, 1))
    return cast(Pixels, cv2.flip(pixels, 0)) if orientation.is_flipped_vertically else pixels
