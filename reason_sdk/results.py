"""Result types. They are immutable and own their memory."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from reason_sdk.core.contour import rasterize_contour
from reason_sdk.core.enums import (
    CONTENT_CLASSES,
    NOT_FOR_CLINICAL_USE,
    Cause,
    ContentClass,
    ContentType,
    Severity,
    View,
    WarningCode,
)
from reason_sdk.core.patient import Patient
from reason_sdk.core.scan_area import ScanArea
from reason_sdk.core.types import FloatArray, GrayImage, Mask, Spacing
from reason_sdk.ops import sigmoid

if TYPE_CHECKING:
    from pydicom import Dataset

HIGHER_CLASS_MARGIN, LOWER_CLASS_MARGIN = 0.5, 0.3
"""A runner-up within this probability of the top class is reported too. Omitting a higher one does harm."""

ADVICE = {
    Cause.BLANK: "The frame shows no tissue. Check the probe's contact and the gain, then scan again.",
    Cause.COLOUR_DOPPLER: "Colour covers the tissue. Turn colour Doppler off and capture in B-mode.",
    Cause.UNFAMILIAR: "The image is unlike those that the model was trained on. Check the probe and preset, "
    "and scan the epigastrium in the sagittal plane.",
    Cause.NO_ANTRUM: "No single clear antrum was found. Find it between the liver and the aorta, "
    "then scan again.",
    Cause.CUT_BY_EDGE: "The antrum is cut by the edge of the scan. Centre it or increase the depth.",
    Cause.IMPLAUSIBLE_SIZE: "The antrum's size in cm is far from any that the model was trained on. "
    "Check the pixel spacing and the outline.",
    Cause.UNFAMILIAR_LUMEN: "The content is not like the clear fluid that the model was trained on. It may "
    "be solid or thick, which is high risk at any volume. Identify the content yourself.",
    Cause.WALL_NOT_VISIBLE: "A shadow hides part of the antrum's wall, so the antrum may be larger than it "
    "looks. Move the probe away from ribs and gas, then scan again.",
    Cause.CLIP_TOO_SHORT: "The clip is too short to show the antrum at rest between contractions. Record at "
    "least 10 seconds, without freezing the screen.",
    Cause.MISSING_VIEW: "This view was not given, and a class needs both. Scan in this position too.",
    Cause.NO_SCALE: "The image has no scale, and the model needs one. Use the scanner's own DICOM file, or "
    "give the pixel size (spacing_cm).",
    Cause.SOLID_CONTENT: "The classes and the volume formulas apply only to clear fluid.",
    Cause.VIEWS_SWAPPED: "The supine antrum is larger than the right lateral one. Check that the views are "
    "not swapped, and that the right lateral one was taken between contractions.",
    Cause.OUTSIDE_POPULATION: "The model was not trained on patients like this one (age, weight or "
    "pregnancy), so its classes do not apply. Use the area.",
    Cause.CORRECTION_NOT_GRADABLE: "The model's class does not follow the corrected outline. Use the area, "
    "or scan again.",
    Cause.CLASS_CONTRADICTS_VOLUME: "The model's class and the formula's volume are two classes apart. Check "
    "the outline, the scale and the age, then scan again.",
}
EXAM_CAUSES = frozenset(
    (Cause.SOLID_CONTENT, Cause.VIEWS_SWAPPED, Cause.OUTSIDE_POPULATION, Cause.CLASS_CONTRADICTS_VOLUME)
)
"""Causes that concern the exam as a whole. Their `Reason.view` is RLD, and their message names no view."""


@dataclass(frozen=True)
class Reason:
    """A view's cause of abstention, with advice for the operator."""

    view: View
    cause: Cause

    @property
    def message(self) -> str:
        return ADVICE[self.cause] if self.cause in EXAM_CAUSES else f"{self.view.name}: {ADVICE[self.cause]}"

    def __str__(self) -> str:
        return self.message

    def to_dict(self) -> dict[str, Any]:
        return {"view": self.view.value, "cause": self.cause.value, "message": self.message}


@dataclass(frozen=True)
class ResultWarning:
    """A fact that must be shown with a result."""

    code: WarningCode
    severity: Severity
    message: str

    def __str__(self) -> str:
        return self.message

    def to_dict(self) -> dict[str, Any]:
        return {"code": self.code.value, "severity": self.severity.value, "message": self.message}


@dataclass(frozen=True)
class Runtime:
    """The backend, hardware, precision and model that computed a result."""

    backend: str
    device: str
    hardware: str
    precision: str
    model_id: str
    sdk_version: str
    demo: bool


@dataclass(frozen=True)
class Volume:
    """A formula's estimate for clear fluid. It does not apply to solids, a risk at any volume."""

    formula: str
    ml: float
    ml_per_kg: float | None
    above_threshold: bool | None
    """Whether `ml_per_kg` exceeds the high-risk threshold. False does not mean that the risk is low."""
    in_range: bool
    note: str | None
    age_years: float
    """This and the following fields are the values that the estimate used."""
    weight_kg: float | None
    threshold_ml_per_kg: float


@dataclass(frozen=True, eq=False, kw_only=True)
class ViewResult:
    """One view's analysis. For a cine, arrays are of `frame_index` and measurements are means."""

    view: View
    runtime: Runtime
    reasons: tuple[Reason, ...]
    contour: FloatArray = field(repr=False)
    """(N, 2) points (x, y) in the source's pixels, with pixel centers at integers. Empty if no antrum."""
    spacing_cm: Spacing | None
    area_cm2: float | None = None
    """None without `spacing_cm`, and when the view abstains."""
    diameters_cm: tuple[float, float] | None = None
    """The longest diameter, and the extent perpendicular to it."""
    shape: tuple[int, int]
    """The source's height and width."""
    scan_area: ScanArea | None
    """None if no scan area was detected."""
    logits: FloatArray | None = field(default=None, repr=False)
    """The segmenter's output over `scan_area.box`. None if a frame check failed before inference."""
    branch_probabilities: FloatArray | None = field(default=None, repr=False)
    """The uncalibrated output of this view's classifier: an input to `assess`, not a grade."""
    normalized_size: tuple[float, float] = field(default=(0.0, 0.0), repr=False)
    """Area and longest diameter in units of the scan area's height, independent of `spacing_cm`."""
    image: GrayImage | None = field(default=None, repr=False)
    """The network image. None if a frame check failed before inference."""
    frame: GrayImage | None = field(repr=False)
    """The full grayscale frame; None for a frame in GPU memory."""
    header: Dataset | None = field(default=None, repr=False)
    """The DICOM source without its pixels; None for other sources."""
    frame_index: int = 0
    frames_used: tuple[int, ...] = (0,)
    area_spread: float | None = None
    """For a cine: the range of the areas in `frames_used`, as a fraction of their mean."""
    corrected: bool = False
    """True when a clinician supplied the contour."""
    model_area_ratio: float | None = field(default=None, repr=False)
    """For a corrected view: its area divided by the model's own. None if the model's contour was invalid."""
    is_at_rest: bool = False
    """True if a loop or live stream showed that the frames lie between contractions."""

    @cached_property
    def mask(self) -> Mask:
        """The rasterized contour, in the source's pixels."""
        return rasterize_contour(self.contour, self.shape)

    @cached_property
    def probability_map(self) -> FloatArray:
        """The segmenter's probability of antrum, in the source's pixels."""
        probabilities = np.zeros(self.shape, np.float32)
        if self.logits is not None and self.scan_area is not None:
            x0, y0, x1, y1 = self.scan_area.box
            logits: Any = cv2.resize(self.logits, (self.scan_area.width, self.scan_area.height))
            probabilities[y0 : y1 + 1, x0 : x1 + 1] = sigmoid(logits)
        return probabilities

    def to_dict(self) -> dict[str, Any]:
        return {
            "reasons": [reason.to_dict() for reason in self.reasons],
            "area_cm2": self.area_cm2,
            "diameters_cm": self.diameters_cm and list(self.diameters_cm),
            "spacing_cm": self.spacing_cm and list(self.spacing_cm),
            "frame_index": self.frame_index,
            "frames_used": list(self.frames_used),
            "area_spread": self.area_spread,
            "corrected": self.corrected,
            "contour": self.contour.astype(float).round(1).tolist(),
        }


@dataclass(frozen=True, eq=False)
class Assessment:
    """The grade of one exam, or the reasons why there is none."""

    content_class: ContentClass | None
    probabilities: tuple[float, float, float] | None
    reasons: tuple[Reason, ...]
    rld: ViewResult
    sup: ViewResult | None
    """None only if `assess` was given no supine view."""
    volume: Volume | None
    patient: Patient | None = field(repr=False)
    """The values used: those passed to `assess`, completed from the DICOM headers."""
    runtime: Runtime
    content_type: ContentType | None = None
    """The operator's finding for the exam: the higher-risk one, if the views differ."""
    perlas_grade: int | None = None
    warnings: tuple[ResultWarning, ...] = ()
    """In order of decreasing severity."""

    @property
    def views(self) -> tuple[ViewResult, ...]:
        """The RLD view, and the supine view if there is one."""
        return (self.rld,) if self.sup is None else (self.rld, self.sup)

    @property
    def is_high_risk(self) -> bool:
        """Whether any warning has high-risk severity. False does not mean that the risk is low."""
        return any(warning.severity is Severity.HIGH_RISK for warning in self.warnings)

    @property
    def likely_classes(self) -> tuple[ContentClass, ...]:
        """`content_class`, with the runner-up if its probability is close, in order of volume."""
        if self.probabilities is None:
            return ()
        *_, (runner_up_probability, runner_up), (top_probability, top) = sorted(
            zip(self.probabilities, CONTENT_CLASSES, strict=True)
        )
        margin = HIGHER_CLASS_MARGIN if runner_up.rank > top.rank else LOWER_CLASS_MARGIN
        if top_probability - runner_up_probability >= margin:
            return (top,)
        return (top, runner_up) if runner_up.rank > top.rank else (runner_up, top)

    @property
    def formula_disagrees(self) -> bool:
        """True when the formula's volume is outside the range of `content_class`."""
        if self.volume is None or self.content_class is None:
            return False
        return ContentClass.from_volume(self.volume.ml) is not self.content_class

    @property
    def notice(self) -> str | None:
        """The warning that must be shown with a result of the demo model."""
        return NOT_FOR_CLINICAL_USE if self.runtime.demo else None

    def to_dict(self) -> dict[str, Any]:
        """Convert to JSON-serializable values, which contain no name, identifier or path."""
        return {
            "content_class": self.content_class and self.content_class.value,
            "probabilities": self.probabilities and list(self.probabilities),
            "reasons": [reason.to_dict() for reason in self.reasons],
            "warnings": [warning.to_dict() for warning in self.warnings],
            "content_type": self.content_type and self.content_type.value,
            "perlas_grade": self.perlas_grade,
            "volume": self.volume and asdict(self.volume),
            "formula_disagrees": self.formula_disagrees,
            "notice": self.notice,
            "runtime": asdict(self.runtime),
            "rld": self.rld.to_dict(),
            "sup": self.sup and self.sup.to_dict(),
        }
