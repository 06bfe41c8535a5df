"""Equipment and series attributes common to all DICOM objects."""

from typing import Any

import highdicom as hd
from pydicom.uid import ExplicitVRLittleEndian

from reason_sdk.outputs.dicom.private_codes import PRIVATE_CODING_SCHEME
from reason_sdk.outputs.summary import CANNOT_ASSESS
from reason_sdk.results import Assessment, Runtime

PRODUCT_NAME = "REASON"
MAX_SERIES_DESCRIPTION_LENGTH = 64


def format_version(runtime: Runtime) -> str:
    return f"SDK {runtime.sdk_version}, model {runtime.model_id}"


def build_series_arguments(result: Assessment, series_number: int, title: str) -> dict[str, Any]:
    """Common highdicom arguments. Warnings prefix the series description, so truncation keeps them."""
    prefixes = (
        ["NOT FOR CLINICAL USE"] * result.runtime.demo
        + ["HIGH RISK"] * result.is_high_risk
        + [CANNOT_ASSESS] * (result.content_class is None)
    )
    description = " - ".join([*prefixes, f"{PRODUCT_NAME} {title}"])
    if len(description) > MAX_SERIES_DESCRIPTION_LENGTH:
        description = " - ".join([*prefixes, title])
    return {
        "series_instance_uid": hd.UID(),
        "series_number": series_number,
        "series_description": description,
        "sop_instance_uid": hd.UID(),
        "instance_number": 1,
        "manufacturer": PRODUCT_NAME,
        "manufacturer_model_name": f"{PRODUCT_NAME} SDK",
        "software_versions": format_version(result.runtime),
        "device_serial_number": result.runtime.model_id,
        "transfer_syntax_uid": ExplicitVRLittleEndian,
        "coding_schemes": [
            hd.coding_schemes.CodingSchemeIdentificationItem(
                PRIVATE_CODING_SCHEME, f"{PRODUCT_NAME} SDK terms"
            )
        ],
    }
