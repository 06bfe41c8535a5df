"""Maps the header's cells to the exam table's columns and units."""

import difflib
import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from reason_sdk.errors import InputError

log = logging.getLogger(__name__)

REQUIRED_COLUMNS = ("patient_id", "rld")
COLUMNS = (
    *REQUIRED_COLUMNS,
    *("sup", "exam_id", "rld_mask", "sup_mask", "mask_label", "label", "volume_ml"),
    *("age_years", "weight_kg", "pregnant", "content_type", "rld_content_type", "sup_content_type"),
    *("spacing_cm", "rld_spacing_cm", "sup_spacing_cm", "override_spacing", "rld_region", "sup_region"),
)
MAX_HEADER_ROW_NUMBER = 50
IGNORED_COLUMN_PREFIX = "#"
MIN_SUGGESTION_SIMILARITY = 0.75

_SPACING_NAME, _LENGTH_UNITS = "(pixelspacing|spacing|pixelsize)", {"cm": 1, "mm": 0.1, "[uμ]m": 1e-4}
QUANTITIES: dict[str, tuple[str, dict[str, float]]] = {
    "age_years": (
        "(patient)?age",
        {"y|yrs?|years?": 1, "mos?|months?": 1 / 12, "wks?|weeks?": 7 / 365.25, "d|days?": 1 / 365.25},
    ),
    "weight_kg": (
        "(patient)?(body)?(weight|wt|mass)",
        {"kgs?|kilograms?": 1, "g|grams?": 0.001, "lbs?|pounds?": 0.45359237},
    ),
    "volume_ml": ("(ingested)?volume(ingested)?", {"ml|cc|cm3": 1, "l": 1000}),
    "spacing_cm": (_SPACING_NAME, _LENGTH_UNITS),
    "rld_spacing_cm": (f"rld{_SPACING_NAME}", _LENGTH_UNITS),
    "sup_spacing_cm": (f"sup{_SPACING_NAME}", _LENGTH_UNITS),
}
"""For each column: a pattern of its names, and the factor that converts each unit to the column's."""
PREGNANCY_NAME_PATTERN = re.compile("(is)?pregnan(t|cy)(status)?(yn|yesno)?")
KEYWORD_PATTERNS = {
    "rld_spacing_cm": r"\brld\b.*spacing",
    "sup_spacing_cm": r"\bsup(ine)?\b.*spacing",
    "spacing_cm": r"spacing|pixel size|\b[cmuμ]m (per )?(pixel|px)|\b(pixels?|px) (per )?[cm]m\b",
    "age_years": r"\bage\b",
    "weight_kg": r"weight|\bwt\b|\bbody mass\b(?! index)",
    "pregnant": r"\bpreg|\bgravid\b",
    "volume_ml": r"\bvol(ume)?\b",
    "rld_content_type": r"\brld\b.*content|content.*\brld\b",
    "sup_content_type": r"\bsup(ine)?\b.*content|content.*\bsup(ine)?\b",
    "content_type": r"\bcontents?\b",
    "sup": r"\bsup(ine)?\b(?!.*\b(mask|region|frame|area|csa)\b)",
}
"""The columns whose absence changes a result, and the words of a header cell that may mean one."""
DERIVED_QUANTITY_PATTERN = re.compile(
    r"\b(group|band|range|class|category|gestational|birth|ideal|predicted|estimated|formula)\b"
)


class Column(NamedTuple):
    name: str
    """One of `COLUMNS`."""
    title: str
    """The header cell's text."""
    unit_factor: float = 1
    """Converts the cells' unit to the unit in `name`."""


def find_missing_columns(header: Sequence[str]) -> list[str]:
    """The required columns that `header` lacks."""
    compact_titles = set(map(_compact_title, header))
    return [name for name in REQUIRED_COLUMNS if _compact_title(name) not in compact_titles]


def create_missing_header_error(candidates: Iterable[Sequence[str]]) -> InputError:
    """The error for a table in which no row of `candidates` has all required columns."""
    missing_columns = min(map(find_missing_columns, candidates), key=len, default=REQUIRED_COLUMNS)
    return InputError(
        f"The header lacks {', '.join(missing_columns)}. An exam table needs {', '.join(REQUIRED_COLUMNS)}."
    )


def resolve_columns(header: Sequence[str]) -> dict[int, Column]:
    """The recognized columns by index. Raises InputError for a title that is repeated or ambiguous."""
    columns: dict[int, Column] = {}
    titles = {
        index: title.strip()
        for index, title in enumerate(header)
        if index == 0 or not title.strip().startswith(IGNORED_COLUMN_PREFIX)
    }
    # A column under its own name takes precedence, as with weight_kg beside "Weight (lb)".
    for match_title in (_match_name, _match_synonym):
        previous_names = {column.name for column in columns.values()}
        for index, title in titles.items():
            if (column := match_title(title)) is None or column.name in previous_names:
                continue
            if any(other.name == column.name for other in columns.values()):
                raise InputError(f"The header contains {column.name} more than once.")
            columns[index] = column
    unused_names = [name for name in COLUMNS if all(column.name != name for column in columns.values())]
    errors = [
        error
        for index, title in titles.items()
        if index not in columns and not title.startswith(IGNORED_COLUMN_PREFIX)
        if (error := _check_unrecognized_title(title, unused_names))
    ]
    if errors:
        raise InputError(
            f"{' '.join(errors)} To ignore a column, start its name with {IGNORED_COLUMN_PREFIX}."
        )
    return columns


def remove_unit(text: str, column: Column) -> str:
    """Remove the column's own unit from a cell, as in "70 kg". Any other unit remains."""
    for unit_pattern, factor in QUANTITIES[column.name][1].items():
        if factor == column.unit_factor:
            return re.sub(rf"(?<=\d)\s*({unit_pattern})$", "", text, flags=re.IGNORECASE)
    return text


def _split_title(title: str) -> list[str]:
    spaced_title = re.sub("(?<=[a-z])(?=[A-Z][a-z])", " ", unicodedata.normalize("NFKC", title))
    return re.findall(r"[^\W_]+", spaced_title.lower())


def _compact_title(title: str) -> str:
    """Letters and digits only, so that "Patient ID" and "Weight (kg)" match their columns."""
    return "".join(_split_title(title))


def _match_name(title: str) -> Column | None:
    compact_title = _compact_title(title)
    return next((Column(name, title) for name in COLUMNS if name.replace("_", "") == compact_title), None)


def _match_synonym(title: str) -> Column | None:
    compact_title = _compact_title(title)
    if PREGNANCY_NAME_PATTERN.fullmatch(compact_title):
        return Column("pregnant", title)
    for name, (name_pattern, factors_by_unit) in QUANTITIES.items():
        for unit_pattern, factor in factors_by_unit.items():
            if re.fullmatch(f"{name_pattern}(in)?({unit_pattern})((per)?(pixel|px))?", compact_title):
                return Column(name, title, factor)
    return None


def _check_unrecognized_title(title: str, unused_names: list[str]) -> str | None:
    """An error message if ignoring the column could change a result. Other near matches log a warning."""
    words = _split_title(title)
    text, snake_case_title = " ".join(words), "_".join(words)
    names = (
        [name for name, pattern in KEYWORD_PATTERNS.items() if re.search(pattern, text)]
        or [name for name in COLUMNS if snake_case_title in name.split("_")[:1] or name == f"rld_{text}"]
        or difflib.get_close_matches(snake_case_title, COLUMNS, n=1, cutoff=MIN_SUGGESTION_SIMILARITY)
    )
    if not names or (name := names[0]) not in unused_names or "height" in words:
        return None
    if name not in KEYWORD_PATTERNS or DERIVED_QUANTITY_PATTERN.search(text):
        log.warning("The table's column %r is ignored. Did you mean %s?", title, name)
        return None
    condition = f"its values are in {name.rpartition('_')[2]}" if name in QUANTITIES else "it is that column"
    return f"The header lacks {name}, but has {title!r}: rename it to {name} if {condition}."
