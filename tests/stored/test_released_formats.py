"""Backward compatibility: each format-* directory holds a released run and model of simulated exams."""

import json
from pathlib import Path

import pytest

from reason_export.export import export
from reason_sdk import Assessor
from reason_train.run import Run

RELEASE_DIRECTORIES = sorted(Path(__file__).parent.glob("format-*"))


def assert_results_match_release(assessor, release):
    expected = json.loads((release / "expected.json").read_text())
    for exam, expected_result in zip(Run(release / "run").read_exams("test"), expected, strict=True):
        result = assessor.assess_exam(exam)
        assert result.content_class == expected_result["content_class"]
        assert result.probabilities == pytest.approx(expected_result["probabilities"], abs=0.02)
        assert result.rld.area_cm2 == pytest.approx(expected_result["area_cm2"], rel=0.02)


def test_current_format_has_stored_fixture():
    from reason_sdk.model.manifest import FORMAT_VERSION

    assert f"format-{FORMAT_VERSION}" in [release.name for release in RELEASE_DIRECTORIES]


@pytest.mark.parametrize("release", RELEASE_DIRECTORIES, ids=lambda path: path.name)
def test_released_model_reproduces_stored_results(release):
    with Assessor(release / "model", "cpu") as assessor:
        assert_results_match_release(assessor, release)


@pytest.mark.parametrize("release", RELEASE_DIRECTORIES, ids=lambda path: path.name)
def test_released_run_loads_and_exports(release, tmp_path):
    run = Run(release / "run")
    assert_results_match_release(run.create_assessor(), release)
    export(run, tmp_path / "model", precisions=["fp32"], engines=False)
    with Assessor(tmp_path / "model", "cpu") as assessor:
        assert_results_match_release(assessor, release)
