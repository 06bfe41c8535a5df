"""`reason-train crossval`."""

import argparse
import json
from typing import Any

from reason_sdk._utils.imports import import_optional_dependency
from reason_train.cli.options import (
    add_json_option,
    add_training_options,
    parse_settings,
)
from reason_train.cli.output import print_metric_table


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("crossval", help="train and test five folds; repeat the command to resume")
    parser.add_argument("table", metavar="EXAMS.csv")
    add_training_options(parser, "best", "DIR")
    add_json_option(parser)
    parser.set_defaults(handler=execute)


def execute(arguments: argparse.Namespace) -> None:
    settings = parse_settings(arguments)
    import_optional_dependency("reason_train.experiments.crossval", "train")
    from reason_train.experiments.crossval import run_cross_validation

    summary = run_cross_validation(arguments.table, arguments.out, settings, force=arguments.force)
    if summary is None:
        return
    if arguments.json:
        print(json.dumps(summary, indent=2))
        return
    cells_by_metric = {
        name: [f"{metric['mean']:.3f}", f"{metric['deviation']:.3f}"]
        for name, metric in summary["metrics"].items()
        if metric
    }
    print(f"{arguments.out}: {len(summary['folds'])} folds")
    print_metric_table(["Mean", "Deviation"], cells_by_metric)
