"""Selects a device and a precision. No backend is returned unless it passes the model's self-test."""

import logging
from dataclasses import dataclass

from reason_sdk._utils.version import __version__
from reason_sdk.backends.cuda.requirements import check_gpu_usable
from reason_sdk.backends.protocol import Backend
from reason_sdk.backends.self_test import SELF_TEST_FILE, check_detection, run_self_test
from reason_sdk.core.enums import DEVICES, PRECISIONS
from reason_sdk.errors import DeviceError, InputError, MissingExtraError
from reason_sdk.model.bundle import ModelBundle
from reason_sdk.model.manifest import Variant
from reason_sdk.results import Runtime

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BackendOptions:
    """The `Assessor` arguments that select a backend."""

    device: str = "auto"
    precision: str = "auto"
    threads: int | None = None
    device_index: int = 0

    def __post_init__(self) -> None:
        for name, value, allowed in (
            ("device", self.device, DEVICES),
            ("precision", self.precision, PRECISIONS),
        ):
            if value not in ("auto", *allowed):
                raise InputError(f"{name} must be auto or one of {', '.join(allowed)}, not {value!r}.")
        if self.threads is not None and not (isinstance(self.threads, int) and self.threads >= 1):
            raise InputError(f"threads must be an integer of at least 1, not {self.threads!r}.")
        if not (isinstance(self.device_index, int) and self.device_index >= 0):
            raise InputError(f"device_index must be an integer of at least 0, not {self.device_index!r}.")


def open_backend(bundle: ModelBundle, options: BackendOptions) -> tuple[Backend, Runtime]:
    """Open the first verified variant that matches `options` and passes its self-test on this machine."""
    check_detection(bundle.read(SELF_TEST_FILE))
    variants = [
        variant
        for device in _list_usable_devices(options)
        for variant in bundle.manifest.variants
        if variant.device == device
    ]
    failures = []
    for variant in variants:
        if options.precision not in ("auto", variant.precision):
            continue
        try:
            backend = _start_backend(bundle, variant, options)
        except (DeviceError, MissingExtraError) as error:
            failures.append(f"{variant.precision} on {variant.device}: {error}")
            continue
        for failure in failures:
            log.warning("Not using %s", failure)
        return backend, Runtime(
            backend=backend.name,
            device=variant.device,
            hardware=backend.hardware,
            precision=variant.precision,
            model_id=bundle.model_id,
            sdk_version=__version__,
            demo=bundle.manifest.demo,
        )
    verified = ", ".join(f"{variant.precision} on {variant.device}" for variant in variants) or "none"
    raise DeviceError(
        "\n".join(failures)
        or f"This model is not verified for {options.precision} here. Verified: {verified}."
    )


def _list_usable_devices(options: BackendOptions) -> list[str]:
    if options.device == "cpu":
        return ["cpu"]
    try:
        check_gpu_usable(options.device_index)
    except DeviceError as error:
        if options.device == "cuda":
            raise
        log.info("Using the CPU. %s", error)
        return ["cpu"]
    return ["cuda"] if options.device == "cuda" else ["cuda", "cpu"]


def _start_backend(bundle: ModelBundle, variant: Variant, options: BackendOptions) -> Backend:
    backend: Backend
    if variant.device == "cuda":
        from reason_sdk.backends.cuda.backend import create_tensorrt_backend

        backend = create_tensorrt_backend(bundle, variant, options.device_index)
    else:
        from reason_sdk.backends.openvino.backend import OpenVinoBackend

        graphs = {role: bundle.read(getattr(variant, role)) for role in ("segmenter", "rld", "sup")}
        gamma = bundle.manifest.postprocessing.gamma
        backend = OpenVinoBackend(
            graphs,
            gamma,
            variant.precision,
            options.threads,
            use_cache=True,
            int8_weight_bits=variant.int8_weight_bits,
        )
    try:
        run_self_test(backend, bundle.read(SELF_TEST_FILE), variant.self_test_tolerance)
    except BaseException:
        backend.close()
        raise
    return backend
