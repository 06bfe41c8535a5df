"""Parsing of the cells in one row of the exam table."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from reason_sdk.core.enums import ContentClass, ContentType
from reason_sdk.core.types import Spacing
from reason_sdk.errors import InputError
from reason_sdk.inputs.limits import parse_spacing
from reason_sdk.inputs.table.columns import Column, remove_unit
from reason_sdk.inputs.table.sheet import InvalidCell, NumberCell

EMPTY_TOKENS = ("", "-", "na", "n/a", "#n/a", "nan", "none", "null")
TRUE_TOKENS, FALSE_TOKENS = ("yes", "y", "true", "1"), ("no", "n", "false", "0")
PREGNANCY_BY_TOKEN = {"pregnant": True, "not pregnant": False, "non-pregnant": False, "unknown": None}
ROUNDED_ID_PATTERN = re.compile(r"\d([.,]\d+)?e\+\d+", re.IGNORECASE)
LABELS_BY_TOKEN = {text: label for label in ContentClass for text in (label.lower(), str(label.rank + 1))}
NUMBER_PATTERN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)
THOUSANDS_PATTERN = re.compile(r"[1-9](?P<separator>[.,])\d{3}")


@dataclass(frozen=True)
class RowCells:
    """One row's cells by column. An empty cell gives None; an invalid one raises InputError."""

    values: dict[str, str]
    columns: dict[str, Column]
    base_directory: Path
    decimal_mark: str | None
    """Implied by the delimiter, if any is. Another mark is accepted unless it could separate thousands."""
    has_extra_cells: bool

    def check_structure(self) -> None:
        """Reject a row whose cells are misaligned, or were converted by a spreadsheet."""
        if self.has_extra_cells:
            raise InputError(
                "The row has more cells than the header. Quote any value that contains the delimiter."
            )
        for column, text in self.values.items():
            is_exam_date = column == "exam_id" and text[:1].isdigit()
            if isinstance(text, InvalidCell) and not is_exam_date:
                raise InputError(f"{column} {text.cause}")
        if ROUNDED_ID_PATTERN.fullmatch(self.values.get("patient_id", "")):
            raise InputError(
                "patient_id is a number that a spreadsheet has rounded. Format the column as text, "
                "and enter the value again."
            )

    def get_text(self, column: str) -> str | None:
        text = self.values.get(column, "")
        return None if text.lower() in EMPTY_TOKENS else text

    def get_token(self, column: str) -> str | None:
        """The cell in lowercase, without the ".0" that a spreadsheet appends to integers."""
        text = self.get_text(column)
        return text and re.sub(r"(?<=\d)[.,]0+$", "", unicodedata.normalize("NFKC", text).lower())

    def parse_path(self, column: str) -> Path | None:
        text = self.get_text(column)
        return self.base_directory / text.replace("\\", "/") if text else None

    def parse_number(self, column: str) -> float | None:
        text = self.get_text(column)
        return self._parse_float(column, text) if text else None

    def parse_region_index(self, column: str) -> int | None:
        token = self.get_token(column)
        if token and not re.fullmatch("[1-9]", token):
            raise InputError(f"{column} must be an integer from 1 to 9, not {token!r}.")
        return int(token) if token else None

    def parse_bool(self, column: str) -> bool | None:
        token = self.get_token(column)
        if token and token not in TRUE_TOKENS + FALSE_TOKENS:
            raise InputError(f"{column} must be yes or no, not {token!r}.")
        return token in TRUE_TOKENS if token else None

    def parse_pregnant(self, has_zero_value: bool) -> bool | None:
        token = self.get_token("pregnant")
        if token == "1" and not has_zero_value and "status" in self.columns["pregnant"].title.lower():
            raise InputError(
                "pregnant 1 is ambiguous: in DICOM's Pregnancy Status, 1 means not pregnant. Write yes or no."
            )
        return PREGNANCY_BY_TOKEN[token] if token in PREGNANCY_BY_TOKEN else self.parse_bool("pregnant")

    def parse_content_type(self, column: str) -> ContentType | None:
        text = self.get_text(column)
        if text and (token := re.sub(r"[\s-]+", "_", text.lower())) not in list(ContentType):
            raise InputError(f"{column} must be empty, clear_fluid or solid, not {text!r}.")
        return ContentType(token) if text else None

    def parse_spacing(self, column: str) -> float | Spacing | None:
        """One pixel size, or row and column sizes such as "0.03 0.02" or "0.03x0.02"."""
        text = self.get_text(column)
        if not text:
            return None
        sizes = [self._parse_float(column, size) for size in re.split(r"[\sx\\]+", text)]
        return parse_spacing(sizes[0])[0] if len(sizes) == 1 else parse_spacing(sizes)

    def parse_label(self, has_zero_label: bool) -> ContentClass | None:
        token = self.get_token("label")
        if has_zero_label and token in ("0", "1", "2"):
            raise InputError(
                f"label {token} is ambiguous: the table contains label 0, so it may be 0-based. "
                "Write I, II or III."
            )
        if token and token not in LABELS_BY_TOKEN:
            raise InputError(f"label must be I, II or III (or 1, 2 or 3), not {self.values['label']!r}.")
        return LABELS_BY_TOKEN[token] if token else None

    def _parse_float(self, column: str, text: str) -> float:
        decimal_mark = "." if isinstance(text, NumberCell) else self.decimal_mark
        text = remove_unit(unicodedata.normalize("NFKC", text), self.columns[column])
        if not NUMBER_PATTERN.fullmatch(text):
            raise InputError(f"{column} must be a plain number, not {text!r}.")
        if (match := THOUSANDS_PATTERN.fullmatch(text)) and match["separator"] != decimal_mark:
            raise InputError(
                f"{column} {text!r} is ambiguous. Write it with no thousands separator, or fewer decimals."
            )
        value, unit_factor = float(text.replace(",", ".")), self.columns[column].unit_factor
        # Rounding keeps a converted value on the correct side of a threshold, such as 216 months.
        return value if unit_factor == 1 else round(value * unit_factor, 9)
