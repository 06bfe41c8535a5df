"""`ScanArea`, and `read_scan(scan_area=...)` in place of detection."""

import cv2
import numpy as np
import pytest

from reason_sdk import Assessor, ScanArea, read_scan
from reason_sdk.core.enums import Cause, View
from reason_sdk.errors import InputError
from reason_sdk.pipeline import frame_analyzer
from reason_train.simulate import Subject, render
from synthetic_frames import create_small_frame

TRIANGLE = [(60, 10), (110, 80), (10, 80)]


@pytest.fixture(scope="module")
def assessor():
    with Assessor.demo(device="cpu", threads=1) as demo_assessor:
        yield demo_assessor


@pytest.fixture(scope="module")
def frames():
    return {view.value: render(Subject.random(0), view, seed=0).pixels for view in View}


@pytest.fixture(scope="module")
def detected_result(assessor, frames):
    return assessor.assess(**frames)


def create_rectangle(x0, y0, x1, y1):
    return ScanArea.from_polygon([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])


def test_from_polygon_sets_box_polygon_and_mask():
    scan_area = ScanArea.from_polygon(TRIANGLE)
    assert (scan_area.box, scan_area.width, scan_area.height) == ((10, 10, 110, 80), 101, 71)
    np.testing.assert_allclose(scan_area.polygon, TRIANGLE, atol=1e-4)
    mask = scan_area.get_mask(64)
    assert (mask[40, 32], mask[0, 0], mask[0, -1]) == (255, 0, 0)


@pytest.mark.parametrize("corners", [(0, 0, 127, 95), (-0.5, -0.5, 127.5, 95.5)])
def test_full_frame_polygon_is_accepted(corners):
    scan_area = create_rectangle(*corners)
    assert scan_area.box == (0, 0, 127, 95)
    assert read_scan(create_small_frame(), scan_area=scan_area).scan_area is scan_area


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (TRIANGLE[:2], "3 to 20000"),
        ([(0, 0), (10, 10), (20, 20)], "encloses no area"),
        ([*TRIANGLE, (np.nan, 0)], "NaN"),
        ("sector", "must be a list"),
    ],
)
def test_from_polygon_rejects_invalid_points(points, message):
    with pytest.raises(InputError, match=f"polygon .*{message}"):
        ScanArea.from_polygon(points)


@pytest.mark.parametrize(
    "box", [(-1, 0, 127, 95), (0, -1, 127, 95), (0, 0, 128, 95), (0, 0, 127, 96), (0, 0, 14, 95)]
)
def test_out_of_frame_or_undersized_scan_area_is_rejected(box):
    with pytest.raises(InputError, match=r"scan_area .* lie inside the array") as error_info:
        read_scan(create_small_frame(), scan_area=create_rectangle(*box))
    assert str(box) in str(error_info.value)


def test_scan_area_of_wrong_type_is_rejected():
    with pytest.raises(InputError, match="scan_area must be a ScanArea, not list"):
        read_scan(create_small_frame(), scan_area=TRIANGLE)


def test_stated_scan_area_skips_detection_and_gives_same_result(
    assessor, frames, detected_result, monkeypatch
):
    monkeypatch.delattr(frame_analyzer, "detect_scan_area_in_thumbnail")
    result = assessor.assess(
        rld=read_scan(frames["rld"], scan_area=detected_result.rld.scan_area),
        sup=read_scan(frames["sup"], scan_area=detected_result.sup.scan_area),
    )
    assert not any(view.reasons for view in result.views)
    assert result.to_dict() == detected_result.to_dict()
    assert np.array_equal(result.rld.logits, detected_result.rld.logits)
    assert np.array_equal(result.sup.contour, detected_result.sup.contour)


@pytest.mark.parametrize("gray_level", [0, 90])
def test_blank_frame_with_stated_scan_area_abstains_before_inference(
    assessor, frames, detected_result, gray_level
):
    blank_frame = np.full_like(frames["rld"], gray_level)
    scan = read_scan(blank_frame, scan_area=detected_result.rld.scan_area)
    result = assessor.assess(rld=scan, sup=frames["sup"])
    assert result.content_class is None
    assert result.rld.logits is None
    assert len(result.rld.reasons) == 1
    assert result.rld.reasons == assessor.assess(rld=blank_frame, sup=frames["sup"]).rld.reasons


def test_doppler_inside_stated_scan_area_causes_abstention(assessor, frames, detected_result):
    scan_area = detected_result.rld.scan_area
    x0, y0, x1, y1 = scan_area.box
    pixels = np.dstack([frames["rld"]] * 3)
    cv2.circle(pixels, ((x0 + x1) // 2, (y0 + y1) // 2), scan_area.height // 8, (200, 20, 20), -1)
    result = assessor.assess(rld=read_scan(pixels, scan_area=scan_area), sup=frames["sup"])
    assert [reason.cause for reason in result.rld.reasons] == [Cause.COLOUR_DOPPLER]
