"""A stream keeps one scan area until its geometry changes."""

import functools

import cv2
import numpy as np
import pytest

from reason_sdk import Assessor, LiveSession, read_scan
from reason_sdk.pipeline.scan_area_tracker import estimate_loop_scan_area
from reason_sdk.preprocessing.scan_area import detect_scan_area
from reason_train.simulate import Subject, render

FRAME_TIME_S = 1 / 30
SUBJECT = Subject.random(31, volume_ml=120)


@pytest.fixture(scope="module")
def assessor():
    with Assessor.demo(device="cpu") as assessor:
        yield assessor


@functools.cache
def create_frames(depth_cm):
    frames = [
        render(SUBJECT, "rld", shape=(360, 480), depth_cm=depth_cm, seed=seed, text=True) for seed in range(3)
    ]
    return [frame.pixels for frame in frames] * 10


def track(assessor, frames):
    tracker = assessor.create_scan_area_tracker()
    return [tracker.update(read_scan(frame), index * FRAME_TIME_S) for index, frame in enumerate(frames)]


def compute_overlap(first, second):
    masks = [
        cv2.fillPoly(np.zeros((360, 480), np.uint8), [area.polygon.round().astype(np.int32)], 1)
        for area in (first, second)
    ]
    return (masks[0] & masks[1]).sum() / (masks[0] | masks[1]).sum()


def erase(frames, region):
    copies = np.array(frames)
    copies[(slice(None), *region)] = 0
    return list(copies)


@pytest.mark.parametrize(
    "region",
    [np.s_[:, 330:], np.s_[:, :150], np.s_[100:, 200:260], np.s_[:, :], np.s_[70:, :]],
    ids=["right shadow", "left shadow", "central shadow", "black screen", "lifted probe"],
)
def test_dark_tissue_does_not_change_the_scan_area(assessor, region):
    frames = create_frames(14)
    assert len(set(track(assessor, frames + erase(frames, region) + frames))) == 1


@pytest.mark.parametrize(("first_depth_cm", "second_depth_cm"), [(10, 18), (18, 10), (12, 14), (14, 12)])
def test_change_of_depth_is_followed_within_half_a_second(assessor, first_depth_cm, second_depth_cm):
    before, after = create_frames(first_depth_cm), create_frames(second_depth_cm)
    scan_areas = track(assessor, before + after)
    assert len(set(scan_areas)) == 2
    assert compute_overlap(scan_areas[len(before) + 15], detect_scan_area(after[0])) > 0.98


def test_scan_area_first_seen_under_a_shadow_grows_to_the_whole_scan(assessor):
    frames = create_frames(14)
    scan_areas = track(assessor, erase(frames, np.s_[250:, :]) + frames)
    assert compute_overlap(scan_areas[-1], detect_scan_area(frames[0])) > 0.98


def test_new_spacing_is_followed_at_once(assessor):
    with LiveSession(assessor) as session:
        for index, (depth_cm, spacing_cm) in enumerate([(10, 0.04), (10, 0.04), (18, 0.06)]):
            session.push(create_frames(depth_cm)[index], index * FRAME_TIME_S, "rld", spacing_cm=spacing_cm)
            session.wait()
        assert session.latest().analysis.scan_area.box == detect_scan_area(create_frames(18)[2]).box


def test_real_loop_with_shadows_has_one_scan_area(assessor, shared_data):
    scan = read_scan(shared_data / "cases" / "ge_logiq_shadows_loop.dcm")
    expected = pytest.approx((48, 64, 802, 563), abs=15)
    assert estimate_loop_scan_area(scan, assessor._analyzer.backend).box == expected
    tracker = assessor.create_scan_area_tracker()
    boxes = [
        tracker.update(read_scan(frame, region=scan.region), index * 0.1).box
        for index, frame in enumerate(scan.frames)
    ]
    assert boxes[-1] == expected
    assert len(set(boxes)) == 1
