"""One bit depth for all frames of a file."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from reason_sdk.errors import InputError
from reason_sdk.inputs.pixels import MAX_PIXEL_VALUE, infer_max_pixel_value


def infer_file_max_pixel_value(
    decode_frame: Callable[[int], NDArray[Any]], frame_count: int, bit_depth: int | None
) -> int:
    """The value of white: that of `bit_depth` if stated, else the highest that any frame needs."""
    max_value, ambiguous_indices = 0, []
    for index in range(1 if bit_depth else frame_count):
        frame = decode_frame(index)
        try:
            max_value = max(max_value, infer_max_pixel_value(frame, bit_depth, max_value.bit_length()))
        except InputError:
            ambiguous_indices.append(index)  # A later frame may settle the bit depth.
        if max_value == MAX_PIXEL_VALUE or frame.itemsize == 1:
            break
    for index in ambiguous_indices:
        frame = decode_frame(index)
        max_value = max(max_value, infer_max_pixel_value(frame, bit_depth, max_value.bit_length()))
    return max_value
