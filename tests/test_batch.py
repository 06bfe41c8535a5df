import csv

import pytest
from PIL import Image

from reason_sdk import Assessor
from reason_sdk.batch import assess_table
from reason_sdk.core.enums import NOT_FOR_CLINICAL_USE, View
from reason_sdk.errors import InputError
from reason_train.simulate import Subject, render, to_dicom

SUBJECT = Subject.random(3, volume_ml=150)


@pytest.fixture(scope="module")
def assessor():
    with Assessor.demo(threads=1) as assessor:
        yield assessor


@pytest.fixture
def write_table(tmp_path):
    for view in View:
        to_dicom(SUBJECT, view, render(SUBJECT, view)).save_as(
            tmp_path / f"{view}.dcm", enforce_file_format=True
        )
    Image.new("L", (320, 240)).save(tmp_path / "blank.png")

    def write_rows(*rows):
        with (tmp_path / "exams.csv").open("w", newline="", encoding="utf-8") as stream:
            csv.writer(stream).writerows([("patient_id", "rld", "sup", "age_years", "weight_kg"), *rows])
        return tmp_path / "exams.csv"

    return write_rows


def read_csv_rows(path):
    with path.open(newline="", encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


def test_invalid_rows_are_recorded_and_valid_rows_assessed(assessor, write_table, tmp_path, capsys):
    path = write_table(
        ("a", "absent.dcm", "sup.dcm", 40, 70),
        ("b", "rld.dcm", "sup.dcm", "old", 70),
        ("c", "blank.png", "sup.dcm", SUBJECT.age_years, SUBJECT.weight_kg),
        ("Zoë", "rld.dcm", "sup.dcm", "", ""),
    )
    assert assess_table(assessor, path, tmp_path / "out.csv") == 2
    missing, malformed, blank, valid = rows = read_csv_rows(tmp_path / "out.csv")
    assert [row["status"] for row in rows] == ["error", "error", "cannot_assess", "assessed"]
    assert "absent.dcm" in missing["error"]
    assert "old" in malformed["error"]
    assert (blank["content_class"], "shows no tissue" in blank["reasons"]) == ("", True)
    expected = assessor.assess(rld=tmp_path / "rld.dcm", sup=tmp_path / "sup.dcm", patient=SUBJECT.patient)
    assert (valid["row"], valid["patient_id"], valid["content_class"]) == ("5", "Zoë", expected.content_class)
    values = [float(valid[name]) for name in ("probability_III", "sup_area_cm2", "formula_ml_per_kg")]
    assert values == pytest.approx(
        [expected.probabilities[2], expected.sup.area_cm2, expected.volume.ml_per_kg], abs=1e-4
    )
    assert (float(valid["age_years"]), float(valid["weight_kg"])) == (SUBJECT.age_years, SUBJECT.weight_kg)
    assert {row["notice"] for row in rows} == {NOT_FOR_CLINICAL_USE}
    printed = capsys.readouterr()
    assert (printed.out, "4/4" in printed.err) == ("", True)


def test_spreadsheet_formulas_are_escaped(assessor, write_table, tmp_path):
    escaped_by_text = {
        "=1+1": "'=1+1",
        "+1": "'+1",
        "-1": "'-1",
        "@SUM(A1)": "'@SUM(A1)",
        "a;=1": "a;'=1",
        "p-1": "p-1",
    }
    assess_table(
        assessor,
        write_table(*[(text, "absent", "sup.dcm") for text in escaped_by_text]),
        tmp_path / "out.csv",
    )
    assert [row["patient_id"] for row in read_csv_rows(tmp_path / "out.csv")] == list(
        escaped_by_text.values()
    )


def test_exam_table_is_never_overwritten(assessor, write_table):
    path = write_table(("a", "rld.dcm", "sup.dcm"))
    with pytest.raises(InputError, match="is the exam table"):
        assess_table(assessor, path, path, force=True)
