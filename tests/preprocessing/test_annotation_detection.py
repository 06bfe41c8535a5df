"""Colored annotations are not color Doppler, and flow beside them still is."""

import cv2
import numpy as np
import pytest

from reason_sdk.core.scan_area import ScanArea
from reason_sdk.inputs.scan import read_scan
from reason_sdk.preprocessing.doppler_detection import detect_color_doppler

SCAN_AREA = ScanArea.from_polygon([(0, 0), (599, 0), (599, 449), (0, 449)])
TISSUE = cv2.GaussianBlur(np.random.default_rng(0).rayleigh(60, (450, 600)), (0, 0), 1).astype(np.uint8)
COLORS = [(255, 0, 0), (192, 0, 0), (255, 255, 0), (0, 176, 80), (0, 0, 255), (68, 114, 196), (255, 140, 0)]
BLOCK_ARROW = np.array([(-1, -0.2), (0.3, -0.2), (0.3, -0.5), (1, 0), (0.3, 0.5), (0.3, 0.2), (-1, 0.2)])
ARROWHEAD = np.array([(-0.4, -0.35), (0.5, 0), (-0.4, 0.35)])


def draw_annotation(pixels, kind, center, color, rng):
    angle, size = rng.uniform(0, 2 * np.pi), rng.uniform(28, 55)
    rotation = size * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    if kind == "line arrow":
        start, end = ([(-1, 0), (1, 0)] @ rotation + center).astype(int).tolist()
        cv2.arrowedLine(pixels, start, end, color, int(rng.integers(5, 13)), cv2.LINE_AA, tipLength=0.35)
    elif kind == "ring":
        cv2.circle(pixels, center, int(size), color, 14, cv2.LINE_AA)
    else:
        vertices = (BLOCK_ARROW if kind == "block arrow" else ARROWHEAD) @ rotation + center
        cv2.fillPoly(pixels, [vertices.astype(np.int32)], color, cv2.LINE_AA)


def compress_as_jpeg(pixels):
    _, content = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])
    return cv2.cvtColor(cv2.imdecode(content, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)


@pytest.mark.parametrize("kind", ["block arrow", "line arrow", "arrowhead", "ring"])
def test_annotations_are_not_doppler(kind):
    rng = np.random.default_rng(0)
    for color in COLORS * 4:
        pixels = np.dstack([TISSUE] * 3)
        for center in ((120, 100), (300, 330), (480, 120)):
            draw_annotation(pixels, kind, center, color, rng)
        assert not detect_color_doppler(pixels, SCAN_AREA)
        assert not detect_color_doppler(compress_as_jpeg(pixels), SCAN_AREA)
        cv2.ellipse(pixels, (110, 330), (35, 16), 20, 0, 360, (200, 20, 20), -1)
        assert detect_color_doppler(pixels, SCAN_AREA)


@pytest.mark.parametrize(
    "color_map", [[(90, 0, 0), (255, 40, 0), (255, 230, 0)], [(0, 0, 110), (0, 220, 255)]]
)
def test_shaded_flow_of_any_shape_is_doppler(color_map):
    rng = np.random.default_rng(0)
    for kind in ["block arrow", "arrowhead", "ring"] * 5:
        mask = np.zeros_like(TISSUE)
        for center in ((120, 100), (300, 330), (480, 120)):
            draw_annotation(mask, kind, center, 255, rng)
        velocity = cv2.GaussianBlur(rng.normal(size=TISSUE.shape), (0, 0), 5)
        levels = np.linspace(-2, 2, len(color_map)) * velocity.std()
        flow = np.dstack([np.interp(velocity, levels, channel) for channel in np.transpose(color_map)])
        pixels = np.where(mask[..., None] > 0, flow, TISSUE[..., None]).astype(np.uint8)
        assert detect_color_doppler(pixels, SCAN_AREA)


def test_color_that_hides_much_tissue_is_not_ignored():
    pixels = cv2.rectangle(np.dstack([TISSUE] * 3), (200, 150), (400, 300), (0, 255, 0), -1)
    assert detect_color_doppler(pixels, SCAN_AREA)


@pytest.mark.parametrize(
    ("name", "box"),
    [
        ("color-px.dcm", (100, 17, 140, 50)),
        ("color-px.dcm", (90, 48, 175, 80)),
        ("color-px.dcm", (100, 80, 170, 112)),
        ("US1_J2KR.dcm", (88, 170, 230, 270)),
        ("US1_J2KR.dcm", (380, 170, 510, 270)),
    ],
)
def test_one_patch_of_real_flow_is_doppler(name, box, shared_data):
    scan = read_scan(shared_data / "dicom" / name)
    pixels, (x0, y0, x1, y1) = np.dstack([scan.frames[0]] * 3), box
    pixels[y0:y1, x0:x1] = scan.frames.get_pixels(0)[y0:y1, x0:x1]
    height, width = scan.shape
    scan_area = ScanArea.from_polygon([(0, 0), (width - 1, 0), (width - 1, height - 1), (0, height - 1)])
    assert detect_color_doppler(pixels, scan_area)
