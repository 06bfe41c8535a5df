"""Reads the cells of an .xlsx workbook."""

import datetime
import re
import zipfile
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import openpyxl
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

from reason_sdk.errors import InputError
from reason_sdk.inputs.read_errors import suppress_decoder_warnings
from reason_sdk.inputs.table.columns import (
    MAX_HEADER_ROW_NUMBER,
    create_missing_header_error,
    find_missing_columns,
)
from reason_sdk.inputs.table.sheet import MAX_TABLE_BYTES, InvalidCell, NumberCell, Sheet

MAX_ROW_COUNT = 200_000
MAX_COLUMN_COUNT = 512
MAX_CELL_COUNT = 5_000_000
WORKBOOK_PART = "xl/workbook.xml"
PADDED_INTEGER_FORMAT_PATTERN = re.compile(r'(?P<prefix>("[^"]*"|\\.)*)(?P<zeros>0+)')
"""Number formats such as 0000 and "P"000, which show an identifier with leading zeros."""


@dataclass
class _Layout:
    """What openpyxl's streaming mode does not report about a worksheet. Positions are (row, column)."""

    row_count: int = 0
    column_count: int = 0
    uncomputed_positions: set[tuple[int, int]] = field(default_factory=set)
    merged_ranges: list[str] = field(default_factory=list)


def read_workbook(path: Path) -> Sheet:
    """Read the one visible worksheet that has the required columns."""
    with zipfile.ZipFile(path) as archive:
        if WORKBOOK_PART not in archive.namelist():
            raise InputError("The file is a ZIP archive, but not an .xlsx workbook. Save it as .xlsx or CSV.")
        if sum(member.file_size for member in archive.infolist()) > MAX_TABLE_BYTES:
            raise InputError(f"The inflated workbook exceeds the limit of {MAX_TABLE_BYTES >> 20} MiB.")
        # Libraries that cannot compute formulas store 0 as each result, and set this flag.
        has_placeholders = bool(re.search(b'fullCalcOnLoad="(1|true)"', archive.read(WORKBOOK_PART)))
    with (
        path.open("rb") as stream,
        suppress_decoder_warnings(),
        closing(openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)) as workbook,
    ):
        worksheet, header_row_number = _find_header(workbook)
        rows = _read_rows(worksheet, header_row_number, _scan_layout(worksheet, has_placeholders))
    return Sheet(rows.pop(header_row_number), rows, None)


def _find_header(workbook: Any) -> tuple[Any, int]:
    """The worksheet and the row number of the header."""
    candidates, matches = [], []
    for worksheet in workbook.worksheets:
        if worksheet.sheet_state != "visible":
            continue
        rows = worksheet.iter_rows(max_row=MAX_HEADER_ROW_NUMBER, max_col=MAX_COLUMN_COUNT, values_only=True)
        for row_number, row in enumerate(rows, start=1):
            titles = [value for value in row if isinstance(value, str)]
            if not find_missing_columns(titles):
                matches.append((worksheet, row_number))
                break
            candidates.append(titles)
    if not matches:
        raise create_missing_header_error(candidates)
    if len(matches) > 1:
        names = ", ".join(repr(worksheet.title) for worksheet, _ in matches)
        raise InputError(f"The sheets {names} each have an exam table. Combine them, or hide all but one.")
    return matches[0]


def _scan_layout(worksheet: Any, has_placeholders: bool) -> _Layout:
    """Measure the cells that have content, since the stored dimensions are often wrong."""
    layout, row_number = _Layout(), 0
    with worksheet._get_source() as source:
        for _, element in ElementTree.iterparse(source):
            if element.tag.endswith("}mergeCell"):
                layout.merged_ranges.append(element.attrib["ref"])
            if not element.tag.endswith("}row"):
                continue
            row_number, column_number = int(element.get("r", row_number + 1)), 0
            for cell in element:
                column_number = coordinate_to_tuple(cell.get("r"))[1] if cell.get("r") else column_number + 1
                if len(cell):
                    layout.row_count = max(layout.row_count, row_number)
                    layout.column_count = max(layout.column_count, column_number)
                if len(cell) and _is_uncomputed_formula(cell, has_placeholders):
                    layout.uncomputed_positions.add((row_number, column_number))
            element.clear()
            _check_size(layout)
    return layout


def _is_uncomputed_formula(cell: ElementTree.Element, has_placeholders: bool) -> bool:
    if cell.find("{*}f") is None:
        return False
    result = cell.findtext("{*}v")
    return (has_placeholders and result == "0") if result else cell.get("t") != "str"


def _check_size(layout: _Layout) -> None:
    row_count, column_count = layout.row_count, layout.column_count
    if (
        row_count > MAX_ROW_COUNT
        or column_count > MAX_COLUMN_COUNT
        or row_count * column_count > MAX_CELL_COUNT
    ):
        raise InputError(
            f"The sheet has cells up to row {row_count:,} and column {column_count:,}. The limit is "
            f"{MAX_ROW_COUNT:,} rows, {MAX_COLUMN_COUNT} columns and {MAX_CELL_COUNT:,} cells."
        )


def _read_rows(worksheet: Any, header_row_number: int, layout: _Layout) -> dict[int, list[str]]:
    """The header and the non-empty rows below it, by row number."""
    cell_rows = worksheet.iter_rows(header_row_number, layout.row_count, max_col=layout.column_count)
    rows = {number: list(map(_format_cell, row)) for number, row in enumerate(cell_rows, header_row_number)}
    for row_number, column_number in layout.uncomputed_positions:
        if row_number > header_row_number:
            rows[row_number][column_number - 1] = InvalidCell(
                "=", "is a formula with no stored result. Recalculate and save the workbook in a spreadsheet."
            )
    rows = {number: row for number, row in rows.items() if any(row)}
    # A merged cell stores its value in the first row only, but applies to every row that it spans.
    merged_cell_count = 0
    for reference in layout.merged_ranges:
        column_number, first_row, _, last_row = range_boundaries(reference)
        if first_row in rows and first_row > header_row_number and column_number <= layout.column_count:
            row_numbers = range(first_row + 1, min(last_row, layout.row_count) + 1)
            if (merged_cell_count := merged_cell_count + len(row_numbers)) > MAX_CELL_COUNT:
                raise InputError("The sheet's merged cells overlap.")
            for row_number in filter(rows.__contains__, row_numbers):
                rows[row_number][column_number - 1] = rows[first_row][column_number - 1]
    return rows


def _format_cell(cell: Any) -> str:
    """The text that a CSV file would hold for the cell, at full precision."""
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e" and value != "#N/A":
        return InvalidCell(value, f"has the formula error {value}.")
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return InvalidCell(
            str(value).removesuffix(" 00:00:00"),
            "is a date or a time. Format the cell as text or as a number, and enter the value again.",
        )
    if isinstance(value, str | bool):
        return str(value).strip()
    text = f"{value:.15g}"  # A spreadsheet keeps 15 significant digits.
    if text.isdigit() and (match := PADDED_INTEGER_FORMAT_PATTERN.fullmatch(cell.number_format or "")):
        return re.sub(r'["\\]', "", match["prefix"]) + text.zfill(len(match["zeros"]))
    return NumberCell(text)
