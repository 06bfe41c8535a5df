"""The entry point of `reason-train`."""

import argparse
from collections.abc import Sequence

from reason_sdk.cli.runner import run_command
from reason_train.cli import check, compare, crossval, distill, evaluate, fit, simulate, study

COMMANDS = (simulate, check, fit, distill, evaluate, crossval, study, compare)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="reason-train", description="Train and evaluate REASON models.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in COMMANDS:
        command.register(subparsers)
    return run_command(parser, argv)
