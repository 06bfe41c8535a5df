"""Reader for Labelme annotations of any version."""

import io
import math
import re
import unicodedata
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from PIL import Image, ImageDraw

from reason_sdk.core.types import Mask
from reason_sdk.errors import InputError
from reason_sdk.inputs.read_errors import read_utf8_text
from reason_sdk.inputs.readers.image import apply_exif_orientation, open_image

NON_AREA_SHAPE_TYPES = ("line", "linestrip", "point", "points")
ANTRUM_LABEL_PATTERN = re.compile(r"((gastric|stomach|rld|sup)[\W_]*)*antrum([\W_]*(rld|sup|\d+))*")
"""Labels that name the whole antrum, unlike "antrum lumen" or "not antrum"."""
BACKGROUND_LABEL = "_background_"
MAX_LISTED_LABEL_COUNT = 12
FIRST_VERSION_WITH_ROUNDED_MASK_ORIGIN = (7, 1)
"""Earlier versions truncate the coordinates of a mask shape."""

Coordinate = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]


class _Shape(msgspec.Struct):
    points: list[tuple[Coordinate, Coordinate]]
    label: str | None = None
    shape_type: str | None = None
    mask: bytes | None = None


class _Annotation(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    version: str | None = None
    image_height: int | None = None
    image_width: int | None = None
    image_path: str | None = None
    image_data: bytes | None = None


def read_labelme_mask(path: Path, image_shape: tuple[int, int], mask_label: str | None = None) -> Mask:
    """Rasterize the area shapes labeled `mask_label`, or by default "antrum", as Labelme does."""
    annotation = _parse_annotation(path)
    annotated_size = (annotation.image_width, annotation.image_height)
    if None in annotated_size and annotation.image_data:
        annotated_size = apply_exif_orientation(open_image(io.BytesIO(annotation.image_data))).size
    if None not in annotated_size and annotated_size != (image_shape[1], image_shape[0]):
        raise InputError(
            f"The annotation was drawn on {annotated_size[0]} x {annotated_size[1]} pixels, "
            f"but the image is {image_shape[1]} x {image_shape[0]}."
        )
    area_shapes = [shape for shape in annotation.shapes if shape.shape_type not in NON_AREA_SHAPE_TYPES]
    if not area_shapes:
        raise InputError(
            "shapes contains no area. Draw a polygon, circle, rectangle or mask; "
            "lines and points are not areas."
        )
    antrum_label = _select_label(area_shapes, mask_label)
    version = tuple(map(int, re.findall(r"\d+", annotation.version or "")[:2]))
    canvas = Image.new("1", (image_shape[1], image_shape[0]))
    for shape in area_shapes:
        if (label := _normalize_label(shape.label)) in (antrum_label, BACKGROUND_LABEL):
            _draw_shape(canvas, shape, int(label == antrum_label), version)
    return np.asarray(canvas.convert("L")) > 0


def get_annotated_image(path: Path) -> Path | io.BytesIO:
    """The embedded `imageData` if present, else the path in `imagePath`."""
    if (image := find_annotated_image(path)) is None:
        raise InputError("The annotation has neither imageData nor imagePath.")
    return image


def find_annotated_image(path: Path) -> Path | io.BytesIO | None:
    """As `get_annotated_image`, but None if the annotation references no image."""
    annotation = _parse_annotation(path)
    if annotation.image_data:
        return io.BytesIO(annotation.image_data)
    return path.parent / annotation.image_path.replace("\\", "/") if annotation.image_path else None


def _parse_annotation(path: Path) -> _Annotation:
    try:
        return msgspec.json.decode(read_utf8_text(path), type=_Annotation)
    except msgspec.DecodeError as error:
        raise InputError(f"The file is not a Labelme annotation: {error}.") from None


def _normalize_label(label: str | None) -> str:
    return " ".join(unicodedata.normalize("NFKC", label or "").casefold().split())


def _select_label(shapes: list[_Shape], mask_label: str | None) -> str:
    """The antrum's normalized label. Raises InputError unless exactly one label qualifies."""
    spellings = {_normalize_label(shape.label): shape.label or "" for shape in shapes}
    if mask_label is not None:
        candidates = [label for label in spellings if label == _normalize_label(mask_label)]
    elif list(spellings) == [""]:
        candidates = [""]
    else:
        candidates = [label for label in spellings if ANTRUM_LABEL_PATTERN.fullmatch(label)]
    if len(candidates) == 1:
        return candidates[0]
    labels = ", ".join(map(repr, list(spellings.values())[:MAX_LISTED_LABEL_COUNT]))
    if mask_label is not None:
        raise InputError(f"No area has the mask_label {mask_label!r}. The labels are {labels}.")
    raise InputError(
        f"The areas are labeled {labels}, and {'more than one' if candidates else 'none'} of these is "
        "'antrum'. Write the antrum's label in the table's mask_label column."
    )


def _draw_shape(canvas: Image.Image, shape: _Shape, value: int, version: tuple[int, ...]) -> None:
    """Labelme passes its coordinates to Pillow unchanged, and includes the pixels under the outline."""
    shape_type, points, draw = shape.shape_type or "polygon", shape.points, ImageDraw.Draw(canvas)
    if shape_type in ("polygon", "oriented_rectangle") and len(points) >= 3:
        draw.polygon(points, fill=value)
    elif shape_type == "circle" and len(points) == 2:
        (x, y), radius = points[0], math.dist(*points)
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), fill=value)
    elif shape_type == "rectangle" and len(points) in (2, 4):
        draw.rectangle([*np.min(points, axis=0), *np.max(points, axis=0)], fill=value)
    elif shape_type == "mask" and shape.mask and len(points) == 2:
        is_rounded = version >= FIRST_VERSION_WITH_ROUNDED_MASK_ORIGIN
        origin = [round(coordinate) if is_rounded else int(coordinate) for coordinate in points[0]]
        patch = apply_exif_orientation(open_image(io.BytesIO(shape.mask))).convert("L")
        draw.bitmap(origin, Image.fromarray(np.asarray(patch) > 0), fill=value)
    else:
        raise InputError(f"A shape of type {shape_type!r} with {len(points)} points is not an area.")
