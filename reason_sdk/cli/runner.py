"""Behavior common to all commands: exit statuses, logging, error reporting and shared options."""

import argparse
import logging
import sys
from collections.abc import Sequence
from typing import Any

from reason_sdk._utils.files import describe_os_error
from reason_sdk.cli.process import (
    Terminated,
    discard_output,
    guard_standard_streams,
    raise_on_termination,
    suppress_full_disk_tracebacks,
)
from reason_sdk.core.enums import PRECISIONS
from reason_sdk.errors import InputError, ModelError, ReasonError


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int:
    """Call the `handler` that the arguments select. Bad input gives status 2, and other failures 1."""
    suppress_full_disk_tracebacks()
    with raise_on_termination():
        try:
            with guard_standard_streams():
                arguments = parser.parse_args(argv)
                logging.basicConfig(format="%(message)s")
                for package in ("reason_sdk", "reason_train", "reason_export"):
                    logging.getLogger(package).setLevel(logging.INFO)
                return int(arguments.handler(arguments) or 0)
        except ReasonError as error:
            message, status = f"error: {error}", 2 if isinstance(error, InputError | ModelError) else 1
        except OSError as error:
            path_prefix = f"{error.filename}: " if error.filename else ""
            message, status = f"error: {path_prefix}{describe_os_error(error)}", 1
        except Terminated as termination:
            message, status = f"terminated by {termination.signal.name}", 128 + termination.signal
        except KeyboardInterrupt:
            message, status = "interrupted", 1
        try:
            print(f"{parser.prog}: {message}", file=sys.stderr, flush=True)
        except OSError:
            discard_output(sys.stderr)
        return status


def add_force_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace existing output")


def add_runtime_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--precision", default="auto", choices=["auto", *PRECISIONS])
    parser.add_argument("--threads", type=int, help="CPU threads to use (default: up to 4)")
    add_device_index_option(parser)


def add_device_index_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device-index", type=int, default=0, metavar="N", help="which GPU (default: 0)")


def get_runtime_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The values of `add_runtime_options`, as keyword arguments for `Assessor`."""
    return {name: getattr(arguments, name) for name in ("device", "precision", "threads", "device_index")}
