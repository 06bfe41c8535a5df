"""Every output shows the same warnings and the same values behind a volume, and none reassures."""

import csv
import json
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import highdicom as hd
import pytest
from PIL import ImageDraw

from dicom_results import create_dicom_assessment
from reason_sdk import Cause, Patient, View
from reason_sdk.batch import assess_table
from reason_sdk.core.enums import WarningCode
from reason_sdk.model.bundle import DEMO_EXAM_TABLE
from reason_sdk.outputs.dicom.private_codes import SEVERITY_CODES, WARNING_CODES
from reason_sdk.outputs.dicom.report import build_report
from reason_sdk.outputs.overlay import render_overlay
from reason_sdk.outputs.summary import describe
from result_factories import create_assessment, create_view_result

CASES = {
    "high volume": {},
    "one view": {"has_sup": False},
    "solid": {"content_type": "solid"},
    "close classes": {"probabilities": (0.5, 0.45, 0.05)},
    "grade 0": {"content_type": {"rld": "empty", "sup": "empty"}},
    "grade 2": {"content_type": {"rld": "clear_fluid", "sup": "clear_fluid"}},
    "no grade": {"content_type": {"rld": "empty", "sup": "clear_fluid"}},
    "pregnant": {"patient": Patient(30, 70, True), "exam_cause": Cause.OUTSIDE_POPULATION},
    "child": {"patient": Patient(4, 15)},
    "unlikely patient": {"patient": Patient(96, 25)},
    "no weight": {"patient": Patient(50)},
}
SEVERITY_BY_LABEL = {"Warning, HIGH RISK": "high_risk", "Warning": "caution", "Note": "info"}
REASSURANCE_PATTERN = re.compile(r"safe|empty|low.risk", re.IGNORECASE)


def parse_text_warnings(text):
    matches = re.findall(rf"({'|'.join(SEVERITY_BY_LABEL)}): (.*?) \[(\w+)\]", " ".join(text.split()))
    return [(code, SEVERITY_BY_LABEL[label], message) for label, message, code in matches]


def get_warning_tuples(result):
    return [(warning.code, warning.severity, warning.message) for warning in result.warnings]


def write_csv_row(result, path):
    assessor = SimpleNamespace(runtime=result.runtime, assess_exam=lambda _: result)
    assess_table(assessor, DEMO_EXAM_TABLE, path)
    (row,) = csv.DictReader(path.read_text("utf-8-sig").splitlines())
    return row


def get_report_warnings(report):
    enum_by_code = {code: member for member, (code, _) in (WARNING_CODES | SEVERITY_CODES).items()}
    (group,) = hd.sr.ComprehensiveSR.from_dataset(report).content.get_image_measurement_groups()
    return [
        (
            enum_by_code[item.value.value],
            enum_by_code[item.ContentSequence[0].value.value],
            item.ContentSequence[1].value,
        )
        for item in group[0].ContentSequence
        if item.name.value == "WARNING"
    ]


def record_overlay_text(result, monkeypatch):
    rows = []
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda _, __, text, *args, **kwargs: rows.append(text))
    render_overlay(result)
    return " ".join(rows)


@pytest.fixture
def render_workstation_text(monkeypatch):
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    widgets = pytest.importorskip("PySide6.QtWidgets")
    from PySide6.QtGui import QTextDocumentFragment

    _application = widgets.QApplication.instance() or widgets.QApplication([])
    workstation_class = runpy.run_path(Path(__file__).parents[2] / "examples/workstation.py")["Workstation"]

    def render_text(result):
        window = SimpleNamespace(headline=widgets.QLabel(), details=widgets.QLabel())
        workstation_class.show_result(window, result)
        return (
            f"{window.headline.text()} {QTextDocumentFragment.fromHtml(window.details.text()).toPlainText()}"
        )

    return render_text


def test_cases_cover_every_warning_code():
    results = [create_dicom_assessment(exam_options=options) for options in CASES.values()]
    assert {warning.code for result in results for warning in result.warnings} == set(WarningCode)


@pytest.mark.parametrize("case", CASES)
def test_warnings_are_identical_in_every_output(case, tmp_path, monkeypatch):
    result = create_dicom_assessment(exam_options=CASES[case])
    document = json.loads(json.dumps(result.to_dict()))
    row, report = write_csv_row(result, tmp_path / "out.csv"), build_report(result)
    csv_cells = (
        row["warning_codes"].split(),
        row["warning_severities"].split(),
        row["warnings"].split(" | "),
    )
    summary_text, overlay_text = " ".join(describe(result)), record_overlay_text(result, monkeypatch)
    warnings_by_output = {
        "summary": parse_text_warnings(summary_text),
        "json": [(item["code"], item["severity"], item["message"]) for item in document["warnings"]],
        "csv": list(zip(*csv_cells, strict=True)),
        "dicom": get_report_warnings(report),
        "overlay": parse_text_warnings(overlay_text),
    }
    assert warnings_by_output == dict.fromkeys(warnings_by_output, get_warning_tuples(result))
    assert overlay_text.endswith(summary_text)
    assert not REASSURANCE_PATTERN.search(f"{overlay_text} {report} {row['headline']} {row['reasons']}")


@pytest.mark.parametrize("case", CASES)
def test_workstation_shows_identical_warnings(case, render_workstation_text):
    result = create_dicom_assessment(exam_options=CASES[case])
    text = render_workstation_text(result)
    assert parse_text_warnings(text) == get_warning_tuples(result)
    assert text.split() == " ".join(describe(result)).split()


@pytest.mark.parametrize("cause", [None, *Cause])
@pytest.mark.parametrize("patient", [None, Patient(80, 90), Patient(4, 15)])
def test_summary_never_states_low_risk(cause, patient):
    rld = create_view_result(View.RLD, radius=15, cause=cause)
    result = create_assessment(rld, probabilities=(1, 0, 0), patient=patient, content_type="empty")
    assert not REASSURANCE_PATTERN.search(" ".join(describe(result)))


def test_one_view_csv_row_has_volume_its_inputs_and_reason_code(tmp_path):
    result = create_dicom_assessment(exam_options={"has_sup": False, "content_type": "clear_fluid"})
    expected_cells = {
        "status": "cannot_assess",
        "headline": "High risk, although no class can be given",
        "reason_codes": "missing_view",
        "content_type": "clear_fluid",
        "sup_area_cm2": "",
        "above_threshold": "True",
        "age_years": "50",
        "weight_kg": "80",
        "pregnant": "",
        "threshold_ml_per_kg": "1.5",
    }
    row = write_csv_row(result, tmp_path / "out.csv")
    assert {name: row[name] for name in expected_cells} == expected_cells
