"""What the caller states about a frame grabber's buffer, and the planes that follow from it."""

import operator
from typing import Any, NamedTuple, TypeVar

from reason_sdk.errors import InputError

MIN_BIT_DEPTH, MAX_BIT_DEPTH = 8, 16
_ALL, _EVEN, _ODD, _REVERSED = slice(None), slice(0, None, 2), slice(1, None, 2), slice(None, None, -1)
_Value = TypeVar("_Value")


class PixelFormat(NamedTuple):
    name: str
    channel_count: int
    """The length of the stored frame's last axis."""
    plane_channels: tuple[int, ...]
    """The channel of gray; of R, G and B; or of Y, U and V."""
    is_yuv: bool = False

    @property
    def has_chroma_rows(self) -> bool:
        """Whether H / 2 rows of interleaved U and V follow the H rows of Y."""
        return self.name == "nv12"

    def get_row_count(self, height: int) -> int:
        return height * 3 // 2 if self.has_chroma_rows else height

    def get_height(self, row_count: int) -> int:
        return row_count * 2 // 3 if self.has_chroma_rows else row_count

    def get_plane_indices(self, row_count: int) -> list[tuple[slice, slice, int]]:
        """The index of each plane in a stored frame of shape (`row_count`, W, `channel_count`)."""
        if not self.is_yuv:
            return [(_ALL, _ALL, channel) for channel in self.plane_channels]
        height = self.get_height(row_count)
        chroma_rows = slice(height, None) if self.has_chroma_rows else _ALL
        y, u, v = self.plane_channels
        return [(slice(height), _ALL, y), (chroma_rows, _EVEN, u), (chroma_rows, _ODD, v)]


PIXEL_FORMATS = {
    pixel_format.name: pixel_format
    for pixel_format in (
        PixelFormat("gray", 1, (0,)),
        PixelFormat("rgb", 3, (0, 1, 2)),
        PixelFormat("bgr", 3, (2, 1, 0)),
        PixelFormat("rgba", 4, (0, 1, 2)),
        PixelFormat("bgra", 4, (2, 1, 0)),
        PixelFormat("argb", 4, (1, 2, 3)),
        PixelFormat("nv12", 1, (0, 0, 0), is_yuv=True),
        PixelFormat("yuyv", 2, (0, 1, 1), is_yuv=True),
        PixelFormat("uyvy", 2, (1, 0, 0), is_yuv=True),
    )
}


class Orientation(NamedTuple):
    """What makes a stored frame upright: an optional transposition, then an index that flips axes."""

    is_transposed: bool
    flip_index: tuple[slice, slice]


ORIENTATIONS = {
    "upright": Orientation(False, (_ALL, _ALL)),
    "flip_vertical": Orientation(False, (_REVERSED, _ALL)),
    "flip_horizontal": Orientation(False, (_ALL, _REVERSED)),
    "rotate_180": Orientation(False, (_REVERSED, _REVERSED)),
    "rotate_90_clockwise": Orientation(True, (_ALL, _REVERSED)),
    "rotate_90_counterclockwise": Orientation(True, (_REVERSED, _ALL)),
    "transpose": Orientation(True, (_ALL, _ALL)),
    "transverse": Orientation(True, (_REVERSED, _REVERSED)),
}
UPRIGHT = ORIENTATIONS["upright"]


class FrameFormat(NamedTuple):
    """The validated format arguments of `read_scan`. None means not stated."""

    pixel_format: PixelFormat | None = None
    shape: tuple[int, int] | None = None
    row_pitch: int | None = None
    is_video_range: bool = False
    bit_depth: int | None = None
    orientation: Orientation = UPRIGHT


DEFAULT_FORMAT = FrameFormat()


def parse_frame_format(
    pixel_format: str | None = None,
    shape: tuple[int, int] | None = None,
    row_pitch: int | None = None,
    color_range: str | None = None,
    bit_depth: int | None = None,
    orientation: str | None = None,
) -> FrameFormat:
    """Validate the arguments that do not depend on the buffer, or raise InputError."""
    if pixel_format is shape is row_pitch is color_range is bit_depth is orientation is None:
        return DEFAULT_FORMAT
    parsed_format = _parse_choice("pixel_format", pixel_format, PIXEL_FORMATS)
    is_video_range = _parse_choice("color_range", color_range, {"video": True, "full": False})
    if is_video_range is None:
        is_video_range = parsed_format is not None and parsed_format.is_yuv
    if shape is not None:
        shape = _parse_shape(shape)
        if parsed_format is None:
            raise InputError(f"shape={shape} needs a pixel_format: one of {', '.join(PIXEL_FORMATS)}.")
    if row_pitch is not None:
        row_pitch = _parse_integer("row_pitch", row_pitch)
        if row_pitch < 0:
            raise InputError(
                f"row_pitch={row_pitch} is negative. For bottom-up rows, pass the buffer from its lowest "
                f"address, with row_pitch={-row_pitch} and orientation='flip_vertical'."
            )
        if shape is None:
            raise InputError(f"row_pitch={row_pitch} needs shape=(height, width).")
    if bit_depth is not None:
        bit_depth = _parse_integer("bit_depth", bit_depth)
        if not MIN_BIT_DEPTH <= bit_depth <= MAX_BIT_DEPTH:
            raise InputError(
                f"bit_depth must be {MIN_BIT_DEPTH} to {MAX_BIT_DEPTH} bits per sample, not {bit_depth}."
            )
    parsed_orientation = _parse_choice("orientation", orientation, ORIENTATIONS) or UPRIGHT
    return FrameFormat(parsed_format, shape, row_pitch, is_video_range, bit_depth, parsed_orientation)


def _parse_choice(parameter_name: str, name: object, choices: dict[str, _Value]) -> _Value | None:
    if name is None:
        return None
    if not isinstance(name, str) or name.lower() not in choices:
        raise InputError(f"{parameter_name} must be one of {', '.join(choices)}, not {name!r}.")
    return choices[name.lower()]


def _parse_integer(parameter_name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise InputError(f"{parameter_name} must be an integer, not {value!r}.") from None


def _parse_shape(shape: Any) -> tuple[int, int]:
    try:
        height, width = map(operator.index, shape)
    except (TypeError, ValueError):
        raise InputError(f"shape must be two integers (height, width) in pixels, not {shape!r}.") from None
    return height, width
