"""The `reason-export` command."""

import argparse
from collections.abc import Sequence

from reason_sdk._utils.imports import import_optional_dependency
from reason_sdk.cli.runner import add_force_option, run_command
from reason_sdk.core.enums import PRECISIONS


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="reason-export", description="Export a training run to a verified model."
    )
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--out", required=True, metavar="MODEL")
    parser.add_argument("--table", help="the path of the run's exam table, if it has moved")
    parser.add_argument(
        "--precisions",
        nargs="+",
        choices=PRECISIONS,
        help="the precisions to verify (default: all, but GPU int8 only if int8 is named)",
    )
    parser.add_argument("--no-engines", action="store_true", help="build no TensorRT engines")
    add_force_option(parser)
    parser.set_defaults(handler=_run_export)
    return run_command(parser, argv)


def _run_export(arguments: argparse.Namespace) -> None:
    exporter = import_optional_dependency("reason_export.export", "export")
    manifest = exporter.export(
        exporter.Run(arguments.run, arguments.table),
        arguments.out,
        precisions=arguments.precisions,
        engines=not arguments.no_engines,
        force=arguments.force,
    )
    print(f"{arguments.out}: against PyTorch on {manifest.variants[0].agreement['exams']:g} validation exams")
    print("device  precision  same class  mask Dice  area error  probability error")
    for variant in manifest.variants:
        row_format = "{class_agreement:10.1%} {mask_dice:10.4f} {median_area_error:11.2%}"
        row_format += " {class_probability_error:18.1e}"
        print(f"{variant.device:7} {variant.precision:10}", row_format.format(**variant.agreement))
