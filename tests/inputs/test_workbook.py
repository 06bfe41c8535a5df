"""Exam tables in .xlsx workbooks: cell types, sheets, limits and corruption."""

import datetime
import io
import subprocess
import sys
import zipfile
from collections import Counter

import openpyxl
import pytest

from file_fuzzer import corrupt_bytes
from reason_sdk.core.patient import Patient
from reason_sdk.errors import InputError
from reason_sdk.inputs.table import read_rows, read_table

HEADER = ["Patient ID", "rld", "label", "Age (years)", "weight_kg", "pregnant", "spacing_cm", "exam_id"]
ROWS = [
    ["007", "scans/ü 1", 2, 54, 70.125, False, 0.025, "e1"],
    ["b", "c", "III", 30, None, True, None, None],
]
SHEET_PART = "xl/worksheets/sheet1.xml"
TRIAL_COUNT = 80


@pytest.fixture
def workbook():
    workbook = openpyxl.Workbook()
    for row in (HEADER, *ROWS):
        workbook.active.append(row)
    return workbook


@pytest.fixture
def save_workbook(workbook, tmp_path):
    def save(transforms=None):
        """`transforms` maps a part's name to a function that edits its bytes."""
        workbook.save(stream := io.BytesIO())
        with zipfile.ZipFile(stream) as source, zipfile.ZipFile(tmp_path / "exams.xlsx", "w") as target:
            for name in source.namelist():
                content = (transforms or {}).get(name, bytes)(source.read(name))
                target.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
        return tmp_path / "exams.xlsx"

    return save


def replace_bytes(old, new):
    def transform(content):
        assert old in content
        return content.replace(old, new)

    return transform


def test_workbook_equals_csv(save_workbook, tmp_path):
    lines = [",".join("" if value is None else str(value) for value in row) for row in (HEADER, *ROWS)]
    (tmp_path / "exams.csv").write_text("\n".join(lines), "utf-8")
    exams = read_table(save_workbook())
    assert exams == read_table(tmp_path / "exams.csv")
    assert (exams[0].patient_id, exams[0].label, exams[0].patient) == (
        "007",
        "II",
        Patient(54, 70.125, False),
    )


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (7, "000", "007"),
        (7, '"P"0000', "P0007"),
        (7.0, "General", "7"),
        (123456789012345, "0", "123456789012345"),
    ],
)
def test_numeric_patient_id_is_read_as_displayed(workbook, save_workbook, value, number_format, expected):
    workbook.active["A2"] = value
    workbook.active["A2"].number_format = number_format
    assert read_table(save_workbook())[0].patient_id == expected


@pytest.mark.parametrize(
    ("coordinate", "value", "cause"),
    [
        ("A2", datetime.date(2024, 1, 2), "patient_id is a date"),
        ("E2", datetime.date(2024, 5, 7), "weight_kg is a date"),
        ("A2", 1234567890123456789, "patient_id is a number that a spreadsheet has rounded"),
        ("E2", "3.500", "weight_kg '3.500' is ambiguous"),
        ("B2", "#REF!", "rld has the formula error #REF!"),
        ("D2", "=50+4", "age_years is a formula with no stored result"),
    ],
)
def test_converted_cell_invalidates_its_row_only(workbook, save_workbook, coordinate, value, cause):
    workbook.active[coordinate] = value
    first, second = read_rows(save_workbook())
    assert (first.row, second.label) == (2, "III")
    assert first.error.startswith(cause)


def test_numeric_cell_with_three_decimals_is_not_ambiguous(workbook, save_workbook):
    workbook.active["D2"], workbook.active["E2"] = 0, 3.255
    assert read_table(save_workbook())[0].patient == Patient(0, 3.255, False)


def test_dates_are_valid_in_exam_id_and_other_columns(workbook, save_workbook):
    workbook.active["I1"], workbook.active["I3"] = "Date", "=TODAY()"
    workbook.active["H2"] = workbook.active["I2"] = datetime.date(2024, 1, 2)
    assert [exam.exam_id for exam in read_table(save_workbook())] == ["2024-01-02", "b-1"]


def test_formula_gives_stored_result_but_not_placeholder(workbook, save_workbook):
    workbook.active["D2"] = "=50+4"
    path = save_workbook({SHEET_PART: replace_bytes(b"</f><v />", b"</f><v>54</v>")})
    assert read_table(path)[0].patient.age_years == 54
    with pytest.raises(InputError, match="no stored result"):
        read_table(save_workbook({SHEET_PART: replace_bytes(b"</f><v />", b"</f><v>0</v>")}))


def test_merged_cell_applies_to_each_row(workbook, save_workbook):
    workbook.active.merge_cells("A2:A3")
    workbook.active.merge_cells("E2:E3")
    assert [(exam.patient_id, exam.patient.weight_kg) for exam in read_table(save_workbook())] == [
        ("007", 70.125)
    ] * 2


def test_wrong_dimensions_and_formatted_empty_cells_are_ignored(workbook, save_workbook):
    workbook.active["XFD1048576"].number_format = "0.00"
    assert len(read_table(save_workbook({SHEET_PART: replace_bytes(b"A1:XFD1048576", b"A1:A1")}))) == 2


def test_only_visible_sheet_with_header_is_read(workbook, save_workbook):
    table = workbook.active
    table.insert_rows(1, 2)
    table["A1"] = "Gastric study"
    workbook.create_sheet("Notes", 0).append(["Scanned in ward 4"])
    copy = workbook.copy_worksheet(table)
    with pytest.raises(InputError, match="sheets 'Sheet', 'Sheet Copy' each have an exam table"):
        read_table(save_workbook())
    copy.sheet_state = "hidden"
    assert [exam.row for exam in read_table(save_workbook())] == [4, 5]


@pytest.mark.parametrize("coordinate", ["A1000000", "XFD3", "SA100000"])
def test_oversized_sheet_is_rejected(workbook, save_workbook, coordinate):
    workbook.active[coordinate] = 1
    with pytest.raises(InputError, match="The limit is 200,000 rows"):
        read_table(save_workbook())


def test_oversized_archive_is_rejected(save_workbook):
    with pytest.raises(InputError, match="limit of 64 MiB"):
        read_table(save_workbook({SHEET_PART: lambda content: content + b" " * 2**26}))


def test_other_spreadsheet_formats_are_named(tmp_path):
    (tmp_path / "exams.xls").write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1")
    with zipfile.ZipFile(tmp_path / "exams.ods", "w") as archive:
        archive.writestr("content.xml", "")
    for name, cause in (("exams.xls", "password-protected"), ("exams.ods", "not an .xlsx workbook")):
        with pytest.raises(InputError, match=cause):
            read_table(tmp_path / name)


def test_table_package_does_not_import_openpyxl():
    code = "import sys, reason_sdk.inputs.table; print('openpyxl' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize("part", [None, SHEET_PART, "xl/workbook.xml", "xl/styles.xml"])
def test_corrupted_workbook_is_read_or_rejected(save_workbook, part, recwarn):
    path, outcome_counts = save_workbook(), Counter()
    expected, archive_content = read_rows(path), path.read_bytes()
    for seed in range(TRIAL_COUNT):
        if part:
            save_workbook({part: lambda content, seed=seed: corrupt_bytes(content, seed)})
        else:
            path.write_bytes(corrupt_bytes(archive_content, seed))
        try:
            rows = read_rows(path)
        except InputError as error:
            assert path.name in str(error)
            outcome_counts["rejected"] += 1
        else:
            assert part or rows == expected  # The archive's checksums detect a change to any cell.
            outcome_counts["read"] += 1
    assert outcome_counts["rejected"] > 0
    assert not recwarn.list
