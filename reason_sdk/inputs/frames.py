"""The result type of every reader: lazily decoded frames and the source's metadata."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, overload

import numpy as np

from reason_sdk.core.frames import DeviceFrame, Frame, HostFrame
from reason_sdk.core.scan_area import ScanArea
from reason_sdk.core.types import Box, GrayImage, Pixels, Spacing
from reason_sdk.errors import InputError
from reason_sdk.inputs.pixels import convert_to_gray
from reason_sdk.inputs.read_errors import wrap_read_errors
from reason_sdk.preprocessing.color_sampling import detect_color_doppler_in_frame

if TYPE_CHECKING:
    from pydicom import Dataset

FRAME_CACHE_SIZE = 2


class LazyFrames(Sequence[GrayImage]):
    """Uncropped gray frames, decoded on demand. Memory use does not depend on the frame count."""

    def __init__(
        self, name: str, frame_count: int, decode_frame: Callable[[int], Pixels | HostFrame]
    ) -> None:
        self._name, self._frame_count = name, frame_count
        self._decode_frame = lru_cache(FRAME_CACHE_SIZE)(decode_frame)
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return self._frame_count

    def __iter__(self) -> Iterator[GrayImage]:
        return (self[index] for index in range(self._frame_count))

    @overload
    def __getitem__(self, index: int) -> GrayImage: ...

    @overload
    def __getitem__(self, index: slice) -> LazyFrames: ...

    def __getitem__(self, index: int | slice) -> GrayImage | LazyFrames:
        if isinstance(index, slice):
            source_indices = range(self._frame_count)[index]
            return LazyFrames(
                self._name,
                len(source_indices),
                lambda slice_index: self._get_decoded(source_indices[slice_index]),
            )
        return self.get_frame(index).gray

    def get_frame(self, index: int) -> HostFrame:
        decoded = self._get_decoded(index)
        return decoded if isinstance(decoded, HostFrame) else _create_host_frame(decoded)

    def get_pixels(self, index: int) -> Pixels:
        """Decode one frame: (H, W, 3) RGB if the source has color, else (H, W) gray."""
        decoded = self._get_decoded(index)
        if not isinstance(decoded, HostFrame):
            return decoded
        height, width = decoded.shape
        return decoded.sample_rgb(np.arange(height), np.arange(width)) if decoded.sample_rgb else decoded.gray

    def _get_decoded(self, index: int) -> Pixels | HostFrame:
        index = range(self._frame_count)[index]
        with self._lock, wrap_read_errors(self._name):
            return self._decode_frame(index)


def _create_host_frame(pixels: Pixels) -> HostFrame:
    return HostFrame(convert_to_gray(pixels), pixels if pixels.ndim == 3 else None)


@dataclass(frozen=True, eq=False)
class Scan:
    """A still image or a cine loop, with its metadata. Create one with `read_scan`."""

    name: str
    """The source's name in error messages."""
    frames: Sequence[GrayImage] = field(repr=False)
    """Uncropped uint8 gray frames. For a GPU array, the only element is that array."""
    shape: tuple[int, int]
    """Each frame's height and width."""
    spacing_cm: Spacing | None = None
    region: Box | None = None
    """The box (x0, y0, x1, y1) that bounds scan-area detection, from the DICOM header or the caller."""
    frame_time_s: float | None = None
    header: Dataset | None = field(default=None, repr=False)
    """The DICOM source without its pixels."""
    scale_note: str | None = None
    """Why `spacing_cm` is None for a DICOM source."""
    is_spacing_stated: bool = False
    """Whether `spacing_cm` is from the caller, and not from the file."""
    scan_area: ScanArea | None = None
    """The scan area that the caller stated. If None, it is detected."""
    apex: tuple[float, float] | None = None
    """The DICOM tissue region's reference pixel (x, y) in the source's pixels. It may lie outside the frame.

    Scanners put it at the sector's apex or at the center of the probe's face."""
    pixel_aspect_ratio: float = 1.0
    """A pixel's width over its height, from a video's sample aspect ratio or DICOM's PixelAspectRatio."""
    is_doppler_declared: bool = False
    """Whether the DICOM header declares color flow in `region`, whatever the pixels show."""
    device_frame: DeviceFrame | None = field(default=None, repr=False)
    """The description of a GPU array, as read by `read_scan`."""
    inferred_bit_depth: int | None = None
    """The bit depth of an array, if the SDK inferred it from the pixel values."""

    @property
    def search_box(self) -> Box:
        """Where to detect the scan area: `region`, or else the whole frame."""
        return self.region or (0, 0, self.shape[1] - 1, self.shape[0] - 1)

    def get_frame(self, index: int) -> Frame:
        """Decode one frame.

        Args:
            index: The frame's index, from 0. A negative index counts from the end.

        Returns:
            A `HostFrame`, with the source's color if it has any, or the `DeviceFrame` of a GPU array.

        Raises:
            IndexError: `index` is out of range for a source in host memory.
            InputError: The frame cannot be decoded.
        """
        if self.device_frame is not None:
            return self.device_frame
        if isinstance(self.frames, LazyFrames):
            return self.frames.get_frame(index)
        return _create_host_frame(self.frames[index])

    def has_color_doppler(self, index: int, scan_area: ScanArea) -> bool:
        """Test one frame for color Doppler.

        Args:
            index: The frame's index, from 0.
            scan_area: The part of the frame to test.

        Returns:
            Whether `scan_area` contains color flow, or the DICOM header declares it.

        Raises:
            IndexError: `index` is out of range for a source that is decoded on demand.
            InputError: The frame cannot be decoded, or is a color frame in GPU memory.
        """
        if self.device_frame is not None and self.device_frame.has_color:
            raise InputError("A color frame in GPU memory is tested for Doppler only by Assessor.analyze.")
        if self.is_doppler_declared or not isinstance(self.frames, LazyFrames):
            return self.is_doppler_declared
        return detect_color_doppler_in_frame(self.frames.get_frame(index), scan_area)
