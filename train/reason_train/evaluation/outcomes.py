"""One exam's prediction and ground truth."""

from msgspec import Struct

from reason_sdk.core.enums import Cause, ContentClass, View
from reason_sdk.core.overlap import compute_dice
from reason_sdk.inputs.table import Exam
from reason_sdk.results import Assessment


class Outcome(Struct, frozen=True):
    """The field names are keys of crossval.json and of `--json` output."""

    row: int
    patient_id: str
    exam_id: str
    label: ContentClass | None
    predicted: ContentClass | None
    """None for an abstention."""
    probabilities: tuple[float, float, float] | None
    causes: tuple[Cause, ...] = ()
    dice: dict[View, float] = {}
    """For each view that has a mask, in the source's pixels, including exams with an abstention."""
    branches: dict[View, ContentClass] | None = None
    """Each view's classifier alone, for the views that could be assessed. None after feature-level fusion."""
    formula: ContentClass | None = None
    """The class of the empirical formula's volume, where one applies."""


def build_outcome(exam: Exam, result: Assessment) -> Outcome:
    views = result.views
    masks = [(view, exam.read_mask(view.view, view.shape)) for view in views]
    return Outcome(
        row=exam.row,
        patient_id=exam.patient_id,
        exam_id=exam.exam_id,
        label=exam.label,
        predicted=result.content_class,
        probabilities=result.probabilities,
        causes=tuple(dict.fromkeys(reason.cause for reason in result.reasons)),
        dice={
            view.view: compute_dice(view.mask, true_mask)
            for view, true_mask in masks
            if true_mask is not None
        },
        branches={
            view.view: list(ContentClass)[view.branch_probabilities.argmax()]
            for view in views
            if not view.reasons and view.branch_probabilities is not None
        },
        formula=ContentClass.from_volume(result.volume.ml) if result.volume else None,
    )
