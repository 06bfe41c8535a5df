"""Options that several commands share, and their conversion to typed values."""

import argparse
from typing import TYPE_CHECKING

from reason_sdk.cli.runner import add_force_option, add_runtime_options
from reason_train.settings import PRESETS, Settings, resolve_settings

if TYPE_CHECKING:
    from reason_train.evaluation.targets import ExamSelection, RuntimeOptions


def add_training_options(parser: argparse.ArgumentParser, default_preset: str, output_metavar: str) -> None:
    """Add the options that `parse_settings` reads, and --out and --force."""
    parser.add_argument(
        "--preset", choices=list(PRESETS), default=default_preset, help="default: %(default)s"
    )
    parser.add_argument(
        "--labelled-fraction", metavar="F", help="use the masks of this fraction of the training patients"
    )
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a setting")
    parser.add_argument("--out", required=True, metavar=output_metavar)
    add_force_option(parser)


def parse_settings(arguments: argparse.Namespace) -> Settings:
    fraction = [f"labelled_fraction={arguments.labelled_fraction}"] if arguments.labelled_fraction else []
    return resolve_settings(arguments.preset, fraction + arguments.set)


def add_evaluation_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `parse_evaluation_options` reads."""
    parser.add_argument("--table", help="external exams; with --part, the new path of the run's own table")
    parser.add_argument("--part", choices=["test", "validation"], help="of the run's split (default: test)")
    parser.add_argument("--run", help="for a model: the run that it was exported from")
    parser.add_argument("--allow-overlap", action="store_true", help="accept patient IDs used in training")
    add_runtime_options(parser)


def parse_evaluation_options(arguments: argparse.Namespace) -> "tuple[ExamSelection, RuntimeOptions]":
    from reason_train.evaluation.targets import ExamSelection, RuntimeOptions

    return (
        ExamSelection(arguments.table, arguments.part, arguments.run, arguments.allow_overlap),
        RuntimeOptions(arguments.device, arguments.precision, arguments.threads),
    )


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print everything as JSON")
