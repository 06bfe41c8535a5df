"""Attributes copied from a source header, which may be outdated, anonymized or incomplete."""

import re
from datetime import datetime

from pydicom import DataElement, Dataset
from pydicom.multival import MultiValue
from pydicom.uid import UltrasoundImageStorage, UltrasoundMultiFrameImageStorage
from pydicom.valuerep import CUSTOMIZABLE_CHARSET_VR

from reason_sdk.errors import InputError
from reason_sdk.inputs.read_errors import wrap_read_errors
from reason_sdk.results import ViewResult

REQUIRED_UID_KEYWORDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")
ALWAYS_COPIED_KEYWORDS = ("PatientID", "StudyID", "AccessionNumber")
OPTIONAL_KEYWORDS = ("IssuerOfPatientID", "StudyDescription")
TIME_PATTERN = re.compile(r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?")


def build_source_dataset(view: ViewResult) -> Dataset:
    """Copy the patient, study and instance attributes of `view.header`, normalized to valid values."""
    source_name, header = f"the {view.view.name} source", view.header
    if header is None:
        raise InputError(
            f"DICOM results are written to their source's study, but {source_name} is not DICOM. "
            "Pass the scanner's DICOM files or datasets."
        )
    source = Dataset()
    with wrap_read_errors(source_name):
        if missing_keywords := [keyword for keyword in REQUIRED_UID_KEYWORDS if not header.get(keyword)]:
            raise InputError(
                f"The header has no {' or '.join(missing_keywords)}, so DICOM results cannot reference it."
            )
        for keyword in REQUIRED_UID_KEYWORDS:
            if isinstance(header.get(keyword), MultiValue):
                raise InputError(f"{keyword} has several values, so DICOM results cannot reference it.")
        _copy_attributes(
            header,
            source,
            [*REQUIRED_UID_KEYWORDS, *ALWAYS_COPIED_KEYWORDS, *filter(header.get, OPTIONAL_KEYWORDS)],
        )
        source.PatientSex = header.PatientSex if header.get("PatientSex") in ("F", "M", "O") else ""
        source.PatientBirthDate = _normalize_date(header.get("PatientBirthDate"))
        source.StudyDate = _normalize_date(header.get("StudyDate"))
        time = str(header.get("StudyTime")).replace(":", "")
        source.StudyTime = time if TIME_PATTERN.fullmatch(time) else ""
        if (frame_count := int(header.get("NumberOfFrames") or 1)) > 1:
            source.NumberOfFrames = frame_count
        source.LossyImageCompression = "01" if header.get("LossyImageCompression") == "01" else "00"
    source.Rows, source.Columns = view.shape
    source.SOPClassUID = UltrasoundMultiFrameImageStorage if frame_count > 1 else UltrasoundImageStorage
    source.PatientName = source.ReferringPhysicianName = ""
    return source


def restore_source_attributes(dataset: Dataset, *views: ViewResult) -> Dataset:
    """Restore the names and SOP classes that `build_source_dataset` omits. Names come from `views[0]`.

    highdicom prints single-component names in a warning, and rejects retired SOP classes.
    """
    headers = [view.header for view in views if view.header is not None]
    sop_class_by_instance = {header.SOPInstanceUID: header.SOPClassUID for header in headers}
    _copy_attributes(headers[0], dataset, ["PatientName", "ReferringPhysicianName"])

    def update_element(item: Dataset, element: DataElement) -> None:
        if element.keyword == "ReferencedSOPInstanceUID":
            item.ReferencedSOPClassUID = sop_class_by_instance[element.value]
        elif element.VR in CUSTOMIZABLE_CHARSET_VR and not str(element.value).isascii():
            dataset.SpecificCharacterSet = "ISO_IR 192"

    dataset.walk(update_element)
    return dataset


def _copy_attributes(header: Dataset, target: Dataset, keywords: list[str]) -> None:
    """Copy values as decoded text, independent of the source's character set."""
    for keyword in keywords:
        value = header.get(keyword) or ""
        # pydicom splits text at each backslash, even in an attribute that allows only one value.
        parts = value if isinstance(value, MultiValue) else [value]
        text = "\\".join(part.decode("ascii") if isinstance(part, bytes) else str(part) for part in parts)
        setattr(target, keyword, text)


def _normalize_date(value: object) -> str:
    """Convert YYYYMMDD or the legacy YYYY.MM.DD to YYYYMMDD, and an invalid date to ""."""
    try:
        return datetime.strptime(str(value).replace(".", ""), "%Y%m%d").date().isoformat().replace("-", "")
    except ValueError:
        return ""
