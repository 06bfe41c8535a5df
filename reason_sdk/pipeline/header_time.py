"""Dates and times in a DICOM header, including the punctuated forms of older scanners."""

from __future__ import annotations

import re
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pydicom import Dataset

TIMESTAMP_KINDS = ("Acquisition", "Content", "Series", "Study")
"""The prefixes of the date and time keywords, from most to least specific."""
_DATE_TIME = re.compile(r"(\d{4})(\d\d)(\d\d)(?:(\d\d)(\d\d)?(\d\d)?)?")


class Timestamp(NamedTuple):
    value: datetime
    has_time: bool


def parse_timestamp(date: object, time: object = None) -> Timestamp | None:
    """Parse a DA or DT value, with an optional TM value. Returns None for an absent or invalid one."""
    text = re.sub(r"^(\d{4})\.(\d\d)\.", r"\1\2", str(date or "")) + str(time or "").replace(":", "")
    if not (date and (match := _DATE_TIME.match(text))):
        return None
    year, month, day, hour, minute, second = (int(part or 0) for part in match.groups())
    try:
        return Timestamp(datetime(year, month, day, hour, minute, min(second, 59)), match[4] is not None)
    except ValueError:
        return None


def read_timestamp(header: Dataset, kind: str) -> Timestamp | None:
    if kind == "Acquisition" and (timestamp := parse_timestamp(header.get("AcquisitionDateTime"))):
        return timestamp
    time = header.get(f"{kind}Time")
    return parse_timestamp(header.get(f"{kind}Date") or (time and header.get("StudyDate")), time)


def read_exam_timestamp(header: Dataset) -> Timestamp | None:
    """The most specific timestamp that the header has."""
    return next(filter(None, (read_timestamp(header, kind) for kind in TIMESTAMP_KINDS)), None)
