"""One decoded frame, in host or device memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, SupportsInt

import numpy as np
from numpy.typing import NDArray

from reason_sdk.core.types import GrayImage, Pixels

Indices = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class HostFrame:
    """A frame in host memory."""

    gray: GrayImage
    rgb: Pixels | None = None
    """The color pixels, if the source stores them as upright, full-range RGB."""
    sample_rgb: Callable[[Indices, Indices], Pixels] | None = None
    """For any other color source: converts only the pixels at the given row and column indices to RGB."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.gray.shape[0], self.gray.shape[1]


class SampleEncoding(NamedTuple):
    """How stored samples map to 8-bit, full-range gray or RGB."""

    is_yuv: bool = False
    is_video_range: bool = False
    sample_bytes: int = 1
    bit_depth: int = 8


PLAIN_ENCODING = SampleEncoding()


class StridedView(NamedTuple):
    """An array by address, for memory that the host cannot read."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes. Any may be zero or negative."""

    def select(self, index: tuple[slice | int, ...]) -> StridedView:
        """NumPy's basic indexing, with one element of `index` per axis."""
        address, shape, strides = self.address, [], []
        for axis_index, length, stride in zip(index, self.shape, self.strides, strict=True):
            if isinstance(axis_index, slice):
                indices = range(length)[axis_index]
                address += indices.start * stride
                shape.append(len(indices))
                strides.append(indices.step * stride)
            else:
                address += axis_index * stride
        return StridedView(address, tuple(shape), tuple(strides))

    def transpose(self) -> StridedView:
        return StridedView(self.address, self.shape[::-1], self.strides[::-1])


@dataclass(frozen=True, eq=False)
class DeviceFrame:
    """A frame in GPU memory. Any thread may use it."""

    planes: tuple[StridedView, ...]
    """Upright and two-dimensional: gray; R, G and B; or Y, U and V. U and V may have half the length of Y."""
    encoding: SampleEncoding
    device_index: int
    context: int
    """The CUDA context that owns the memory."""
    ready_event: SupportsInt
    """A CUDA event of the device's primary context that completes once the pixels are written."""
    owner: object
    """The reference that keeps the memory allocated."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.planes[0].shape[0], self.planes[0].shape[1]

    @property
    def has_color(self) -> bool:
        return len(self.planes) > 1


Frame = HostFrame | DeviceFrame
