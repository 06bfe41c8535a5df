"""The exam table, and the masks that it references."""

from reason_sdk.inputs.table.reader import Exam, InvalidRow, read_rows, read_table

__all__ = ["Exam", "InvalidRow", "read_rows", "read_table"]
