from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from reason_sdk.core.enums import Cause, View
from reason_sdk.core.patient import Patient
from reason_sdk.errors import InputError
from reason_sdk.outputs.overlay import (
    AMBER,
    BACKGROUND,
    CYAN,
    MARGIN,
    RED,
    render_overlay,
    render_view,
    save_overlay,
)
from result_factories import create_assessment, create_uninferred_result, create_view_result


def find_pixels_of_color(image, color):
    return np.argwhere((image == color).all(axis=-1))


@pytest.mark.parametrize("spacing", [(0.04, 0.04), (0.08, 0.04), (0.03, 0.06), None])
@pytest.mark.parametrize("on_gpu", [False, True])
def test_circular_contour_is_rendered_circular_and_centered(spacing, on_gpu):
    view = create_view_result(View.RLD, spacing=spacing)
    panel = render_view(replace(view, frame=None) if on_gpu else view)
    points = find_pixels_of_color(panel, CYAN)
    scale = panel.shape[1] / 300
    distances = np.linalg.norm(points - points.mean(axis=0), axis=1)
    assert distances == pytest.approx(40 * scale, abs=2.5)
    assert points.mean(axis=0) == pytest.approx(np.array(panel.shape[:2]) / 2, abs=1.5)


def test_abstaining_view_has_no_contour():
    assert not len(
        find_pixels_of_color(render_view(create_view_result(View.RLD, cause=Cause.UNFAMILIAR)), CYAN)
    )


@pytest.mark.parametrize(
    ("cause", "has_scan_area", "is_on_gpu"),
    [
        (Cause.BLANK, False, False),
        (Cause.BLANK, False, True),
        (Cause.BLANK, True, False),
        (Cause.BLANK, True, True),
        (Cause.COLOUR_DOPPLER, True, False),
    ],
)
def test_frame_rejected_before_inference_is_rendered_without_contour(cause, has_scan_area, is_on_gpu):
    frame = np.full((240, 320), 7, np.uint8)
    view = create_uninferred_result(
        View.RLD, cause, has_scan_area=has_scan_area, is_on_gpu=is_on_gpu, frame=frame
    )
    panel = render_view(view)
    assert panel.shape == ((375, 512, 3) if has_scan_area else (384, 512, 3))
    assert (panel == (0 if is_on_gpu else 7)).all()
    assert len(find_pixels_of_color(render_overlay(create_assessment(view)), AMBER))


def test_view_without_scale_has_contour():
    view = create_view_result(View.RLD, cause=Cause.NO_SCALE, spacing=None)
    assert len(find_pixels_of_color(render_view(view), CYAN))


def test_demo_notice_is_rendered():
    views = [create_view_result(view, is_at_rest=True) for view in View]
    for is_demo in (False, True):
        overlay = render_overlay(create_assessment(*views, patient=Patient(50, 80), demo=is_demo))
        assert bool(len(find_pixels_of_color(overlay, AMBER))) == is_demo


@pytest.mark.parametrize("has_sup", [True, False])
def test_only_high_risk_result_has_red_banner(has_sup):
    for weight_kg, is_high_risk in ((80, False), (45, True)):
        overlay = render_overlay(create_assessment(patient=Patient(50, weight_kg), has_sup=has_sup))
        assert (overlay[:, 0] == RED).all(axis=-1).any() == is_high_risk


@pytest.mark.parametrize("cause", Cause)
def test_text_stays_inside_right_margin(cause):
    overlay = render_overlay(create_assessment(exam_cause=cause))
    assert (overlay[:, 2 - MARGIN :] == BACKGROUND).all()


def test_save_overlay_overwrites_only_with_force(tmp_path):
    path = tmp_path / "overlay.png"
    path.write_text("earlier")
    with pytest.raises(InputError, match="already exists"):
        save_overlay(create_assessment(), path)
    assert path.read_text() == "earlier"
    save_overlay(create_assessment(), path, force=True)
    assert np.array_equal(Image.open(path), render_overlay(create_assessment()))


@pytest.mark.parametrize(
    ("name", "expected_format"), [("a.JPG", "JPEG"), ("a.tif", "TIFF"), ("a.bmp", "BMP")]
)
def test_extension_selects_image_format(tmp_path, name, expected_format):
    save_overlay(create_assessment(), tmp_path / name)
    assert Image.open(tmp_path / name).format == expected_format


def test_unsupported_extension_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"must end in \.png"):
        save_overlay(create_assessment(), tmp_path / "overlay.txt")
    assert not list(tmp_path.iterdir())
