"""The operator's finding of the content type, and the Perlas grade that follows from it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from reason_sdk.core.enums import ContentType, View

ContentFinding = ContentType | str | Mapping[Any, ContentType | str | None] | None
"""One content type for the exam, or one for each view, as in {"rld": "clear_fluid", "sup": "empty"}."""

_PERLAS_GRADES: dict[tuple[ContentType | None, ContentType | None], int] = {
    (ContentType.EMPTY, ContentType.EMPTY): 0,
    (ContentType.CLEAR_FLUID, ContentType.EMPTY): 1,
    (ContentType.CLEAR_FLUID, ContentType.CLEAR_FLUID): 2,
}


class Content(NamedTuple):
    exam: ContentType | None = None
    rld: ContentType | None = None
    sup: ContentType | None = None

    @property
    def perlas_grade(self) -> int | None:
        return _PERLAS_GRADES.get((self.rld, self.sup))

    @property
    def is_inconsistent(self) -> bool:
        """Fluid collects in the antrum in RLD, so fluid only when supine fits no grade."""
        return (self.rld, self.sup) == (ContentType.EMPTY, ContentType.CLEAR_FLUID)


def parse_content_finding(finding: ContentFinding) -> Content:
    if finding is None:
        return Content()
    if not isinstance(finding, Mapping):
        return Content(ContentType.parse(finding))
    by_view = {
        View.parse(view): ContentType.parse(value) for view, value in finding.items() if value is not None
    }
    exam = max(by_view.values(), key=list(ContentType).index, default=None)
    if exam is ContentType.EMPTY and View.RLD not in by_view:
        exam = None  # An antrum that is empty when supine may still hold fluid.
    return Content(exam, by_view.get(View.RLD), by_view.get(View.SUP))
