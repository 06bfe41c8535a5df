"""`reason-train check`."""

import argparse
from typing import Any

from reason_sdk._utils.files import check_overwrite_allowed, write_atomically
from reason_sdk.cli.runner import add_force_option
from reason_sdk.errors import InputError


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("check", help="list every problem in an exam table, before training")
    parser.add_argument("table", metavar="EXAMS.csv", help="the exam table, as CSV or .xlsx")
    parser.add_argument(
        "--out",
        "--sheet",
        metavar="SHEET.png",
        help="write a contact sheet of outlines; it contains patient images",
    )
    add_force_option(parser)
    parser.set_defaults(handler=execute)


def execute(arguments: argparse.Namespace) -> None:
    from reason_sdk.core.enums import ContentClass
    from reason_sdk.inputs.table import Exam, read_rows
    from reason_train.data.contact_sheet import ContactSheet
    from reason_train.data.validation import validate_exams

    if arguments.out:
        if not arguments.out.lower().endswith(".png"):
            raise InputError(f"--out {arguments.out} must end in .png: the contact sheet is a PNG file.")
        check_overwrite_allowed(arguments.out, arguments.force)
    rows = read_rows(arguments.table)
    exams = [row for row in rows if isinstance(row, Exam)]
    mask_count = sum(bool(exam.rld_mask) + bool(exam.sup_mask) for exam in exams)
    sheet = ContactSheet(mask_count)
    report = validate_exams(rows, sheet.add_tile if arguments.out else None)
    class_counts = ", ".join(
        f"{label} {sum(exam.label is label for exam in exams)}" for label in ContentClass
    )
    patient_count = len({exam.patient_id for exam in exams})
    print(
        f"{len(exams)} exams of {patient_count} patients, with {mask_count} masks. Classes: {class_counts}."
    )
    for line in [*(f"warning: {warning}" for warning in report.warnings), *report.problems]:
        print(line)
    if sheet.tiles:
        with write_atomically(arguments.out, force=arguments.force) as temporary_path:
            sheet.save(temporary_path)
        print(
            f"Wrote {len(sheet.tiles)} of {mask_count} outlines to {arguments.out}. It holds patient images."
        )
    elif mask_count and not arguments.out:
        print("To see the outlines on their images, add --out SHEET.png.")
    if report.problems:
        raise InputError(
            f"{arguments.table} is not ready for training. Problems listed: {len(report.problems)}."
        )
    print("No problems found.")
