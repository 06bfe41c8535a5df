import json
import threading
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from reason_sdk import Assessor, Cause, ContentClass, Patient, ReasonError, View, read_scan
from reason_sdk.backends.openvino.backend import OpenVinoBackend
from reason_train.simulate import Subject, render


@pytest.fixture(scope="module")
def assessor():
    with Assessor.demo(device="cpu") as assessor:
        yield assessor


def simulate_exam(seed, volume_ml=150, **options):
    subject = Subject.random(seed, volume_ml=volume_ml)
    frames = {view.value: render(subject, view, shape=(480, 640), **options) for view in View}
    return frames, {
        view: read_scan(frame.pixels, spacing_cm=frame.spacing_cm) for view, frame in frames.items()
    }


def get_causes(result):
    return {reason.cause for reason in result.reasons}


@pytest.mark.parametrize(
    ("volume", "expected"), [(5, ContentClass.I), (75, ContentClass.II), (220, ContentClass.III)]
)
def test_held_out_simulated_patients_are_classified_correctly(assessor, volume, expected):
    results = [assessor.assess(**simulate_exam(seed, volume)[1]) for seed in range(10)]
    assert sum(result.content_class is expected for result in results) >= (
        6 if expected is ContentClass.II else 9
    )


def test_result_is_complete_and_in_source_pixels(assessor):
    frames, pair = simulate_exam(1)
    result = assessor.assess(**pair, patient=Patient(age_years=50, weight_kg=80))
    simulated_frame, view = frames["rld"], result.rld
    assert sum(result.probabilities) == pytest.approx(1)
    assert view.mask.shape == view.probability_map.shape == simulated_frame.pixels.shape
    assert 2 * (view.mask & simulated_frame.mask).sum() / (view.mask.sum() + simulated_frame.mask.sum()) > 0.9
    assert ((view.probability_map > 0.5) ^ view.mask).sum() < 0.03 * view.mask.sum()
    assert view.area_cm2 == pytest.approx(view.mask.sum() * np.prod(simulated_frame.spacing_cm), rel=0.01)
    assert result.volume.ml == pytest.approx(27 + 14.6 * view.area_cm2 - 64)
    assert "Not for clinical use" in json.loads(json.dumps(result.to_dict()))["notice"]


def test_result_has_no_measurements_without_spacing(assessor):
    frames, _ = simulate_exam(1)
    result = assessor.assess(rld=frames["rld"].pixels, sup=frames["sup"].pixels, patient=Patient(50, 80))
    assert len(result.rld.contour) and not result.rld.reasons
    assert (result.rld.area_cm2, result.rld.diameters_cm, result.volume) == (None, None, None)


def test_analyzed_view_is_not_recomputed(assessor, monkeypatch):
    _, pair = simulate_exam(2)
    expected, sup_result = assessor.assess(**pair), assessor.analyze(pair["sup"], view="sup")
    views, run = [], OpenVinoBackend.run
    monkeypatch.setattr(
        OpenVinoBackend,
        "run",
        lambda self, requests, **options: (
            views.extend(request.view for request in requests) or run(self, requests, **options)
        ),
    )
    assert assessor.assess(rld=pair["rld"], sup=sup_result).probabilities == expected.probabilities
    assert views == [View.RLD]


def test_result_of_wrong_view_or_model_is_rejected(assessor, tiny_model):
    _, pair = simulate_exam(2)
    sup_result = assessor.analyze(pair["sup"], view="sup")
    with pytest.raises(ReasonError, match="as SUP"):
        assessor.assess(rld=sup_result, sup=pair["sup"])
    with Assessor(tiny_model, "cpu") as other, pytest.raises(ReasonError, match="another model"):
        other.assess(rld=pair["rld"], sup=sup_result)


def test_results_own_their_memory(assessor):
    frames, pair = simulate_exam(3)
    result = assessor.assess(**pair)
    before = [array.copy() for array in (result.rld.frame, result.rld.logits, result.rld.image)]
    frames["rld"].pixels[:] = 0
    assessor.assess(**simulate_exam(4, 10)[1])
    assert all(map(np.array_equal, before, (result.rld.frame, result.rld.logits, result.rld.image)))


def test_blank_frame_abstains_with_advice(assessor):
    _, pair = simulate_exam(3)
    result = assessor.assess(rld=pair["rld"], sup=np.zeros((480, 640), np.uint8), patient=Patient(50, 80))
    assert (result.content_class, result.probabilities) == (None, None)
    assert [(reason.view, reason.cause) for reason in result.reasons] == [(View.SUP, Cause.BLANK)]
    assert "contact" in str(result.reasons[0])
    assert not result.sup.mask.any()


def test_antrum_cut_by_edge_has_no_area(assessor):
    for seed in range(8):
        frame = simulate_exam(seed)[0]["rld"]
        center_row = int(frame.contour[:, 1].mean())
        result = assessor.analyze(read_scan(frame.pixels[:center_row], spacing_cm=frame.spacing_cm), "rld")
        assert result.reasons and result.area_cm2 is None


@pytest.mark.parametrize("factor", [0.1, 5])
def test_wrong_spacing_unit_abstains_even_after_correction(assessor, factor):
    frame = render(Subject.random(3, volume_ml=160), "rld", shape=(600, 800))
    result = assessor.analyze(read_scan(frame.pixels, spacing_cm=factor * frame.spacing_cm[0]), "rld")
    for view in (result, assessor.correct(result, frame.contour)):
        assert get_causes(view) == {Cause.IMPLAUSIBLE_SIZE} and view.area_cm2 is None


def test_same_frame_is_rejected_unless_regions_are_disjoint(assessor):
    frames = simulate_exam(5)[0]
    rld, sup = frames["rld"].pixels, frames["sup"].pixels
    height, width = rld.shape
    with pytest.raises(ReasonError, match="same image"):
        assessor.assess(rld=rld, sup=read_scan(rld, region=(0, 0, width - 1, height * 3 // 4)))
    left, right = (
        read_scan(
            np.hstack([rld, sup]),
            spacing_cm=frames[view].spacing_cm,
            region=(x, 0, x + width - 1, height - 1),
        )
        for view, x in (("rld", 0), ("sup", width))
    )
    assert assessor.assess(rld=left, sup=right).content_class


def test_color_doppler_frame_abstains(assessor):
    frame = simulate_exam(5)[0]["rld"]
    rgb_frame = cv2.cvtColor(frame.pixels, cv2.COLOR_GRAY2RGB)
    cv2.ellipse(rgb_frame, (320, 330), (60, 22), 10, 0, 360, (230, 40, 20), -1)
    assert get_causes(assessor.analyze(rgb_frame, "rld")) == {Cause.COLOUR_DOPPLER}


def test_non_ultrasound_images_abstain(assessor):
    noise = np.random.default_rng(0).integers(0, 256, (480, 640), np.uint8)
    for image in (noise, cv2.GaussianBlur(noise, (0, 0), 3), np.flipud(simulate_exam(5)[0]["rld"].pixels)):
        assert assessor.analyze(image, "rld").reasons


def test_demo_model_abstains_on_real_scans_of_other_organs(assessor, shared_data):
    cardiac_images = sorted((shared_data / "camus/images").iterdir())[::40]
    for path in [*(shared_data / "dicom").iterdir(), *cardiac_images]:
        assert assessor.analyze(path, "rld").reasons, path.name


def test_correction_updates_measurements_and_grade(assessor):
    frames, pair = simulate_exam(6, 10)
    original = assessor.analyze(pair["rld"], "rld")
    center, spacing_cm = original.contour.mean(axis=0), frames["rld"].spacing_cm[0]
    corrected = assessor.correct(
        original, center + np.array([(-3, -2), (3, -2), (3, 2), (-3, 2)]) / spacing_cm
    )
    assert corrected.corrected and corrected.area_cm2 == pytest.approx(24, rel=1e-4)
    assert corrected.mask.sum() * spacing_cm**2 == pytest.approx(24, rel=0.02)
    before, after = (
        assessor.assess(rld=view, sup=pair["sup"], patient=Patient(40)) for view in (original, corrected)
    )
    assert after.volume.ml == pytest.approx(326.2, abs=0.1)
    assert after.probabilities[0] < before.probabilities[0]


@pytest.mark.parametrize(
    "contour",
    [
        [],
        [(1, 1), (9, 9)],
        "text",
        [(0, 0), (900, 0), (0, 90)],
        [(0, 0), (np.nan, 5), (5, 0)],
        [(0, 0), (90, 90), (90, 0), (0, 70)],
    ],
)
def test_invalid_contour_is_rejected(assessor, contour):
    with pytest.raises(ReasonError, match="contour"):
        assessor.correct(assessor.analyze(simulate_exam(6)[1]["rld"], "rld"), contour)


def test_mostly_blank_cine_abstains(assessor):
    loop = np.zeros((12, 480, 640), np.uint8)
    loop[5] = simulate_exam(7)[0]["rld"].pixels
    assert get_causes(assessor.analyze(read_scan(loop, axes="TYX"), "rld")) == {Cause.BLANK}


def test_eight_threads_match_single_thread_results(assessor):
    pairs = [simulate_exam(seed, 30 * seed)[1] for seed in range(8)] * 6
    expected = [assessor.assess(**pair).to_dict() for pair in pairs]
    with Assessor.demo(device="cpu", threads=1) as single_thread_assessor, ThreadPoolExecutor(8) as pool:
        for shared in (assessor, single_thread_assessor):
            assert (
                list(pool.map(lambda pair, target=shared: target.assess(**pair).to_dict(), pairs)) == expected
            )


def test_close_during_concurrent_calls_raises_closed_error():
    assessor, pair, running = Assessor.demo(device="cpu"), simulate_exam(1)[1], threading.Event()

    def assess_until_closed():
        while True:
            assert assessor.assess(**pair).content_class is ContentClass.III
            running.set()

    with ThreadPoolExecutor(4) as pool:
        workers = [pool.submit(assess_until_closed) for _ in range(4)]
        running.wait(30)
        assessor.close()
        assessor.close()
    assert all("closed" in str(worker.exception()) for worker in workers)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"device": "gpu"}, "device must be"),
        ({"precision": "fp8"}, "precision must be"),
        ({"threads": 0}, "threads must be"),
        ({"device": "cpu", "precision": "fp16"}, "not verified for fp16"),
    ],
)
def test_invalid_option_error_names_parameter(options, cause):
    with pytest.raises(ReasonError, match=cause):
        Assessor.demo(**options)
