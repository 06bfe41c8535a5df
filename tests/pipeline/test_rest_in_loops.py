"""Loops and live streams must show the antrum at rest, in frames that are distinct and recent."""

import time
from dataclasses import replace

import cv2
import numpy as np
import pytest

from reason_sdk import Assessor, LiveSession, read_scan
from reason_sdk.errors import InputError
from reason_train.evaluation.perturbations import add_thick_fluid
from reason_train.simulate import Subject, render, to_dicom
from simulated_exams import (
    create_clip_scan,
    create_scan,
    get_causes,
    get_peak_contraction_time,
    get_warning_codes,
    render_clip,
)

SUBJECT = Subject.random(21, volume_ml=160)
PEAK_S = get_peak_contraction_time(SUBJECT)


@pytest.fixture(scope="module")
def assessor():
    with Assessor.demo(device="cpu") as assessor:
        yield assessor


def freeze(frame, count):
    """A frozen screen as a grabber delivers it: with noise, JPEG compression and a running clock."""
    rng, frames = np.random.default_rng(0), []
    for index in range(count):
        noisy = (
            (frame.pixels + rng.normal(0, 1, frame.pixels.shape) * (frame.pixels > 0)).round().clip(0, 255)
        )
        pixels = cv2.imdecode(
            cv2.imencode(".jpg", noisy.astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 97])[1], 0
        )
        cv2.putText(pixels, f"12:00:{index:02}", (2, 12), cv2.FONT_HERSHEY_SIMPLEX, 0.3, (255,))
        frames.append(replace(frame, pixels=pixels))
    return tuple(frames)


def push_frames(session, frames, view="rld", start_s=0.0, frame_time_s=0.5):
    for index, frame in enumerate(frames):
        session.push(frame.pixels, start_s + index * frame_time_s, view, spacing_cm=frame.spacing_cm)
        session.wait()


def test_long_clips_need_no_warning_about_rest(assessor):
    rld, sup = (create_clip_scan(render_clip(SUBJECT, 0, 10, view)) for view in ("rld", "sup"))
    result = assessor.assess(rld=rld, sup=sup)
    assert result.content_class == "III"
    assert "rest_not_confirmed" not in get_warning_codes(result)


@pytest.mark.parametrize("frame_time_s", [0.25, None])
def test_clip_inside_a_contraction_gets_no_area(assessor, frame_time_s):
    frames = render_clip(SUBJECT, PEAK_S - 3, 3, frame_time_s=0.25)
    result = assessor.analyze(create_clip_scan(frames, frame_time_s), "rld")
    assert (get_causes(result), result.area_cm2) == (["clip_too_short"], None)


def test_untimed_clip_with_a_plateau_is_measured_with_a_warning(assessor):
    result = assessor.assess(rld=create_clip_scan(render_clip(SUBJECT, 0, 10), frame_time_s=None))
    assert result.rld.area_cm2 == pytest.approx(SUBJECT.rld_area_cm2, rel=0.05)
    assert "rest_not_confirmed" in get_warning_codes(result)


def test_frozen_end_of_a_clip_counts_for_nothing(assessor):
    moving = render_clip(SUBJECT, PEAK_S - 11.5, 12)
    long_clip, short_clip = (frames + freeze(moving[-1], 80) for frames in (moving, moving[-4:]))
    result = assessor.analyze(create_clip_scan(long_clip), "rld")
    assert result.area_cm2 == pytest.approx(SUBJECT.rld_area_cm2, rel=0.05)
    assert get_causes(assessor.analyze(create_clip_scan(short_clip), "rld")) == ["clip_too_short"]


def test_frozen_live_screen_counts_for_nothing(assessor):
    moving = render_clip(SUBJECT, PEAK_S - 11.5, 12)
    with LiveSession(assessor) as session:
        push_frames(session, moving + freeze(moving[-1], 80))
        assert session.resting("rld").area_cm2 == pytest.approx(SUBJECT.rld_area_cm2, rel=0.05)
        session.new_patient()
        push_frames(session, freeze(moving[-1], 40))
        assert (session.resting("rld"), session.latest().progress) == (None, 0)


def test_contracted_frames_do_not_replace_resting_frames_that_abstain(assessor):
    def create_frame(index):
        frame = render(SUBJECT, "rld", contraction=float(index % 2), seed=index)
        is_resting = index % 2 == 0
        pixels = (
            add_thick_fluid(frame.pixels, frame.mask, np.random.default_rng(1))
            if is_resting
            else frame.pixels
        )
        return replace(frame, pixels=pixels)

    frames = [create_frame(index) for index in range(50)]
    assert get_causes(assessor.analyze(create_clip_scan(frames), "rld")) == ["unfamiliar_lumen"]
    with LiveSession(assessor) as session:
        push_frames(session, frames)
        assert get_causes(session.resting("rld")) == ["unfamiliar_lumen"]


def test_timestamps_in_milliseconds_are_an_error(assessor):
    frames = render_clip(SUBJECT, 0, 10)
    with LiveSession(assessor) as session:
        with pytest.raises(InputError, match="seconds, not ms"):
            push_frames(session, frames, frame_time_s=33)
        assert session.latest().progress == 0
    with pytest.raises(InputError, match=r"seconds \(not ms\)"):
        read_scan(frames[0].pixels, frame_time_s=33)
    dataset = to_dicom(SUBJECT, "rld", frames)
    dataset.FrameTime = 5000
    with pytest.raises(InputError, match="frame_time_s"):
        assessor.analyze(dataset, "rld")


def test_resting_frames_expire_by_either_clock(assessor, monkeypatch):
    frames = render_clip(SUBJECT, 0, 12)
    with LiveSession(assessor) as session:
        push_frames(session, frames)
        push_frames(session, frames[:1], "sup", start_s=120)
        assert session.resting("rld") is not None
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda now=time.time(): now + 3600)  # noqa: B008
            assert session.resting("rld") is None
        push_frames(session, frames[:1], "sup", start_s=3600)
        with pytest.raises(InputError, match="No current resting frames for RLD"):
            session.assess()


@pytest.mark.parametrize("start_s", [3600, 100, -50])
def test_view_that_resumes_later_is_not_mixed_with_the_earlier_scan(assessor, start_s):
    with LiveSession(assessor) as session:
        push_frames(session, render_clip(SUBJECT, 0, 12))
        push_frames(session, render_clip(SUBJECT, 0, 10)[:2], start_s=start_s)
        assert session.resting("rld") is None


def test_loop_has_one_scan_area(assessor):
    frames = render_clip(SUBJECT, 0, 10)
    pixels = np.stack([frame.pixels for frame in frames])
    pixels[::3, 100:, 230:] = 0
    pixels[0] = 255
    result = assessor.analyze(create_scan(frames[0], pixels, axes="TYX", frame_time_s=1.0), "rld")
    expected = assessor.analyze(create_scan(frames[1]), "rld").scan_area.box
    assert result.scan_area.box == pytest.approx(expected, abs=3)
