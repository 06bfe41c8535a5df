"""A simulated CUDA driver. It defers enqueued work until something waits for it, as CUDA is allowed to.

Memory comes from malloc at its exact size, and the kernels are csrc/kernels.cu built for the host.
"""

import ctypes
import functools
import inspect
import itertools
import subprocess
import threading
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from cuda.bindings import driver as real

from reason_sdk._utils import cuda_driver
from reason_sdk.backends.cuda import kernels

KERNEL_SOURCE = Path(__file__).parents[2] / "csrc" / "kernels.cu"
PRIMARY_CONTEXT = 100
WAIT_FUNCTIONS = ("cuStreamSynchronize", "cuStreamWaitEvent", "cuEventRecord")
ALLOCATION_FUNCTIONS = ("cuMemAlloc", "cuMemHostAlloc", "cuStreamCreate", "cuGraphInstantiate")
ILLEGAL_DURING_CAPTURE = ("cuMemAlloc", "cuMemHostAlloc", "cuMemFree", "cuMemFreeHost", "cuStreamSynchronize")

libc = ctypes.CDLL(None)
libc.free.argtypes = [ctypes.c_void_p]
libc.posix_memalign.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t]

try:
    ctypes.CDLL(cuda_driver.DRIVER_LIBRARY)
    HAS_DRIVER = True
except OSError:
    HAS_DRIVER = False
_validated_signatures = set()


def build_host_kernels(target, *flags, source=KERNEL_SOURCE):
    shim = Path(__file__).with_name("cuda_on_host.h")
    options = [
        "-std=c++17",
        "-O1",
        "-g",
        "-shared",
        "-fPIC",
        "-Wall",
        "-Werror",
        "-fno-strict-aliasing",
        *flags,
    ]
    command = [
        "g++",
        *options,
        "-I",
        KERNEL_SOURCE.parent,
        "-include",
        shim,
        "-x",
        "c++",
        source,
        "-o",
        target,
    ]
    subprocess.run(command, check=True)
    return target


def wrap_address(address, shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, (ctypes.c_uint8 * size).from_address(address))


class DriverError(Exception):
    """A driver call's error status."""


def require_status(condition, status):
    if not condition:
        raise DriverError(getattr(real.CUresult, f"CUDA_ERROR_{status}"))


@dataclass
class Stream:
    context: int
    blocking: bool
    work: list = field(default_factory=list)
    completed_count: int = 0
    capture: list | None = None

    def run_until(self, count):
        while self.completed_count < count:
            step, self.work[self.completed_count] = self.work[self.completed_count], None
            self.completed_count += 1
            step()

    def create_marker(self):
        count = len(self.work)
        return lambda: self.run_until(count)


@dataclass
class Allocation:
    size: int
    context: int
    pinned: bool
    ordinal: int = 0


class Kernels:
    """What reason_sdk._native offers, queued on the simulated device."""

    CUDA_VERSION, ARCHITECTURES = 12000, "host"

    def __init__(self, gpu, path):
        self._gpu, self._library = gpu, ctypes.CDLL(str(path))
        pointer, float32 = ctypes.c_void_p, ctypes.c_float
        start = [*[pointer] * 5, ctypes.c_int, ctypes.c_bool]
        self._library.reason_crop_resize.argtypes = [*start, float32, float32, pointer]
        self._library.reason_sample_planes.argtypes = [*[pointer] * 3, ctypes.c_int, pointer]
        self._library.reason_guide.argtypes = [*start, float32, float32, float32, pointer]

    def get_partial_sum_count(self, pixel_count):
        return self._library.reason_get_partial_sum_count(pixel_count)

    def crop_resize(self, crop, coordinates, mask, image, input, size, use_fp16, mean, std, stream):
        def kernel():
            self._check_context(crop, plane_count=1)
            self._library.reason_crop_resize(
                crop, coordinates, mask, image, input, size, use_fp16, mean, std, 0
            )

        self._gpu.enqueue(stream, kernel)

    def sample_planes(self, crop, indices, samples, size, stream):
        def kernel():
            self._check_context(crop, plane_count=3)
            self._library.reason_sample_planes(crop, indices, samples, size, 0)

        self._gpu.enqueue(stream, kernel)

    def _check_context(self, crop, plane_count):
        for corner in wrap_address(crop, (plane_count, 3), np.int64)[:, 0].tolist():
            context = self._gpu.find_allocation(corner).context
            assert context in (PRIMARY_CONTEXT, 0), "read another context's memory"

    def guide(
        self, image, logits, input, logits_fp32, partial_sums, pixel_count, use_fp16, gamma, mean, std, stream
    ):
        arguments = (
            image,
            logits,
            input,
            logits_fp32,
            partial_sums,
            pixel_count,
            use_fp16,
            gamma,
            mean,
            std,
            0,
        )
        self._gpu.enqueue(stream, lambda: self._library.reason_guide(*arguments))


class SimulatedGpu:
    """Replaces `cuda.bindings.driver`. The method `x` below is the driver's `cuX`."""

    def __init__(self, kernels_path):
        self.kernels = Kernels(self, kernels_path)
        self.name, self.sm, self.version = "Simulated GPU", 87, 12060
        self.multiprocessor_count, self.memory_gib, self.device_count = 16, 64, 1
        self.requested_devices = set()
        self.invalidated_capture_count = 0
        """How many of the next captures a device synchronization on another thread invalidates."""
        self.calls, self.results, self.failing_calls = Counter(), {}, {}
        self.wait_sites, self.dropped_site = set(), None
        self.faults = []
        """Misuse that a real driver would not report, or that would crash it."""
        self.memory, self.streams, self.events, self.graphs = {}, {}, {}, {}
        self._legacy, self._handles, self._thread = {}, itertools.count(1000), threading.local()

    def install(self, patch):
        patch(cuda_driver, "load_driver_bindings", lambda: self)
        patch(kernels, "load_kernel_module", lambda: self.kernels)
        patch(
            cuda_driver, "get_primary_context", functools.cache(cuda_driver.get_primary_context.__wrapped__)
        )
        return self

    def __getattr__(self, name):
        if not name.startswith("cu"):
            return getattr(real, name)
        method = getattr(type(self), name[2].lower() + name[3:])

        def function(*arguments):
            self._validate_with_real_bindings(name, arguments)
            self.calls[name] += 1
            if name in WAIT_FUNCTIONS and self._is_wait_dropped(name):
                return (real.CUresult.CUDA_SUCCESS,)
            try:
                require_status(self.failing_calls.get(name) != self.calls[name], "OUT_OF_MEMORY")
                capturing = getattr(self._thread, "capturing", False)
                require_status(
                    not (capturing and name in ILLEGAL_DURING_CAPTURE), "STREAM_CAPTURE_UNSUPPORTED"
                )
                result = method(self, *arguments)
            except DriverError as error:
                return (error.args[0], None)
            self.results[name] = int(result is not None)
            return (real.CUresult.CUDA_SUCCESS, *([] if result is None else [result]))

        return function

    @staticmethod
    def _validate_with_real_bindings(name, arguments):
        """The real bindings convert their arguments before they look for the driver, so wrong ones raise."""
        key = (name, *map(type, arguments))
        if not HAS_DRIVER and key not in _validated_signatures:
            try:
                getattr(real, name)(*arguments)
            except RuntimeError:
                _validated_signatures.add(key)

    def _is_wait_dropped(self, name):
        frame, site = inspect.currentframe(), [name]
        while frame := frame.f_back:
            if frame.f_globals["__name__"].startswith(
                ("reason_sdk.backends.cuda", "reason_sdk._utils", "reason_sdk.inputs")
            ):
                site.append(frame.f_code.co_name)
        self.wait_sites.add(tuple(site))
        return tuple(site) == self.dropped_site

    @property
    def stack(self):
        """This thread's contexts."""
        return self._thread.__dict__.setdefault("stack", [])

    @property
    def context(self):
        require_status(self.stack, "INVALID_CONTEXT")
        return self.stack[-1]

    def count_pending_work(self):
        """How much work has yet to run on non-blocking streams, which is the kind that the SDK makes."""
        return sum(
            len(stream.work) - stream.completed_count
            for stream in self.streams.values()
            if not stream.blocking
        )

    def get_stream(self, handle):
        if int(handle) in (0, 1, 2):
            return self._legacy.setdefault((self.context, int(handle) or 1), Stream(self.context, True))
        stream = self.streams.get(int(handle))
        require_status(stream and stream.context == self.context, "INVALID_HANDLE")
        return stream

    def enqueue(self, handle, step):
        stream = self.get_stream(handle)
        (stream.work if stream.capture is None else stream.capture).append(step)

    def find_allocation(self, address, size=1):
        for start, allocation in self.memory.items():
            if start <= address and address + size <= start + allocation.size:
                return allocation
        return require_status(False, "INVALID_VALUE")

    def _register(self, table, value, kind):
        handle = next(self._handles)
        table[handle] = value
        return kind(handle)

    def _allocate(self, size, pinned):
        allocation, pointer = Allocation(size, self.context, pinned), ctypes.c_void_p()
        libc.posix_memalign(ctypes.byref(pointer), 256, size)
        ctypes.memset(pointer, 0xA5, size)
        self.memory[pointer.value] = allocation
        return pointer.value

    def _copy(self, target, source, size, stream, pinned):
        allocations = [self.find_allocation(int(address), size) for address in (target, source)]
        assert [allocation.pinned for allocation in allocations] == pinned, (
            "a copy between the wrong kinds of memory"
        )
        self.enqueue(stream, lambda: ctypes.memmove(int(target), int(source), size))

    def init(self, flags):
        require_status(self.name, "NO_DEVICE")

    def driverGetVersion(self):
        return self.version

    def deviceGet(self, ordinal):
        self.requested_devices.add(ordinal)
        return real.CUdevice(ordinal)

    def deviceGetCount(self):
        return self.device_count

    def deviceTotalMem(self, device):
        return self.memory_gib << 30

    def deviceGetName(self, length, device):
        return (self.name.encode() + b"\0").ljust(length, b" ")

    def deviceGetAttribute(self, attribute, device):
        return {"MAJOR": self.sm // 10, "MINOR": self.sm % 10, "COUNT": self.multiprocessor_count}[
            attribute.name.rpartition("_")[2]
        ]

    def devicePrimaryCtxRetain(self, device):
        return real.CUcontext(PRIMARY_CONTEXT)

    def ctxCreate(self, *options):
        self.stack.append(next(self._handles))
        return real.CUcontext(self.context)

    def ctxDestroy(self, context):
        require_status(int(context) not in self.stack, "INVALID_CONTEXT")
        if any(event[0] == int(context) for event in self.events.values()):
            self.faults.append("an event outlived its context")

    def ctxGetCurrent(self):
        return real.CUcontext(self.stack[-1] if self.stack else 0)

    def ctxPushCurrent(self, context):
        self.stack.append(int(context))

    def ctxPopCurrent(self):
        require_status(self.stack, "INVALID_CONTEXT")
        return real.CUcontext(self.stack.pop())

    def memAlloc(self, size):
        return real.CUdeviceptr(self._allocate(size, pinned=False))

    def memHostAlloc(self, size, flags):
        return self._allocate(size, pinned=True)

    def memFree(self, address):
        require_status(self.context and self.memory.pop(int(address), None), "INVALID_VALUE")
        libc.free(int(address))

    memFreeHost = memFree

    def pointerGetAttribute(self, attribute, address):
        allocation = self.find_allocation(address)
        return (
            real.CUcontext(allocation.context) if attribute.name.endswith("CONTEXT") else allocation.ordinal
        )

    def memcpyHtoDAsync(self, target, source, size, stream):
        self._copy(target, source, size, stream, pinned=[False, True])

    def memcpyDtoHAsync(self, target, source, size, stream):
        self._copy(target, source, size, stream, pinned=[True, False])

    def memcpyDtoDAsync(self, target, source, size, stream):
        self._copy(target, source, size, stream, pinned=[False, False])

    def memcpyPeerAsync(self, target, target_context, source, source_context, size, stream):
        contexts = [self.find_allocation(address).context for address in (target, source)]
        require_status(contexts == [target_context, source_context], "INVALID_CONTEXT")
        self._copy(target, source, size, stream, pinned=[False, False])

    def memsetD8Async(self, address, value, size, stream):
        self.find_allocation(address, size)
        self.enqueue(stream, lambda: ctypes.memset(address, value, size))

    def streamCreate(self, flags):
        return self._register(self.streams, Stream(self.context, blocking=not flags), real.CUstream)

    def streamDestroy(self, handle):
        self.get_stream(handle)
        del self.streams[int(handle)]

    def streamSynchronize(self, handle):
        self.get_stream(handle).create_marker()()

    def eventCreate(self, flags):
        return self._register(self.events, [self.context], real.CUevent)

    def eventDestroy(self, event):
        del self.events[int(event)]

    def eventRecord(self, event, handle):
        stream, (context, *_) = self.get_stream(handle), self.events[int(event)]
        require_status(context == stream.context, "INVALID_HANDLE")
        others = [each for each in self.streams.values() if each.blocking and each.context == context]
        self.events[int(event)][1:] = [
            each.create_marker() for each in [stream, *(others if handle == 1 else [])]
        ]

    def streamWaitEvent(self, handle, event, flags):
        for create_marker in self.events[int(event)][1:]:
            self.enqueue(handle, create_marker)

    def streamBeginCapture(self, handle, mode):
        self.get_stream(handle).capture, self._thread.capturing = [], True

    def streamEndCapture(self, handle):
        stream = self.get_stream(handle)
        steps, stream.capture, self._thread.capturing = stream.capture, None, False
        if self.invalidated_capture_count:
            self.invalidated_capture_count -= 1
            require_status(False, "STREAM_CAPTURE_INVALIDATED")
        return self._register(self.graphs, steps, real.CUgraph)

    def graphInstantiate(self, graph, flags):
        return self._register(self.graphs, self.graphs[int(graph)], real.CUgraphExec)

    def graphLaunch(self, graph, handle):
        for step in self.graphs[int(graph)]:
            self.enqueue(handle, step)

    def graphDestroy(self, graph):
        del self.graphs[int(graph)]

    graphExecDestroy = graphDestroy
