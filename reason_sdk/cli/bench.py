"""The `reason-bench` command."""

import argparse
import json
from collections.abc import Sequence
from contextlib import closing

from reason_sdk._utils.imports import import_optional_dependency
from reason_sdk.cli.runner import add_force_option, add_runtime_options, get_runtime_options, run_command
from reason_sdk.errors import InputError

BASELINE_NAMES = ("eager", "compiled", "onnxruntime", "openvino", "script", "nncf", "tensorrt")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="reason-bench", description="Measure latency, start-up and memory.")
    parser.add_argument("models", nargs="*", metavar="MODEL", help="default: demo")
    parser.add_argument("--run", help="also time stock runtimes on this run's networks")
    parser.add_argument(
        "--peers", nargs="+", choices=BASELINE_NAMES, default=BASELINE_NAMES, help="with --run (default: all)"
    )
    parser.add_argument(
        "--gpu",
        action="store_true",
        help="instead of a model, compare the CUDA pipeline with PyTorch and plain TensorRT, "
        "on the networks of --run or the paper's; prints JSON lines",
    )
    parser.add_argument("--table", help="take the frames from this table's first exam")
    parser.add_argument(
        "--calls", type=int, default=200, help="timed calls for each entry (default: %(default)s)"
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--plot", metavar="PNG", help="save a chart of the latencies")
    add_runtime_options(parser)
    add_force_option(parser)
    parser.set_defaults(handler=_run_bench)
    return run_command(parser, argv)


def _run_bench(arguments: argparse.Namespace) -> int:
    if arguments.calls < 1:
        raise InputError(f"--calls must be at least 1, not {arguments.calls}.")
    return _benchmark_gpu(arguments) if arguments.gpu else _benchmark_models(arguments)


def _benchmark_gpu(arguments: argparse.Namespace) -> int:
    from reason_sdk.diagnostics.gpu_checks import print_results_as_json

    if arguments.models or arguments.plot or arguments.device_index:
        raise InputError(
            "--gpu takes no MODEL, --plot or --device-index. Select the GPU with CUDA_VISIBLE_DEVICES."
        )
    gpu = import_optional_dependency("reason_export.benchmarks.gpu", "export")
    with closing(gpu.create_gpu_benchmark(arguments.run, arguments.table, arguments.calls)) as benchmark:
        return 0 if print_results_as_json(benchmark.get_stages()) else 1


def _benchmark_models(arguments: argparse.Namespace) -> int:
    from reason_sdk._utils.files import check_overwrite_allowed
    from reason_sdk.backends.selection import BackendOptions
    from reason_sdk.bench import report, suite
    from reason_sdk.core.enums import View
    from reason_sdk.inputs.table import read_table
    from reason_sdk.model.bundle import DEMO_EXAM_TABLE, ModelBundle

    if arguments.plot:
        check_overwrite_allowed(arguments.plot, arguments.force)
        import_optional_dependency("matplotlib", "bench")
    models, options = arguments.models or ["demo"], BackendOptions(**get_runtime_options(arguments))
    for model in models:
        ModelBundle(model)  # Fail before the baselines spend minutes compiling.
    baselines = None
    if arguments.run:
        module = import_optional_dependency("reason_export.benchmarks.baselines", "export")
        baselines = module.Baselines(arguments.run, arguments.table)
    exam = baselines.exam if baselines else read_table(arguments.table or DEMO_EXAM_TABLE)[0]
    frames = [suite.resize_to_screen(exam.read_scan(view)) for view in View]
    baseline_entries = (
        baselines.prepare(arguments.peers, [frame.pixels for frame in frames]) if baselines else {}
    )
    results = suite.run_benchmark(models, options, frames, baseline_entries, arguments.calls)
    print(json.dumps(results, indent=2) if arguments.json else "\n".join(report.format_results(results)))
    if arguments.plot:
        report.save_plot(results, arguments.plot, arguments.force)
    return 0
