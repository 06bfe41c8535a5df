"""Reads the cells of a CSV file."""

import csv
import io
from pathlib import Path

from reason_sdk.errors import InputError
from reason_sdk.inputs.read_errors import read_utf8_text
from reason_sdk.inputs.table.columns import (
    MAX_HEADER_ROW_NUMBER,
    create_missing_header_error,
    find_missing_columns,
)
from reason_sdk.inputs.table.sheet import Sheet

DELIMITERS = ",;\t|"
DECIMAL_MARKS_BY_DELIMITER = {",": ".", ";": ","}


def read_csv(path: Path) -> Sheet:
    lines = io.StringIO(read_utf8_text(path), newline="").readlines()
    header_line_number, delimiter, header = _find_header(lines)
    reader = csv.reader(lines[header_line_number:], delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, row_number = {}, header_line_number
    try:
        for row_number, row in enumerate(reader, header_line_number + 1):
            if any(texts := [text.strip() for text in row]):
                rows[row_number] = texts
    except csv.Error as error:
        raise InputError(f"Row {row_number + 1} has a stray or unclosed quotation mark ({error}).") from None
    return Sheet([title.strip() for title in header], rows, DECIMAL_MARKS_BY_DELIMITER.get(delimiter))


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The line number, delimiter and cells of the first line that contains all required columns."""
    candidates = []
    for line_number, line in enumerate(lines[:MAX_HEADER_ROW_NUMBER], start=1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if not find_missing_columns(cells):
                return line_number, delimiter, cells
            candidates.append(cells)
    raise create_missing_header_error(candidates)
