"""The `reason` command."""

import argparse
from collections.abc import Sequence

from reason_sdk._utils.version import __version__
from reason_sdk.cli import assess, demo, doctor, engines, inspect, send
from reason_sdk.cli.runner import run_command


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="reason", description="Grade gastric content from two ultrasound views."
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (demo, assess, inspect, send, engines, doctor):
        command.register(subparsers)
    return run_command(parser, argv)
