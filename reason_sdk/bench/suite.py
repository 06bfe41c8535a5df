"""One benchmark run: the models and their baselines interleaved, then each model in detail."""

import logging
import os
import platform
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from importlib import metadata
from typing import Any, NamedTuple, cast

import cv2

from reason_sdk._utils.version import __version__
from reason_sdk.backends.selection import BackendOptions
from reason_sdk.bench.target import BenchmarkTarget, ScreenFrame
from reason_sdk.bench.timing import Call, time_interleaved
from reason_sdk.core.types import GrayImage
from reason_sdk.inputs.scan import Scan

log = logging.getLogger(__name__)

SCREEN_SIZE = (800, 600)
STOCK_BASELINE = "OpenVINO, defaults"
SCRIPT_BASELINE = "OpenVINO, stock script"
REPORTED_PACKAGES = {
    "numpy",
    "opencv-python-headless",
    "openvino",
    "tensorrt",
    "tensorrt_rtx",
    "torch",
    "onnxruntime",
    "nncf",
}


def resize_to_screen(scan: Scan) -> ScreenFrame:
    """The first frame at SCREEN_SIZE. It keeps its scale, without which a model may skip grading."""
    (height, width), (screen_width, screen_height) = scan.shape, SCREEN_SIZE
    spacing_cm = scan.spacing_cm and (
        scan.spacing_cm[0] * height / screen_height,
        scan.spacing_cm[1] * width / screen_width,
    )
    return ScreenFrame(cast(GrayImage, cv2.resize(scan.frames[0], SCREEN_SIZE)), spacing_cm)


class TimedEntry(NamedTuple):
    call: Call
    agreement: dict[str, float]
    """Agreement with PyTorch in fp32."""
    run_id: str
    """The ID of the training run whose networks `call` runs."""


def run_benchmark(
    models: Sequence[str],
    options: BackendOptions,
    frames: Sequence[ScreenFrame],
    baselines: Mapping[str, TimedEntry],
    call_count: int,
) -> dict[str, Any]:
    with ExitStack() as resources:
        targets: dict[str, BenchmarkTarget] = {}
        for model in models:
            target = resources.enter_context(closing(BenchmarkTarget(model, options, frames)))
            targets[model if target.name in targets else target.name] = target
        entries = {
            name: TimedEntry(target.assess, target.agreement, target.run_id)
            for name, target in targets.items()
        } | dict(baselines)
        log.info("Timing %d entries, interleaved", len(entries))
        times = time_interleaved({name: entry.call for name, entry in entries.items()}, call_count)
        stock_ms = times.get(STOCK_BASELINE, {}).get("p50_ms")
        baseline_run_ids = {entry.run_id for entry in baselines.values()}
        rows = {
            name: times[name]
            | {
                "times_stock": stock_ms and stock_ms / times[name]["p50_ms"],
                "same_networks": entry.run_id in baseline_run_ids,
                "agreement": entry.agreement,
            }
            for name, entry in entries.items()
        }
        return {
            "like_for_like": {
                name: {
                    baseline: times[baseline]["p50_ms"] / times[name]["p50_ms"]
                    for baseline in (STOCK_BASELINE, SCRIPT_BASELINE)
                    if baseline in baselines
                }
                for name in targets
                if rows[name]["same_networks"]
            },
            "machine": {
                "hardware": next(iter(targets.values())).runtime.hardware,
                "logical_cpus": os.cpu_count(),
                "system": f"{platform.system()} {platform.machine()}",
                "python": platform.python_version(),
                "reason-sdk": __version__,
                **{
                    package.name: package.version
                    for package in metadata.distributions()
                    if package.name in REPORTED_PACKAGES
                },
            },
            "frame": list(frames[0].pixels.shape[::-1]),
            "calls": call_count,
            "both_views": rows,
            "models": {name: target.measure_details(call_count) for name, target in targets.items()},
        }
