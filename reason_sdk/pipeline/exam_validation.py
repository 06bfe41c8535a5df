"""Validates that two views belong to one exam."""

from __future__ import annotations

import re
from datetime import timedelta
from typing import TYPE_CHECKING

import numpy as np

from reason_sdk.core.types import GrayImage
from reason_sdk.errors import InputError
from reason_sdk.pipeline.header_time import TIMESTAMP_KINDS, read_exam_timestamp, read_timestamp
from reason_sdk.results import ViewResult

if TYPE_CHECKING:
    from pydicom import Dataset

MAX_VIEW_INTERVAL = timedelta(minutes=30)
"""Far longer than it takes to turn a patient. Clear fluid leaves the stomach on this time scale."""
IDENTITY_ATTRIBUTES = {
    "PatientID": "patient IDs",
    "IssuerOfPatientID": "issuers of the patient ID",
    "PatientName": "patient names",
    "PatientBirthDate": "birth dates",
    "PatientSex": "patient sexes",
}


def check_pair(rld: ViewResult, sup: ViewResult) -> None:
    """Raise InputError for one image given as both views, and for the files of two patients or exams."""
    check_same_patient(rld.header, sup.header)
    if _are_equal(rld.image, sup.image) or _is_same_region_of_same_frame(rld, sup):
        raise InputError("The same image was given as both views. Scan once in each position.")


def check_same_patient(rld: Dataset | None, sup: Dataset | None) -> None:
    """Raise InputError if two headers are of different patients or times. No message quotes a value."""
    if rld is None or sup is None:
        return
    for keyword, description in IDENTITY_ATTRIBUTES.items():
        first, second = _get_identity(rld, keyword), _get_identity(sup, keyword)
        # A name may omit its trailing components, such as the middle name.
        if any(a != b for a, b in zip(first, second, strict=False)):
            raise InputError(
                f"The two DICOM files have different {description}. Both views must be of one patient."
            )
    interval = _get_interval(rld, sup)
    if interval is not None and interval > MAX_VIEW_INTERVAL:
        raise InputError(
            f"The two DICOM files were acquired {interval} apart; the limit is {MAX_VIEW_INTERVAL}. "
            "The stomach's content changes, so scan both positions in one exam."
        )


def _get_identity(header: Dataset, keyword: str) -> list[str]:
    """The attribute's components; none if it is absent."""
    text = str(header.get(keyword) or "").strip()
    if keyword == "PatientName":
        return re.findall(r"\w+", text.partition("=")[0].casefold())
    if keyword == "PatientBirthDate":
        text = text.replace(".", "")
    return [text] if text and (keyword, text) != ("PatientSex", "O") else []


def _get_interval(rld: Dataset, sup: Dataset) -> timedelta | None:
    """The time between the views, from the most specific kind of timestamp that both have."""
    for kind in TIMESTAMP_KINDS:
        first, second = read_timestamp(rld, kind), read_timestamp(sup, kind)
        if first and second and first.has_time and second.has_time:
            return abs(first.value - second.value)
    first, second = read_exam_timestamp(rld), read_exam_timestamp(sup)
    return abs(first.value.date() - second.value.date()) if first and second else None


def _is_same_region_of_same_frame(rld: ViewResult, sup: ViewResult) -> bool:
    """A DICOM file and its PNG copy get slightly different scan areas; a split screen's do not overlap."""
    if rld.scan_area is None or sup.scan_area is None:
        return False
    (x0, y0, x1, y1), (left, top, right, bottom) = rld.scan_area.box, sup.scan_area.box
    overlaps = x0 < (left + right) / 2 < x1 and y0 < (top + bottom) / 2 < y1
    return overlaps and _are_equal(rld.frame, sup.frame)


def _are_equal(first: GrayImage | None, second: GrayImage | None) -> bool:
    if first is None or second is None or first.shape != second.shape:
        return False
    middle_row = len(first) // 2  # One row rejects most pairs without reading the whole images.
    return np.array_equal(first[middle_row], second[middle_row]) and np.array_equal(first, second)
