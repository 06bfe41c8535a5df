"""`reason-train evaluate`."""

import argparse
import json
from pathlib import Path
from typing import Any

from reason_sdk._utils.files import check_overwrite_allowed
from reason_sdk._utils.imports import import_optional_dependency
from reason_sdk.cli.runner import add_force_option
from reason_train.cli.options import (
    add_evaluation_options,
    add_json_option,
    parse_evaluation_options,
)
from reason_train.cli.output import format_interval, print_metric_table


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("evaluate", help="score a run or a model on held-out patients")
    parser.add_argument("target", metavar="RUN|MODEL")
    parser.add_argument("--report", metavar="HTML", help="write a report, which contains patient images")
    parser.add_argument(
        "--robustness", action="store_true", help="also count how often ordinary mistakes lower the class"
    )
    add_evaluation_options(parser)
    add_force_option(parser)
    add_json_option(parser)
    parser.set_defaults(handler=execute)


def execute(arguments: argparse.Namespace) -> None:
    import_optional_dependency("reason_train.evaluation.targets", "train")
    from reason_train.evaluation.robustness import evaluate_robustness
    from reason_train.evaluation.scoring import evaluate
    from reason_train.evaluation.targets import open_assessor, select_exams

    selection, runtime_options = parse_evaluation_options(arguments)
    if arguments.report:
        check_overwrite_allowed(arguments.report, arguments.force)
    exams, exam_description = select_exams(arguments.target, selection)
    title = f"{Path(arguments.target).resolve().name} on {exam_description}"
    with open_assessor(arguments.target, runtime_options) as assessor:
        evaluation = evaluate(assessor, exams)
        robustness = evaluate_robustness(assessor, exams) if arguments.robustness else {}
        if arguments.report:
            import_optional_dependency("reason_train.evaluation.report", "train")
            from reason_train.evaluation.report import write_report

            write_report(evaluation, assessor, exams, arguments.report, title=title, force=arguments.force)
    if arguments.json:
        extra = (
            {"robustness": {name: vars(counts) for name, counts in robustness.items()}} if robustness else {}
        )
        print(json.dumps({"subject": title} | evaluation.to_dict() | extra, indent=2))
        return
    print("{}: {exams} exams of {patients} patients, {masks} masks".format(title, **evaluation.counts))
    cells_by_metric = {
        name: [f"{metric['value']:.3f}", format_interval(metric)]
        for name, metric in evaluation.metrics.items()
        if metric
    }
    print_metric_table(["Value", "95% interval"], cells_by_metric)
    for cause, count in evaluation.abstentions.items():
        print(f"Abstentions for {cause}: {count}")
    if robustness:
        _print_robustness(robustness)
    if evaluation.notice:
        print(evaluation.notice)


def _print_robustness(robustness: dict[str, Any]) -> None:
    print(f"\n{'Situation':24}Exams  No class  Lower  Silently lower  Most common cause")
    for name, counts in robustness.items():
        cause = max(counts.causes, key=counts.causes.get, default="")
        cells = f"{counts.exams:5}{counts.no_class:10}{counts.lower:7}{counts.silently_lower:16}"
        print(f"{name:24}{cells}  {cause}".rstrip())
