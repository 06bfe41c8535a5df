"""Assessments of synthetic DICOM sources, and third-party validation of their DICOM output."""

import shutil
import subprocess

import pytest
from pydicom import Dataset
from pydicom.uid import UltrasoundImageStorage, generate_uid

from reason_sdk.core.enums import View
from reason_sdk.core.patient import Patient
from result_factories import create_assessment, create_view_result

STUDY_UID = generate_uid()


def create_header(**overrides):
    dataset = Dataset()
    identity = {"SOPClassUID": UltrasoundImageStorage, "SOPInstanceUID": generate_uid()}
    study = {"StudyInstanceUID": STUDY_UID, "SeriesInstanceUID": generate_uid(), "StudyDate": "20260301"}
    dataset.update(identity | study | {"PatientID": "P7", "PatientName": "Test^Patient"} | overrides)
    return dataset


def create_dicom_assessment(demo=False, exam_options=None, **rld_options):
    return create_assessment(
        create_view_result(View.RLD, **{"header": create_header(), "radius": 50} | rld_options),
        create_view_result(View.SUP, header=create_header(), radius=25),
        **{"patient": Patient(50, 80), "demo": demo} | (exam_options or {}),
    )


def find_program(name):
    return (
        shutil.which(name) or shutil.which(name, path="/usr/sbin") or pytest.skip(f"{name} is not installed")
    )


def find_validator_errors(path):
    """Return dciodvfy's error lines, after asserting that it recognized the IOD."""
    lines = subprocess.run(
        [find_program("dciodvfy"), path], capture_output=True, errors="replace"
    ).stderr.splitlines()
    assert {"ComprehensiveSR", "SCImage", "Segmentation"} & set(lines), lines
    return [line for line in lines if "Error" in line]


def dump_report(path):
    """Return the report as printed by DCMTK's dsrdump."""
    process = subprocess.run(
        [find_program("dsrdump"), "+Pl", "+Pu", path], capture_output=True, encoding="utf-8", check=True
    )
    assert "E:" not in process.stderr
    return process.stdout
