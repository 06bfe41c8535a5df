"""Validation of an exam table and its files before training."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from tqdm import tqdm

from reason_sdk.core.enums import ContentClass, View
from reason_sdk.core.scan_area import ScanArea
from reason_sdk.core.types import GrayImage, Mask
from reason_sdk.errors import InputError
from reason_sdk.inputs.scan import Scan
from reason_sdk.inputs.table import Exam, InvalidRow
from reason_sdk.pipeline.exam_validation import check_same_patient
from reason_sdk.preprocessing.resampling import resample
from reason_sdk.preprocessing.scan_area import detect_scan_area
from reason_train.data.annotated_image import check_annotated_image

MASK_CHECK_SIZE = 128
MAX_ANTRUM_FRACTION = 0.7
"""The largest valid mask, as a fraction of the scan area."""
MaskCallback = Callable[[int, View, GrayImage, ScanArea, Mask], None]
"""Receives the row number, the view, the frame, its scan area and its mask."""


@dataclass
class ValidationReport:
    problems: list[str] = field(default_factory=list)
    """Errors that prevent training."""
    warnings: list[str] = field(default_factory=list)


def validate_exams(
    rows: Sequence[Exam | InvalidRow], on_mask: MaskCallback | None = None
) -> ValidationReport:
    """Read each image and mask once. `on_mask` is called for each view whose image and mask are readable."""
    validator = _ExamValidator(on_mask)
    for row in tqdm(rows, "checking", unit="exam", disable=None, leave=False):
        if isinstance(row, InvalidRow):
            validator.report.problems.append(f"row {row.row}: {row.error}")
        else:
            validator.check_exam(row)
    validator.check_table([row for row in rows if isinstance(row, Exam)])
    return validator.report


def find_problems(rows: Sequence[Exam | InvalidRow]) -> list[str]:
    """The errors that prevent training, in row order."""
    return validate_exams(rows).problems


def get_training_frame(scan: Scan) -> tuple[GrayImage, ScanArea]:
    """A still's frame and its scan area."""
    if len(scan.frames) > 1:
        raise InputError(
            f"{scan.name} is a loop of {len(scan.frames)} frames. Training requires one still per view."
        )
    frame = scan.frames[0]
    scan_area = detect_scan_area(frame, scan.region, scan.apex)
    if scan_area is None:
        raise InputError(f"{scan.name} shows no tissue.")
    return frame, scan_area


class _ExamValidator:
    def __init__(self, on_mask: MaskCallback | None) -> None:
        self.report = ValidationReport()
        self._on_mask = on_mask
        self._first_use_by_digest: dict[bytes, tuple[Exam, View]] = {}
        self._counts_by_has_spacing: Counter[bool] = Counter()
        self._first_rows_by_alias: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(dict)

    def check_exam(self, exam: Exam) -> None:
        headers = {}
        for view in View:
            location, scan = f"row {exam.row}, {view}", None
            with self._collect_errors(location):
                if getattr(exam, view) is None:
                    raise InputError(f"{view} is empty. Training requires both views.")
                scan = exam.read_scan(view)
                headers[view] = scan.header
                self._check_view(exam, view, scan, location)
            mask = getattr(exam, f"{view}_mask")
            with self._collect_errors(f"{location}_mask"):
                if scan is None and mask and not mask.is_file():
                    raise InputError(f"Cannot read {mask}: No such file.")
        with self._collect_errors(f"row {exam.row}"):
            check_same_patient(headers.get(View.RLD), headers.get(View.SUP))
        self._record_alias(
            "IDs that differ only in case or leading zeros", exam.patient_id.lower().lstrip("0"), exam
        )
        for header in headers.values():
            if header and header.get("PatientID"):
                self._record_alias("different IDs for one DICOM patient ID", str(header.PatientID), exam)

    def check_table(self, exams: list[Exam]) -> None:
        problems, warnings = self.report.problems, self.report.warnings
        labels = {exam.label for exam in exams}
        problems += [f"table: No exam has class {label}." for label in ContentClass if label not in labels]
        if not any(exam.rld_mask or exam.sup_mask for exam in exams):
            problems.append("table: No exam has a mask. Fill in rld_mask or sup_mask for some of them.")
        if len(self._counts_by_has_spacing) > 1:
            counts = self._counts_by_has_spacing
            warnings.append(f"table: {counts[False]} images have no scale, and {counts[True]} have one.")
        for (kind, _), first_rows in self._first_rows_by_alias.items():
            if len(first_rows) > 1:
                rows = ", ".join(map(str, first_rows.values()))
                warnings.append(f"rows {rows}: These have {kind}. One patient must have one patient_id.")

    def _check_view(self, exam: Exam, view: View, scan: Scan, location: str) -> None:
        frame, scan_area = get_training_frame(scan)
        self._counts_by_has_spacing[scan.spacing_cm is not None] += 1
        if scan.has_color_doppler(0, scan_area):
            self.report.warnings.append(f"{location}: {scan.name} shows color Doppler.")
        with self._collect_errors(f"{location}_mask"):
            if (mask := exam.read_mask(view, scan.shape)) is not None:
                if self._on_mask:
                    self._on_mask(exam.row, view, frame, scan_area, mask)
                self._check_mask(mask, scan_area, f"{location}_mask")
                mask_path = getattr(exam, f"{view}_mask")
                if warning := check_annotated_image(mask_path, frame, scan_area):
                    self.report.warnings.append(f"{location}_mask: {warning}")
        digest = hashlib.sha256(frame.data).digest()
        other, other_view = self._first_use_by_digest.setdefault(digest, (exam, view))
        if other.patient_id != exam.patient_id:
            raise InputError(f"The same image is in row {other.row}, under another patient.")
        if other_view is not view:
            raise InputError(f"The same image is the {other_view} view of row {other.row}.")
        if other is not exam:
            self.report.warnings.append(f"{location}: The same image is in row {other.row}.")

    def _check_mask(self, mask: Mask, scan_area: ScanArea, location: str) -> None:
        if not mask.any():
            self.report.warnings.append(
                f"{location}: The mask is empty, which labels the image as having no antrum."
            )
            return
        x0, y0, x1, y1 = scan_area.box
        scan_area_mask = scan_area.get_mask(MASK_CHECK_SIZE)
        mask_in_scan_area = (
            resample(mask.view("uint8") * 255, scan_area.box, MASK_CHECK_SIZE) & scan_area_mask
        )
        if mask_in_scan_area.mean() > MAX_ANTRUM_FRACTION * scan_area_mask.mean():
            raise InputError("The mask covers most of the scan area. It may be inverted.")
        if mask_in_scan_area.mean() / 255 * (x1 - x0 + 1) * (y1 - y0 + 1) < mask.sum() / 2:
            raise InputError("Most of the mask lies outside the scan area. It may belong to another image.")

    def _record_alias(self, kind: str, key: str, exam: Exam) -> None:
        self._first_rows_by_alias[kind, key].setdefault(exam.patient_id, exam.row)

    @contextmanager
    def _collect_errors(self, location: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.report.problems.append(f"{location}: {error}")
