"""Scanner screens with a known scan area, for measuring scan-area detection."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from reason_sdk.core.types import Box, FloatArray, GrayImage, Mask
from reason_sdk.errors import InputError
from reason_train.simulate import screen_graphics
from reason_train.simulate.scanner import render
from reason_train.simulate.subject import Subject

GEOMETRIES = ("sector", "curved", "trapezoid", "linear")
CONDITIONS = (
    "shadows",
    "fluid",
    "dark_near_field",
    "dark_corners",
    "gray_screen",
    "video_range_in_bars",
    "panel",
    "logo",
    "spectral_trace",
    "cropped_top",
    "cropped_sides",
    "flipped",
    "jpeg",
    "noise",
)
EXTRA_CONDITION_PROBABILITY = 0.08
"""Each screen has the condition that its seed selects, and each other one with this probability."""
SHAPES = ((480, 640), (600, 800), (768, 1024), (720, 960), (720, 1280), (1080, 1920))
VIDEO_BLACK, VIDEO_WHITE = 16, 235


@dataclass(frozen=True, eq=False)
class Screen:
    """A generated screen with its ground truth."""

    pixels: GrayImage = field(repr=False)
    scan_mask: Mask = field(repr=False)
    geometry: str
    conditions: frozenset[str]

    @property
    def box(self) -> Box:
        return _get_bounding_box(self.scan_mask)


class _BeamCoordinates(NamedTuple):
    """Each pixel's position in the scan."""

    lateral: FloatArray
    """-1 on the left side, 1 on the right side."""
    depth: FloatArray
    """0 at the probe's face, 1 at the far edge."""


def generate_screen(
    seed: int,
    tissue_paths: Sequence[Path] = (),
    *,
    geometry: str | None = None,
    conditions: Sequence[str] | None = None,
) -> Screen:
    """Generate a scanner's screen: a scan among text, a gray bar and a depth ruler.

    Args:
        seed: A non-negative random seed. The same arguments always give the same screen.
        tissue_paths: Ultrasound images, the center of one of which fills the scan. If empty, the
            simulator's tissue fills it.
        geometry: One of `GEOMETRIES`. None samples it.
        conditions: Any of `CONDITIONS`. None samples one or more.

    Returns:
        The pixels, with the true mask of the scan area.

    Raises:
        InputError: `geometry` or one of `conditions` is unknown, or a tissue image is unreadable.
    """
    rng = np.random.default_rng([seed, 6])
    geometry = geometry or GEOMETRIES[rng.integers(len(GEOMETRIES))]
    if conditions is None:
        conditions = [name for name in CONDITIONS if rng.random() < EXTRA_CONDITION_PROBABILITY]
        conditions.append(CONDITIONS[seed % len(CONDITIONS)])
    active = frozenset(conditions)
    if geometry not in GEOMETRIES or not active <= set(CONDITIONS):
        raise InputError(
            f"geometry={geometry!r} must be one of {GEOMETRIES}, and conditions={conditions} in {CONDITIONS}."
        )
    shape = SHAPES[rng.integers(len(SHAPES))]
    beams = _create_beam_coordinates(
        rng, shape, geometry, max_bottom=0.7 if "spectral_trace" in active else 0.95
    )
    scan_mask = _create_scan_mask(rng, beams, active)
    x0, y0, x1, y1 = _get_bounding_box(scan_mask)
    window = np.s_[y0 : y1 + 1, x0 : x1 + 1]
    tissue = cv2.resize(_load_tissue(rng, tissue_paths), (x1 - x0 + 1, y1 - y0 + 1))
    gain = _compute_gain(rng, _BeamCoordinates(beams.lateral[window], beams.depth[window]), active)
    # Most scanners clip weak echoes to the screen's black. Some draw them a few levels above it.
    reject_level, floor_level = rng.uniform(0, 8), rng.choice([0, 0, 0, 1, 4])
    echoes = np.zeros(shape, np.uint8)
    echoes[window] = np.clip(np.rint(tissue * gain - reject_level), floor_level, 255)
    if "flipped" in active:
        echoes, scan_mask = echoes[::-1], np.ascontiguousarray(scan_mask[::-1])
    pixels = _draw_screen(rng, echoes, scan_mask, active)
    if "video_range_in_bars" in active:
        pixels, scan_mask = _add_bars(rng, pixels, scan_mask)
    return Screen(_degrade_signal(rng, pixels, active), scan_mask, geometry, active)


def _get_bounding_box(mask: Mask) -> Box:
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return x, y, x + width - 1, y + height - 1


def _create_beam_coordinates(
    rng: np.random.Generator, shape: tuple[int, int], geometry: str, max_bottom: float
) -> _BeamCoordinates:
    height, width = shape
    top = height * rng.uniform(0.08, 0.17)
    scan_height = height * rng.uniform(max_bottom - 0.17, max_bottom) - top
    x = np.arange(width, dtype=np.float32)[None] - width * rng.uniform(0.45, 0.55)
    y = np.arange(height, dtype=np.float32)[:, None] - top
    if geometry in ("linear", "trapezoid"):
        half_width = min(scan_height * rng.uniform(0.28, 0.7), 0.36 * width)
        slope = rng.uniform(0.15, 0.36) if geometry == "trapezoid" else 0
        half_widths = np.maximum(half_width * (1 - slope) + slope * y, 1)
        return _BeamCoordinates(x / half_widths, np.broadcast_to(y / scan_height, shape))
    half_angle = math.radians(rng.uniform(28, 45) if geometry == "sector" else rng.uniform(24, 42))
    near_radius = scan_height * rng.uniform(0.15, 0.6) if geometry == "curved" else 0
    apex_height = near_radius * math.cos(half_angle)
    y = y + apex_height
    depth = (np.hypot(x, y) - near_radius) / (apex_height + scan_height - near_radius)
    return _BeamCoordinates(np.arctan2(x, y) / half_angle, depth)


def _create_scan_mask(rng: np.random.Generator, beams: _BeamCoordinates, active: frozenset[str]) -> Mask:
    scan_mask = (np.abs(beams.lateral) <= 1) & (beams.depth >= 0) & (beams.depth <= 1)
    x0, y0, x1, y1 = _get_bounding_box(scan_mask)
    if "cropped_top" in active:
        scan_mask[: y0 + round((y1 - y0) * rng.uniform(0.08, 0.3))] = False
    if "cropped_sides" in active:
        margin = round((x1 - x0) * rng.uniform(0.04, 0.18))
        scan_mask[:, : x0 + margin] = scan_mask[:, x1 - margin :] = False
    return scan_mask


def _load_tissue(rng: np.random.Generator, tissue_paths: Sequence[Path]) -> GrayImage:
    """A rectangle of tissue from inside a real or simulated sector."""
    if tissue_paths:
        path = tissue_paths[int(rng.integers(len(tissue_paths)))]
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_GRAYSCALE)
        if image is None:
            raise InputError(f"{path} is not an image.")
    else:
        image = render(Subject.random(int(rng.integers(2**31))), "rld", shape=(360, 480)).pixels
    height, width = image.shape
    return np.asarray(image[int(0.36 * height) : int(0.86 * height), int(0.28 * width) : int(0.72 * width)])


def _compute_ramp(values: FloatArray, start: float, length: float) -> FloatArray:
    """0 up to `start`, rising linearly to 1 at `start + length`."""
    return np.clip((values - start) / length, 0, 1)


def _compute_gain(rng: np.random.Generator, beams: _BeamCoordinates, active: frozenset[str]) -> FloatArray:
    """The factor on each pixel's echo. Shadows, fluid and dark corners reach 0."""
    lateral, depth = beams
    uniform = rng.uniform
    gain = uniform(0.8, 1.4) * np.exp(-uniform(0, 1.2) * depth)
    if "shadows" in active:
        for _ in range(rng.integers(1, 4)):
            # Half of the shadows cover a side, as when one end of the probe loses contact.
            center = rng.choice([-1, 1]) if rng.random() < 0.5 else uniform(-0.8, 0.8)
            is_lit = _compute_ramp(np.abs(lateral - center), uniform(0.08, 0.35), uniform(0.04, 0.25))
            gain *= 1 - (1 - is_lit) * _compute_ramp(depth, uniform(0.04, 0.4), uniform(0.03, 0.15))
    if "fluid" in active:
        center_depth = uniform(0.35, 0.6)
        half_height = uniform(0.1, min(center_depth - 0.08, 0.3))
        distance = np.hypot(
            (lateral - uniform(-0.3, 0.3)) / uniform(0.9, 2.5), (depth - center_depth) / half_height
        )
        gain *= _compute_ramp(distance, 1, 0.08)
    if "dark_near_field" in active:
        face_gain = uniform(0.02, 0.15)
        gain *= face_gain + (1 - face_gain) * _compute_ramp(depth, uniform(0.03, 0.15), uniform(0.05, 0.2))
    if "dark_corners" in active:
        for corner in ((-1,), (1,), (-1, 1))[rng.integers(3)]:
            distance = np.hypot((lateral - corner) / uniform(0.3, 0.8), (depth - 1) / uniform(0.25, 0.6))
            gain *= _compute_ramp(distance, 0.7, 0.6)
    return np.asarray(gain)


def _draw_screen(
    rng: np.random.Generator, echoes: GrayImage, scan_mask: Mask, active: frozenset[str]
) -> GrayImage:
    box = _get_bounding_box(scan_mask)
    pixels = np.full(echoes.shape, rng.integers(12, 70) if "gray_screen" in active else 0, np.uint8)
    screen_graphics.draw_annotations(rng, pixels, box)
    if "spectral_trace" in active:
        screen_graphics.draw_spectral_trace(rng, pixels, box)
    pixels[scan_mask] = echoes[scan_mask]
    if "panel" in active:
        screen_graphics.draw_panel(rng, pixels, box)
    if "logo" in active:
        screen_graphics.draw_logo(rng, pixels, scan_mask)
    screen_graphics.draw_calipers(rng, pixels, box)
    return pixels


def _add_bars(rng: np.random.Generator, pixels: GrayImage, scan_mask: Mask) -> tuple[GrayImage, Mask]:
    """Convert to video range, and pad with full-range black at the sides, above and below, or both."""
    video = cv2.convertScaleAbs(pixels, alpha=(VIDEO_WHITE - VIDEO_BLACK) / 255, beta=VIDEO_BLACK)
    has_bars = ((0, 1), (1, 0), (1, 1))[rng.integers(3)]
    padding = [
        (round(length * rng.uniform(0.04, 0.17)) * has_bar,) * 2
        for length, has_bar in zip(pixels.shape, has_bars, strict=True)
    ]
    return np.pad(video, padding), np.pad(scan_mask, padding)


def _degrade_signal(rng: np.random.Generator, pixels: GrayImage, active: frozenset[str]) -> GrayImage:
    if "noise" in active:
        noise = rng.standard_normal(pixels.shape, np.float32) * rng.uniform(0.5, 2) + rng.uniform(0, 6)
        pixels = np.clip(np.rint(pixels + noise), 0, 255).astype(np.uint8)
    if "jpeg" in active:
        encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 96))])[1]
        pixels = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE))
    return pixels
