"""Finds the labels in a mask image, distinguishes them from soft edges and noise, and selects one."""

import re
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reason_sdk.core.types import Mask
from reason_sdk.errors import InputError

Values = NDArray[Any]
"""Pixel values with the channels on the last axis: gray, RGB or premultiplied RGBA."""

MAX_DISCRETE_VALUE_COUNT = 32
"""A lossless image with more distinct values has soft edges or noise."""
MAX_THIN_LABEL_COUNT = 2
"""More values than this that fill no square are the levels of a soft edge."""
MAX_LABEL_ID = 32
"""Integer values that are all this low are label IDs, which have no intermediate levels."""
LEVEL_TOLERANCE = 0.15
"""The deviation from the background or the antrum that is noise, as a fraction of the maximum level."""
JPEG_TOLERANCE = 12
"""The difference in levels below which two uniform areas of a JPEG image are one label."""
UNIFORM_SIDE_LENGTH, JPEG_UNIFORM_SIDE_LENGTH = 5, 11
"""A uniform square this many pixels wide is a label. For JPEG it must exceed one 8 x 8 block."""
MAX_EDGE_WIDTH = 7
"""A square of intermediate values this many pixels wide is not a soft edge."""
MAX_LISTED_VALUE_COUNT = 12
VOC_IGNORE_INDEX, VOC_IGNORE_COLOR = 255, (224, 224, 192)


def extract_antrum(image: Image.Image, is_lossy: bool, mask_label: str | None) -> Mask:
    """The pixels that have the value or color `mask_label`, or else the image's only label."""
    values, requested = _get_values(image), _parse_mask_label(mask_label)
    if not values.any():
        return np.zeros(values.shape[:2], bool)
    if image.mode == "P" and len(requested) == 1 and (selected := np.asarray(image) == requested[0]).any():
        if np.count_nonzero(image.histogram()) <= MAX_DISCRETE_VALUE_COUNT:
            return selected
        requested = values[selected][0, :3].tolist()
    labels, is_discrete, mask = _find_labels(values, is_lossy)
    if not requested:
        if mask is not None and not _is_voc_ignore_area(image, mask):
            return mask
        if mask is None and len(labels) < 2:
            raise InputError("A mask must have two levels, background and antrum, but this image has more.")
        raise InputError(
            "A mask must have two levels, background and antrum, but the values other than background are "
            f"{_format_labels(labels, image, values)}. Write the antrum's in the table's mask_label column."
        )
    if (index := _find_label_index(labels, requested, JPEG_TOLERANCE * is_lossy)) is None:
        raise InputError(
            f"No area has the mask_label {mask_label!r}. The values other than background are "
            f"{_format_labels(labels, image, values) or 'not uniform'}."
        )
    if mask is not None:
        return mask
    if is_discrete:
        return np.asarray((values == labels[index]).all(axis=2))
    return _select_nearest(values, labels, index)


def _find_labels(values: Values, is_lossy: bool) -> tuple[Values, bool, Mask | None]:
    """The labels, whether every pixel has a label's exact value, and the mask if there is one label only."""
    is_foreground = np.asarray(values.any(axis=2))
    distinct_values = _find_distinct_values(values, is_foreground)
    if len(distinct_values) == 1:
        return distinct_values, True, is_foreground
    has_label_ids = values.dtype.kind != "f" and values.max() <= MAX_LABEL_ID
    if has_label_ids and is_lossy:
        raise InputError("The mask's values are too low to survive JPEG compression. Export it as PNG.")
    if has_label_ids or (not is_lossy and len(distinct_values) == 2):
        return distinct_values, True, None
    is_noisy = is_lossy or len(distinct_values) > MAX_DISCRETE_VALUE_COUNT
    uniform_labels = _find_uniform_labels(values, is_noisy, JPEG_TOLERANCE * is_lossy)
    is_discrete = not is_noisy and len(distinct_values) <= len(uniform_labels) + MAX_THIN_LABEL_COUNT
    if len(uniform_labels) <= 1 and (mask := _threshold_soft_edges(values, is_discrete)) is not None:
        return _find_distinct_values(values, mask)[:1], is_discrete, mask
    return distinct_values if is_discrete else uniform_labels, is_discrete, None


def _get_values(image: Image.Image) -> Values:
    """(height, width, channels) values that are 0 for the background, which is transparent or else black."""
    if len(image.getbands()) == 1 and image.mode != "P":
        levels = np.asarray(image)
        return (levels.astype(np.uint8) if levels.dtype == bool else levels)[..., None]
    rgba = np.asarray(image.convert("RGBA"))
    if image.mode == "P":
        indices, index_counts = np.asarray(image), np.array(image.histogram())
        colors = _find_distinct_values(rgba, np.ones(indices.shape, bool))
        has_colored_background = index_counts.argmax() == 0 and rgba[indices == 0][0, :3].any()
        if has_colored_background or len(colors) < np.count_nonzero(index_counts):
            return indices[..., None]
    colors, opacity = rgba[..., :3], rgba[..., 3:]
    if not opacity.all():
        weights = opacity / np.float32(max(opacity.max(), 1))
        return np.dstack([colors * weights, 255 * weights]).round().astype(np.uint8)
    return colors[..., :1] if (colors == colors[..., :1]).all() else colors


def _parse_mask_label(mask_label: str | None) -> list[float]:
    """One value, or red, green and blue. Empty for no label, and for a name, which only Labelme files use."""
    text = (mask_label or "").lower()
    if re.fullmatch("#[0-9a-f]{6}", text):
        return list(bytes.fromhex(text[1:]))
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return [float(text)]
    match = re.fullmatch(r"(?:rgb)?[(\[]?(\d+)[\s,;]+(\d+)[\s,;]+(\d+)[)\]]?", text)
    return list(map(float, match.groups())) if match else []


def _find_distinct_values(values: Values, selection: Mask) -> Values:
    """The distinct values of the selected pixels, most frequent first."""
    pixels = values[selection]
    # One integer per pixel sorts much faster than rows do.
    keys = (
        pixels[:, 0] if pixels.shape[1] == 1 else pixels @ 256 ** np.arange(pixels.shape[1], dtype=np.uint32)
    )
    _, first_indices, counts = np.unique(keys, return_index=True, return_counts=True)
    return pixels[first_indices[np.argsort(-counts, kind="stable")]]


def _find_uniform_labels(values: Values, is_noisy: bool, tolerance: float) -> Values:
    """The values that fill a square, except the background."""
    side_length = JPEG_UNIFORM_SIDE_LENGTH if is_noisy else UNIFORM_SIDE_LENGTH
    gradient = cv2.morphologyEx(values.astype(np.float32), cv2.MORPH_GRADIENT, _create_kernel(side_length))
    remaining = _find_distinct_values(values, ~gradient.reshape(values.shape).any(axis=2)).astype(float)
    if not len(remaining):
        return remaining
    labels: list[Values] = []
    darkest = remaining[remaining.max(axis=1).argmin()]
    if darkest.max() <= min(JPEG_TOLERANCE, LEVEL_TOLERANCE * values.max()):
        remaining = remaining[abs(remaining - darkest).max(axis=1) > tolerance]
    while len(remaining) and len(labels) < MAX_DISCRETE_VALUE_COUNT:
        labels.append(remaining[0])
        remaining = remaining[abs(remaining - remaining[0]).max(axis=1) > tolerance]
    return np.array(labels).reshape(-1, values.shape[2])


def _threshold_soft_edges(values: Values, is_discrete: bool) -> Mask | None:
    """Threshold at half the antrum's level. None if anything other than an edge or noise would be lost."""
    levels = values.max(axis=2)
    is_bright = levels > levels.max() / 2
    if not is_bright.any():
        return None
    antrum_value = _find_distinct_values(values, is_bright)[0].astype(np.float32)
    mask, tolerance = levels > antrum_value.max() / 2, LEVEL_TOLERANCE * float(levels.max())
    deviation = np.minimum(levels, abs(values - antrum_value).max(axis=2))
    kernel = _create_kernel(MAX_EDGE_WIDTH)
    if cv2.erode((deviation > tolerance).view(np.uint8), kernel).any():
        return None
    if is_discrete:
        is_near_edge = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_GRADIENT, kernel) > 0
        if deviation[~is_near_edge].any():
            return None
    return np.asarray(mask)


def _find_label_index(labels: Values, requested: list[float], tolerance: float) -> int | None:
    differences = abs(labels[:, :3] - np.array(requested)).max(axis=1)
    return int(differences.argmin()) if (differences <= tolerance).any() else None


def _select_nearest(values: Values, labels: Values, index: int) -> Mask:
    """The pixels nearer to `labels[index]` than to another label or the background."""

    def compute_distances(label: Values) -> Values:
        return np.square(values - label.astype(np.float32)).sum(axis=2)

    def find_neighborhood(distances: Values) -> Mask:
        """The label's areas with their edges, but not the thin ring where another edge crosses its value."""
        interior = cv2.erode(
            (distances <= JPEG_TOLERANCE**2).view(np.uint8), _create_kernel(UNIFORM_SIDE_LENGTH)
        )
        return np.asarray(cv2.dilate(interior, _create_kernel(2 * MAX_EDGE_WIDTH + 1)) > 0)

    distances = compute_distances(labels[index])
    mask = (distances < compute_distances(np.zeros(1))) & find_neighborhood(distances)
    for other_label in np.delete(labels, index, axis=0):
        other_distances = compute_distances(other_label)
        mask &= (distances < other_distances) | ~find_neighborhood(other_distances)
    return np.asarray(mask)


def _is_voc_ignore_area(image: Image.Image, mask: Mask) -> bool:
    """Whether the only label is the palette entry that PASCAL VOC reserves for unlabeled pixels."""
    palette = image.getpalette() if image.mode == "P" else None
    if not palette or tuple(palette[3 * VOC_IGNORE_INDEX :]) != VOC_IGNORE_COLOR:
        return False
    return bool((np.asarray(image)[mask] == VOC_IGNORE_INDEX).all())


def _format_labels(labels: Values, image: Image.Image, values: Values) -> str:
    """The labels as `mask_label` accepts them: a palette index, a value or a color."""
    names = []
    for label in sorted(labels[:MAX_LISTED_VALUE_COUNT].tolist()):
        name = f"{label[0]:g}" if len(label) == 1 else "#" + bytes(map(int, label[:3])).hex()
        if image.mode == "P":
            index = np.asarray(image)[(values == label).all(axis=2)][0]
            name = str(index) if len(label) == 1 else f"{index} ({name})"
        names.append(name)
    return ", ".join(names)


def _create_kernel(side_length: int) -> NDArray[np.uint8]:
    return np.ones((side_length, side_length), np.uint8)
