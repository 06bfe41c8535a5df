"""Grade gastric content from two ultrasound views."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from reason_sdk._utils.version import __version__ as __version__

# These libraries send telemetry unless it is disabled before their first import.
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from reason_sdk.assessor import Assessor as Assessor
    from reason_sdk.core.enums import Cause as Cause
    from reason_sdk.core.enums import ContentClass as ContentClass
    from reason_sdk.core.enums import ContentType as ContentType
    from reason_sdk.core.enums import Severity as Severity
    from reason_sdk.core.enums import View as View
    from reason_sdk.core.enums import WarningCode as WarningCode
    from reason_sdk.core.patient import Patient as Patient
    from reason_sdk.core.scan_area import ScanArea as ScanArea
    from reason_sdk.errors import ReasonError as ReasonError
    from reason_sdk.inputs.scan import Scan as Scan
    from reason_sdk.inputs.scan import read_scan as read_scan
    from reason_sdk.live import LiveSession as LiveSession
    from reason_sdk.results import Assessment as Assessment
    from reason_sdk.results import ViewResult as ViewResult

# Public names are imported lazily, so that --help does not import NumPy and OpenCV.
_MODULE_BY_NAME = {
    "Assessor": "assessor",
    "Assessment": "results",
    "Cause": "core.enums",
    "ContentClass": "core.enums",
    "ContentType": "core.enums",
    "LiveSession": "live",
    "Patient": "core.patient",
    "ReasonError": "errors",
    "Scan": "inputs.scan",
    "ScanArea": "core.scan_area",
    "Severity": "core.enums",
    "WarningCode": "core.enums",
    "View": "core.enums",
    "ViewResult": "results",
    "read_scan": "inputs.scan",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
