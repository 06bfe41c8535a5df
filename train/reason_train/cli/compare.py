"""`reason-train compare`."""

import argparse
import json
from typing import Any

from reason_sdk._utils.imports import import_optional_dependency
from reason_train.cli.options import (
    add_evaluation_options,
    add_json_option,
    parse_evaluation_options,
)
from reason_train.cli.output import format_interval, print_metric_table


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "compare", help="test the difference between two models on the same patients"
    )
    parser.add_argument("first", metavar="A", help="a crossval directory, a run or a model")
    parser.add_argument("second", metavar="B")
    add_evaluation_options(parser)
    add_json_option(parser)
    parser.set_defaults(handler=execute)


def execute(arguments: argparse.Namespace) -> None:
    import_optional_dependency("reason_train.evaluation.paired", "train")
    import_optional_dependency("reason_train.evaluation.targets", "train")
    from reason_train.evaluation.paired import compare_evaluations
    from reason_train.evaluation.targets import collect_evaluations

    selection, runtime_options = parse_evaluation_options(arguments)
    targets = arguments.first, arguments.second
    first, second = (collect_evaluations(target, selection, runtime_options) for target in targets)
    comparison = compare_evaluations(first, second)
    if arguments.json:
        print(json.dumps(comparison, indent=2))
        return
    print("A is {}, B is {}: {exams} exams of {patients} patients".format(*targets, **comparison))
    cells_by_metric = {
        name: [
            *(f"{row[side]:.3f}" for side in ("first", "second")),
            f"{row['difference']['value']:+.3f}",
            format_interval(row["difference"]),
            *("" if row[test] is None else f"{row[test]:.2g}" for test in ("p_patients", "p_folds")),
        ]
        for name, row in comparison["metrics"].items()
    }
    print_metric_table(["A", "B", "B - A", "95% interval", "p, patients", "p, folds"], cells_by_metric)
