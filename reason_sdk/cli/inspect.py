"""`reason inspect`: print the metadata of a scan or a model."""

import argparse
import json
from pathlib import Path
from typing import Any

DICOM_KEYWORD_BY_FIELD = {
    "manufacturer": "Manufacturer",
    "photometric_interpretation": "PhotometricInterpretation",
}


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("inspect", help="show what the SDK reads in a scan or a model")
    parser.add_argument("source", metavar="FILE|MODEL", help='a scan, a model directory, or "demo"')
    parser.add_argument(
        "--region", type=int, metavar="N", help="which tissue region, if a DICOM file has several"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(handler=_run_inspect)


def _run_inspect(arguments: argparse.Namespace) -> None:
    is_model = arguments.source == "demo" or Path(arguments.source).is_dir()
    metadata = (
        _get_model_metadata(arguments.source)
        if is_model
        else _get_scan_metadata(arguments.source, arguments.region)
    )
    if arguments.json:
        print(json.dumps(metadata, indent=2))
        return
    for name, value in metadata.items():
        is_multiline = isinstance(value, list) and any(isinstance(item, dict) for item in value)
        for item in value if is_multiline else [value]:
            print(f"{name + ':':28}{_format_value(item)}")


def _get_scan_metadata(path: str, region: int | None) -> dict[str, Any]:
    """The metadata contains no patient identifier."""
    from reason_sdk.inputs.scan import read_scan
    from reason_sdk.preprocessing.scan_area import detect_scan_area

    scan = read_scan(path, region=region)
    scan_area = detect_scan_area(scan.frames[0], scan.region, scan.apex)
    metadata = {
        "kind": "scan",
        "frames": len(scan.frames),
        "height": scan.shape[0],
        "width": scan.shape[1],
        "frame_time_s": scan.frame_time_s,
        "spacing_cm": scan.spacing_cm,
        "scale_note": scan.scale_note,
        "region": scan.region,
        "scan_area": scan_area and scan_area.box,
        "colour_doppler": scan_area is not None and scan.has_color_doppler(0, scan_area),
    }
    if scan.header is not None:
        metadata["transfer_syntax"] = scan.header.file_meta.TransferSyntaxUID.name
        metadata |= {
            name: str(scan.header.get(keyword) or "") or None
            for name, keyword in DICOM_KEYWORD_BY_FIELD.items()
        }
    return metadata


def _get_model_metadata(model_directory: str) -> dict[str, Any]:
    from reason_sdk.core.enums import NOT_FOR_CLINICAL_USE
    from reason_sdk.model.bundle import ModelBundle

    bundle = ModelBundle(model_directory)
    manifest, config = bundle.manifest, bundle.manifest.postprocessing
    return {
        "kind": "model",
        "model_id": bundle.model_id,
        "notice": NOT_FOR_CLINICAL_USE if manifest.demo else None,
        "format_version": manifest.format_version,
        "image_size": config.image_size,
        "gamma": config.gamma,
        "beta": config.beta,
        "uses_scale": config.scaled is not None,
        "variants": [
            {"device": variant.device, "precision": variant.precision, **variant.agreement}
            for variant in manifest.variants
        ],
        "provenance": manifest.provenance,
        "files": list(manifest.files),
    }


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_format_value(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_value, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.6g}"
    return "none" if value is None else "".join(filter(str.isprintable, str(value)))
