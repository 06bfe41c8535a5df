"""Names that other programs parse. Each is a literal here, so that a rename cannot change it."""

import io
from dataclasses import replace

import numpy as np
import pytest

import minimal_onnx_model
from dicom_results import create_dicom_assessment
from reason_sdk import Cause
from reason_sdk.backends import self_test
from reason_sdk.batch import CSV_COLUMNS
from reason_sdk.core.enums import ContentType, Severity, WarningCode
from reason_sdk.outputs.dicom.report import build_report
from reason_sdk.results import ResultWarning

CAUSE_CODES = {
    "blank_frame": ("BLANK", "Blank frame"),
    "colour_doppler": ("COLOUR_DOPPLER", "Colour doppler"),
    "unfamiliar_image": ("UNFAMILIAR", "Unfamiliar image"),
    "no_antrum": ("NO_ANTRUM", "No antrum"),
    "antrum_cut_by_edge": ("CUT_BY_EDGE", "Antrum cut by edge"),
    "implausible_size": ("IMPLAUSIBLE_SIZE", "Implausible size"),
    "unfamiliar_lumen": ("UNFAMILIAR_LUMEN", "Content unlike clear fluid"),
    "wall_not_visible": ("WALL_NOT_VISIBLE", "Part of the wall not visible"),
    "clip_too_short": ("CLIP_TOO_SHORT", "Clip too short to show rest"),
    "missing_view": ("MISSING_VIEW", "View not given"),
    "no_scale": ("NO_SCALE", "Image has no scale"),
    "solid_content": ("SOLID_CONTENT", "Classes do not apply to solid or thick content"),
    "views_swapped": ("VIEWS_SWAPPED", "Views may be swapped"),
    "outside_population": ("OTHER_POPULATION", "Patient outside the training population"),
    "correction_not_gradable": ("UNGRADED_OUTLINE", "Corrected outline cannot be graded"),
    "class_contradicts_volume": ("CLASS_VS_VOLUME", "Class contradicts the formula volume"),
}
WARNING_CODES = {
    "solid_content": ("W_SOLID", "Solid or thick content is high risk at any volume"),
    "high_risk_volume": ("W_VOLUME", "Volume per kg above the high-risk threshold"),
    "above_fasting_area": ("W_FASTING_AREA", "Area above the fasting limit"),
    "high_risk_area_in_pregnancy": ("W_PREGNANCY_AREA", "High-risk area in pregnancy"),
    "perlas_grade_2": ("W_PERLAS_GRADE_2", "Perlas grade 2 is high risk"),
    "inconsistent_content_types": ("W_CONTENT_TYPES", "Content types fit no Perlas grade"),
    "formula_disagrees": ("W_FORMULA", "Formula volume is in another class"),
    "close_classes": ("W_CLOSE_CLASSES", "Two classes not clearly separated"),
    "volume_out_of_range": ("W_OUT_OF_RANGE", "Volume outside the range of the formula"),
    "risk_not_checked": ("W_NOT_CHECKED", "Volume per kg not checked"),
    "unlikely_patient": ("W_PATIENT_VALUES", "Unlikely age, weight or pregnancy status"),
    "rest_not_confirmed": ("W_REST", "Antrum not confirmed to be at rest"),
    "clear_fluid_only": ("W_FLUID_ONLY", "Result applies to clear fluid only"),
}
SEVERITY_CODES = {
    "high_risk": ("HIGH_RISK", "High risk"),
    "caution": ("CAUTION", "Caution"),
    "info": ("INFO", "Information"),
}
CONTENT_TYPE_CODES = {
    "empty": ("TYPE_NONE_SEEN", "No content seen in the antrum"),
    "clear_fluid": ("TYPE_CLEAR_FLUID", "Clear fluid"),
    "solid": ("TYPE_SOLID", "Solid or thick content"),
}


def get_private_codes(dataset):
    items = [item for element in dataset.iterall() if element.VR == "SQ" for item in element.value]
    return {
        item.get("CodeValue") or item.LongCodeValue: item.CodeMeaning
        for item in items
        if item.get("CodingSchemeDesignator") == "99REASON" and "CodeMeaning" in item
    }


@pytest.mark.parametrize(
    ("enum_type", "pinned_codes"),
    [
        (Cause, CAUSE_CODES),
        (WarningCode, WARNING_CODES),
        (Severity, SEVERITY_CODES),
        (ContentType, CONTENT_TYPE_CODES),
    ],
)
def test_every_enum_value_is_pinned(enum_type, pinned_codes):
    assert {member.value for member in enum_type} == set(pinned_codes)


def test_dicom_code_values_are_unique_and_fit_code_value():
    tables = (CAUSE_CODES, WARNING_CODES, SEVERITY_CODES, CONTENT_TYPE_CODES)
    code_values = [code_value for table in tables for code_value, _ in table.values()]
    assert len(set(code_values)) == len(code_values)
    assert max(map(len, code_values)) <= 16


def test_dicom_code_of_each_warning_and_severity():
    warnings = [ResultWarning(code, severity, "Text.") for code in WarningCode for severity in Severity]
    codes = get_private_codes(build_report(replace(create_dicom_assessment(), warnings=tuple(warnings))))
    assert {*WARNING_CODES.values(), *SEVERITY_CODES.values()} <= set(codes.items())


@pytest.mark.parametrize("value", CONTENT_TYPE_CODES)
def test_dicom_code_of_each_content_type(value):
    codes = get_private_codes(build_report(create_dicom_assessment(exam_options={"content_type": value})))
    assert {("CONTENT_TYPE", "Gastric content type"), CONTENT_TYPE_CODES[value]} <= set(codes.items())


@pytest.mark.parametrize(
    ("rld", "sup", "code_value"),
    [
        ("empty", "empty", "PERLAS_GRADE_0"),
        ("clear_fluid", "empty", "PERLAS_GRADE_1"),
        ("clear_fluid", "clear_fluid", "PERLAS_GRADE_2"),
    ],
)
def test_dicom_code_of_each_perlas_grade(rld, sup, code_value):
    result = create_dicom_assessment(exam_options={"content_type": {"rld": rld, "sup": sup}})
    assert {"PERLAS_GRADE", code_value} <= set(get_private_codes(build_report(result)))


def test_dicom_class_meaning_is_fixed_when_classes_are_close():
    result = create_dicom_assessment(exam_options={"probabilities": (0.05, 0.5, 0.45)})
    assert get_private_codes(build_report(result))["CLASS_II"] == "Class II: over 50 to 100 mL of fluid"


@pytest.mark.parametrize("value", CAUSE_CODES)
def test_dicom_code_of_each_cause(value):
    code_value, code_meaning = CAUSE_CODES[value]
    codes = get_private_codes(build_report(create_dicom_assessment(cause=Cause(value))))
    assert codes[code_value] == code_meaning
    assert {"REASON", "CANNOT_ASSESS"} <= set(codes)


def test_dicom_codes_of_a_graded_exam():
    assert set(get_private_codes(build_report(create_dicom_assessment(corrected=True)))) == {
        *("ANTRUM", "CLASS", "CLASS_II", "CORRECTED", "PERLAS", "VOLUME_PER_KG"),
        *("PROBABILITY_I", "PROBABILITY_II", "PROBABILITY_III"),
        *("RISK_THRESHOLD", "WARNING", "SEVERITY", "MESSAGE", "HIGH_RISK", "CAUTION", "INFO"),
        *("W_VOLUME", "W_FASTING_AREA", "W_FORMULA", "W_REST", "W_FLUID_ONLY"),
    }


def test_json_keys():
    document = create_dicom_assessment().to_dict()
    assert set(document) == {
        *("content_class", "probabilities", "reasons", "volume", "formula_disagrees", "notice"),
        *("runtime", "rld", "sup", "warnings", "content_type", "perlas_grade"),
    }
    assert set(document["warnings"][0]) == {"code", "severity", "message"}
    assert set(document["volume"]) == {
        *("formula", "ml", "ml_per_kg", "above_threshold", "in_range", "note"),
        *("age_years", "weight_kg", "threshold_ml_per_kg"),
    }
    assert set(document["runtime"]) == {
        *("backend", "device", "hardware", "precision", "model_id", "sdk_version", "demo"),
    }
    assert set(document["rld"]) == {
        *("reasons", "area_cm2", "diameters_cm", "spacing_cm", "frame_index", "frames_used"),
        *("area_spread", "corrected", "contour"),
    }
    (reason,) = create_dicom_assessment(cause=Cause("no_antrum")).to_dict()["reasons"]
    assert set(reason) == {"view", "cause", "message"}


def test_csv_columns():
    assert ",".join(CSV_COLUMNS) == (
        "row,patient_id,exam_id,status,content_class,probability_I,probability_II,probability_III,"
        "rld_area_cm2,rld_length_cm,rld_width_cm,sup_area_cm2,sup_length_cm,sup_width_cm,"
        "formula,formula_ml,formula_ml_per_kg,above_threshold,formula_disagrees,formula_note,"
        "reasons,error,notice,model_id,precision,"
        "headline,reason_codes,warning_codes,warning_severities,warnings,"
        "content_type,perlas_grade,age_years,weight_kg,pregnant,threshold_ml_per_kg"
    )


def test_self_test_keys(tmp_path):
    content = (minimal_onnx_model.write_model(tmp_path / "model") / self_test.SELF_TEST_FILE).read_bytes()
    suffixes = ("frame", "box", "detected_box", "keep", "image", "logits", "map_sum", "features", "scores")
    assert set(np.load(io.BytesIO(content))) == {
        f"{view}_{suffix}" for view in ("rld", "sup") for suffix in suffixes
    }
