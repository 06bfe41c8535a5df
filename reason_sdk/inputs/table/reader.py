"""The exam table: one row per exam. Training and batch assessment share this reader."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from reason_sdk._utils.files import StrPath
from reason_sdk.core.enums import ContentClass, ContentType, View
from reason_sdk.core.patient import Patient
from reason_sdk.core.types import Mask, Spacing
from reason_sdk.errors import InputError
from reason_sdk.inputs.read_errors import wrap_read_errors
from reason_sdk.inputs.scan import Scan, read_scan
from reason_sdk.inputs.table.cells import RowCells
from reason_sdk.inputs.table.columns import REQUIRED_COLUMNS, resolve_columns
from reason_sdk.inputs.table.csv_file import read_csv
from reason_sdk.inputs.table.sheet import MAX_TABLE_BYTES, Sheet

ZIP_SIGNATURE, COMPOUND_FILE_SIGNATURE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


@dataclass(frozen=True)
class Exam:
    """One row of the table. The files that it references are opened on demand."""

    row: int
    """The row number that a spreadsheet shows, from 1."""
    patient_id: str
    exam_id: str
    rld: Path
    sup: Path | None = None
    rld_mask: Path | None = None
    sup_mask: Path | None = None
    label: ContentClass | None = None
    volume_ml: float | None = None
    patient: Patient = field(default_factory=Patient)
    rld_spacing_cm: float | Spacing | None = None
    sup_spacing_cm: float | Spacing | None = None
    rld_region: int | None = None
    sup_region: int | None = None
    override_spacing: bool = False
    content_type: ContentType | None = None
    rld_content_type: ContentType | None = None
    sup_content_type: ContentType | None = None
    mask_label: str | None = None
    """The antrum's pixel value, color or Labelme label in both masks."""

    @property
    def content_finding(self) -> ContentType | dict[View, ContentType | None] | None:
        """The operator's finding, in the form that `Assessor.assess` takes as `content_type`."""
        if self.rld_content_type or (self.sup_content_type and not self.content_type):
            return {View.RLD: self.rld_content_type, View.SUP: self.sup_content_type}
        return self.content_type

    def read_scan(self, view: View) -> Scan:
        """Open the scan of `view`, with the row's spacing and region. InputError if the row has none."""
        if (path := getattr(self, view)) is None:
            raise InputError(f"{view} is empty in row {self.row} of the table, but both views are required.")
        spacing_cm, region = getattr(self, f"{view}_spacing_cm"), getattr(self, f"{view}_region")
        return read_scan(path, spacing_cm=spacing_cm, region=region, override_spacing=self.override_spacing)

    def read_mask(self, view: View, shape: tuple[int, ...]) -> Mask | None:
        """Read the mask of `view`, which must have the image's `shape`. None if the view is unlabeled."""
        from reason_sdk.inputs.table.masks import read_mask

        path = getattr(self, f"{view}_mask")
        return None if path is None else read_mask(path, (shape[0], shape[1]), self.mask_label)


@dataclass(frozen=True)
class InvalidRow:
    """An invalid row and its error message."""

    row: int
    patient_id: str
    exam_id: str
    error: str


def read_table(path: StrPath) -> list[Exam]:
    """Read and validate an exam table, without opening the files that it references.

    Args:
        path: A UTF-8 CSV or .xlsx file. Relative paths in it are resolved against its directory.

    Returns:
        One exam per row, in the table's order.

    Raises:
        InputError: The file or its header cannot be read, or any row is invalid. The message lists
            every invalid row.
    """
    rows = read_rows(path)
    if row_errors := [f"  row {row.row}: {row.error}" for row in rows if isinstance(row, InvalidRow)]:
        raise InputError("\n".join([f"{path} has invalid rows:", *row_errors]))
    return cast(list[Exam], rows)


def read_rows(path: StrPath) -> list[Exam | InvalidRow]:
    """Read an exam table as `read_table` does, but return invalid rows instead of raising.

    Args:
        path: A UTF-8 CSV or .xlsx file. Relative paths in it are resolved against its directory.

    Returns:
        One `Exam` or `InvalidRow` per row, in the table's order.

    Raises:
        InputError: The file or its header cannot be read, or the table has no rows.
    """
    with wrap_read_errors(path):
        records = _read_records(Path(path).absolute())
    columns_with_zero = {
        column
        for column in ("label", "pregnant")
        for cells in records.values()
        if cells.get_token(column) == "0"
    }
    exam_counts: Counter[str] = Counter()
    rows: list[Exam | InvalidRow] = []
    for row_number, cells in records.items():
        patient_id = str(cells.values.get("patient_id", ""))
        exam_counts[patient_id] += 1
        exam_id = str(cells.values.get("exam_id", "")) or f"{patient_id}-{exam_counts[patient_id]}"
        try:
            rows.append(_parse_exam(row_number, exam_id, cells, columns_with_zero))
        except InputError as error:
            rows.append(InvalidRow(row_number, patient_id, exam_id, str(error)))
    return rows


def _read_sheet(path: Path) -> Sheet:
    """Select the reader by the file's signature."""
    if path.exists() and not path.is_file():
        raise InputError("The path is a directory or a device, not a regular file.")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"The file exceeds the limit of {MAX_TABLE_BYTES >> 20} MiB.")
    with path.open("rb") as stream:
        signature = stream.read(len(ZIP_SIGNATURE))
    if signature == COMPOUND_FILE_SIGNATURE:
        raise InputError(
            "The file is an .xls or password-protected workbook. Save it as plain .xlsx or as CSV."
        )
    if signature == ZIP_SIGNATURE:
        from reason_sdk.inputs.table.workbook import read_workbook

        return read_workbook(path)
    return read_csv(path)


def _read_records(path: Path) -> dict[int, RowCells]:
    """The non-empty rows below the header, by row number."""
    header, rows, decimal_mark = _read_sheet(path)
    columns_by_index = resolve_columns(header)
    columns = {column.name: column for column in columns_by_index.values()}
    records = {}
    for row_number, texts in rows.items():
        if texts != header:
            values = {
                column.name: texts[index] for index, column in columns_by_index.items() if index < len(texts)
            }
            has_extra_cells = any(texts[len(header) :])
            records[row_number] = RowCells(values, columns, path.parent, decimal_mark, has_extra_cells)
    if not records:
        raise InputError("The table has a header but no exams.")
    return records


def _parse_exam(row_number: int, exam_id: str, cells: RowCells, columns_with_zero: set[str]) -> Exam:
    cells.check_structure()
    patient_id, rld, sup = cells.values.get("patient_id"), cells.parse_path("rld"), cells.parse_path("sup")
    if not (patient_id and rld):
        empty_columns = [
            name for name, value in zip(REQUIRED_COLUMNS, (patient_id, rld), strict=True) if not value
        ]
        raise InputError(f"{' and '.join(empty_columns)} must not be empty.")
    label, volume_ml = cells.parse_label("label" in columns_with_zero), cells.parse_number("volume_ml")
    if volume_ml is not None:
        if volume_ml < 0:
            raise InputError(f"volume_ml cannot be negative, but is {volume_ml:g}.")
        volume_label = ContentClass.from_volume(volume_ml)
        if label not in (None, volume_label):
            raise InputError(
                f"label {label} disagrees with volume_ml {volume_ml:g}, which is class {volume_label}."
            )
        label = volume_label
    spacing_cm = cells.parse_spacing("spacing_cm")
    content_type, rld_content_type, sup_content_type = _parse_content_types(cells)
    return Exam(
        row=row_number,
        patient_id=patient_id,
        exam_id=exam_id,
        rld=rld,
        sup=sup,
        rld_mask=cells.parse_path("rld_mask"),
        sup_mask=cells.parse_path("sup_mask"),
        label=label,
        volume_ml=volume_ml,
        patient=Patient(
            cells.parse_number("age_years"),
            cells.parse_number("weight_kg"),
            cells.parse_pregnant("pregnant" in columns_with_zero),
        ),
        rld_spacing_cm=cells.parse_spacing("rld_spacing_cm") or spacing_cm,
        sup_spacing_cm=cells.parse_spacing("sup_spacing_cm") or spacing_cm,
        rld_region=cells.parse_region_index("rld_region"),
        sup_region=cells.parse_region_index("sup_region"),
        override_spacing=bool(cells.parse_bool("override_spacing")),
        content_type=content_type,
        rld_content_type=rld_content_type,
        sup_content_type=sup_content_type,
        mask_label=cells.get_text("mask_label"),
    )


def _parse_content_types(cells: RowCells) -> list[ContentType | None]:
    """The exam's, the RLD view's and the supine view's. The exam's must be the higher of the views'."""
    exam, rld, sup = (cells.parse_content_type(f"{prefix}content_type") for prefix in ("", "rld_", "sup_"))
    highest = max(filter(None, (rld or exam, sup)), key=list(ContentType).index, default=None)
    if exam and exam is not highest:
        raise InputError(
            f"content_type {exam} disagrees with rld_content_type and sup_content_type, which give {highest}."
        )
    return [exam, rld, sup]
