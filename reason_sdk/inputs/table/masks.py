"""Antrum masks, from images or Labelme JSON."""

from pathlib import Path

from reason_sdk.core.types import Mask
from reason_sdk.errors import InputError
from reason_sdk.inputs.read_errors import wrap_read_errors
from reason_sdk.inputs.readers.image import apply_exif_orientation, open_image
from reason_sdk.inputs.readers.labelme import read_labelme_mask
from reason_sdk.inputs.table.label_image import extract_antrum


def is_labelme_file(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def read_mask(path: Path, shape: tuple[int, int], mask_label: str | None = None) -> Mask:
    """Read the mask of an image whose (height, width) is `shape`.

    Args:
        path: A mask image or a Labelme file.
        shape: The size that the mask must have.
        mask_label: The antrum's pixel value, palette index, color or Labelme label.

    Returns:
        True for the antrum's pixels.

    Raises:
        InputError: The file is unreadable or has another size, or the antrum's label is ambiguous or absent.
    """
    with wrap_read_errors(path):
        if is_labelme_file(path):
            return read_labelme_mask(path, shape, mask_label)
        with open_image(path) as stored_image:
            image, is_lossy = apply_exif_orientation(stored_image), stored_image.format in ("JPEG", "MPO")
        if (image.height, image.width) != tuple(shape):
            raise InputError(
                f"The mask is {image.width} x {image.height} pixels, "
                f"but the image is {shape[1]} x {shape[0]}."
            )
        return extract_antrum(image, is_lossy, mask_label)
