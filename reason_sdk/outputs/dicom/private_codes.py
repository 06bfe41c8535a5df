"""The private coding scheme. Receivers parse each (CodeValue, CodeMeaning) pair, so they never change."""

from pydicom.sr.coding import Code

from reason_sdk.core.enums import Cause, ContentType, Severity, WarningCode

PRIVATE_CODING_SCHEME = "99REASON"

CAUSE_CODES = {
    Cause.BLANK: ("BLANK", "Blank frame"),
    Cause.COLOUR_DOPPLER: ("COLOUR_DOPPLER", "Colour doppler"),
    Cause.UNFAMILIAR: ("UNFAMILIAR", "Unfamiliar image"),
    Cause.NO_ANTRUM: ("NO_ANTRUM", "No antrum"),
    Cause.CUT_BY_EDGE: ("CUT_BY_EDGE", "Antrum cut by edge"),
    Cause.IMPLAUSIBLE_SIZE: ("IMPLAUSIBLE_SIZE", "Implausible size"),
    Cause.UNFAMILIAR_LUMEN: ("UNFAMILIAR_LUMEN", "Content unlike clear fluid"),
    Cause.WALL_NOT_VISIBLE: ("WALL_NOT_VISIBLE", "Part of the wall not visible"),
    Cause.CLIP_TOO_SHORT: ("CLIP_TOO_SHORT", "Clip too short to show rest"),
    Cause.MISSING_VIEW: ("MISSING_VIEW", "View not given"),
    Cause.NO_SCALE: ("NO_SCALE", "Image has no scale"),
    Cause.SOLID_CONTENT: ("SOLID_CONTENT", "Classes do not apply to solid or thick content"),
    Cause.VIEWS_SWAPPED: ("VIEWS_SWAPPED", "Views may be swapped"),
    Cause.OUTSIDE_POPULATION: ("OTHER_POPULATION", "Patient outside the training population"),
    Cause.CORRECTION_NOT_GRADABLE: ("UNGRADED_OUTLINE", "Corrected outline cannot be graded"),
    Cause.CLASS_CONTRADICTS_VOLUME: ("CLASS_VS_VOLUME", "Class contradicts the formula volume"),
}
WARNING_CODES = {
    WarningCode.SOLID_CONTENT: ("W_SOLID", "Solid or thick content is high risk at any volume"),
    WarningCode.HIGH_RISK_VOLUME: ("W_VOLUME", "Volume per kg above the high-risk threshold"),
    WarningCode.ABOVE_FASTING_AREA: ("W_FASTING_AREA", "Area above the fasting limit"),
    WarningCode.HIGH_RISK_AREA_IN_PREGNANCY: ("W_PREGNANCY_AREA", "High-risk area in pregnancy"),
    WarningCode.PERLAS_GRADE_2: ("W_PERLAS_GRADE_2", "Perlas grade 2 is high risk"),
    WarningCode.INCONSISTENT_CONTENT_TYPES: ("W_CONTENT_TYPES", "Content types fit no Perlas grade"),
    WarningCode.FORMULA_DISAGREES: ("W_FORMULA", "Formula volume is in another class"),
    WarningCode.CLOSE_CLASSES: ("W_CLOSE_CLASSES", "Two classes not clearly separated"),
    WarningCode.VOLUME_OUT_OF_RANGE: ("W_OUT_OF_RANGE", "Volume outside the range of the formula"),
    WarningCode.RISK_NOT_CHECKED: ("W_NOT_CHECKED", "Volume per kg not checked"),
    WarningCode.UNLIKELY_PATIENT: ("W_PATIENT_VALUES", "Unlikely age, weight or pregnancy status"),
    WarningCode.REST_NOT_CONFIRMED: ("W_REST", "Antrum not confirmed to be at rest"),
    WarningCode.CLEAR_FLUID_ONLY: ("W_FLUID_ONLY", "Result applies to clear fluid only"),
}
SEVERITY_CODES = {
    Severity.HIGH_RISK: ("HIGH_RISK", "High risk"),
    Severity.CAUTION: ("CAUTION", "Caution"),
    Severity.INFO: ("INFO", "Information"),
}
CONTENT_TYPE_CODES = {
    ContentType.EMPTY: ("TYPE_NONE_SEEN", "No content seen in the antrum"),
    ContentType.CLEAR_FLUID: ("TYPE_CLEAR_FLUID", "Clear fluid"),
    ContentType.SOLID: ("TYPE_SOLID", "Solid or thick content"),
}


def create_private_code(value: str, meaning: str) -> Code:
    return Code(value, PRIVATE_CODING_SCHEME, meaning)


ANTRUM_CODE = create_private_code("ANTRUM", "Gastric antrum")
