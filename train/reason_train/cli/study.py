"""`reason-train study`."""

import argparse
from typing import Any

from reason_sdk._utils.imports import import_optional_dependency
from reason_train.cli.options import (
    add_training_options,
    parse_settings,
)


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "study", help="repeat the paper's Tables 3 and 4; repeat the command to resume"
    )
    parser.add_argument("table", metavar="EXAMS.csv")
    add_training_options(parser, "paper", "DIR")
    parser.set_defaults(handler=execute)


def execute(arguments: argparse.Namespace) -> None:
    settings = parse_settings(arguments)
    import_optional_dependency("reason_train.experiments.study", "train")
    from reason_train.experiments.study import run_ablation_study

    print(run_ablation_study(arguments.table, arguments.out, settings, force=arguments.force), end="")
