"""Completes the patient's age, weight and pregnancy from DICOM headers, and rejects contradictions."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from reason_sdk.core.age import AGE_RANGE_YEARS
from reason_sdk.core.patient import WEIGHT_RANGE_KG, Patient
from reason_sdk.errors import InputError
from reason_sdk.pipeline.header_time import parse_timestamp, read_exam_timestamp

if TYPE_CHECKING:
    from pydicom import Dataset

DAYS_PER_YEAR = 365.25
YEARS_PER_AGE_UNIT = {"D": 1 / DAYS_PER_YEAR, "W": 7 / DAYS_PER_YEAR, "M": 1 / 12, "Y": 1.0}
AGE_TOLERANCE_YEARS = 1.01
"""An age in completed years is up to one year below the exact age."""
INFANT_AGE_TOLERANCE_YEARS = 0.25
WEIGHT_TOLERANCE = 0.1
NOT_PREGNANT, POSSIBLY_PREGNANT, DEFINITELY_PREGNANT = 1, 2, 3
"""Values of PregnancyStatus."""


class _Value(NamedTuple):
    value: float
    source: str


def resolve_patient(stated: Patient | None, headers: Iterable[Dataset | None]) -> Patient | None:
    """`stated`, with each missing value taken from the headers. No error message quotes a header's value."""
    present_headers = [header for header in headers if header is not None]
    if not present_headers:
        return stated
    patient = stated or Patient()
    age_years = _resolve_age(patient.age_years, [_read_ages(header) for header in present_headers])
    weights = [] if patient.weight_kg is None else [_Value(patient.weight_kg, "weight_kg")]
    weights += [weight for header in present_headers for weight in _read_weights(header)]
    for other in weights[1:]:
        agrees = math.isclose(weights[0].value, other.value, rel_tol=WEIGHT_TOLERANCE)
        _check_agreement(agrees, weights[0].source, other.source)
    weight_kg = weights[0].value if weights else None
    pregnant = _resolve_pregnancy(
        patient.pregnant, [header.get("PregnancyStatus") for header in present_headers]
    )
    try:
        resolved = Patient(age_years, weight_kg, pregnant)
    except InputError:
        raise InputError(
            "With the DICOM header's values, the patient's age, weight and pregnancy status are an "
            "impossible combination. Correct the patient's record on the scanner."
        ) from None
    return stated if resolved == patient else resolved


def _resolve_age(stated: float | None, ages_by_header: list[list[_Value]]) -> float | None:
    """A stated age must agree with one value of each header. Otherwise, all the values must agree."""

    def agree(first: float, second: float) -> bool:
        return abs(first - second) <= (
            INFANT_AGE_TOLERANCE_YEARS if max(first, second) < 1 else AGE_TOLERANCE_YEARS
        )

    if stated is not None:
        for ages in filter(None, ages_by_header):
            _check_agreement(any(agree(stated, age.value) for age in ages), "age_years", ages[0].source)
        return stated
    all_ages = [age for ages in ages_by_header for age in ages]
    for other in all_ages[1:]:
        _check_agreement(agree(all_ages[0].value, other.value), all_ages[0].source, other.source)
    return all_ages[0].value if all_ages else None


def _check_agreement(agrees: bool, first_source: str, second_source: str) -> None:
    if not agrees:
        raise InputError(
            f"{first_source} contradicts {second_source}. Check that both views are of this patient, "
            "and correct the wrong value."
        )


def _read_ages(header: Dataset) -> list[_Value]:
    """Scanners write 000Y, or a birth date equal to the exam's or before 1901, for an unknown age."""
    ages = []
    match = re.fullmatch(r"(\d{1,3})([DWMY])", str(header.get("PatientAge") or "").strip().upper())
    if match and match[0] != "000Y":
        ages.append(_Value(int(match[1]) * YEARS_PER_AGE_UNIT[match[2]], "the DICOM PatientAge"))
    birth, exam = parse_timestamp(header.get("PatientBirthDate")), read_exam_timestamp(header)
    if birth and exam and birth.value.year > 1900 and (days := (exam.value - birth.value).days) > 0:
        ages.append(_Value(round(days / DAYS_PER_YEAR, 2), "the DICOM PatientBirthDate"))
    return [age for age in ages if age.value <= AGE_RANGE_YEARS[1]]


def _read_weights(header: Dataset) -> list[_Value]:
    """Scanners write 0 for an unknown weight."""
    with suppress(TypeError, ValueError):
        weight_kg = float(header.get("PatientWeight"))
        if WEIGHT_RANGE_KG[0] <= weight_kg <= WEIGHT_RANGE_KG[1]:
            return [_Value(weight_kg, "the DICOM PatientWeight")]
    return []


def _resolve_pregnancy(stated: bool | None, statuses: list[object]) -> bool | None:
    """A possible pregnancy counts as one, unless the caller excludes it."""
    claims = {
        status == DEFINITELY_PREGNANT for status in statuses if status in (NOT_PREGNANT, DEFINITELY_PREGNANT)
    }
    _check_agreement(len(claims) < 2, "One view's PregnancyStatus", "the other's")
    if stated is not None:
        _check_agreement(claims <= {bool(stated)}, f"pregnant={stated}", "the DICOM PregnancyStatus")
        return stated
    return True if POSSIBLY_PREGNANT in statuses else next(iter(claims), None)
