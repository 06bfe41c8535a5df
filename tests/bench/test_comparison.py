"""What `reason-bench` compares, and how it labels the ratios."""

from contextlib import closing

import cv2
import numpy as np
import pytest

from reason_sdk import View
from reason_sdk.backends.openvino.backend import OpenVinoBackend
from reason_sdk.backends.selection import BackendOptions
from reason_sdk.bench import suite
from reason_sdk.bench.report import format_results
from reason_sdk.bench.target import BenchmarkTarget
from reason_sdk.inputs.table import read_table
from reason_sdk.model.bundle import DEMO_EXAM_TABLE, ModelBundle

OPTIONS = BackendOptions("cpu")


@pytest.fixture(scope="module")
def frames():
    exam = read_table(DEMO_EXAM_TABLE)[0]
    return [suite.resize_to_screen(exam.read_scan(view)) for view in View]


@pytest.mark.parametrize("is_same_run", [True, False])
def test_ratio_is_like_for_like_only_for_a_model_of_the_same_run(frames, monkeypatch, is_same_run):
    monkeypatch.setattr(BenchmarkTarget, "_measure_startup", lambda self: {"seconds": 1, "peak_memory_mb": 1})
    run_id = ModelBundle("demo").manifest.provenance["run_id"] if is_same_run else "another run"
    entry = suite.TimedEntry(lambda: sum(range(100)), {"class_agreement": 1, "mask_dice": 1}, run_id)
    results = suite.run_benchmark(["demo"], OPTIONS, frames, {suite.STOCK_BASELINE: entry}, 1)
    (name,) = results["models"]
    expected = {name: {suite.STOCK_BASELINE: results["both_views"][name]["times_stock"]}}
    assert results["like_for_like"] == (expected if is_same_run else {})
    report = "\n".join(format_results(results))
    assert report.startswith("Like for like") == is_same_run
    assert ("not like for like" in report) != is_same_run


def test_timed_call_grades_the_exam_at_its_true_scale(frames):
    with closing(BenchmarkTarget("demo", OPTIONS, frames)) as target:
        result, expected = target.assess(), target._assessor.assess_exam(read_table(DEMO_EXAM_TABLE)[0])
    assert result.content_class == expected.content_class is not None
    assert result.rld.area_cm2 == pytest.approx(expected.rld.area_cm2, rel=0.03)


def test_host_time_replays_one_recorded_inference(frames, monkeypatch):
    target = BenchmarkTarget("demo", OPTIONS, frames)
    calls, run = [], OpenVinoBackend.run
    monkeypatch.setattr(
        OpenVinoBackend, "run", lambda *args, **kwargs: calls.append(1) or run(*args, **kwargs)
    )
    assess = target.assess
    monkeypatch.setattr(target, "assess", lambda assessor=None: assessor and assess(assessor))
    assert set(target._measure_host_and_inference(5)) == {"host_ms", "inference_ms"}
    target.close()
    assert len(calls) == 1


def test_stock_script_returns_the_largest_contour_of_each_map():
    from reason_export.benchmarks.stock_runtimes import run_stock_script

    rld, sup = np.zeros((2, 64, 128), np.uint8)
    rld[4:8, 8:16] = rld[32:48, 64:96] = 255
    _, (rld_contour, sup_contour) = run_stock_script(lambda pair: (pair, None), [rld, sup], 32)
    assert cv2.boundingRect(rld_contour) == (16, 16, 8, 8) and sup_contour is None
