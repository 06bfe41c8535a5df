"""`evaluate --robustness`: how often an ordinary mistake lowers the class, on the user's model and exams."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from reason_sdk._utils.parallel import map_rows
from reason_sdk.core.enums import ContentClass, View
from reason_sdk.core.types import GrayImage, Mask
from reason_sdk.errors import InputError
from reason_sdk.inputs.scan import Scan, read_scan
from reason_sdk.inputs.table import Exam
from reason_sdk.results import Assessment
from reason_train.evaluation import perturbations

if TYPE_CHECKING:
    from reason_sdk.assessor import Assessor

Perturbation = Callable[[GrayImage, Mask, np.random.Generator], GrayImage]

CLEAN = "clean"
FROZEN_FRAME_COUNT, FROZEN_FRAME_TIME_S = 12, 1.0


@dataclass
class SituationCounts:
    """The field names are keys of `--json` output."""

    exams: int = 0
    no_class: int = 0
    """The exam abstained, or was refused with an error."""
    lower: int = 0
    """The class is below the one that the unchanged exam gets."""
    silently_lower: int = 0
    """It is lower, and the headline does not name the unchanged exam's class either."""
    causes: dict[str, int] = field(default_factory=Counter)


class _ExamSituations:
    """Assesses one exam under each situation."""

    def __init__(self, assessor: Assessor, exam: Exam) -> None:
        self._assessor, self._exam = assessor, exam
        self.clean = assessor.assess_exam(exam)
        self._scans, self._masks = {}, {}
        for result in self.clean.views:
            scan = exam.read_scan(result.view)
            self._scans[result.view] = replace(scan, frames=(scan.frames[result.frame_index],))
            true_mask = exam.read_mask(result.view, result.shape)
            self._masks[result.view] = true_mask if true_mask is not None and true_mask.any() else result.mask

    def get_situations(self) -> dict[str, Callable[[], Assessment]]:
        rld, sup = self._scans[View.RLD], self._scans[View.SUP]
        both, perturb = list(View), self._assess_perturbed
        return {
            "views_swapped": partial(self._assess, sup, rld),
            "thick_fluid": partial(perturb, perturbations.add_thick_fluid, both),
            "solid_content": partial(perturb, perturbations.add_solid_content, both),
            "frosted_glass": partial(perturb, perturbations.add_frosted_glass, both),
            "shadow": partial(perturb, perturbations.add_shadow, [View.RLD]),
            "markings": partial(perturb, perturbations.add_markings, both),
            "half_cut_off": partial(perturb, perturbations.crop_antrum, [View.RLD]),
            "no_scale": partial(self._assess, replace(rld, spacing_cm=None), replace(sup, spacing_cm=None)),
            "frozen_clip": self._assess_frozen_clip,
            "three_click_correction": self._assess_three_click_correction,
            "blank_sup": partial(perturb, lambda frame, mask, rng: np.zeros_like(frame), [View.SUP]),
        }

    def _assess(self, rld: Scan, sup: Scan) -> Assessment:
        return self._assessor.assess(rld=rld, sup=sup, patient=self._exam.patient)

    def _assess_perturbed(self, perturbation: Perturbation, views: Sequence[View]) -> Assessment:
        rng, scans = np.random.default_rng(self._exam.row), dict(self._scans)
        for view in views:
            scan = scans[view]
            x0, y0, x1, y1 = scan.search_box
            crop = np.s_[y0 : y1 + 1, x0 : x1 + 1]
            pixels = perturbation(scan.frames[0][crop], self._masks[view][crop], rng)
            scans[view] = replace(read_scan(pixels, spacing_cm=scan.spacing_cm), header=scan.header)
        return self._assess(scans[View.RLD], scans[View.SUP])

    def _assess_frozen_clip(self) -> Assessment:
        rld = self._scans[View.RLD]
        clip = replace(rld, frames=tuple(rld.frames) * FROZEN_FRAME_COUNT, frame_time_s=FROZEN_FRAME_TIME_S)
        return self._assess(clip, self._scans[View.SUP])

    def _assess_three_click_correction(self) -> Assessment:
        contour = self.clean.rld.contour
        corrected = self._assessor.correct(self.clean.rld, contour[np.arange(3) * len(contour) // 3])
        return self._assessor.assess(rld=corrected, sup=self.clean.sup, patient=self._exam.patient)


@dataclass(frozen=True)
class _Outcome:
    reference: ContentClass | None
    content_class: ContentClass | None
    likely_classes: tuple[ContentClass, ...]
    cause: str | None


def _assess_situations(assessor: Assessor, exam: Exam) -> dict[str, _Outcome]:
    situations = _ExamSituations(assessor, exam)
    reference = situations.clean.content_class

    def summarize(result: Assessment) -> _Outcome:
        cause = result.reasons[0].cause.value if result.reasons else None
        return _Outcome(reference, result.content_class, result.likely_classes, cause)

    outcomes = {CLEAN: summarize(situations.clean)}
    for name, assess in situations.get_situations().items() if reference else ():
        try:
            outcomes[name] = summarize(assess())
        except InputError:
            outcomes[name] = _Outcome(reference, None, (), "refused")
    return outcomes


def evaluate_robustness(assessor: Assessor, exams: Sequence[Exam]) -> dict[str, SituationCounts]:
    """Assess each exam as it is, and under each situation that could lower its class.

    Args:
        assessor: The model to test.
        exams: Exams with both views. One that gets no class as it is counts only under "clean".

    Returns:
        The counts of each situation, by name. The same exams always give the same counts.

    Raises:
        InputError: An exam cannot be read.
    """
    table: dict[str, SituationCounts] = {}
    for outcomes in map_rows(
        partial(_assess_situations, assessor), exams, desc="Robustness", leave=False, disable=None
    ):
        for name, outcome in outcomes.items():
            counts = table.setdefault(name, SituationCounts())
            counts.exams += 1
            if outcome.cause is not None:
                counts.no_class += 1
                counts.causes[outcome.cause] += 1
            elif (
                outcome.content_class
                and outcome.reference
                and outcome.content_class.rank < outcome.reference.rank
            ):
                counts.lower += 1
                counts.silently_lower += outcome.reference not in outcome.likely_classes
    return table
