from pathlib import Path

import numpy as np
import pytest

from reason_sdk import ContentClass, Patient
from reason_sdk.clinical.appearance import Appearance
from reason_sdk.clinical.contour_metrics import ContourMetrics
from reason_sdk.inputs.table import Exam
from reason_sdk.model.bundle import DEMO_EXAM_TABLE
from reason_sdk.model.manifest import Population
from reason_train.stages.safety import describe_population, fit_safety_thresholds

IMAGE = Path(next((DEMO_EXAM_TABLE.parent / "images").iterdir()))


def fit(sup_to_rld_ratio, fluid_echogenicity, wall_visibility):
    rld_areas = np.linspace(3, 20, 200)
    areas = np.column_stack([rld_areas, sup_to_rld_ratio * rld_areas])
    metrics = [
        ContourMetrics(
            area / 400, appearance=Appearance(1.5 if area < 5 else fluid_echogenicity, wall_visibility)
        )
        for area in areas.ravel()
    ]
    return fit_safety_thresholds(metrics, areas, True, Population())


def test_uniform_exams_get_the_strictest_thresholds():
    thresholds = fit(0.7, 0.1, 0.9)
    assert (thresholds.max_fluid_echogenicity, thresholds.min_wall_visibility) == (0.5, 0.47)
    assert thresholds.max_sup_to_rld_ratio == pytest.approx(1.09)
    assert thresholds.max_collapsed_area == pytest.approx(5.45, abs=0.05)


def test_thresholds_widen_to_admit_the_validation_exams():
    thresholds = fit(1.5, 0.8, 0.2)
    assert thresholds.max_sup_to_rld_ratio == pytest.approx(1.5 * 1.09)
    assert thresholds.max_fluid_echogenicity == pytest.approx(0.8 * 1.09)


@pytest.mark.parametrize(("wall_visibility", "expected_limit"), [(0.52, 0.47), (0.436, 0.26), (0.2, 0.1)])
def test_wall_limit_falls_faster_than_validation_walls(wall_visibility, expected_limit):
    assert fit(0.7, 0.1, wall_visibility).min_wall_visibility == pytest.approx(expected_limit)


@pytest.mark.parametrize(
    ("patients", "expected"),
    [
        ([Patient()] * 20, Population()),
        ([Patient(40, 70)] * 20 + [Patient(5, 20), Patient(30, 70, True)] * 9, Population()),
        ([Patient(40, 70, True)] * 10, Population(includes_pregnant=True)),
        ([Patient(40, 70), Patient(5.4, 20.5)] * 10, Population(5, 125, 20)),
        ([Patient(3.5, 14), Patient(11.2, 40)] * 10, Population(3, 12, 14)),
    ],
)
def test_population_includes_only_subgroups_with_enough_exams(patients, expected):
    exams = [Exam(1, "p", "e", IMAGE, IMAGE, label=ContentClass.I, patient=patient) for patient in patients]
    assert describe_population(exams) == expected
