"""`reason doctor`: what this machine can run, what to install, and checks of the GPU path."""

import argparse
import platform
from collections.abc import Callable
from typing import Any

from reason_sdk._utils.version import __version__
from reason_sdk.cli.runner import add_device_index_option
from reason_sdk.errors import DeviceError, ReasonError


def register(subparsers: Any) -> None:
    summary = "report the CPU, driver, GPU, kernels and TensorRT, and what to install"
    parser = subparsers.add_parser("doctor", help=summary, description=summary)
    parser.add_argument(
        "--gpu",
        nargs="?",
        const="demo",
        metavar="MODEL",
        help="also check the kernels, streams, contexts and MODEL's engines on the GPU (default: demo)",
    )
    add_device_index_option(parser)
    parser.set_defaults(handler=_run_doctor)


def _run_doctor(arguments: argparse.Namespace) -> None:
    _print_environment(arguments.device_index)
    if arguments.gpu is not None:
        _run_gpu_checks(arguments.gpu, arguments.device_index)


def _describe_cpu() -> str:
    from reason_sdk.backends.openvino.processor import describe_cpu

    name, precisions = describe_cpu()
    return f"{name}; runs {', '.join(precisions)}"


def _describe_component(check: Callable[[], str]) -> str:
    try:
        return check()
    except (ReasonError, ImportError) as error:
        return f"not usable. {error}"


def _print_environment(device_index: int) -> None:
    from reason_sdk._utils.files import get_cache_directory
    from reason_sdk.backends.cuda.requirements import find_unusable_reason, get_requirement_checks

    descriptions = {
        "SDK": f"{__version__} on Python {platform.python_version()}, {platform.platform()}",
        "CPU": _describe_component(_describe_cpu),
        **{name: _describe_component(check) for name, check in get_requirement_checks(device_index).items()},
        "Cache": str(get_cache_directory()),
    }
    for component, description in descriptions.items():
        print(f"{component:<9} {description}")
    if reason := find_unusable_reason(device_index):
        print(f'\ndevice="auto" will use the CPU. {reason}')
    else:
        print('\ndevice="auto" will try the GPU. To check a model on it, run: reason doctor --gpu MODEL')


def _run_gpu_checks(model: str, device_index: int) -> None:
    from reason_sdk._utils.cuda_driver import describe_gpu
    from reason_sdk.diagnostics.gpu_checks import get_engine_checks, get_gpu_checks, run_checks

    checks = get_gpu_checks(device_index) | get_engine_checks(model, device_index)
    print(f"\nChecks on {describe_gpu(device_index).name}:")
    failed_names = []
    for result in run_checks(checks):
        details = ", ".join(f"{key}: {value}" for key, value in result.details.items())
        print(f"{result.name:<19} {'passed' if result.passed else 'FAILED'}  {details}".rstrip(), flush=True)
        if not result.passed:
            failed_names.append(result.name)
    if failed_names:
        raise DeviceError(
            f"{len(failed_names)} of {len(checks)} GPU checks failed: {', '.join(failed_names)}."
        )
