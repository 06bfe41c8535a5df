"""Assess every row of an exam table into a CSV file."""

from __future__ import annotations

import csv
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reason_sdk._utils.files import StrPath, write_atomically
from reason_sdk._utils.parallel import map_rows
from reason_sdk.core.enums import NOT_FOR_CLINICAL_USE, ContentClass
from reason_sdk.errors import InputError
from reason_sdk.inputs.table import Exam, InvalidRow, read_rows
from reason_sdk.outputs.summary import format_headline
from reason_sdk.results import Assessment

if TYPE_CHECKING:
    from reason_sdk.assessor import Assessor

CSV_COLUMNS = (
    *("row", "patient_id", "exam_id", "status", "content_class"),
    *(f"probability_{name}" for name in ContentClass),
    *(f"{view}_{size}" for view in ("rld", "sup") for size in ("area_cm2", "length_cm", "width_cm")),
    *("formula", "formula_ml", "formula_ml_per_kg", "above_threshold", "formula_disagrees", "formula_note"),
    *("reasons", "error", "notice", "model_id", "precision"),
    *("headline", "reason_codes", "warning_codes", "warning_severities", "warnings"),
    *("content_type", "perlas_grade", "age_years", "weight_kg", "pregnant", "threshold_ml_per_kg"),
)
# Matches where a spreadsheet would parse a formula. In many locales a semicolon also starts a cell.
FORMULA_START_PATTERN = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])")


def assess_table(
    assessor: Assessor, table: StrPath, output_path: StrPath, force: bool = False, threads: int | None = None
) -> int:
    """Assess each row of an exam table, and write one CSV row for each. An invalid row records its error.

    Args:
        assessor: Assesses the exams.
        table: The exam table's path.
        output_path: The CSV file to write.
        force: Overwrite an existing file.
        threads: The maximum number of rows assessed concurrently.

    Returns:
        The number of rows whose status is "error".

    Raises:
        InputError: `table` is unreadable, or `output_path` is `table` or a directory, or exists
            and `force` is false.
        OutputError: The file cannot be written.
    """
    if Path(output_path).is_dir() or Path(output_path).resolve() == Path(table).resolve():
        raise InputError(
            f"{output_path} is the exam table or a directory. Write the results to another file."
        )
    rows = read_rows(table)
    runtime = assessor.runtime
    runtime_cells = {
        "notice": NOT_FOR_CLINICAL_USE if runtime.demo else None,
        "model_id": runtime.model_id,
        "precision": runtime.precision,
    }
    # Excel requires a byte order mark to detect UTF-8.
    with (
        write_atomically(output_path, force=force) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8-sig") as stream,
    ):
        writer = csv.DictWriter(stream, CSV_COLUMNS)
        writer.writeheader()
        result_rows = map_rows(lambda row: _assess_row(assessor, row), rows, threads, desc="Assessing")
        for row, result_cells in zip(rows, result_rows, strict=True):
            cells = (
                {"row": row.row, "patient_id": row.patient_id, "exam_id": row.exam_id}
                | result_cells
                | runtime_cells
            )
            writer.writerow({name: _format_cell(value) for name, value in cells.items()})
    return sum(result_cells["status"] == "error" for result_cells in result_rows)


def _assess_row(assessor: Assessor, row: Exam | InvalidRow) -> dict[str, Any]:
    if isinstance(row, InvalidRow):
        return {"status": "error", "error": str(row.error)}
    try:
        return _build_result_cells(assessor.assess_exam(row))
    except InputError as error:
        return {"status": "error", "error": str(error)}


def _build_result_cells(result: Assessment) -> dict[str, Any]:
    cells: dict[str, Any] = {
        "status": "cannot_assess" if result.content_class is None else "assessed",
        "content_class": result.content_class,
        "reasons": " ".join(map(str, result.reasons)),
        "headline": format_headline(result),
        "reason_codes": " ".join(reason.cause for reason in result.reasons),
        "warning_codes": " ".join(warning.code for warning in result.warnings),
        "warning_severities": " ".join(warning.severity for warning in result.warnings),
        "warnings": " | ".join(warning.message for warning in result.warnings),
        "content_type": result.content_type,
        "perlas_grade": result.perlas_grade,
    }
    if patient := result.patient:
        cells |= {
            "age_years": patient.age_years,
            "weight_kg": patient.weight_kg,
            "pregnant": patient.pregnant,
        }
    for name, probability in zip(ContentClass, result.probabilities or (), strict=False):
        cells[f"probability_{name}"] = probability
    for view in result.views:
        cells[f"{view.view}_area_cm2"] = view.area_cm2
        cells[f"{view.view}_length_cm"], cells[f"{view.view}_width_cm"] = view.diameters_cm or (None, None)
    if volume := result.volume:
        cells |= {
            "formula": volume.formula,
            "formula_ml": volume.ml,
            "formula_ml_per_kg": volume.ml_per_kg,
            "above_threshold": volume.above_threshold,
            "formula_disagrees": result.formula_disagrees,
            "formula_note": volume.note,
            "threshold_ml_per_kg": volume.threshold_ml_per_kg,
        }
    return cells


def _format_cell(value: Any) -> Any:
    if isinstance(value, str):
        return FORMULA_START_PATTERN.sub(r"\1'", value)
    return round(value, 4) if isinstance(value, float) else value
