"""The runtime with the demo model, against the simulator's ground truth. Run with -s to print metrics."""

import numpy as np
import pytest

from reason_sdk import Assessor, View
from reason_sdk.live import LiveSession
from reason_train.simulate import Subject, render, render_loop, to_dicom

HELD_OUT_SEED = 900_000_000  # Outside the range of the demo model's training seeds.


@pytest.fixture(scope="module")
def assessor():
    with Assessor.demo(device="cpu") as assessor:
        yield assessor


def create_subjects(count):
    return [Subject.random(HELD_OUT_SEED + index) for index in range(count)]


def compute_area_error(result, expected_cm2):
    """The relative area error, which is 1 for an abstention."""
    return abs((result.area_cm2 or 0) / expected_cm2 - 1)


@pytest.mark.parametrize("aspect", [1.0, 0.75, 1.33])
def test_dicom_area_matches_ground_truth(aspect, assessor, tmp_path):
    model_errors, mask_errors = [], []
    for index, subject in enumerate(create_subjects(30)):
        view = list(View)[index % 2]
        frame = render(subject, view, shape=(480, 640), pixel_aspect=aspect, text=True)
        to_dicom(subject, view, frame).save_as(tmp_path / "still.dcm", enforce_file_format=True)
        result = assessor.analyze(tmp_path / "still.dcm", view)
        model_errors.append(compute_area_error(result, frame.area_cm2))
        corrected = assessor.correct(result, frame.contour)
        assert np.array_equal(corrected.mask, frame.mask)
        if not corrected.reasons:
            mask_errors.append(compute_area_error(corrected, frame.mask.sum() * np.prod(frame.spacing_cm)))
    print(f"aspect {aspect}: model {np.median(model_errors):.1%}, true contour max {max(mask_errors):.2%}")
    assert len(mask_errors) >= 27 and max(mask_errors) < 0.02
    assert np.median(model_errors) < 0.08


def test_cine_and_live_resting_areas_match_ground_truth(assessor):
    errors = []
    for index, subject in enumerate(create_subjects(6)):
        frames = list(render_loop(subject, "rld", 50, frame_time_s=0.4, start_s=3.0 * index))
        with LiveSession(assessor) as session:
            for frame in frames:
                session.push(frame.pixels, frame.time_s, "rld", spacing_cm=frame.spacing_cm)
                session.wait()
            results = assessor.analyze(to_dicom(subject, "rld", frames), "rld"), session.resting("rld")
        for result in results:
            assert len(result.frames_used) == 3
            selected_area = np.mean([frames[frame_index].area_cm2 for frame_index in result.frames_used])
            assert selected_area == pytest.approx(subject.rld_area_cm2, rel=0.02)
        errors.append([compute_area_error(result, subject.rld_area_cm2) for result in results])
    print("resting area, cine and live: median", np.median(errors, 0), "max", np.max(errors, 0))
    assert np.median(errors, 0).max() < 0.08


def test_class_is_invariant_to_the_depth_setting(assessor):
    unchanged = []
    for subject in create_subjects(100):
        default_pair = {view: render(subject, view) for view in View}
        changed_pairs = [
            {
                view: render(subject, view, depth_cm=factor * default_pair[view].depth_cm, seed=1)
                for view in View
            }
            for factor in (0.75, 1.25)
        ]
        before, *after = (
            assessor.assess(
                **{view.value: to_dicom(subject, view, pair[view]) for view in View}
            ).content_class
            for pair in (default_pair, *changed_pairs)
        )
        unchanged.append([before is not None and grade is before for grade in after])
    print("class unchanged at -25% and +25% depth:", np.mean(unchanged, axis=0))
    assert np.mean(unchanged) >= 0.95
