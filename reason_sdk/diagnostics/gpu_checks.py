"""The named checks of `reason doctor --gpu`, and their runner."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from reason_sdk.backends.protocol import Backend
from reason_sdk.diagnostics import copy_engine
from reason_sdk.diagnostics.kernel_checks import (
    check_crop_resize_kernel,
    check_guide_kernel,
    check_pixel_formats,
)
from reason_sdk.diagnostics.pipeline_checks import (
    check_concurrency,
    check_device_frames,
    check_host_frames,
    check_threads,
)
from reason_sdk.errors import ModelError, ReasonError

Check = Callable[[], dict[str, Any] | None]
"""Returns measurements, or raises an exception if it fails."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CheckResult:
    name: str
    passed: bool
    details: dict[str, Any]


def run_checks(checks: Mapping[str, Check]) -> Iterator[CheckResult]:
    """Run every check, including those after a failure."""
    for name, check in checks.items():
        try:
            result = CheckResult(name, True, check() or {})
        except Exception as error:
            log.error("The check %s failed.", name, exc_info=not isinstance(error, ReasonError))
            result = CheckResult(name, False, {"error": " ".join(str(error).split()) or type(error).__name__})
        yield result


def print_results_as_json(checks: Mapping[str, Check]) -> bool:
    """Print one line of JSON for each check as it completes. Returns whether all passed."""
    all_passed = True
    for result in run_checks(checks):
        print(json.dumps({"check": result.name, "passed": result.passed, **result.details}), flush=True)
        all_passed &= result.passed
    return all_passed


def get_gpu_checks(device_index: int = 0) -> dict[str, Check]:
    """The checks that need neither a model nor TensorRT."""

    def check_copy_pipeline(check: Callable[[Backend, int], None]) -> None:
        with closing(copy_engine.create_copy_pipeline(device_index)) as pipeline:
            check(pipeline, copy_engine.IMAGE_SIZE)

    pipeline_checks: dict[str, Callable[[Backend, int], None]] = {
        "buffers": partial(
            check_host_frames, compute_expected=copy_engine.compute_expected_output, tolerance=1e-5
        ),
        "streams": partial(check_device_frames, separate_context=False, device_index=device_index),
        "contexts": partial(check_device_frames, separate_context=True, device_index=device_index),
        "threads": check_threads,
    }
    return {
        "crop_resize_kernel": partial(check_crop_resize_kernel, device_index),
        "pixel_formats": partial(check_pixel_formats, device_index),
        "guide_kernel": partial(check_guide_kernel, device_index),
        **{name: partial(check_copy_pipeline, check) for name, check in pipeline_checks.items()},
    }


def get_engine_checks(model: str, device_index: int = 0) -> dict[str, Check]:
    """For each GPU precision of `model`: build its engines, run its self-test, and check concurrency."""
    from reason_sdk.backends.selection import BackendOptions, open_backend
    from reason_sdk.model.bundle import ModelBundle

    bundle = ModelBundle(model)

    def check_engines(precision: str) -> dict[str, Any]:
        backend, _ = open_backend(bundle, BackendOptions("cuda", precision, device_index=device_index))
        with closing(backend):
            check_concurrency(backend, bundle.manifest.postprocessing.image_size, device_index)
        return {"backend": backend.name}

    precisions = [variant.precision for variant in bundle.manifest.variants if variant.device == "cuda"]
    if not precisions:
        raise ModelError(f"{bundle.directory} has no graphs that are verified for a GPU.")
    return {f"engines_{precision}": partial(check_engines, precision) for precision in precisions}
