"""`reason engines`: build a model's TensorRT engines before its first use. It needs no PyTorch."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reason_sdk.cli.runner import add_device_index_option, add_force_option
from reason_sdk.errors import DeviceError, ModelError

if TYPE_CHECKING:
    from reason_sdk.model.bundle import ModelBundle


def register(subparsers: Any) -> None:
    summary = "build and self-test a model's TensorRT engines for this GPU"
    parser = subparsers.add_parser("engines", help=summary, description=summary)
    parser.add_argument("model", help='a model directory, or "demo"')
    parser.add_argument(
        "--out", type=Path, help="write a copy of the model that holds the engines, instead of caching them"
    )
    add_device_index_option(parser)
    add_force_option(parser)
    parser.set_defaults(handler=_run_engines)


def _run_engines(arguments: argparse.Namespace) -> None:
    from reason_sdk.model.bundle import ModelBundle

    bundle = ModelBundle(arguments.model)
    precisions = [variant.precision for variant in bundle.manifest.variants if variant.device == "cuda"]
    if not precisions:
        raise ModelError(f"{bundle.directory} has no graphs that are verified for a GPU.")
    if arguments.out:
        _copy_with_engines(bundle, arguments.out, arguments.force, arguments.device_index)
    else:
        _fill_cache(bundle, list(precisions), arguments.device_index)


def _copy_with_engines(bundle: ModelBundle, output_directory: Path, force: bool, device_index: int) -> None:
    from reason_sdk._utils.files import write_atomically
    from reason_sdk.backends.cuda.tensorrt.engine_cache import build_engines
    from reason_sdk.model.bundle import write_manifest

    with write_atomically(output_directory, force=force) as directory:
        for name in bundle.manifest.files:
            if not (directory / name).resolve().is_relative_to(directory):
                raise ModelError(f"{bundle.directory} lists a file outside itself: {name}")
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(bundle.read(name))
        engine_paths = build_engines(directory, bundle.manifest.variants, device_index)
        write_manifest(directory, bundle.manifest)
    print(
        f"Wrote {output_directory} with {len(engine_paths)} engines. "
        "They are self-tested each time the model is opened."
    )


def _fill_cache(bundle: ModelBundle, precisions: list[str], device_index: int) -> None:
    from reason_sdk.backends.cuda.requirements import check_gpu_usable
    from reason_sdk.backends.selection import BackendOptions, open_backend

    check_gpu_usable(device_index)
    failures = []
    for precision in precisions:
        try:
            backend, _ = open_backend(bundle, BackendOptions("cuda", precision, device_index=device_index))
        except DeviceError as error:
            failures.append(str(error))
        else:
            print(f"{precision} passed its self-test with {backend.name} on {backend.hardware}.")
            backend.close()
    if failures:
        raise DeviceError("\n".join(failures))
