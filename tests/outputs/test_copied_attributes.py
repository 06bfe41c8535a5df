"""Values copied from a source header reach every DICOM object unchanged."""

import pydicom
import pytest

from dicom_results import create_dicom_assessment, create_header
from reason_sdk.errors import InputError
from reason_sdk.outputs.dicom import write_dicom
from reason_sdk.outputs.dicom.source import REQUIRED_UID_KEYWORDS

TEXT_KEYWORDS = (
    *("PatientID", "IssuerOfPatientID", "PatientName", "ReferringPhysicianName"),
    *("StudyID", "AccessionNumber", "StudyDescription"),
)


@pytest.mark.parametrize("text", ["12\\34", "\\1234", "12\\\\34\\", "Zoë\\山田"])
def test_value_with_backslash_is_copied_unchanged(text, tmp_path):
    header = create_header(**dict.fromkeys(TEXT_KEYWORDS, text))
    result = create_dicom_assessment(header=header)
    result.sup.header.update(dict.fromkeys(TEXT_KEYWORDS, text))
    for path in write_dicom(result, tmp_path):
        dataset = pydicom.dcmread(path)
        stored_values = {keyword: dataset.get_item(keyword).value.rstrip() for keyword in TEXT_KEYWORDS}
        assert stored_values == dict.fromkeys(TEXT_KEYWORDS, text.encode())


@pytest.mark.parametrize("keyword", REQUIRED_UID_KEYWORDS)
def test_uid_with_backslash_is_rejected(keyword, tmp_path):
    with pytest.raises(InputError, match=f"{keyword} has several values"):
        write_dicom(create_dicom_assessment(header=create_header(**{keyword: "1.2\\3.4"})), tmp_path)
    assert not list(tmp_path.iterdir())
