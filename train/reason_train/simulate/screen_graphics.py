"""The graphics that a scanner draws around its scan. Each function draws in place, given the scan's box."""

import cv2
import numpy as np

from reason_sdk.core.types import Box, GrayImage, Mask

_CHARACTERS = list("ABCDEGHMNPRSTWacdemnrsz0123456789./%  ")


def draw_annotations(rng: np.random.Generator, pixels: GrayImage, box: Box) -> None:
    """Draw text and a depth ruler, and at random a banner, a gray bar and an ECG."""
    height, width = pixels.shape
    _, y0, x1, y1 = box
    if rng.random() < 0.5:
        pixels[: round(height * rng.uniform(0.04, 0.075))] = rng.integers(25, 130)
    _draw_text(rng, pixels, 0.02 * width, 0, line_count=2, line_length=45)
    for x, y in ((0.01, 0.12), (0.87, 0.12), (0.01, 0.78), (0.85, 0.82)):
        if rng.random() < 0.7:
            _draw_text(rng, pixels, x * width, y * height, int(rng.integers(2, 8)), line_length=8)
    ruler_x = min(x1 + round(width * rng.uniform(0.005, 0.05)), width - 8)
    for y in np.linspace(y0, y1, rng.integers(6, 20)).astype(int):
        pixels[y : y + 2, ruler_x : ruler_x + width // 100] = 220
    if rng.random() < 0.6:
        bar_x = round(width * rng.choice([0.02, 0.95]))
        bar = pixels[height // 3 : 3 * height // 5, bar_x : bar_x + round(width * rng.uniform(0.012, 0.03))]
        bar[:] = np.linspace(255, 0, len(bar))[:, None]
    if rng.random() < 0.25:
        columns = np.arange(width // 20, width - width // 20)
        rows = height * (0.96 - 0.07 * np.exp(-np.square(columns / width * 100 % 19 - 9) * 3))
        cv2.polylines(pixels, [np.column_stack([columns, rows]).astype(np.int32)], False, 200, 2)


def draw_calipers(rng: np.random.Generator, pixels: GrayImage, box: Box) -> None:
    x0, y0, x1, y1 = box
    for _ in range(rng.choice([0, 2, 4])):
        position = (
            round(x0 + (x1 - x0) * rng.uniform(0.3, 0.7)),
            round(y0 + (y1 - y0) * rng.uniform(0.3, 0.7)),
        )
        cv2.drawMarker(pixels, position, 255, cv2.MARKER_CROSS, len(pixels) // 50, 2)


def draw_panel(rng: np.random.Generator, pixels: GrayImage, box: Box) -> None:
    """Draw a filled panel with text, plain or with a vertical gradient, that touches one side of `box`."""
    height, width = pixels.shape
    x0, y0, x1, y1 = box
    top = round(rng.uniform(0, 0.7) * y1)
    rows = np.s_[top : max(top + round(height * rng.uniform(0.2, 0.9)), y1 - (y1 - y0) // 8)]
    panels = (pixels[rows, :x0], pixels[rows, x1 + 1 :], pixels[y1 + 1 :], pixels[:y0])
    panel = rng.choice([index for index, each in enumerate(panels) if each.size])
    target = panels[panel]
    target[:] = rng.integers(20, 120) + np.linspace(0, rng.choice([0, 40]), len(target))[:, None]
    text = np.zeros_like(pixels)
    _draw_text(rng, text, 0.01 * width, 0.01 * height, int(rng.integers(2, 14)), int(rng.integers(6, 30)))
    np.maximum(target, text[: target.shape[0], : target.shape[1]], out=target)


def draw_logo(rng: np.random.Generator, pixels: GrayImage, scan_mask: Mask) -> None:
    """Draw a filled disk or square with a letter, which touches the scan's left or right side."""
    rows = np.flatnonzero(scan_mask.any(axis=1))
    y = int(rows[int(len(rows) * rng.random() ** 2)])
    columns = np.flatnonzero(scan_mask[y])
    radius = round(len(pixels) * rng.uniform(0.015, 0.055))
    x = int(columns[0] - radius + 1 if rng.random() < 0.5 else columns[-1] + radius - 1)
    level = int(rng.integers(90, 256))
    if rng.random() < 0.5:
        cv2.circle(pixels, (x, y), radius, level, cv2.FILLED, cv2.LINE_AA)
    else:
        cv2.rectangle(pixels, (x - radius, y - radius), (x + radius, y + radius), level, cv2.FILLED)
    origin = (x - radius // 2, y + radius // 2)
    cv2.putText(pixels, "R", origin, cv2.FONT_HERSHEY_SIMPLEX, radius / 20, level // 3, 2)


def draw_spectral_trace(rng: np.random.Generator, pixels: GrayImage, box: Box) -> None:
    """Draw a speckled Doppler spectrum or M-mode strip that touches `box`, on the side with more room."""
    height, width = pixels.shape
    _, y0, _, y1 = box
    rows = pixels[y1 + 1 : height - height // 30] if height - y1 > y0 else pixels[height // 12 : y0]
    strip = rows[:, round(width * rng.uniform(0.03, 0.15)) : round(width * rng.uniform(0.85, 0.97))]
    strip_height, strip_width = strip.shape
    speckle = rng.rayleigh(rng.uniform(50, 110), (strip_height // 3 + 1, strip_width // 3 + 1))
    spectrum = cv2.resize(speckle, (strip_width, strip_height)).clip(0, 255)
    y = np.linspace(0, 1, strip_height)[:, None]
    baseline = rng.uniform(0.6, 0.95)
    phase = np.linspace(0, rng.uniform(3, 8), strip_width) % 1
    diastolic_fraction = rng.uniform(0.1, 0.5)
    velocity = diastolic_fraction + (1 - diastolic_fraction) * np.exp(-np.square((phase - 0.3) / 0.14))
    is_m_mode = rng.random() < 0.25
    is_drawn = is_m_mode | ((y >= baseline * (1 - velocity)) & (y <= baseline))
    strip[is_drawn] = spectrum[is_drawn]
    strip[int(baseline * strip_height)] = 220


def _draw_text(
    rng: np.random.Generator, pixels: GrayImage, x: float, y: float, line_count: int, line_length: int
) -> None:
    """Draw random characters, with the top left corner at (x, y)."""
    scale = len(pixels) * rng.uniform(0.0007, 0.001)
    level, thickness = int(rng.integers(170, 256)), int(rng.integers(1, 3))
    for line in range(1, line_count + 1):
        text = "".join(rng.choice(_CHARACTERS, line_length))
        origin = (round(x), round(y + 34 * scale * line))
        cv2.putText(pixels, text, origin, cv2.FONT_HERSHEY_SIMPLEX, scale, level, thickness, cv2.LINE_AA)
