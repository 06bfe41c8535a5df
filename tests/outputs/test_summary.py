import re

import pytest

from reason_sdk.core.enums import NOT_FOR_CLINICAL_USE, Cause, Severity, View
from reason_sdk.core.patient import Patient
from reason_sdk.outputs.summary import build_summary_lines, describe
from result_factories import create_assessment, create_view_result


def test_summary_contains_class_measurements_and_warnings():
    # A radius of 2 cm: 12.57 cm2, so 27 + 14.6 x 12.57 - 1.28 x 50 = 146 mL.
    rld = create_view_result(View.RLD, radius=50, is_at_rest=True)
    sup = create_view_result(View.SUP, radius=25, is_at_rest=True)
    assert describe(create_assessment(rld, sup, patient=Patient(50, 80), demo=True)) == [
        "Class II: over 50 to 100 mL of fluid",
        "Warning, HIGH RISK: The volume, 1.83 mL/kg, is above the high-risk threshold of 1.5 mL/kg. "
        "[high_risk_volume]",
        "Warning, HIGH RISK: The RLD area, 12.6 cm2, is above the fasting limit of 10 cm2. "
        "[above_fasting_area]",
        "Probabilities: I 20%, II 70%, III 10%",
        "RLD antrum: area 12.6 cm2, diameters 4.0 x 4.0 cm",
        "SUP antrum: area 3.1 cm2, diameters 2.0 x 2.0 cm",
        "Volume by the Perlas formula: 146 mL, 1.83 mL/kg",
        "Values used: age 50 years, weight 80 kg, high-risk threshold 1.5 mL/kg",
        "Warning: The formula's volume is in class III, and the model says class II. Check the outline. "
        "[formula_disagrees]",
        "Note: This grades clear fluid only. Solids are high risk at any volume. "
        "Gastric surgery or a large hiatus hernia invalidates the result. [clear_fluid_only]",
        NOT_FOR_CLINICAL_USE,
    ]


def test_matching_volume_below_threshold_has_no_warning():
    views = [create_view_result(view, is_at_rest=True) for view in View]
    assert "Warning" not in " ".join(describe(create_assessment(*views, patient=Patient(50, 80))))


@pytest.mark.parametrize(
    ("options", "expected_headline", "expected_severity"),
    [
        ({}, "Class II: over 50 to 100 mL of fluid", Severity.INFO),
        ({"probabilities": (0.5, 0.45, 0.05)}, "Class I or II: up to 100 mL of fluid", Severity.CAUTION),
        ({"probabilities": (0.05, 0.45, 0.5)}, "Class II or III: over 50 mL of fluid", Severity.CAUTION),
        (
            {"probabilities": (0.5, 0.05, 0.45)},
            "Class I or III: up to 50 mL or over 100 mL of fluid",
            Severity.CAUTION,
        ),
        ({"content_type": "solid"}, "Solid or thick content: high risk at any volume", Severity.HIGH_RISK),
        ({"has_sup": False}, "Cannot assess", Severity.CAUTION),
        (
            {"has_sup": False, "patient": Patient(20, 45)},
            "High risk, although no class can be given",
            Severity.HIGH_RISK,
        ),
    ],
)
def test_headline(options, expected_headline, expected_severity):
    assert build_summary_lines(create_assessment(**options))[0] == (expected_headline, expected_severity)


def test_solid_content_summary_has_no_class_or_volume():
    lines = describe(create_assessment(patient=Patient(50, 80), content_type="solid"))
    assert not re.search("Class |Probabilities|mL", " ".join(lines))


def test_abstention_summary_has_advice_and_no_class():
    lines = describe(
        create_assessment(create_view_result(View.RLD, cause=Cause.COLOUR_DOPPLER), patient=Patient(50, 80))
    )
    assert lines[0] == "Cannot assess"
    assert lines[1].startswith("RLD: Colour covers the tissue")
    assert not re.search("Class|Probabilities|mL|RLD antrum", " ".join(lines))


@pytest.mark.parametrize(
    ("spacing", "patient", "explanation"),
    [
        (None, Patient(50), "RLD area"),
        ((0.04, 0.04), None, "patient's age"),
        ((0.04, 0.04), Patient(30, pregnant=True), "pregnancy"),
        ((0.04, 0.04), Patient(0.5), "at this age"),
    ],
)
def test_missing_volume_is_explained(spacing, patient, explanation):
    lines = describe(create_assessment(create_view_result(View.RLD, spacing=spacing), patient=patient))
    assert explanation in next(line for line in lines if line.endswith("[risk_not_checked]"))


def test_summary_reports_cine_frames_correction_and_clamped_volume():
    rld = create_view_result(View.RLD, radius=20, frames_used=(3, 40, 77), area_spread=0.04)
    text = "\n".join(
        describe(create_assessment(rld, create_view_result(View.SUP, corrected=True), patient=Patient(80)))
    )
    for phrase in ("frames 3/40/77", "spread 4%", "corrected by the operator", "negative volume"):
        assert phrase in text


def test_probabilities_never_round_to_0_or_100_percent():
    assert (
        describe(create_assessment(probabilities=(1.0, 0.0, 0.0)))[1]
        == "Probabilities: I >99%, II <1%, III <1%"
    )
