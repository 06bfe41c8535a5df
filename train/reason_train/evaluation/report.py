"""One self-contained HTML page for an evaluation."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from importlib import resources
from typing import TYPE_CHECKING

import cv2
import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from reason_sdk._utils.files import StrPath, write_atomically
from reason_sdk.core.enums import ContentClass
from reason_sdk.inputs.table import Exam
from reason_sdk.outputs.overlay import AMBER, render_view
from reason_sdk.results import ViewResult
from reason_train.evaluation import metrics
from reason_train.evaluation.outcomes import Outcome
from reason_train.evaluation.scoring import Evaluation

if TYPE_CHECKING:
    from reason_sdk.assessor import Assessor

MAX_GALLERY_CASE_COUNT = 6
PANEL_SIZE = 320


def write_report(
    evaluation: Evaluation,
    assessor: Assessor,
    exams: Sequence[Exam],
    path: StrPath,
    *,
    title: str,
    force: bool = False,
) -> None:
    """Write the report. It contains patient images: `assessor` runs the worst cases again to render them."""
    exams_by_row = {exam.row: exam for exam in exams}
    galleries = {
        heading: [(outcome, _render_exam(assessor, exams_by_row[outcome.row])) for outcome in outcomes]
        for heading, outcomes in select_worst_cases(evaluation.outcomes).items()
    }
    template = resources.files("reason_train.evaluation").joinpath("report.html").read_text("utf-8")
    page = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined).render(
        evaluation=evaluation,
        title=title,
        titles=metrics.METRIC_TITLES,
        classes=list(ContentClass),
        reliability=_render_reliability_plot(evaluation.outcomes),
        galleries=galleries,
    )
    with write_atomically(path, force=force) as temporary_path:
        temporary_path.write_text(page, "utf-8")


def select_worst_cases(outcomes: Sequence[Outcome]) -> dict[str, list[Outcome]]:
    """The most severe misclassifications, the lowest Dice scores and the first abstentions."""
    misclassified = [
        outcome
        for outcome in outcomes
        if outcome.label and outcome.predicted and outcome.label != outcome.predicted
    ]
    galleries = {
        "Worst errors of class": sorted(misclassified, key=_get_error_severity, reverse=True),
        "Poorest outlines": sorted(
            (outcome for outcome in outcomes if outcome.dice), key=lambda outcome: min(outcome.dice.values())
        ),
        "Abstentions": [outcome for outcome in outcomes if outcome.predicted is None],
    }
    return {title: cases[:MAX_GALLERY_CASE_COUNT] for title, cases in galleries.items() if cases}


def _get_error_severity(outcome: Outcome) -> tuple[int, int, float]:
    """The sort key: class distance, then underestimates before overestimates, then confidence."""
    assert outcome.label and outcome.predicted and outcome.probabilities
    underestimate = outcome.label.rank - outcome.predicted.rank
    return abs(underestimate), underestimate, max(outcome.probabilities)


def _render_exam(assessor: Assessor, exam: Exam) -> dict[str, str]:
    result = assessor.assess_exam(exam)
    return {view.view.name: _encode_data_url(_render_panel(exam, view), "jpeg") for view in result.views}


def _render_panel(exam: Exam, view: ViewResult) -> Image.Image:
    panel = render_view(view, PANEL_SIZE)
    if (true_mask := exam.read_mask(view.view, view.shape)) is not None:
        x0, y0, x1, y1 = (
            view.scan_area.box if view.scan_area else (0, 0, view.shape[1] - 1, view.shape[0] - 1)
        )
        crop = true_mask[y0 : y1 + 1, x0 : x1 + 1] * np.uint8(255)
        resized_mask = cv2.resize(crop, (panel.shape[1], panel.shape[0])) > 127
        contours, _ = cv2.findContours(resized_mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(panel, contours, -1, AMBER, 1, cv2.LINE_AA)
    return Image.fromarray(panel)


def _render_reliability_plot(outcomes: Sequence[Outcome]) -> str:
    bins = metrics.compute_reliability_bins(outcomes, np.ones((1, len(outcomes))))[:, 0]
    count, confidence, correct_count = bins[:, bins[0] > 0]
    figure = Figure(figsize=(4.4, 3.6), dpi=160, layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], "--", color="gray", linewidth=1)
    axes.plot(confidence / count, correct_count / count, "o-")
    for exam_count, x, y in zip(count, confidence / count, correct_count / count, strict=True):
        axes.annotate(
            f"{exam_count:.0f}", (x, y), xytext=(0, 6), textcoords="offset points", ha="center", size=8
        )
    axes.set(xlabel="Stated probability", ylabel="Fraction correct", xlim=(0.3, 1.03), ylim=(-0.04, 1.1))
    stream = io.BytesIO()
    figure.savefig(stream, format="png", metadata={"Software": None})
    return _encode_data_url(Image.open(stream), "png")


def _encode_data_url(image: Image.Image, image_format: str) -> str:
    stream = io.BytesIO()
    image.save(stream, image_format, quality=88)
    return f"data:image/{image_format};base64,{base64.b64encode(stream.getvalue()).decode()}"
