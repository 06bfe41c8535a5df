"""Reader for PNG, JPEG, BMP, TIFF, GIF and WebP files. An animation, or a TIFF of equal pages, is a loop."""

import weakref
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError

from reason_sdk.errors import InputError
from reason_sdk.inputs.frames import LazyFrames, Scan
from reason_sdk.inputs.limits import MAX_PIXEL_COUNT, check_frame_size, check_max_size
from reason_sdk.inputs.pixels import scale_to_uint8
from reason_sdk.inputs.read_errors import suppress_decoder_warnings
from reason_sdk.inputs.readers.bit_depth import infer_file_max_pixel_value

IMAGE_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "GIF", "WEBP")
ANIMATED_FORMATS = ("PNG", "GIF", "WEBP")
ANIMATION_BYTES_PER_PIXEL = 4


def open_image(source: Path | IO[bytes], formats: tuple[str, ...] = IMAGE_FORMATS) -> Image.Image:
    """Parse the image header without decoding the pixels."""
    try:
        with suppress_decoder_warnings():
            return Image.open(source, formats=formats)
    except UnidentifiedImageError:
        raise InputError(
            f"The data is not a {'/'.join(formats)} image, or the image header is damaged."
        ) from None
    except Image.DecompressionBombError:
        raise InputError(
            f"The declared image size exceeds the limit of {MAX_PIXEL_COUNT:,} pixels."
        ) from None


def apply_exif_orientation(image: Image.Image) -> Image.Image:
    """Decode the current page, and rotate or flip it according to its EXIF orientation."""
    check_max_size(image.height, image.width)
    # Only the TIFF decoder emits warnings, so decode other formats outside the warning-filter lock.
    if image.format != "TIFF":
        image.load()
    with suppress_decoder_warnings():
        return ImageOps.exif_transpose(image)


def read_image(source: Path | IO[bytes], name: str, bit_depth: int | None = None) -> Scan:
    with open_image(source) as image:
        first_index = int(image.info.get("default_image", 0))  # An APNG's poster is not one of its frames.
        first_page = _decode_page(image)
        page_count, frame_time_s = _count_pages(image) if image.format == "TIFF" else 1, None
        if image.format in ANIMATED_FORMATS and getattr(image, "is_animated", False):
            durations_ms = _read_durations_ms(image, first_index)
            page_count, frame_time_s = len(durations_ms), float(np.mean(durations_ms)) / 1000 or None
    shape = (first_page.shape[0], first_page.shape[1])
    check_frame_size(*shape)
    if page_count == 1:
        pixels = scale_to_uint8(first_page, infer_file_max_pixel_value(lambda _: first_page, 1, bit_depth))
        return Scan(name, LazyFrames(name, 1, lambda _: pixels), shape)
    pages = open_image(source)

    def decode_page(index: int) -> np.ndarray:
        with suppress_decoder_warnings():
            pages.seek(first_index + index)
        return _decode_page(pages)

    weakref.finalize(decode_page, pages.close)
    max_value = infer_file_max_pixel_value(decode_page, page_count, bit_depth)
    frames = LazyFrames(name, page_count, lambda index: scale_to_uint8(decode_page(index), max_value))
    return Scan(name, frames, shape, frame_time_s=frame_time_s)


def _read_durations_ms(image: Any, first_index: int) -> list[float]:
    size, durations_ms = image.size, []
    check_frame_size(image.height, image.width, image.n_frames, ANIMATION_BYTES_PER_PIXEL)
    for index in range(first_index, image.n_frames):
        with suppress_decoder_warnings():
            image.seek(index)
        if image.size != size:
            raise InputError(
                f"The animation is damaged: frame {index} has size {image.size}; expected {size}."
            )
        image.load()  # This sets a WebP frame's duration, and detects truncation.
        durations_ms.append(image.info.get("duration", 0))
    return durations_ms


def _decode_page(image: Image.Image) -> np.ndarray:
    page = apply_exif_orientation(image)
    if page.mode not in ("L", "LA", "RGB", "RGBA", "F") and not page.mode.startswith("I"):
        page = page.convert("RGBA")
    return np.asarray(page)


def _count_pages(image: Image.Image) -> int:
    """The number of pages before the first that differs in size or mode, such as a thumbnail."""
    page_count, expected_size_and_mode = 0, (image.size, image.mode)
    with suppress_decoder_warnings():
        for page in ImageSequence.Iterator(image):
            if (page.size, page.mode) != expected_size_and_mode:
                break
            page_count += 1
            check_frame_size(page.height, page.width, page_count)
    return page_count
