"""Overlay rendering: the views with their contours, above the text summary."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from reason_sdk._utils.files import StrPath, write_atomically
from reason_sdk.core.enums import Severity, View
from reason_sdk.errors import InputError
from reason_sdk.outputs.summary import POSITION_NAMES, build_summary_lines, has_valid_contour
from reason_sdk.results import Assessment, ViewResult

RgbImage = NDArray[np.uint8]

PANEL_SIZE = 512
MARGIN = 16
LINE_HEIGHT, HEADLINE_HEIGHT = 26, 40
OVERLAY_WIDTH = 2 * PANEL_SIZE + 3 * MARGIN
FONT_SIZE, HEADLINE_FONT_SIZE = 18, 26
FRACTIONAL_BITS = 4  # The fixed-point precision of the vertices passed to cv2.polylines.
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
# The palette has no green, which an operator could interpret as clearance to proceed.
WHITE, AMBER, CYAN, BACKGROUND = (240, 240, 240), (255, 190, 60), (0, 220, 255), (24, 26, 30)
RED = (190, 20, 30)
SEVERITY_COLORS = {
    Severity.HIGH_RISK: (WHITE, RED),
    Severity.CAUTION: (AMBER, BACKGROUND),
    Severity.INFO: (WHITE, BACKGROUND),
}
"""The text color and the background color of a summary line."""


def render_overlay(result: Assessment) -> RgbImage:
    """Render the views with their contours, above the lines of `describe`.

    Args:
        result: The assessment to render, with or without a class.

    Returns:
        A (height, width, 3) uint8 RGB array.
    """
    font, headline_font = map(ImageFont.load_default, (FONT_SIZE, HEADLINE_FONT_SIZE))
    headline, *details = build_summary_lines(result)
    rows = [(headline.text, headline.severity, headline_font, HEADLINE_HEIGHT)]
    rows += [
        (row, line.severity, font, LINE_HEIGHT) for line in details for row in _wrap_text(line.text, font)
    ]
    panels = {view.view: render_view(view) for view in result.views}
    panels_top = MARGIN + LINE_HEIGHT
    row_top = panels_top + max(map(len, panels.values())) + MARGIN
    canvas_height = row_top + sum(height for *_, height in rows) + MARGIN
    canvas = Image.new("RGB", (OVERLAY_WIDTH, canvas_height), BACKGROUND)
    draw = ImageDraw.Draw(canvas)
    for column, view in enumerate(View):
        left = MARGIN + column * (PANEL_SIZE + MARGIN)
        title = f"{POSITION_NAMES[view]} ({view.name})"
        draw.text((left, MARGIN), title if view in panels else f"{title}: not given", WHITE, font)
        if view in panels:
            canvas.paste(Image.fromarray(panels[view]), (left, panels_top))
    for text, severity, row_font, height in rows:
        text_color, background_color = SEVERITY_COLORS[severity]
        draw.rectangle((0, row_top, OVERLAY_WIDTH, row_top + height), background_color)
        draw.text((MARGIN, row_top + height // 2), text, text_color, row_font, anchor="lm")
        row_top += height
    return np.array(canvas)


def save_overlay(result: Assessment, path: StrPath, force: bool = False) -> None:
    """Write `render_overlay(result)` to an image file, atomically.

    Args:
        result: The assessment to render.
        path: The output file. The extension selects PNG, JPEG, BMP or TIFF.
        force: Overwrite an existing file.

    Raises:
        InputError: The extension is unsupported, or `path` exists and `force` is false.
        OutputError: The file cannot be written.
    """
    if Path(path).suffix.lower() not in IMAGE_SUFFIXES:
        raise InputError(
            f"Cannot write an overlay to {path}: the file name must end in .png, .jpg, .bmp or .tif."
        )
    with write_atomically(path, force=force) as temporary_path:
        Image.fromarray(render_overlay(result)).save(temporary_path, compress_level=1, quality=95)


def render_view(view: ViewResult, side: int = PANEL_SIZE) -> RgbImage:
    """Render one view's scan area at its physical aspect ratio.

    Args:
        view: The result to render. The contour is omitted if an abstention cause puts it in doubt.
        side: The length of the output's longer edge, in pixels.

    Returns:
        A (height, width, 3) uint8 RGB array.
    """
    x0, y0, x1, y1 = view.scan_area.box if view.scan_area else (0, 0, view.shape[1] - 1, view.shape[0] - 1)
    box_size = np.array([x1 - x0 + 1, y1 - y0 + 1])
    physical_size = box_size * (view.spacing_cm or (1, 1))[::-1]
    size = np.maximum(np.rint(physical_size * side / physical_size.max()), 1).astype(int)
    crop = view.image if view.frame is None else view.frame[y0 : y1 + 1, x0 : x1 + 1]
    if crop is None:  # A blank frame in GPU memory is never downloaded.
        crop = np.zeros((1, 1), np.uint8)
    panel = np.array(Image.fromarray(crop).resize(tuple(size), Image.Resampling.BILINEAR).convert("RGB"))
    if has_valid_contour(view):
        points = (view.contour - (x0, y0) + 0.5) * size / box_size - 0.5
        vertices = np.rint(points * (1 << FRACTIONAL_BITS)).astype(np.int32)
        cv2.polylines(panel, [vertices], True, CYAN, 2, cv2.LINE_AA, shift=FRACTIONAL_BITS)
    return panel


def _wrap_text(text: str, font: ImageFont.FreeTypeFont | ImageFont.ImageFont) -> list[str]:
    """Wrap by rendered width: the font is proportional, so a character count can overflow the canvas."""
    rows: list[str] = []
    for word in text.split():
        if rows and font.getlength(f"{rows[-1]} {word}") <= OVERLAY_WIDTH - 2 * MARGIN:
            rows[-1] += f" {word}"
        else:
            rows.append(word)
    return rows
