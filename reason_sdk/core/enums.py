"""Enums and literal types for views, classes, abstention causes, devices and precisions."""

from bisect import bisect_left
from enum import Enum
from typing import Literal, get_args

from reason_sdk.errors import InputError

Device = Literal["cpu", "cuda"]
Precision = Literal["fp32", "fp16", "bf16", "int8"]
DEVICES: tuple[Device, ...] = get_args(Device)
PRECISIONS: tuple[Precision, ...] = get_args(Precision)

CLASS_LIMITS_ML = (50.0, 100.0)
NOT_FOR_CLINICAL_USE = "Demo model trained on simulated images. Not for clinical use."


class StringEnum(str, Enum):
    """An enum that compares and prints as its string value."""

    def __str__(self) -> str:
        return str(self.value)


class View(StringEnum):
    """The patient's position: right lateral decubitus or supine."""

    RLD = "rld"
    SUP = "sup"

    @classmethod
    def parse(cls, view: object) -> "View":
        if view not in list(cls):
            raise InputError(f'view must be "rld" or "sup", not {view!r}.')
        return cls(view)


class ContentClass(StringEnum):
    """Gastric fluid volume: I up to 50 mL, II up to 100 mL, III above that."""

    I = "I"  # noqa: E741
    II = "II"
    III = "III"

    @property
    def rank(self) -> int:
        """The class's index in `Assessment.probabilities`: 0, 1 or 2."""
        return CONTENT_CLASSES.index(self)

    @property
    def volume_range(self) -> str:
        low, high = CLASS_LIMITS_ML
        return (f"up to {low:g} mL", f"over {low:g} to {high:g} mL", f"over {high:g} mL")[self.rank]

    @classmethod
    def from_volume(cls, ml: float) -> "ContentClass":
        return CONTENT_CLASSES[bisect_left(CLASS_LIMITS_ML, ml)]


CONTENT_CLASSES = tuple(ContentClass)
"""In order of volume. Iterating an enum class is slow."""


class Cause(StringEnum):
    """The cause of an abstention."""

    BLANK = "blank_frame"
    COLOUR_DOPPLER = "colour_doppler"
    UNFAMILIAR = "unfamiliar_image"
    NO_ANTRUM = "no_antrum"
    CUT_BY_EDGE = "antrum_cut_by_edge"
    IMPLAUSIBLE_SIZE = "implausible_size"
    UNFAMILIAR_LUMEN = "unfamiliar_lumen"
    WALL_NOT_VISIBLE = "wall_not_visible"
    CLIP_TOO_SHORT = "clip_too_short"
    MISSING_VIEW = "missing_view"
    NO_SCALE = "no_scale"
    SOLID_CONTENT = "solid_content"
    VIEWS_SWAPPED = "views_swapped"
    OUTSIDE_POPULATION = "outside_population"
    CORRECTION_NOT_GRADABLE = "correction_not_gradable"
    CLASS_CONTRADICTS_VOLUME = "class_contradicts_volume"


class ContentType(StringEnum):
    """The appearance of the antrum's content. SOLID includes thick fluid."""

    EMPTY = "empty"
    CLEAR_FLUID = "clear_fluid"
    SOLID = "solid"

    @classmethod
    def parse(cls, content_type: object) -> "ContentType":
        if content_type not in list(cls):
            raise InputError(f'content_type must be "empty", "clear_fluid" or "solid", not {content_type!r}.')
        return cls(content_type)


class Severity(StringEnum):
    """How prominently a warning must be shown, from most to least."""

    HIGH_RISK = "high_risk"
    CAUTION = "caution"
    INFO = "info"


class WarningCode(StringEnum):
    """The stable identifier of a warning."""

    SOLID_CONTENT = "solid_content"
    HIGH_RISK_VOLUME = "high_risk_volume"
    ABOVE_FASTING_AREA = "above_fasting_area"
    HIGH_RISK_AREA_IN_PREGNANCY = "high_risk_area_in_pregnancy"
    PERLAS_GRADE_2 = "perlas_grade_2"
    INCONSISTENT_CONTENT_TYPES = "inconsistent_content_types"
    FORMULA_DISAGREES = "formula_disagrees"
    CLOSE_CLASSES = "close_classes"
    VOLUME_OUT_OF_RANGE = "volume_out_of_range"
    RISK_NOT_CHECKED = "risk_not_checked"
    UNLIKELY_PATIENT = "unlikely_patient"
    REST_NOT_CONFIRMED = "rest_not_confirmed"
    CLEAR_FLUID_ONLY = "clear_fluid_only"
