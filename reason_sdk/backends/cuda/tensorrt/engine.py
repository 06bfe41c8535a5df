"""A deserialized TensorRT engine and its execution contexts."""

from collections.abc import Callable
from typing import Any

from reason_sdk.backends.cuda.memory import TensorSpec
from reason_sdk.backends.cuda.tensorrt import library
from reason_sdk.errors import DeviceError


class TensorRtEngine:
    """The primary context must be current whenever an instance is created, used or closed."""

    _runtime: Any = None
    _engine: Any = None
    _runtime_config: Any = None
    _runtime_cache: Any = None

    def __init__(self, plan: bytes, runtime_cache: bytes = b"") -> None:
        """`runtime_cache` is an earlier result of `serialize_runtime_cache`."""
        self._library = library.load_library()
        self._contexts: list[Any] = []
        self._bound_context_count = 0
        try:
            self._deserialize(plan, runtime_cache)
            self._create_context()  # A plan can deserialize and still be unable to run on this GPU.
        except BaseException:
            self.close()
            raise
        self.tensors = {
            name: TensorSpec(
                tuple(self._engine.get_tensor_shape(name)),
                self._library.trt.nptype(self._engine.get_tensor_dtype(name)),
            )
            for name in map(self._engine.get_tensor_name, range(self._engine.num_io_tensors))
        }

    def bind(self, stream: int, **addresses: int) -> Callable[[], None]:
        """Each stream gets its own execution context, because a context's working memory cannot be shared."""
        call_checked, index = self._library.call_checked, self._bound_context_count
        if index == len(self._contexts):
            self._create_context()
        self._bound_context_count += 1
        for name, address in addresses.items():
            call_checked(f"bind the tensor {name}", self._contexts[index].set_tensor_address, name, address)
        return lambda: call_checked("run the engine", self._contexts[index].execute_async_v3, stream)

    def serialize_runtime_cache(self) -> bytes:
        """The kernels that TensorRT-RTX compiled while creating a context. Empty for TensorRT."""
        serialized = None if self._runtime_cache is None else self._runtime_cache.serialize()
        return b"" if serialized is None else bytes(serialized)

    def close(self) -> None:
        """TensorRT destroys an object with its last reference, and requires this order."""
        self._contexts.clear()
        self._runtime_config = None
        self._runtime_cache = None
        self._engine = None
        self._runtime = None

    def _deserialize(self, plan: bytes, runtime_cache: bytes) -> None:
        trt, call_checked = self._library.trt, self._library.call_checked
        self._runtime = call_checked("create a runtime", trt.Runtime, self._library.logger)
        if self._library.is_rtx:
            validity, diagnostics = self._runtime.get_engine_validity(plan)
            if validity == trt.EngineValidity.INVALID:
                raise DeviceError(
                    f"{self._library.name} reports an invalid engine (diagnostics: {diagnostics})."
                )
        self._engine = call_checked("load the engine", self._runtime.deserialize_cuda_engine, plan)
        if self._library.is_rtx:
            self._runtime_config = call_checked("create a runtime config", self._engine.create_runtime_config)
            self._runtime_cache = call_checked(
                "create a runtime cache", self._runtime_config.create_runtime_cache
            )
            if runtime_cache:
                self._runtime_cache.deserialize(runtime_cache)  # A rejected blob leaves the cache empty.
            call_checked("set the runtime cache", self._runtime_config.set_runtime_cache, self._runtime_cache)

    def _create_context(self) -> None:
        arguments = [] if self._runtime_config is None else [self._runtime_config]
        self._contexts.append(
            self._library.call_checked(
                "create an execution context", self._engine.create_execution_context, *arguments
            )
        )
