"""What the DICOM headers say about identity, time, scale and the patient."""

import pytest

from reason_sdk import Assessor, Patient, read_scan
from reason_sdk.errors import InputError
from reason_train.simulate import to_dicom
from simulated_exams import get_causes, render_exam

SUBJECT, RLD, SUP = render_exam(20, 160)
pytestmark = pytest.mark.filterwarnings("ignore:Invalid value")


@pytest.fixture(scope="module")
def assess():
    def assess_headers(rld=None, sup=None, patient=None, **common):
        datasets = {"rld": to_dicom(SUBJECT, "rld", RLD), "sup": to_dicom(SUBJECT, "sup", SUP)}
        for dataset, changes in zip(datasets.values(), (rld, sup), strict=True):
            dataset.update({"PatientAge": "050Y", "PatientWeight": 70} | common | (changes or {}))
        return assessor.assess(**datasets, patient=patient)

    with Assessor.demo(device="cpu") as assessor:
        yield assess_headers


@pytest.mark.parametrize("patient_id", ["", "UNKNOWN"])
@pytest.mark.parametrize(
    ("rld", "sup", "message"),
    [
        ({"PatientName": "Ames^Ann"}, {"PatientName": "Bell^Ann"}, "names"),
        ({"PatientBirthDate": "19500101"}, {"PatientBirthDate": "19500202"}, "birth dates"),
        ({"PatientSex": "F"}, {"PatientSex": "M"}, "sexes"),
        ({}, {"StudyDate": "20010101", "ContentDate": "20010101"}, "apart"),
        ({}, {"ContentTime": "150000"}, "apart"),
        ({"AcquisitionDateTime": "20000101080000"}, {"AcquisitionDateTime": "20000101100000.5"}, "apart"),
        ({"ContentTime": "", "StudyTime": ""}, {"StudyDate": "20000102", "ContentDate": ""}, "apart"),
        ({"PatientWeight": 70}, {"PatientWeight": 110}, "PatientWeight"),
        ({"PatientAge": "030Y"}, {"PatientAge": "060Y"}, "PatientAge"),
    ],
)
def test_views_of_different_exams_are_refused(assess, patient_id, rld, sup, message):
    with pytest.raises(InputError, match=message) as raised:
        assess(rld, sup, PatientID=patient_id)
    assert not any(text in str(raised.value) for text in ("Ann", "1950", "110"))


@pytest.mark.parametrize(
    ("rld", "sup"),
    [
        ({"PatientName": "AMES^ANN^^"}, {"PatientName": "Ames^Ann^Marie"}),
        ({"PatientName": ""}, {"PatientName": "Ames^Ann"}),
        ({"ContentTime": "12:04:30"}, {"StudyInstanceUID": "1.2.3"}),
        ({"ContentTime": "235900"}, {"ContentDate": "20000102", "ContentTime": "000200"}),
        ({"ContentDate": "unknown"}, {}),
    ],
)
def test_views_of_one_exam_are_graded(assess, rld, sup):
    assert assess(rld, sup).content_class == "III"


@pytest.mark.parametrize(
    ("header", "stated", "expected"),
    [
        ({}, None, Patient(50, 70)),
        ({}, Patient(50.7), Patient(50.7, 70)),
        ({}, Patient(weight_kg=72), Patient(50, 72)),
        ({"PatientAge": "018M", "PatientWeight": 11}, None, Patient(1.5, 11)),
        ({"PatientAge": "", "PatientBirthDate": "19600101"}, None, Patient(40, 70)),
        ({"PatientAge": "000Y", "PatientBirthDate": "19000101", "PatientWeight": 0}, None, None),
        ({"PregnancyStatus": 1}, None, Patient(50, 70, False)),
        ({"PregnancyStatus": 2}, None, Patient(50, 70, True)),
        ({"PregnancyStatus": 2}, Patient(pregnant=False), Patient(50, 70, False)),
        ({"PregnancyStatus": 4}, None, Patient(50, 70)),
    ],
)
def test_header_completes_the_patient(assess, header, stated, expected):
    assert assess(patient=stated, **header).patient == expected


def test_volume_states_the_values_that_it_used(assess):
    volume = assess().to_dict()["volume"]
    assert (volume["age_years"], volume["weight_kg"], volume["threshold_ml_per_kg"]) == (50, 70, 1.5)


def test_pregnancy_in_the_header_withholds_the_formula_and_the_class(assess):
    result = assess(patient=Patient(50, 70), PregnancyStatus=3)
    assert (get_causes(result), result.volume) == (["outside_population"], None)


@pytest.mark.parametrize(
    ("header", "stated", "message"),
    [
        ({}, Patient(80), "age_years contradicts"),
        ({}, Patient(weight_kg=154), "weight_kg contradicts"),
        ({"PregnancyStatus": 3}, Patient(pregnant=False), "pregnant=False contradicts"),
        ({"PatientBirthDate": "19900101"}, None, "PatientAge contradicts"),
        ({"PatientAge": "001Y", "PatientWeight": 90}, None, "impossible"),
    ],
)
def test_contradiction_is_refused(assess, header, stated, message):
    with pytest.raises(InputError, match=message):
        assess(patient=stated, **header)


def test_stated_scale_must_agree_with_the_files():
    dataset, spacing = to_dicom(SUBJECT, "rld", RLD), RLD.spacing_cm[0]
    assert read_scan(dataset, spacing_cm=1.01 * spacing).spacing_cm == RLD.spacing_cm
    for source in (dataset, read_scan(dataset)):
        with pytest.raises(InputError, match="override_spacing"):
            read_scan(source, spacing_cm=spacing / 2)
    assert read_scan(dataset, spacing_cm=spacing / 2, override_spacing=True).spacing_cm == (spacing / 2,) * 2
