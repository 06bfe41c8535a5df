"""Array and geometry type aliases."""

from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import ctypes
    import mmap

GrayImage = NDArray[np.uint8]
FloatArray = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]

Pixels = NDArray[np.uint8]
"""One frame: (height, width) gray, or (height, width, 3) RGB."""

Box = tuple[int, int, int, int]
"""(x0, y0, x1, y1) in pixels, inclusive."""

Spacing = tuple[float, float]
"""Pixel spacing in cm: (between rows, between columns)."""


class CudaArray(Protocol):
    """A PyCUDA, CuPy, Numba or PyTorch array in GPU memory."""

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...


class DlpackArray(Protocol):
    """An array that implements the DLPack protocol."""

    def __dlpack__(self, *, stream: int | None = None) -> Any: ...

    def __dlpack_device__(self) -> tuple[int, int]: ...


GpuArray = CudaArray | DlpackArray
Buffer: TypeAlias = "bytes | bytearray | memoryview | mmap.mmap | ctypes.Array[Any]"
