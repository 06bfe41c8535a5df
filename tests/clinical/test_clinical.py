import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reason_sdk import ContentClass, Patient, ReasonError
from reason_sdk.clinical.contour_metrics import compute_contour_metrics
from reason_sdk.clinical.grading import compute_ordinal_probabilities, fuse_log_probabilities
from reason_sdk.clinical.volume import estimate_volume
from reason_sdk.core.contour import extract_contour, map_to_source, measure_contour, rasterize_contour
from reason_sdk.model.manifest import OrdinalModel
from reason_train.stages.ordinal import fit_ordinal_model


def create_ellipse_logits(radius_x, radius_y, x=64.0, y=64.0):
    rows, columns = np.mgrid[:128, :128]
    return (10 * (1 - np.hypot((columns - x) / radius_x, (rows - y) / radius_y))).astype(np.float32)


@settings(derandomize=True, deadline=None, database=None)
@given(st.floats(5, 40), st.floats(5, 40), st.floats(50, 70), st.floats(50, 70), st.floats(0.6, 1.6))
def test_ellipse_is_measured_with_subpixel_accuracy(radius_x, radius_y, x, y, aspect):
    contour = map_to_source(
        extract_contour(create_ellipse_logits(radius_x, radius_y, x, y)), (40, 10, 551, 393), 128
    )
    area, length, width = measure_contour(contour, (0.02 * aspect, 0.02))
    radius_x_cm, radius_y_cm = radius_x * 4 * 0.02, radius_y * 3 * 0.02 * aspect
    assert area == pytest.approx(np.pi * radius_x_cm * radius_y_cm, rel=0.02)
    assert (length, width) == pytest.approx(
        (2 * max(radius_x_cm, radius_y_cm), 2 * min(radius_x_cm, radius_y_cm)), rel=0.04
    )
    rows, columns = np.nonzero(rasterize_contour(contour, (400, 600)))
    assert len(rows) == pytest.approx(np.pi * radius_x * 4 * radius_y * 3, rel=0.025)
    assert (columns.mean(), rows.mean()) == pytest.approx((41.5 + 4 * x, 11 + 3 * y), abs=0.4)


def test_smaller_regions_are_excluded_and_lower_probability_mass_fraction():
    logits = np.maximum(create_ellipse_logits(20, 20, 40), create_ellipse_logits(15, 15, 100))
    points = extract_contour(logits)
    mask = np.full((128, 128), 255, np.uint8)
    metrics = compute_contour_metrics(points, float((logits > 0).sum()), mask, mask)
    assert points[:, 0].max() == pytest.approx(60, abs=0.1)
    assert metrics[:3] == pytest.approx((np.pi * 400 / 128**2, 400 / 625, 0), abs=0.01)


def test_contour_on_scan_boundary_has_high_boundary_fraction():
    mask = np.full((128, 128), 255, np.uint8)
    assert (
        compute_contour_metrics(
            extract_contour(create_ellipse_logits(20, 20, y=127)), 600, mask, mask
        ).boundary_fraction
        > 0.35
    )


@pytest.mark.parametrize(
    ("area", "patient", "formula", "ml", "in_range"),
    [
        (10, Patient(50), "Perlas", 109.0, True),
        (4, Patient(80), "Perlas", 0.0, False),
        (40, Patient(20), "Perlas", 585.4, False),
        (5, Patient(10), "Spencer", 24.94, True),
        (2, Patient(11 / 12), "Spencer", 0.597, True),
    ],
)
def test_estimate_volume_matches_published_formulas(area, patient, formula, ml, in_range):
    volume = estimate_volume(area, patient)
    assert (volume.formula, volume.in_range, volume.note is None) == (formula, in_range, in_range)
    assert volume.ml == pytest.approx(ml)


@pytest.mark.parametrize("patient", [None, Patient(), Patient(0.5), Patient(30, pregnant=True)])
def test_estimate_volume_returns_none_if_no_formula_applies(patient):
    assert estimate_volume(10, patient) is None


def test_high_risk_threshold_is_configurable():
    assert estimate_volume(10, Patient(50, 50)).ml_per_kg == pytest.approx(2.18)
    assert estimate_volume(10, Patient(50, 50)).above_threshold is True
    assert estimate_volume(10, Patient(50, 50), 2.3).above_threshold is False


@pytest.mark.parametrize(
    "values", [{"age_years": -1}, {"age_years": "54"}, {"weight_kg": 0}, {"weight_kg": float("nan")}]
)
def test_patient_rejects_invalid_values(values):
    with pytest.raises(ReasonError, match=next(iter(values))):
        Patient(**values)


def test_class_limits_belong_to_lower_class():
    assert [ContentClass.from_volume(ml) for ml in (0, 50, 50.1, 100, 100.1)] == ["I", "I", "II", "II", "III"]


def test_fit_ordinal_recovers_generating_parameters():
    true_model, generator = OrdinalModel((4.0, -1.0, 2.0, 0.0), (-1.0, 1.5)), np.random.default_rng(0)
    assert compute_ordinal_probabilities(np.zeros(4), true_model) == pytest.approx(
        [0.26894, 0.54863, 0.18243], abs=1e-5
    )
    sizes = generator.normal(0, 0.5, (4000, 4))
    fitted = fit_ordinal_model(
        sizes, generator.multinomial(1, compute_ordinal_probabilities(sizes, true_model))
    )
    assert (*fitted.weights, *fitted.cuts) == pytest.approx((*true_model.weights, *true_model.cuts), abs=0.25)


def test_fuse_log_probabilities_ignores_input_with_zero_weight():
    network, sizes = np.array([0.5, 0.3, 0.2]), np.array([0.1, 0.1, 0.8])
    assert fuse_log_probabilities(network, sizes, 1, 0) == pytest.approx(network)
    assert fuse_log_probabilities(network, sizes, 1, 1) == pytest.approx(np.array([5, 3, 16]) / 24)
