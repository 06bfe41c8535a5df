"""The cells of a table file, before they are interpreted."""

from typing import NamedTuple

MAX_TABLE_BYTES = 64 * 2**20
"""The limit on a table file's size, and on a workbook's inflated size."""


class InvalidCell(str):
    """The text of a workbook cell that no recognized column accepts. `cause` completes "<column> ..."."""

    cause: str

    def __new__(cls, text: str, cause: str) -> "InvalidCell":
        cell = super().__new__(cls, text)
        cell.cause = cause
        return cell


class NumberCell(str):
    """The text of a numeric workbook cell, whose point is certainly a decimal mark."""


class Sheet(NamedTuple):
    header: list[str]
    rows: dict[int, list[str]]
    """The stripped cells of each non-empty row below the header, by row number."""
    decimal_mark: str | None
