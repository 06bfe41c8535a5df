"""`reason assess`: one exam, or a table of them."""

import argparse
import json
import logging
from typing import Any

from reason_sdk.cli.runner import add_force_option, add_runtime_options, get_runtime_options
from reason_sdk.core.enums import ContentType
from reason_sdk.errors import InputError

log = logging.getLogger(__name__)

SINGLE_EXAM_OPTIONS = (
    *("rld", "sup", "rld_region", "sup_region", "spacing_cm", "override_spacing"),
    *("content_type", "rld_content_type", "sup_content_type"),
    *("age", "weight", "pregnant", "json", "overlay", "dicom_out"),
)


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("assess", help="grade one exam, or every row of a table")
    parser.add_argument("model", metavar="MODEL", help='a model directory made by reason-export, or "demo"')
    pair = parser.add_argument_group("one exam")
    pair.add_argument("--rld", metavar="FILE", help="the scan in the right lateral decubitus position")
    pair.add_argument(
        "--sup", metavar="FILE", help="the supine scan; without it there is a volume but no class"
    )
    for name in ("--rld-region", "--sup-region"):
        pair.add_argument(
            name, type=int, nargs=4, metavar=("X0", "Y0", "X1", "Y1"), help="the part to assess"
        )
    pair.add_argument("--spacing-cm", type=float, metavar="CM", help="a pixel's size in both files")
    pair.add_argument(
        "--override-spacing",
        action="store_true",
        default=None,
        help="the files' own scale is wrong: use --spacing-cm",
    )
    for name, scope in (
        ("--content-type", "the exam"),
        ("--rld-content-type", "the RLD view"),
        ("--sup-content-type", "the supine view"),
    ):
        pair.add_argument(
            name,
            choices=[content_type.value for content_type in ContentType],
            help=f"the operator's finding for {scope}; solid includes thick fluid",
        )
    pair.add_argument("--age", type=float, metavar="YEARS")
    pair.add_argument("--weight", type=float, metavar="KG")
    pair.add_argument("--pregnant", action="store_true", default=None, help="no volume formula applies")
    pair.add_argument("--json", action="store_true", default=None, help="print the result as JSON")
    pair.add_argument("--overlay", metavar="PNG", help="save a picture of the outlines")
    pair.add_argument("--dicom-out", metavar="DIR", help="write the result as DICOM objects")
    table = parser.add_argument_group("a table of exams")
    table.add_argument("--table", metavar="EXAMS.csv")
    table.add_argument("--out", metavar="RESULTS.csv")
    parser.add_argument(
        "--high-risk", type=float, default=1.5, metavar="ML_PER_KG", help="default: %(default)s"
    )
    add_runtime_options(parser)
    add_force_option(parser)
    parser.set_defaults(handler=_run_assess)


def _run_assess(arguments: argparse.Namespace) -> int:
    from reason_sdk import Assessor
    from reason_sdk._utils.files import check_overwrite_allowed

    _check_option_combination(arguments)
    for target in filter(None, (arguments.out, arguments.overlay)):
        check_overwrite_allowed(target, arguments.force)
    with Assessor(
        arguments.model, **get_runtime_options(arguments), high_risk_ml_per_kg=arguments.high_risk
    ) as assessor:
        return _assess_table(assessor, arguments) if arguments.table else _assess_exam(assessor, arguments)


def _check_option_combination(arguments: argparse.Namespace) -> None:
    given = {name for name in (*SINGLE_EXAM_OPTIONS, "table", "out") if getattr(arguments, name) is not None}
    if given != {"table", "out"} and not ("rld" in given and given <= set(SINGLE_EXAM_OPTIONS)):
        raise InputError(
            "Give either --rld and --sup (or --rld alone), or --table and --out with no option for one exam."
        )
    if "sup_region" in given and "sup" not in given:
        raise InputError("--sup-region requires --sup.")
    if "override_spacing" in given and "spacing_cm" not in given:
        raise InputError("--override-spacing requires --spacing-cm.")
    if "content_type" in given and given & {"rld_content_type", "sup_content_type"}:
        raise InputError("Give either --content-type, or --rld-content-type and --sup-content-type.")


def _assess_table(assessor: Any, arguments: argparse.Namespace) -> int:
    from reason_sdk.batch import assess_table

    if failed := assess_table(assessor, arguments.table, arguments.out, arguments.force, arguments.threads):
        raise InputError(
            f"{failed} of the rows failed. Their errors are in {arguments.out}, with the other results."
        )
    return 0


def _assess_exam(assessor: Any, arguments: argparse.Namespace) -> int:
    from reason_sdk import Patient, read_scan
    from reason_sdk.outputs.summary import describe

    scale = {"spacing_cm": arguments.spacing_cm, "override_spacing": bool(arguments.override_spacing)}
    view_content_types = {"rld": arguments.rld_content_type, "sup": arguments.sup_content_type}
    result = assessor.assess(
        rld=read_scan(arguments.rld, region=arguments.rld_region, **scale),
        sup=None if arguments.sup is None else read_scan(arguments.sup, region=arguments.sup_region, **scale),
        patient=Patient(arguments.age, arguments.weight, arguments.pregnant),
        content_type=arguments.content_type or view_content_types,
    )
    if arguments.dicom_out:
        from reason_sdk.outputs.dicom import write_dicom

        log.info(
            "Wrote %d DICOM objects", len(write_dicom(result, arguments.dicom_out, force=arguments.force))
        )
    if arguments.overlay:
        from reason_sdk.outputs.overlay import save_overlay

        save_overlay(result, arguments.overlay, force=arguments.force)
    print(json.dumps(result.to_dict()) if arguments.json else "\n".join(describe(result)))
    return 0
