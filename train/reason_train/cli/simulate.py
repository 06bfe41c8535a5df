"""`reason-train simulate`."""

import argparse
from pathlib import Path
from typing import Any

from reason_sdk.cli.runner import add_force_option


def register(subparsers: Any) -> None:
    summary = "write simulated gastric exams, with masks and an exam table"
    parser = subparsers.add_parser("simulate", help=summary, description=summary)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the directory to create")
    parser.add_argument("--patients", type=int, default=200, help="one exam each (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="two seeds share no patient (default: 0)")
    parser.add_argument("--width", type=int, default=320, help="in pixels (default: %(default)s)")
    parser.add_argument("--height", type=int, default=240, help="in pixels (default: %(default)s)")
    parser.add_argument("--format", choices=["png", "dicom"], default="png", help="of the images")
    parser.add_argument("--masks", choices=["png", "labelme"], default="png", help="format of the masks")
    parser.add_argument("--text", action="store_true", help="burn in labels and a depth ruler")
    parser.add_argument("--varied", action="store_true", help="mix frame sizes, depth settings and text")
    add_force_option(parser)
    parser.set_defaults(handler=execute)


def execute(arguments: argparse.Namespace) -> None:
    from reason_train.simulate.dataset import write_dataset

    table = write_dataset(
        arguments.out,
        arguments.patients,
        seed=arguments.seed,
        shape=(arguments.height, arguments.width),
        format=arguments.format,
        masks=arguments.masks,
        text=arguments.text,
        varied=arguments.varied,
        force=arguments.force,
    )
    print(table)
