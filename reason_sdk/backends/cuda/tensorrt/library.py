"""Loads TensorRT 10.3 to 11 or TensorRT-RTX, and builds engines with it."""

import functools
import importlib
import importlib.util
import logging
from collections import deque
from collections.abc import Callable
from types import ModuleType
from typing import Any

from reason_sdk.errors import DeviceError

MODULE_NAMES = ("tensorrt", "tensorrt_rtx")  # In order of preference.
MIN_VERSIONS = {"tensorrt": (10, 3), "tensorrt_rtx": (1, 4)}

log = logging.getLogger(__name__)


class TensorRtLibrary:
    """The installed TensorRT. Its calls report failure by returning None or False, and log the cause."""

    def __init__(self, trt: ModuleType) -> None:
        self.trt = trt
        self.name = f"{trt.__name__} {trt.__version__}"
        self.is_rtx = trt.__name__ == "tensorrt_rtx"
        recent_errors: deque[str] = deque(maxlen=3)

        class Logger(trt.ILogger):  # type: ignore[name-defined]
            def log(self, severity: Any, message: str) -> None:
                is_warning = int(severity) == int(trt.ILogger.Severity.WARNING)
                log.log(logging.WARNING if is_warning else logging.DEBUG, "TensorRT: %s", message)
                if int(severity) <= int(trt.ILogger.Severity.ERROR):
                    recent_errors.append(message.strip())

        self._recent_errors, self.logger = recent_errors, Logger()

    def call_checked(self, action: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return the result of a TensorRT call, or raise a DeviceError that quotes its log."""
        self._recent_errors.clear()
        try:
            result = function(*arguments)
        except TypeError as error:  # The bindings raise it when a constructor returns null.
            raise DeviceError(
                f"{self.name} could not {action}. {' '.join(self._recent_errors) or error}"
            ) from error
        if result is None or result is False:
            raise DeviceError(f"{self.name} could not {action}. {' '.join(self._recent_errors)}".strip())
        return result

    def build_plan(self, graph: bytes, timing_cache: bytes, for_current_gpu: bool) -> tuple[bytes, bytes]:
        """A serialized engine in the ONNX graph's own precision, and the updated timing cache."""
        trt = self.trt
        builder = self.call_checked("create a builder", trt.Builder, self.logger)
        flags = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        network = self.call_checked("create a network", builder.create_network, flags)
        parser = self.call_checked("create a parser", trt.OnnxParser, network, self.logger)
        if not parser.parse(graph):
            causes = "; ".join(parser.get_error(index).desc() for index in range(parser.num_errors))
            raise DeviceError(f"{self.name} could not parse the graph: {causes}")
        config = self.call_checked("create a builder config", builder.create_builder_config)
        config.clear_flag(trt.BuilderFlag.TF32)  # Otherwise fp32 graphs multiply with 10-bit mantissas.
        cache = None
        if self.is_rtx:  # TensorRT-RTX times no kernels during a build, so it has no timing cache.
            self._configure_rtx(config, for_current_gpu)
        else:
            cache = self._attach_timing_cache(config, timing_cache)
        plan = self.call_checked("build the graph", builder.build_serialized_network, network, config)
        return bytes(plan), b"" if cache is None else bytes(cache.serialize())

    def _configure_rtx(self, config: Any, for_current_gpu: bool) -> None:
        config.set_flag(self.trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # Stream capture requires it.
        if for_current_gpu:  # The default targets exclude Turing.
            config.num_compute_capabilities = 1
            self.call_checked(
                "target this GPU", config.set_compute_capability, self.trt.ComputeCapability.CURRENT, 0
            )

    def _attach_timing_cache(self, config: Any, content: bytes) -> Any:
        """The stored timing cache, or an empty one if TensorRT rejects it. It must outlive the build."""
        cache = config.create_timing_cache(content)
        if cache is None or not config.set_timing_cache(cache, False):
            cache = self.call_checked("create a timing cache", config.create_timing_cache, b"")
            self.call_checked("set the timing cache", config.set_timing_cache, cache, False)
        return cache


@functools.cache
def load_library() -> TensorRtLibrary:
    """One instance for the process, because TensorRT keeps the first logger that it receives."""
    module_name = next(filter(importlib.util.find_spec, MODULE_NAMES), None)
    if module_name is None:
        raise DeviceError(
            'TensorRT is not installed. In the SDK\'s source directory, run: pip install ".[tensorrt]", '
            'or ".[tensorrt-rtx]" for an RTX card.'
        )
    try:
        trt = importlib.import_module(module_name)
    except (ImportError, OSError) as error:
        raise DeviceError(f"{module_name} is installed, but does not import: {error}") from error
    if tuple(map(int, trt.__version__.split(".")[:2])) < MIN_VERSIONS[module_name]:
        min_version = ".".join(map(str, MIN_VERSIONS[module_name]))
        raise DeviceError(f"{module_name} {trt.__version__} is too old. Install {min_version} or newer.")
    return TensorRtLibrary(trt)
