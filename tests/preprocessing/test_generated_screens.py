"""Scan-area detection on generated screens with a known scan area, and on real screens."""

import cv2
import numpy as np
import pytest

from reason_sdk.core.overlap import compute_box_iou
from reason_sdk.errors import InputError
from reason_sdk.inputs.scan import read_scan
from reason_sdk.preprocessing.scan_area import detect_scan_area
from reason_train.simulate.screen import CONDITIONS, GEOMETRIES, generate_screen
from synthetic_frames import create_screen, create_tissue_texture, get_bounding_box

GE_LOOP_BOX = (48, 64, 802, 563)


@pytest.fixture(scope="module")
def tissue_paths(tmp_path_factory):
    """One texture, which is quicker to load than the simulator's tissue is to render."""
    path = tmp_path_factory.mktemp("tissue") / "texture.png"
    cv2.imwrite(str(path), create_tissue_texture(np.random.default_rng(0)))
    return [path]


def compute_iou(pixels, expected_box, region=None, apex=None):
    return compute_box_iou(detect_scan_area(pixels, region, apex).box, expected_box)


def create_shadowed_fan():
    """A fan with its apex at (400, -60), whose sides show only in the near field; and its box."""
    y, x = np.mgrid[60:660, -400:400]
    radius, angle = np.hypot(x, y), np.abs(np.degrees(np.arctan2(x, y)))
    scan_mask = (angle < 33) & (radius > 150) & (radius < 620)
    ragged_limit = 22 + 2 * np.sin(radius / 9)
    gain = np.where(radius < 195, 1, np.clip((ragged_limit - angle) / 6, 0, 1))
    frame = create_tissue_texture(np.random.default_rng(0)) * gain * scan_mask
    return frame.astype(np.uint8), get_bounding_box(scan_mask)


def test_box_iou_counts_inclusive_pixels():
    assert compute_box_iou((0, 0, 9, 9), (5, 0, 14, 9)) == pytest.approx(1 / 3)
    assert compute_box_iou((0, 0, 9, 9), (20, 20, 29, 29)) == 0


def test_generator_is_deterministic_and_validates_names():
    assert np.array_equal(generate_screen(3).pixels, generate_screen(3).pixels)
    with pytest.raises(InputError, match="fog"):
        generate_screen(3, conditions=["fog"])


SHADOW_LIMITATION = pytest.mark.xfail(strict=True, reason="A long, straight shadow can be taken for a side.")


@pytest.mark.parametrize(
    "condition",
    [pytest.param(name, marks=SHADOW_LIMITATION if name == "shadows" else ()) for name in CONDITIONS],
)
def test_each_condition_gives_true_box(tissue_paths, condition):
    screens = [
        generate_screen(seed, tissue_paths, geometry=geometry, conditions=[condition])
        for seed, geometry in enumerate(GEOMETRIES)
    ]
    ious = [compute_iou(screen.pixels, screen.box) for screen in screens]
    assert np.median(ious) >= 0.95 and min(ious) >= 0.9


def test_mixed_conditions_keep_their_accuracy():
    ious = [compute_iou(screen.pixels, screen.box) for screen in map(generate_screen, range(2000, 2042))]
    assert np.mean(np.array(ious) >= 0.95) >= 0.75


def test_far_arc_locates_fan_with_both_sides_in_shadow():
    assert compute_iou(*create_shadowed_fan()) >= 0.93


def test_consistent_apex_is_used():
    frame, expected_box = create_shadowed_fan()
    assert compute_iou(frame, expected_box, apex=(400, -60)) >= 0.95
    x0, _, x1, _ = detect_scan_area(frame, apex=(403, -60)).box
    assert (x0 + x1) / 2 == pytest.approx(403, abs=0.5)


@pytest.mark.parametrize("geometry", ["sector", "curved", "linear"])
@pytest.mark.parametrize("apex", [(0, 0), (400, 150), (400, 300), (400, -2000), (1e9, -1e9)])
def test_inconsistent_apex_is_ignored(geometry, apex):
    frame, _ = create_screen(1, geometry)
    assert detect_scan_area(frame, apex=apex).box == detect_scan_area(frame).box


@pytest.mark.parametrize(
    "condition", ["gray_screen", "video_range_in_bars", "panel", "logo", "jpeg", "noise"]
)
def test_screen_without_echoes_has_no_scan_area(tmp_path, condition):
    cv2.imwrite(str(tmp_path / "black.png"), np.zeros((64, 64), np.uint8))
    for seed in range(4):
        screen = generate_screen(seed, [tmp_path / "black.png"], conditions=[condition])
        empty = np.where(screen.scan_mask, screen.pixels[screen.scan_mask].min(), screen.pixels)
        assert detect_scan_area(empty) is None


def test_smooth_tissue_is_not_taken_for_a_panel():
    _, scan_mask = create_screen(1)
    smooth = cv2.GaussianBlur(create_tissue_texture(np.random.default_rng(1)), (0, 0), 4) // 2
    assert compute_iou(smooth * scan_mask, get_bounding_box(scan_mask)) >= 0.97


@pytest.mark.parametrize(
    ("name", "expected_box"),
    [
        ("sonosite_fluid_splits_scan.jpg", (385, 38, 724, 639)),
        ("linear_full_antrum.png", (170, 30, 469, 449)),
    ],
)
def test_fluid_does_not_cut_off_near_wall(shared_data, name, expected_box):
    frame = read_scan(shared_data / "cases" / name).frames[0]
    assert detect_scan_area(frame).box == pytest.approx(expected_box, abs=4)
    assert detect_scan_area(frame, expected_box).box == pytest.approx(expected_box, abs=4)


def test_shadowed_loop_gives_whole_fan(shared_data):
    scan = read_scan(shared_data / "cases" / "ge_logiq_shadows_loop.dcm")
    frames = [scan.frames[index] for index in range(len(scan.frames))]
    ious = [compute_iou(frame, GE_LOOP_BOX, scan.region, scan.apex) for frame in frames]
    assert np.median(ious) >= 0.97 and min(ious) >= 0.85
    assert compute_iou(np.max(frames, axis=0), GE_LOOP_BOX, scan.region, scan.apex) >= 0.95
