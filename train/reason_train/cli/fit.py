"""`reason-train fit`."""

import argparse
from typing import Any

from reason_sdk._utils.imports import import_optional_dependency
from reason_train.cli.options import (
    add_training_options,
    parse_settings,
)
from reason_train.cli.output import print_validation_metrics


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("fit", help="train both stages; repeat the command to resume")
    parser.add_argument("table", metavar="EXAMS.csv")
    add_training_options(parser, "best", "RUN")
    parser.set_defaults(handler=execute)


def execute(arguments: argparse.Namespace) -> None:
    settings = parse_settings(arguments)
    import_optional_dependency("reason_train.fit", "train")
    from reason_train.fit import fit

    run = fit(arguments.table, arguments.out, settings, force=arguments.force)
    print_validation_metrics(run.directory)
