import gc
import weakref
from dataclasses import replace

import cv2
import numpy as np
import pytest

from reason_sdk import Cause, View
from reason_sdk.live.view_history import (
    MAX_CANDIDATE_COUNT,
    MAX_TRACE_POINT_COUNT,
    TRACE_DURATION_S,
    ViewHistory,
)
from reason_train.simulate import Subject
from result_factories import create_view_result

FRAME = np.zeros((240, 320), np.uint8)
VALID_RESULT = create_view_result(View.RLD, frame=FRAME, image=None)
BLANK_RESULT = create_view_result(View.RLD, frame=FRAME, image=None, cause=Cause.BLANK)


def add_results(history, results, start_s=0.0, rate=10):
    return [history.add_result(result, start_s + index / rate) for index, result in enumerate(results)]


def test_smoothing_reduces_jitter_and_preserves_area():
    rng = np.random.default_rng(0)
    contours = [np.roll(VALID_RESULT.contour, rng.integers(180), 0) + rng.normal(0, 2, 2) for _ in range(200)]
    live_results = add_results(
        ViewHistory(10), [replace(VALID_RESULT, contour=contour) for contour in contours], rate=30
    )

    def compute_jitter(outlines):
        return np.abs(np.diff([points.mean(axis=0) for points in outlines], axis=0)).mean()

    assert compute_jitter([live.outline for live in live_results]) < compute_jitter(contours) / 3
    areas = [cv2.contourArea(live.outline.astype(np.float32)) for live in live_results]
    assert areas == pytest.approx([np.pi * 40**2] * 200, rel=0.01)


def test_outline_resets_on_large_displacement_and_expires_after_timeout():
    moved = replace(VALID_RESULT, contour=VALID_RESULT.contour + 50)
    live_results = add_results(ViewHistory(10), [VALID_RESULT, moved] + [BLANK_RESULT] * 12, rate=30)
    assert live_results[1].outline.mean(axis=0) == pytest.approx(moved.contour.mean(axis=0), abs=0.1)
    assert np.array_equal(live_results[3].outline, live_results[1].outline)
    assert len(live_results[-1].outline) == 0
    assert (
        live_results[-1].trace[:2, 1].tolist() == [VALID_RESULT.area_cm2] * 2
        and np.isnan(live_results[-1].trace[2:, 1]).all()
    )


@pytest.mark.parametrize("start_s", [0, 8, 13, 16])
def test_resting_result_is_available_only_after_settle_time(start_s):
    subject, history, resting_results = Subject.random(0), ViewHistory(10), []
    for time_s in start_s + np.arange(0, 40, 0.2):
        live = history.add_result(
            replace(VALID_RESULT, area_cm2=10 - 5 * subject.contraction(time_s)), time_s
        )
        resting_results.append(history.compute_resting_result(0.0))
        assert (resting_results[-1] is not None) == (live.progress == 1)
    assert resting_results[:49] == [None] * 49
    assert [result.area_cm2 for result in resting_results[51:]] == pytest.approx([10] * 149, rel=0.02)


def test_resting_frames_persist_through_invalid_frames_and_outliers():
    history = ViewHistory(10)
    add_results(history, [VALID_RESULT] * 120)
    add_results(history, ([BLANK_RESULT] * 9 + [replace(VALID_RESULT, area_cm2=99.0)]) * 120, start_s=12)
    assert history.compute_resting_result(0.0).area_cm2 == pytest.approx(VALID_RESULT.area_cm2)


def test_spacing_change_resets_history():
    history = ViewHistory(1)
    add_results(history, [VALID_RESULT] * 30)
    live = history.add_result(create_view_result(View.RLD, spacing=(0.05, 0.05)), 3.0)
    assert len(live.trace) == 1 and history.compute_resting_result(0.0) is None


def test_trace_is_in_pixels_without_spacing():
    history = ViewHistory(1)
    live = add_results(history, [create_view_result(View.RLD, spacing=None, image=None)] * 30)[-1]
    assert live.trace[-1, 1] == pytest.approx(np.pi * 40**2, rel=0.01)
    assert history.compute_resting_result(0.0).area_cm2 is None


def test_clock_reset_starts_new_trace():
    history = ViewHistory(1)
    add_results(history, [VALID_RESULT] * 30, start_s=500)
    assert add_results(history, [VALID_RESULT] * 2)[-1].trace[:, 0].tolist() == [0, 0.1]


@pytest.mark.parametrize(("rate", "points"), [(10, 10 * TRACE_DURATION_S), (100, MAX_TRACE_POINT_COUNT)])
def test_history_is_bounded(rate, points):
    history, retained_results = ViewHistory(10), weakref.WeakSet()
    for index in range(70 * rate):
        retained_results.add(result := replace(VALID_RESULT))
        live = history.add_result(result, index / rate)
    gc.collect()
    assert len(live.trace) == pytest.approx(points, abs=1)
    assert MAX_CANDIDATE_COUNT <= len(retained_results) <= MAX_CANDIDATE_COUNT + 1
