"""Scan-area detection and color Doppler detection."""

import cv2
import numpy as np
import pytest

from reason_sdk.inputs.scan import read_scan
from reason_sdk.preprocessing.resampling import create_network_image
from reason_sdk.preprocessing.scan_area import detect_scan_area
from synthetic_frames import (
    SCAN_GEOMETRIES,
    add_annotations,
    create_screen,
    create_tissue_texture,
    get_bounding_box,
)

parametrize_screens = pytest.mark.parametrize(("seed", "geometry"), list(enumerate(SCAN_GEOMETRIES * 2)))


def compute_box_error(frame, scan_mask):
    """The largest error of the detected box's edges, as a fraction of the true box's size."""
    expected_box = np.array(get_bounding_box(scan_mask))
    return np.abs(
        (detect_scan_area(frame).box - expected_box) / np.tile(expected_box[2:] - expected_box[:2], 2)
    ).max()


@parametrize_screens
def test_annotations_do_not_change_network_image(seed, geometry):
    unannotated, scan_mask = create_screen(seed, geometry)
    annotated = add_annotations(unannotated, scan_mask, np.random.default_rng(seed))
    images = [
        create_network_image(frame, (scan_area := detect_scan_area(frame)).box, scan_area.get_mask(128))
        for frame in (unannotated, annotated)
    ]
    assert np.array_equal(*images)
    assert compute_box_error(annotated, scan_mask) < 0.012


@parametrize_screens
def test_detection_tolerates_attenuation_noise_and_compression(seed, geometry):
    unannotated, scan_mask = create_screen(seed, geometry)
    rng = np.random.default_rng(seed)
    x0, y0, x1, y1 = get_bounding_box(scan_mask)
    y, x = np.mgrid[:600, :800]
    annotated = add_annotations(unannotated, scan_mask, rng)
    for frame in (
        np.rint(unannotated * np.exp(-4.5 * ((y - y0) / (y1 - y0)) ** 2)),
        np.rint(unannotated * np.exp(-18 * ((x - (x0 + x1) / 2) / (x1 - x0)) ** 2)),
        np.where(scan_mask, unannotated, np.maximum(annotated, 12)),
        (annotated + rng.normal(8, 2, annotated.shape)).clip(0, 255),
        cv2.imdecode(
            cv2.imencode(".jpg", annotated, [cv2.IMWRITE_JPEG_QUALITY, 80])[1], cv2.IMREAD_GRAYSCALE
        ),
    ):
        assert compute_box_error(frame.astype(np.uint8), scan_mask) < 0.02
    assert compute_box_error(add_annotations(unannotated, scan_mask, rng, gap=2), scan_mask) < 0.05


@pytest.mark.parametrize("x_scale", [0.75, 1.25])
def test_detection_supports_non_square_pixels(x_scale):
    assert compute_box_error(*create_screen(1, x_scale=x_scale)) < 0.015


def test_box_follows_cropped_corners():
    frame, scan_mask = create_screen(1)
    x0, _, x1, _ = get_bounding_box(scan_mask)
    scan_mask[:, : x0 + 25] = scan_mask[:, x1 - 24 :] = False
    assert compute_box_error(frame * scan_mask, scan_mask) < 0.015


@parametrize_screens
def test_mask_includes_anechoic_fluid(seed, geometry):
    frame, scan_mask = create_screen(seed, geometry)
    x0, y0, x1, y1 = get_bounding_box(scan_mask)
    cv2.circle(frame, (x0 + 70, (y0 + 2 * y1) // 3), 70, 0, -1)
    cv2.circle(frame, ((x0 + x1) // 2, (y0 + y1) // 2), 50, 0, -1)
    scan_area = detect_scan_area(frame)
    x0, y0, x1, y1 = scan_area.box
    expected_mask = cv2.resize(scan_mask[y0 : y1 + 1, x0 : x1 + 1].view(np.uint8), (128, 128)) > 0
    assert scan_area.get_mask(128)[expected_mask].mean() > 0.99 * 255


def test_anechoic_band_does_not_split_scan_area():
    frame, scan_mask = create_screen(2, "linear")
    frame[230:290] = 0
    assert compute_box_error(frame, scan_mask) < 0.015


def test_region_bounds_detection():
    right_half, scan_mask = create_screen(0)
    frame = np.hstack([create_screen(1)[0], right_half])
    assert detect_scan_area(frame, (800, 0, 1599, 599)).box == pytest.approx(
        np.add(get_bounding_box(scan_mask), (800, 0) * 2), abs=5
    )


@pytest.mark.parametrize("shape", [(600, 800), (224, 224), (40, 60)])
def test_full_frame_tissue_is_not_cropped(shape):
    scan_area = detect_scan_area(create_tissue_texture(np.random.default_rng(0), shape))
    assert scan_area.box == (0, 0, shape[1] - 1, shape[0] - 1)
    assert scan_area.get_mask(128).all()


def test_frame_without_tissue_has_no_scan_area():
    rng = np.random.default_rng(0)
    _, scan_mask = create_screen(0)
    black, page = np.zeros((2, *scan_mask.shape), np.uint8)
    for line in range(20, 600, 20):
        cv2.putText(page, "PATIENT NAME 0123456789 " * 4, (5, line), cv2.FONT_HERSHEY_SIMPLEX, 0.6, 255, 2)
    noise = rng.integers(0, 4, scan_mask.shape, np.uint8)
    for frame in (black, black + 90, black + 255, noise, add_annotations(black, scan_mask, rng), page):
        assert detect_scan_area(frame) is None


def test_detected_box_is_always_inside_frame():
    rng = np.random.default_rng(0)
    for _ in range(300):
        height, width = rng.integers(16, 200, 2).tolist()
        mask = np.zeros((height, width), np.uint8)
        for _ in range(rng.integers(1, 4)):
            cv2.fillPoly(mask, [rng.integers(-20, (width + 20, height + 20), (rng.integers(3, 8), 2))], 1)
        if scan_area := detect_scan_area(create_tissue_texture(rng, mask.shape) * mask):
            x0, y0, x1, y1 = scan_area.box
            assert 0 <= x0 <= x1 < width
            assert 0 <= y0 <= y1 < height


def has_color_doppler(pixels):
    scan = read_scan(pixels)
    return scan.has_color_doppler(0, detect_scan_area(scan.frames[0]))


@pytest.mark.parametrize("tint", [(1, 1, 1), (1.2, 0.95, 0.6), (0.55, 0.85, 1.3), (1.3, 0.9, 0.35)])
def test_doppler_detection_is_independent_of_tint_and_annotations(tint):
    gray, scan_mask = create_screen(1)
    pixels = (gray[..., None] * tint).clip(0, 255).astype(np.uint8)
    pixels = add_annotations(pixels, scan_mask, np.random.default_rng(0), color=(0, 255, 60))
    cv2.putText(pixels, "ANTRUM 3.2 cm", (310, 300), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255, 255, 0), 2)
    cv2.ellipse(pixels, (400, 360), (60, 40), 0, 0, 360, (0, 255, 255), 2)
    cv2.line(pixels, (200, 420), (600, 430), (0, 255, 0), 3)
    cv2.circle(pixels, (400, 130), 8, (255, 0, 0), -1)
    assert not has_color_doppler(pixels)
    for color in ((200, 20, 20), (20, 40, 210)):
        assert has_color_doppler(cv2.ellipse(pixels.copy(), (400, 220), (40, 14), 20, 0, 360, color, -1))
