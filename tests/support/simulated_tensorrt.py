"""A `tensorrt` module for the simulated GPU, with ONNX Runtime behind it.

It has only names that the real bindings have, which a test checks. So code that runs on it uses no others.
"""

import enum
import functools
import sys
import zlib

import numpy as np

from minimal_onnx_model import create_cpu_session
from reason_sdk.backends.cuda.tensorrt import library
from simulated_gpu import PRIMARY_CONTEXT, wrap_address

__version__ = "10.3.0"
_gpu = None
_builds = []
"""The config of each build."""

NetworkDefinitionCreationFlag = enum.Enum("NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 1}, type=int)
BuilderFlag = enum.Enum("BuilderFlag", "TF32 REQUIRE_USER_ALLOCATION")
ComputeCapability = enum.Enum("ComputeCapability", "CURRENT")
EngineValidity = enum.Enum("EngineValidity", "VALID INVALID")
_compile_count = 0
"""How many execution contexts were created without a warm runtime cache."""
_failing_context_count = 0


def _get_target():
    return f"{__version__} {_gpu.name}".encode()


def _expect_primary_context(action):
    if _gpu.stack[-1:] != [PRIMARY_CONTEXT]:
        _gpu.faults.append(f"{action} outside the primary context")


def nptype(trt_type):
    return {"tensor(float)": np.float32, "tensor(float16)": np.float16}[trt_type]


class ILogger:
    Severity = enum.IntEnum("Severity", {"ERROR": 1, "WARNING": 2})


class ParserError:
    def desc(self):
        return "not an ONNX graph"


class OnnxParser:
    num_errors = 1

    def __init__(self, network, logger):
        self._network = network

    def parse(self, model):
        self._network["graph"] = model
        return model.startswith(b"\x08")

    def get_error(self, index):
        return ParserError()


class ITimingCache:
    def __init__(self, content):
        self._content = content

    def serialize(self):
        return self._content + b"+"


class IBuilderConfig:
    __slots__ = ("_cache", "_flags", "num_compute_capabilities")

    def __init__(self):
        self._flags = {BuilderFlag.TF32}

    def set_flag(self, flag):
        self._flags.add(flag)

    def clear_flag(self, flag):
        self._flags.remove(flag)

    def set_compute_capability(self, compute_capability, index):
        return index < self.num_compute_capabilities

    def create_timing_cache(self, serialized_timing_cache):
        return ITimingCache(serialized_timing_cache)

    def set_timing_cache(self, cache, ignore_mismatch):
        self._cache = cache
        return not cache._content.strip(b"+")


class Builder:
    def __init__(self, logger):
        if _gpu.name:
            _expect_primary_context("built")

    def create_network(self, flags):
        assert flags == 2, "not strongly typed"
        return {}

    def create_builder_config(self):
        return IBuilderConfig()

    def build_serialized_network(self, network, config):
        _builds.append(config)
        plan = _get_target() + b"|" + network["graph"]
        return zlib.crc32(plan).to_bytes(4, "big") + plan


class Runtime:
    def __init__(self, logger):
        self._logger = logger

    def get_engine_validity(self, buffer):
        is_valid = _get_target().startswith(buffer[4:].partition(b"|")[0])
        return (EngineValidity.VALID, 0) if is_valid else (EngineValidity.INVALID, 1)

    def deserialize_cuda_engine(self, serialized_engine):
        _expect_primary_context("deserialized")
        plan = serialized_engine[4:]
        assert zlib.crc32(plan).to_bytes(4, "big") == serialized_engine[:4], "TensorRT could crash on this"
        target, _, graph = plan.partition(b"|")
        if not _get_target().startswith(target):  # An engine built with no GPU runs on any.
            self._logger.log(ILogger.Severity.ERROR, "The engine plan file is not compatible")
            return None
        return ICudaEngine(create_cpu_session(graph))


class IRuntimeCache:
    _content = b""

    def serialize(self):
        return self._content

    def deserialize(self, blob):
        self._content = blob
        return True


class IRuntimeConfig:
    def create_runtime_cache(self):
        return IRuntimeCache()

    def set_runtime_cache(self, cache):
        self._cache = cache
        return True


class ICudaEngine:
    __slots__ = ("__dict__", "num_io_tensors")

    def __init__(self, session):
        self._session, self._gpu = session, _gpu
        self._tensors = {tensor.name: tensor for tensor in (*session.get_inputs(), *session.get_outputs())}
        self.num_io_tensors = len(self._tensors)

    def __del__(self):
        if self._gpu is _gpu:
            _expect_primary_context("destroyed an engine")

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_shape(self, name):
        return self._tensors[name].shape

    def get_tensor_dtype(self, name):
        return self._tensors[name].type

    def create_runtime_config(self):
        return IRuntimeConfig()

    def create_execution_context(self, runtime_config=None):
        global _compile_count, _failing_context_count
        if _failing_context_count:
            _failing_context_count -= 1
            return None
        if runtime_config and not runtime_config._cache._content:
            _compile_count += 1
            runtime_config._cache._content = b"kernels"
        return IExecutionContext(self)


class IExecutionContext:
    def __init__(self, engine):
        self._engine, self._arrays, self._stream = engine, {}, None

    def set_tensor_address(self, name, memory):
        shape, dtype = self._engine.get_tensor_shape(name), nptype(self._engine.get_tensor_dtype(name))
        _gpu.find_allocation(memory, int(np.prod(shape)) * np.dtype(dtype).itemsize)
        self._arrays[name] = wrap_address(memory, shape, dtype)
        return memory % 256 == 0

    def execute_async_v3(self, stream_handle):
        if self._stream is None and _gpu.get_stream(stream_handle).capture is not None:
            return False  # The first run cannot be captured.
        assert self._stream in (None, stream_handle), "one execution context on two streams"
        self._stream, session, arrays = stream_handle, self._engine._session, dict(self._arrays)

        def infer():
            names = [name for name in arrays if name != "image"]
            for name, result in zip(names, session.run(names, {"image": arrays["image"]}), strict=True):
                arrays[name][:] = result

        _gpu.enqueue(stream_handle, infer)
        return self._arrays.keys() == self._engine._tensors.keys()


def _install(gpu, patch):
    """Make this the TensorRT that the SDK finds."""
    module = sys.modules[__name__]
    patch(module, "_gpu", gpu)
    patch(module, "_builds", [])
    patch(module, "_compile_count", 0)
    patch(module, "_failing_context_count", 0)
    patch(library, "MODULE_NAMES", (__name__,))
    patch(library, "MIN_VERSIONS", {__name__: library.MIN_VERSIONS["tensorrt"]})
    patch(library, "load_library", functools.cache(library.load_library.__wrapped__))
    return module
