"""`reason send`: store DICOM files in a PACS."""

import argparse
import logging
from pathlib import Path
from typing import Any


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser("send", help="store DICOM files in a PACS")
    parser.add_argument(
        "files", nargs="+", type=Path, metavar="FILE|DIR", help="DICOM files, or directories of them"
    )
    parser.add_argument("--host", required=True, help="the PACS's name or address")
    parser.add_argument("--port", required=True, type=int)
    parser.add_argument("--called-ae", default="ANY-SCP", help="the PACS's AE title (default: %(default)s)")
    parser.add_argument("--calling-ae", default="REASON", help="the client's AE title (default: %(default)s)")
    parser.add_argument(
        "--timeout", type=float, default=30.0, help="seconds for each operation (default: 30)"
    )
    tls = parser.add_argument_group("TLS", "Any of these turns on TLS. The server is always verified.")
    tls.add_argument("--tls", action="store_true", help="trust the system's certificate authorities")
    tls.add_argument("--ca", type=Path, metavar="PEM", help="trust only this authority")
    tls.add_argument("--cert", type=Path, metavar="PEM", help="the client certificate, if required")
    tls.add_argument("--key", type=Path, metavar="PEM", help="its private key, if that is a separate file")
    parser.set_defaults(handler=_run_send)


def _run_send(arguments: argparse.Namespace) -> None:
    from reason_sdk.outputs.pacs import Pacs, send, tls_context

    logging.getLogger("pynetdicom").propagate = False  # Its tracebacks duplicate the OutputError.
    pem_files = (arguments.ca, arguments.cert, arguments.key)
    tls = tls_context(*pem_files) if arguments.tls or any(pem_files) else None
    pacs = Pacs(
        arguments.host, arguments.port, arguments.called_ae, arguments.calling_ae, arguments.timeout, tls
    )
    for file in send(arguments.files, pacs):
        print(f"Stored {file}")
