import json
import sys
from dataclasses import replace

import cv2
import highdicom as hd
import numpy as np
import pydicom
import pytest
from pydicom.sr.codedict import codes
from pydicom.uid import SecondaryCaptureImageStorage, UltrasoundMultiFrameImageStorage, generate_uid

from dicom_results import (
    STUDY_UID,
    create_dicom_assessment,
    create_header,
    dump_report,
    find_validator_errors,
)
from reason_sdk import Assessor, Patient, read_scan
from reason_sdk.cli.main import main
from reason_sdk.core.enums import NOT_FOR_CLINICAL_USE, Cause, View
from reason_sdk.errors import InputError, MissingExtraError, OutputError
from reason_sdk.outputs.dicom import write_dicom
from reason_sdk.outputs.overlay import render_overlay
from reason_train.simulate import Subject, render, render_loop, to_dicom
from result_factories import create_assessment, create_view_result

RETIRED_ULTRASOUND = "1.2.840.10008.5.1.4.1.1.6"
CINE_OPTIONS = {
    "header": create_header(SOPClassUID=UltrasoundMultiFrameImageStorage, NumberOfFrames=90),
    "frame_index": 40,
    "frames_used": (3, 40, 77),
    "area_spread": 0.04,
}
CASES = {
    "still": {},
    "demo": {"demo": True},
    "loop": CINE_OPTIONS,
    "no scale": {"spacing": None},
    "corrected": {"corrected": True},
    "one-frame loop": {
        "header": create_header(SOPClassUID=UltrasoundMultiFrameImageStorage, NumberOfFrames=1)
    },
    "secondary capture": {"header": create_header(SOPClassUID=SecondaryCaptureImageStorage)},
    "lossy": {"header": create_header(LossyImageCompression="01")},
    "odd size": {"frame": np.zeros((241, 323), np.uint8)},
    "another study": {"header": create_header(StudyInstanceUID=generate_uid())},
    "one view": {"demo": True, "exam_options": {"has_sup": False}},
    "solid": {"demo": True, "exam_options": {"content_type": "solid"}},
    "Perlas grade": {"exam_options": {"content_type": {"rld": "clear_fluid", "sup": "empty"}}},
    "no weight": {"exam_options": {"patient": Patient(50)}},
    **{cause: {"cause": cause, "demo": True} for cause in Cause},
}


def write_and_read_datasets(result, output_directory):
    return {path.stem: pydicom.dcmread(path) for path in write_dicom(result, output_directory)}


def read_planar_groups(output_directory):
    return hd.sr.srread(output_directory / "report.dcm").content.get_planar_roi_measurement_groups()


@pytest.mark.parametrize("case", CASES)
def test_dciodvfy_and_dsrdump_accept_every_object(case, tmp_path):
    for path in write_dicom(create_dicom_assessment(**CASES[case]), tmp_path):
        assert find_validator_errors(path) == []
    assert "Imaging Measurement Report" in dump_report(tmp_path / "report.dcm")


@pytest.mark.parametrize("cause", [Cause.BLANK, Cause.COLOUR_DOPPLER])
def test_frame_rejected_before_inference_produces_valid_objects(cause, tmp_path):
    subject = Subject.random(3, volume_ml=150)
    scans = {view.value: read_scan(to_dicom(subject, view, render(subject, view))) for view in View}
    pixels = np.repeat(scans["rld"].frames[0][..., None], 3, axis=2)
    height, width = scans["rld"].shape
    if cause is Cause.BLANK:
        pixels[:] = 0
    else:
        cv2.circle(pixels, (width // 2, height // 2), height // 12, (230, 40, 20), -1)
    scans["rld"] = replace(read_scan(pixels), header=scans["rld"].header)
    with Assessor.demo(device="cpu") as assessor:
        result = assessor.assess(**scans)
    assert [reason.cause for reason in result.reasons] == [cause]
    assert result.rld.image is None and result.rld.logits is None
    assert (result.rld.scan_area is None) == (cause is Cause.BLANK)

    datasets = write_and_read_datasets(result, tmp_path)
    assert set(datasets) == {"report", "overlay", "segmentation_sup"}
    assert np.array_equal(datasets["overlay"].pixel_array, render_overlay(result))
    assert [error for path in tmp_path.iterdir() for error in find_validator_errors(path)] == []
    assert f"({cause.name},99REASON" in dump_report(tmp_path / "report.dcm")


def test_report_contains_class_measurements_and_contours(tmp_path):
    result = create_dicom_assessment()
    write_dicom(result, tmp_path)
    text = dump_report(tmp_path / "report.dcm")
    for phrase in (
        '"Gastric content class")=(CLASS_II,99REASON',
        '"Probability of class II")="0.7"',
        '"Volume")="146.4',
        '"Volume per body weight")="1.83',
        '"Subject Age")="50',
        '"Body weight")="80',
        '"High-risk threshold")="1.5',
        '"Area")="12.56',
        '"Area")="3.14',
        "(102535000,SCT",
        "(40199007,SCT",
        '"Algorithm Version")="SDK 0.1.0, model 0123456789abcdef"',
        "above the high-risk threshold",
        "UNVERIFIED",
    ):
        assert phrase in text
    assert "clinical use" not in text.lower()
    for group, view in zip(read_planar_groups(tmp_path), (result.rld, result.sup), strict=True):
        assert group.roi.value == pytest.approx(np.vstack([view.contour, view.contour[:1]]) + 0.5)
        assert group.roi.ContentSequence[0].referenced_sop_instance_uid == view.header.SOPInstanceUID


def test_images_contain_masks_and_overlay_in_source_study(tmp_path):
    result = create_dicom_assessment()
    datasets = write_and_read_datasets(result, tmp_path)
    assert np.array_equal(datasets["overlay"].pixel_array, render_overlay(result))
    for view in (result.rld, result.sup):
        segmentation = datasets[f"segmentation_{view.view}"]
        assert np.array_equal(segmentation.pixel_array, view.mask)
        assert segmentation.SourceImageSequence[0].ReferencedSOPInstanceUID == view.header.SOPInstanceUID
    assert {
        (dataset.StudyInstanceUID, dataset.PatientID, str(dataset.PatientName))
        for dataset in datasets.values()
    } == {(STUDY_UID, "P7", "Test^Patient")}
    assert len({dataset.SeriesInstanceUID for dataset in datasets.values()}) == 4


def test_one_view_result_replaces_previous_supine_segmentation(tmp_path):
    write_dicom(create_dicom_assessment(), tmp_path)
    paths = write_dicom(
        create_dicom_assessment(demo=True, exam_options={"has_sup": False}), tmp_path, force=True
    )
    assert {path.stem for path in tmp_path.iterdir()} == {"report", "overlay", "segmentation_rld"}
    for path in paths:
        description = pydicom.dcmread(path).SeriesDescription
        assert description.startswith("NOT FOR CLINICAL USE - HIGH RISK - Cannot assess")
    text = dump_report(tmp_path / "report.dcm")
    for phrase in ("(MISSING_VIEW,99REASON", "(W_VOLUME,99REASON", '"Volume")="146.4'):
        assert phrase in text


def test_view_without_scale_has_contour_and_no_area(tmp_path):
    result = create_dicom_assessment(cause=Cause.NO_SCALE, spacing=None)
    assert "segmentation_rld" in write_and_read_datasets(result, tmp_path)
    rld_group, _ = read_planar_groups(tmp_path)
    assert not rld_group.get_measurements()
    assert "NO_SCALE" in [item.value.value for item in rld_group.get_qualitative_evaluations()]


def test_exam_cause_is_in_exam_group_only(tmp_path):
    write_dicom(create_dicom_assessment(exam_options={"exam_cause": Cause.VIEWS_SWAPPED}), tmp_path)
    (exam_group,) = hd.sr.srread(tmp_path / "report.dcm").content.get_image_measurement_groups()
    assert "VIEWS_SWAPPED" in [item.value.value for item in exam_group.get_qualitative_evaluations()]
    assert dump_report(tmp_path / "report.dcm").count("(VIEWS_SWAPPED,") == 1


def test_cine_is_referenced_by_frame_and_has_no_segmentation(tmp_path):
    assert "segmentation_rld" not in write_and_read_datasets(
        create_dicom_assessment(**CINE_OPTIONS), tmp_path
    )
    group = read_planar_groups(tmp_path)[0]
    (area,) = group.get_measurements(codes.SCT.Area)
    assert group.roi.ContentSequence[0].referenced_frame_numbers == [41]
    assert area.referenced_images[0].referenced_frame_numbers == [4, 41, 78]
    assert area.derivation == codes.SCT.Mean


def test_every_object_contains_abstention_and_demo_notice(tmp_path):
    datasets = write_and_read_datasets(create_dicom_assessment(cause=Cause.NO_ANTRUM, demo=True), tmp_path)
    assert set(datasets) == {"report", "overlay", "segmentation_sup"}
    text = dump_report(tmp_path / "report.dcm")
    for name, dataset in datasets.items():
        assert dataset.SeriesDescription.startswith("NOT FOR CLINICAL USE - Cannot assess")
        summary = text if name == "report" else dataset.ImageComments
        assert NOT_FOR_CLINICAL_USE in summary
        assert "No single clear antrum" in summary
    assert "(CANNOT_ASSESS,99REASON" in text
    assert "(NO_ANTRUM,99REASON" in text
    assert "Probability" not in text
    assert "Volume" not in text


@pytest.mark.parametrize("name", ["Müller^Jörg", "山田^太郎", "Madonna"])
def test_patient_name_is_copied_and_not_in_warnings(name, tmp_path, recwarn):
    for dataset in write_and_read_datasets(
        create_dicom_assessment(header=create_header(PatientName=name)), tmp_path
    ).values():
        assert dataset.PatientName == (name if "SUP" not in dataset.SeriesDescription else "Test^Patient")
    assert not [warning for warning in recwarn if name in str(warning.message)]


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_legacy_or_anonymized_header_produces_valid_objects(tmp_path):
    legacy_header = create_header(
        SOPClassUID=RETIRED_ULTRASOUND,
        StudyDate="1994.11.05",
        StudyTime="11:20:00",
        PatientBirthDate="00000000",
        PatientSex="U",
    )
    del legacy_header.PatientID, legacy_header.PatientName
    datasets = write_and_read_datasets(create_dicom_assessment(header=legacy_header), tmp_path)
    assert [error for path in tmp_path.iterdir() for error in find_validator_errors(path)] == []
    report = datasets["report"]
    assert (report.StudyDate, report.StudyTime, report.PatientBirthDate) == ("19941105", "112000", "")
    assert datasets["segmentation_rld"].SourceImageSequence[0].ReferencedSOPClassUID == RETIRED_ULTRASOUND


@pytest.mark.parametrize(
    ("source", "message"),
    [(None, "RLD source is not DICOM"), (create_header(StudyInstanceUID=""), "no StudyInstanceUID")],
)
def test_source_without_study_uid_is_rejected(source, message, tmp_path):
    with pytest.raises(InputError, match=message):
        write_dicom(create_dicom_assessment(header=source), tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_force_replaces_only_previous_result_files(tmp_path):
    (tmp_path / "scan.dcm").write_text("the scanner's")
    (tmp_path / "segmentation_rld.dcm").write_text("an earlier exam's")
    with pytest.raises(InputError, match="already exists"):
        write_dicom(create_dicom_assessment(**CINE_OPTIONS), tmp_path)
    assert len(list(tmp_path.iterdir())) == 2
    paths = write_dicom(create_dicom_assessment(**CINE_OPTIONS), tmp_path, force=True)
    assert set(tmp_path.iterdir()) == {tmp_path / "scan.dcm", *paths}


def test_full_disk_preserves_previous_result(tmp_path, monkeypatch):
    before = {path: path.read_bytes() for path in write_dicom(create_dicom_assessment(), tmp_path)}

    def raise_disk_full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(hd.seg.Segmentation, "save_as", raise_disk_full)
    with pytest.raises(OutputError, match="No space"):
        write_dicom(create_dicom_assessment(**CINE_OPTIONS), tmp_path, force=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_missing_extra_error_names_dicom_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "highdicom", None)
    with pytest.raises(MissingExtraError, match=r"\[dicom\]"):
        write_dicom(create_dicom_assessment(), tmp_path)


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_real_scanner_headers_produce_valid_objects(shared_data, tmp_path):
    files = sorted((shared_data / "dicom").glob("*.dcm"))
    assert files
    for file in files:
        scan = read_scan(file)
        views = [create_view_result(view, frame=scan.frames[0], header=scan.header) for view in View]
        has_illegal_uid_root = scan.header.StudyInstanceUID.startswith("999.")
        for path in write_dicom(create_assessment(*views), tmp_path / file.stem):
            errors = find_validator_errors(path)
            assert [
                line for line in errors if not (has_illegal_uid_root and "Illegal root for UID" in line)
            ] == [], file
            assert pydicom.dcmread(path).StudyInstanceUID == scan.header.StudyInstanceUID
        assert "Area" in dump_report(tmp_path / file.stem / "report.dcm")


def test_assess_command_dicom_output_matches_json_output(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subject = Subject.random(3, volume_ml=150)
    for view, frames in (
        (View.RLD, list(render_loop(subject, View.RLD, 30, frame_time_s=0.5))),
        (View.SUP, render(subject, View.SUP)),
    ):
        to_dicom(subject, view, frames).save_as(f"{view}.dcm", enforce_file_format=True)
    command = "assess demo --rld rld.dcm --sup sup.dcm --json --dicom-out results"
    assert main(command.split()) == 0
    printed, output_directory = json.loads(capsys.readouterr().out), tmp_path / "results"
    assert [find_validator_errors(path) for path in output_directory.iterdir()] == [[], [], []]
    assert f"(CLASS_{printed['content_class']}," in dump_report(output_directory / "report.dcm")
    (area,) = read_planar_groups(output_directory)[0].get_measurements(codes.SCT.Area)
    assert area.value == pytest.approx(printed["rld"]["area_cm2"], abs=1e-4)
    assert area.referenced_images[0].referenced_frame_numbers == [
        index + 1 for index in printed["rld"]["frames_used"]
    ]
