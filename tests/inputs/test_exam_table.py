"""Exam table parsing: formatting variants and errors."""

from dataclasses import replace

import pytest

from reason_sdk import Assessor
from reason_sdk.core.enums import View
from reason_sdk.core.patient import Patient
from reason_sdk.errors import InputError
from reason_sdk.inputs.table import InvalidRow, read_rows, read_table
from reason_sdk.model.bundle import DEMO_EXAM_TABLE
from reason_train.evaluation.scoring import evaluate
from scan_files import create_dicom, create_region_item, save_dicom
from synthetic_frames import create_small_frame

CONTENT_HEADER = "patient_id,rld,content_type,rld_content_type,sup_content_type\np,a,"
VALID_TABLE = """\
patient_id,rld,sup,rld_mask,label,volume_ml,age_years,weight_kg,pregnant,spacing_cm
007,scans/ü 1,scans/b,m/a,II,,54,70.5,no,0.025
007,scans/c,scans/d,,,100.5,,,yes,0.03 0.02
"""


@pytest.fixture
def write_table(tmp_path):
    def write_text(text, encoding="utf-8"):
        (tmp_path / "exams.csv").write_bytes(text.encode(encoding))
        return tmp_path / "exams.csv"

    return write_text


def test_valid_table_is_parsed(write_table, tmp_path):
    first, second = read_table(write_table(VALID_TABLE))
    assert (first.row, first.patient_id, first.exam_id, second.exam_id) == (2, "007", "007-1", "007-2")
    assert (first.rld, first.rld_mask, first.sup_mask) == (tmp_path / "scans/ü 1", tmp_path / "m/a", None)
    assert (first.label, second.label, second.volume_ml) == ("II", "III", 100.5)
    assert (first.patient, second.patient) == (Patient(54, 70.5, False), Patient(pregnant=True))
    assert (first.sup_spacing_cm, second.rld_spacing_cm) == (0.025, (0.03, 0.02))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + VALID_TABLE,
        VALID_TABLE.replace("\n", "\r\n"),
        VALID_TABLE.replace("\n", "\r"),
        VALID_TABLE.replace(",", ";").replace(".", ","),
        VALID_TABLE.replace(",", "\t"),
        VALID_TABLE.replace(",", " , "),
        VALID_TABLE.replace("patient_id,rld", "Patient ID,RLD").replace("weight_kg", "Weight (kg)"),
        VALID_TABLE.replace("\n", "\n\n,,,\n"),
        VALID_TABLE.replace("\n", ",,\n"),
        'Gastric study, "ward 4\n\n' + VALID_TABLE,
        VALID_TABLE + VALID_TABLE.splitlines()[0],
        VALID_TABLE.replace("/", "\\"),
        VALID_TABLE.replace(",,,", ",NA,n/a,"),
        VALID_TABLE.replace("70.5", '"70,5"').replace("yes", "TRUE"),
        *(VALID_TABLE.replace("II", label) for label in ("ii", "2", "2.0", "\u2161")),
        VALID_TABLE.replace("70.5", "70.5 kg").replace("54", "\uff15\uff14"),
    ],
)
def test_formatting_variants_parse_identically(write_table, text):
    expected, actual = (
        [replace(exam, row=0) for exam in read_table(write_table(content))] for content in (VALID_TABLE, text)
    )
    assert actual == expected


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("II", "IV", "row 2: label must be"),
        ("II,", "II,20", "row 2: label II disagrees"),
        ("100.5", "-1", "row 3: volume_ml cannot"),
        ("100.5", '"1,200"', "row 3: .*ambiguous"),
        ("70.5", "155 lb", "row 2: weight_kg must be a plain number"),
        (VALID_TABLE, "patient_id\trld\tvolume_ml\na\t1\t1.200\n", "row 2: .*ambiguous"),
        ("54", "inf", "row 2: age_years must be a plain number"),
        ("54", "540", "row 2: age_years"),
        ("70.5", "70,5", "row 2: .*more cells"),
        ("yes", "maybe", "row 3: pregnant"),
        ("0.025", "0.3", "row 2: .*not mm"),
        ("scans/c", "", "row 3: rld must not be empty"),
        ("scans/b", '"scans/b', "Row 2 .*quotation"),
        ("sup,", "supine,", "lacks sup"),
        ("volume_ml", "Label", "label more than once"),
        (VALID_TABLE, "", "lacks patient_id"),
        (VALID_TABLE, "patient_id,rld,sup\n", "no exams"),
    ],
)
def test_errors_name_row_and_cause(write_table, old, new, cause):
    with pytest.raises(InputError, match=cause):
        read_table(write_table(VALID_TABLE.replace(old, new)))


def test_zero_based_labels_are_rejected(write_table):
    rows = read_rows(write_table("title\npatient_id,rld,sup,label\na,1,2,0\nb,3,4,2\nc,5,6,III\n"))
    assert [row.row for row in rows if isinstance(row, InvalidRow) and "0-based" in row.error] == [3, 4]
    assert rows[2].label == "III"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_non_utf8_table_is_rejected(write_table, encoding):
    with pytest.raises(InputError, match=r"exams\.csv: .*not UTF-8"):
        read_table(write_table(VALID_TABLE, encoding))


def test_misspelled_column_logs_suggestion(write_table, caplog):
    read_table(write_table("patient_id,rld,sup,Lable,Age group,notes\na,1,2,I,30-40,none\n"))
    assert [message.split()[-1] for message in caplog.messages] == ["label?", "age_years?"]


def test_row_selects_region_and_spacing(write_table, tmp_path):
    halves = [create_region_item((0, 0, 63, 95)), create_region_item((64, 0, 127, 95))]
    save_dicom(create_dicom([create_small_frame()], regions=halves), tmp_path / "a")
    (exam,) = read_table(
        write_table(
            "patient_id,rld,sup,rld_region,sup_region,sup_spacing_cm,override_spacing\np,a,a,1,2,0.05,yes\n"
        )
    )
    assert [(scan.region[0], scan.spacing_cm) for scan in map(exam.read_scan, View)] == [
        (0, (0.03, 0.02)),
        (64, (0.05, 0.05)),
    ]
    assert exam.read_mask(View.RLD, (96, 128)) is None


def test_stated_spacing_must_agree_with_file_unless_overridden(write_table, tmp_path):
    regions = [create_region_item((0, 0, 127, 95))]
    save_dicom(create_dicom([create_small_frame()], regions=regions), tmp_path / "a")
    for exam in read_table(
        write_table("patient_id,rld,spacing_cm,override_spacing\np,a,0.05,\np,a,0.05,no\n")
    ):
        with pytest.raises(InputError, match="override_spacing"):
            exam.read_scan(View.RLD)


def test_empty_pregnant_cell_is_unknown(write_table):
    exams = read_table(write_table("patient_id,rld,pregnant\na,1,\nb,2,no\nc,3,yes\n"))
    assert [exam.patient.pregnant for exam in exams] == [None, False, True]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (",,", None),
        ("Clear fluid,,", "clear_fluid"),
        ("solid,,empty", "solid"),
        (",,solid", {"rld": None, "sup": "solid"}),
        ("clear_fluid,clear-fluid,empty", {"rld": "clear_fluid", "sup": "empty"}),
    ],
)
def test_content_types_give_finding(write_table, cells, expected):
    (exam,) = read_table(write_table(CONTENT_HEADER + cells))
    assert exam.content_finding == expected


@pytest.mark.parametrize("cells", ["liquid,,", "solid,empty,", "empty,,solid", "empty,clear_fluid,empty"])
def test_invalid_or_contradictory_content_type_is_rejected(write_table, cells):
    with pytest.raises(InputError, match="row 2: content_type"):
        read_table(write_table(CONTENT_HEADER + cells))


@pytest.mark.parametrize("sup_column", ["", ",sup"])
def test_row_without_sup_is_assessed_and_evaluated_as_one_view(write_table, sup_column):
    (demo_exam,) = read_table(DEMO_EXAM_TABLE)
    row = f"p,{demo_exam.rld},clear_fluid,{demo_exam.read_scan(View.RLD).spacing_cm[0]}"
    (exam,) = read_table(write_table(f"patient_id,rld,content_type,spacing_cm{sup_column}\n{row}\n"))
    with Assessor.demo(device="cpu") as assessor:
        result, (outcome,) = assessor.assess_exam(exam), evaluate(assessor, [exam]).outcomes
    assert (result.sup, result.content_class, result.content_type) == (None, None, "clear_fluid")
    assert (outcome.predicted, outcome.causes) == (None, ("missing_view",))


@pytest.mark.parametrize(
    ("title", "text", "attribute", "expected"),
    [
        ("Age (yrs)", "54", "patient", Patient(54)),
        ("Age in months", "216", "patient", Patient(18)),
        ("Body weight [lb]", "200", "patient", Patient(weight_kg=90.718474)),
        ("weight_g", "3500", "patient", Patient(weight_kg=3.5)),
        ("Pregnancy status", "Not pregnant", "patient", Patient(pregnant=False)),
        ("Pregnant (Y/N)", "1", "patient", Patient(pregnant=True)),
        ("Pixel spacing (mm)", "0.2", "rld_spacing_cm", 0.02),
        ("RLD pixel size (µm/px)", "300 200", "rld_spacing_cm", (0.03, 0.02)),
        ("Ingested volume (mL)", "120", "label", "III"),
        ("Volume (L)", "0.1", "label", "II"),
        ("Weight (lb),weight_kg,Weight", "154,70,1", "patient", Patient(weight_kg=70)),
        ("# Age,#weight_kg,Height (cm),Body mass index,Page", "1,2,3,4,5", "patient", Patient()),
        ("Gestational age (weeks),Birth weight (g)", "30,3000", "patient", Patient()),
    ],
)
def test_column_synonyms_and_units_are_converted(write_table, title, text, attribute, expected):
    (exam,) = read_table(write_table(f"patient_id,rld,{title}\na,1,{text}\n"))
    assert getattr(exam, attribute) == expected


@pytest.mark.parametrize(
    ("title", "column"),
    [
        ("Age", "age_years"),
        ("PatientAge", "age_years"),
        ("Weight", "weight_kg"),
        ("Weight (st)", "weight_kg"),
        ("Pixel spacing", "spacing_cm"),
        ("Scale (px/cm)", "spacing_cm"),
        ("Volume (mL/kg)", "volume_ml"),
        ("Pregnent", "pregnant"),
        ("Gastric content", "content_type"),
        ("SUP image", "sup"),
    ],
)
def test_ambiguous_column_error_names_intended_column(write_table, title, column):
    with pytest.raises(InputError, match=f"rename it to {column} if"):
        read_table(write_table(f"patient_id,rld,{title}\na,1,0.2\n"))


def test_dicom_pregnancy_status_code_is_not_read_as_yes(write_table):
    header = "patient_id,rld,Pregnancy status\n"
    with pytest.raises(InputError, match="1 means not pregnant"):
        read_table(write_table(header + "a,1,1\n"))
    assert [exam.patient.pregnant for exam in read_table(write_table(header + "a,1,1\nb,2,0\n"))] == [
        True,
        False,
    ]
