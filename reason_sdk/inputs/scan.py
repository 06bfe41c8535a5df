"""`read_scan`: the entry point for every source type."""

from __future__ import annotations

import operator
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from reason_sdk._utils.files import StrPath
from reason_sdk.core.scan_area import ScanArea
from reason_sdk.core.types import Box, Buffer, GpuArray, Spacing
from reason_sdk.errors import InputError
from reason_sdk.inputs.frame_format import FrameFormat, parse_frame_format
from reason_sdk.inputs.frames import Scan
from reason_sdk.inputs.limits import MIN_SIDE_LENGTH, check_frame_time, parse_spacing
from reason_sdk.inputs.read_errors import wrap_read_errors
from reason_sdk.inputs.readers.file_reader import read_file
from reason_sdk.inputs.readers.memory_reader import read_memory

if TYPE_CHECKING:
    from pydicom import Dataset

__all__ = ["Scan", "Source", "read_scan"]

Source: TypeAlias = "StrPath | NDArray[Any] | Dataset | Scan | GpuArray | Buffer"
SPACING_TOLERANCE = 0.03
"""The relative difference between a stated and a stored spacing that rounding can explain."""


def read_scan(
    source: Source,
    *,
    spacing_cm: float | Spacing | None = None,
    region: Box | int | None = None,
    axes: str | None = None,
    scan_area: ScanArea | None = None,
    override_spacing: bool = False,
    frame_time_s: float | None = None,
    pixel_format: str | None = None,
    shape: tuple[int, int] | None = None,
    row_pitch: int | None = None,
    color_range: str | None = None,
    bit_depth: int | None = None,
    orientation: str | None = None,
) -> Scan:
    """Open a still image or a cine loop.

    Args:
        source: The path of a DICOM, image, video or Labelme file, a NumPy or DLPack array, a GPU array,
            a buffer, a pydicom dataset, or a `Scan`. It must not change while the scan is in use.
        spacing_cm: The pixel size in cm, as one number or (row, column). It must agree with the file's.
            One number is the pixel's height; its width follows from the file's pixel aspect ratio.
        region: The inclusive box (x0, y0, x1, y1) that bounds scan-area detection, or the number
            (from 1) of a DICOM tissue region.
        axes: The axes of an array, such as "TYX" or "CYX": T is time, Y rows, X columns and C color.
        scan_area: The scan area of every frame. If given, it is not detected.
        override_spacing: Whether the file's own scale is wrong, so that `spacing_cm` replaces it.
        frame_time_s: The interval between the frames of a loop. It replaces the file's.
        pixel_format: An array's or buffer's channels in memory order: "gray", "rgb", "bgr", "rgba", "bgra",
            "argb", "nv12", "yuyv" or "uyvy". By default it is gray, RGB or RGBA, by the channel count.
        shape: The (height, width) in pixels, as stored, of the frame in a flat buffer.
        row_pitch: The bytes from one row of a flat buffer to the next, if the rows are padded.
        color_range: "video" (16 to 235) or "full". By default only YUV formats are video range.
        bit_depth: The significant bits per sample, from 8 to 16. By default it is the file's, or is
            inferred once per scan. It has no effect on an 8-bit file.
        orientation: What makes the stored frame upright, such as "flip_vertical" for bottom-up rows or
            "rotate_90_clockwise". `spacing_cm`, `region`, `scan_area` and all results use the upright frame.

    Returns:
        The scan. The frames of a cine loop are decoded on demand.

    Raises:
        InputError: `source` is unreadable, unsupported or outside the size limits, or another argument
            is invalid for it.
    """
    frame_format = parse_frame_format(pixel_format, shape, row_pitch, color_range, bit_depth, orientation)
    if region is not None:
        region = _parse_region(region)
    scan = _open_source(source, region, axes, frame_format)
    if spacing_cm is not None:
        spacing = parse_spacing(spacing_cm)
        if np.size(spacing_cm) == 1:
            spacing = parse_spacing((spacing[0], spacing[0] * scan.pixel_aspect_ratio))
        scan = _apply_spacing(scan, spacing, override_spacing)
    if frame_time_s is not None:
        check_frame_time(frame_time_s)
        scan = replace(scan, frame_time_s=float(frame_time_s))
    if isinstance(region, tuple):
        _check_box_inside_frame("region", region, scan)
        scan = replace(scan, region=region)
    elif region is not None and (scan is source or scan.header is None):
        raise InputError(f"region={region} needs a DICOM source. For {scan.name}, give (x0, y0, x1, y1).")
    if scan_area is not None:
        if not isinstance(scan_area, ScanArea):
            raise InputError(f"scan_area must be a ScanArea, not {type(scan_area).__name__}.")
        _check_box_inside_frame("scan_area", scan_area.box, scan)
        scan = replace(scan, scan_area=scan_area)
    return scan


def _open_source(
    source: Source, region: Box | int | None, axes: str | None, frame_format: FrameFormat
) -> Scan:
    # pydicom is imported on first use, and lacks `Dataset` while another thread is importing it.
    is_dataset = isinstance(source, getattr(sys.modules.get("pydicom"), "Dataset", ()))
    if isinstance(source, np.ndarray) or not (is_dataset or isinstance(source, Scan | str | os.PathLike)):
        if scan := read_memory(source, axes, frame_format):
            return scan
        raise InputError(
            f"Cannot read a {type(source).__name__}: source must be a path, a NumPy, DLPack or GPU array, "
            "a buffer, a Scan or a pydicom dataset."
        )
    bit_depth = None if isinstance(source, Scan) else frame_format.bit_depth
    if axes is not None or frame_format != FrameFormat(bit_depth=bit_depth):
        raise InputError(
            "axes, pixel_format, shape, row_pitch, color_range and orientation apply only to NumPy, DLPack "
            f"and GPU arrays and to buffers, and bit_depth also to files. "
            f"source is a {type(source).__name__}."
        )
    if isinstance(source, Scan):
        return source
    if isinstance(source, str | os.PathLike):
        with wrap_read_errors(source):
            return read_file(Path(source), region, bit_depth)
    from reason_sdk.inputs.readers.dicom import reader

    with wrap_read_errors(reader.DATASET_NAME):
        return reader.read_dataset(cast("Dataset", source), region, bit_depth=bit_depth)


def _apply_spacing(scan: Scan, spacing_cm: Spacing, override_spacing: bool) -> Scan:
    file_spacing_cm = None if scan.is_spacing_stated else scan.spacing_cm
    if file_spacing_cm and not override_spacing:
        if not np.allclose(spacing_cm, file_spacing_cm, rtol=SPACING_TOLERANCE, atol=0):
            stated, stored = (f"({row:.5g}, {column:.5g})" for row, column in (spacing_cm, file_spacing_cm))
            raise InputError(
                f"spacing_cm={stated} contradicts the scale of {scan.name}, which is {stored}. "
                "Omit spacing_cm or, if the file's scale is wrong, set override_spacing (--override-spacing)."
            )
        return scan  # A stated value is rounded, so the file's is the more precise.
    return replace(scan, spacing_cm=spacing_cm, scale_note=None, is_spacing_stated=True)


def _parse_region(region: Any) -> Box | int:
    try:
        if not hasattr(region, "__len__"):
            return operator.index(region)
        x0, y0, x1, y1 = map(operator.index, region)
    except (TypeError, ValueError):
        raise InputError(
            f"region must be an integer or four integers (x0, y0, x1, y1), not {region!r}."
        ) from None
    return x0, y0, x1, y1


def _check_box_inside_frame(parameter_name: str, box: Box, scan: Scan) -> None:
    x0, y0, x1, y1 = box
    height, width = scan.shape
    if min(x0, y0) < 0 or x1 >= width or y1 >= height or min(x1 - x0, y1 - y0) + 1 < MIN_SIDE_LENGTH:
        raise InputError(
            f"{parameter_name} {box} must be at least {MIN_SIDE_LENGTH} pixels per side and lie inside "
            f"{scan.name}, which spans (0, 0, {width - 1}, {height - 1})."
        )
