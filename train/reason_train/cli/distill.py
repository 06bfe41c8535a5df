"""`reason-train distill`."""

import argparse
from typing import Any

from reason_sdk._utils.imports import import_optional_dependency
from reason_train.cli.options import (
    add_training_options,
    parse_settings,
)
from reason_train.cli.output import print_validation_metrics


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("distill", help="train a compact model from a larger run")
    parser.add_argument("teacher", metavar="TEACHER_RUN")
    parser.add_argument("--table", help="the new path of the run's exam table, if it has moved")
    add_training_options(parser, "quick", "RUN")
    parser.set_defaults(handler=execute)


def execute(arguments: argparse.Namespace) -> None:
    settings = parse_settings(arguments)
    import_optional_dependency("reason_train.fit", "train")
    from reason_train.fit import fit
    from reason_train.run import Run

    teacher = Run(arguments.teacher, arguments.table)
    run = fit(teacher.table, arguments.out, settings, force=arguments.force, teacher=teacher)
    print_validation_metrics(run.directory)
