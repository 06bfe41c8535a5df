"""Selects the reader for an array or a buffer, in host or GPU memory."""

import numpy as np

from reason_sdk.errors import InputError
from reason_sdk.inputs.frame_format import FrameFormat
from reason_sdk.inputs.frames import Scan
from reason_sdk.inputs.read_errors import wrap_read_errors
from reason_sdk.inputs.readers.array_reader import ARRAY_NAME, get_host_array, read_array
from reason_sdk.inputs.readers.gpu_array import is_gpu_array, read_gpu_array


def read_memory(
    source: object,
    axes: str | None,
    frame_format: FrameFormat,
    *,
    copy: bool = False,
    min_bit_depth: int | None = None,
) -> Scan | None:
    """Read `source` with the options of `read_array`. Returns None if it is neither an array nor a buffer."""
    is_numpy_array = isinstance(source, np.ndarray)
    with wrap_read_errors(ARRAY_NAME if is_numpy_array else f"a {type(source).__name__}"):
        if not is_numpy_array and is_gpu_array(source):
            if copy:
                raise InputError("A GPU array is not copied, so it needs copy=False.")
            return read_gpu_array(source, axes, frame_format)
        array = get_host_array(source)
        if array is None:
            return None
        return read_array(array, axes, frame_format, copy=copy, min_bit_depth=min_bit_depth)
