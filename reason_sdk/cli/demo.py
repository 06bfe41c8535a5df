"""`reason demo`: assess a simulated exam with the demo model."""

import argparse
import itertools
from pathlib import Path
from typing import Any

from reason_sdk.cli.runner import add_force_option, add_runtime_options, get_runtime_options


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("demo", help="assess a simulated exam with the demo model")
    parser.add_argument(
        "--out", type=Path, default=Path("reason-demo"), metavar="DIR", help="the overlay's output directory"
    )
    add_runtime_options(parser)
    add_force_option(parser)
    parser.set_defaults(handler=_run_demo)


def _run_demo(arguments: argparse.Namespace) -> None:
    from reason_sdk import Assessor
    from reason_sdk.inputs.table import read_table
    from reason_sdk.model.bundle import DEMO_EXAM_TABLE
    from reason_sdk.outputs.overlay import save_overlay
    from reason_sdk.outputs.summary import describe

    (exam,) = read_table(DEMO_EXAM_TABLE)
    with Assessor("demo", **get_runtime_options(arguments)) as assessor:
        result = assessor.assess_exam(exam)
    candidate_paths = (
        arguments.out / f"overlay{f'-{file_number}' if file_number > 1 else ''}.png"
        for file_number in itertools.count(1)
    )
    overlay_path = next(path for path in candidate_paths if arguments.force or not path.exists())
    save_overlay(result, overlay_path, force=arguments.force)
    print(
        *describe(result),
        f"The simulator's true volume: {exam.volume_ml:.0f} mL",
        f"Picture: {overlay_path}",
        sep="\n",
    )
