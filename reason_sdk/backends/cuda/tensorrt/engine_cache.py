"""Obtains an engine from the model directory, from the cache, or by building it."""

import logging
import platform
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock

from reason_sdk._utils import cuda_driver
from reason_sdk._utils.cuda_driver import GpuInfo
from reason_sdk._utils.files import compute_checksum, get_cache_directory
from reason_sdk.backends import cache
from reason_sdk.backends.cuda.tensorrt import library
from reason_sdk.backends.cuda.tensorrt.engine import TensorRtEngine
from reason_sdk.errors import DeviceError
from reason_sdk.model.bundle import ModelBundle
from reason_sdk.model.manifest import Variant

ENGINE_DIRECTORY = "engines"
ENGINE_CACHE_VERSION = 1  # Increment when `build_plan` changes, to invalidate stored engines.

log = logging.getLogger(__name__)


def _get_entry_name(subject: str, gpu: GpuInfo | None, suffix: str = "engine") -> str:
    """A file name that differs whenever its content would. `gpu` is None for a portable RTX engine."""
    target = "portable"
    if gpu:  # AGX Orin, Orin NX and Orin Nano all report the name "Orin" and SM 87.
        hardware = f"{gpu.name} {gpu.sm} {gpu.multiprocessor_count} {gpu.memory_gib}"
        target = f"{hardware} {platform.system()} {platform.machine()}"
    key = f"{ENGINE_CACHE_VERSION} {subject} {library.load_library().name} {target}"
    return f"{ENGINE_DIRECTORY}/{compute_checksum(key.encode())[:32]}.{suffix}"


@contextmanager
def _hold_build_lock() -> Iterator[None]:
    """Serialize builds across processes: concurrent builds distort kernel timings and duplicate work."""
    with ExitStack() as resources:
        try:
            (get_cache_directory() / ENGINE_DIRECTORY).mkdir(parents=True, exist_ok=True)
            resources.enter_context(FileLock(get_cache_directory() / ENGINE_DIRECTORY / "build.lock"))
        except OSError as error:  # Entries are written atomically, so the lock is only an optimization.
            log.debug("Building without a lock: %s", error)
        yield


def _build_plan(graph: bytes, graph_name: str, gpu: GpuInfo | None) -> bytes:
    tensorrt, timing_entry = library.load_library(), _get_entry_name("timings", gpu, "timings")
    log.info("Building an engine for %s with %s. This can take minutes, once.", graph_name, tensorrt.name)
    try:
        plan, timing_cache = tensorrt.build_plan(
            graph, cache.read_entry(timing_entry), for_current_gpu=gpu is not None
        )
    except DeviceError as error:
        raise DeviceError(f"{graph_name}: {error}") from error
    if timing_cache:
        cache.write_entry(timing_entry, timing_cache)
    return plan


def _open_plan(plan: bytes, gpu: GpuInfo) -> TensorRtEngine:
    """Without a runtime cache, TensorRT-RTX compiles for up to 15 s whenever it creates a context."""
    entry_name = _get_entry_name(compute_checksum(plan), gpu, "runtime")
    stored = cache.read_entry(entry_name)
    engine = TensorRtEngine(plan, stored)
    if (updated := engine.serialize_runtime_cache()) != stored:
        cache.write_entry(entry_name, updated)
    return engine


def _try_open_plan(plan: bytes, graph_name: str, gpu: GpuInfo) -> TensorRtEngine | None:
    try:
        return _open_plan(plan, gpu) if plan else None
    except DeviceError as error:
        log.warning("A stored engine for %s is not usable. %s", graph_name, str(error))
        return None


def load_engine(bundle: ModelBundle, graph_name: str, gpu: GpuInfo) -> TensorRtEngine:
    """The engine for one of a model's graphs. Nothing is written to the model directory."""
    graph_checksum = bundle.manifest.files[graph_name]
    entry_name = _get_entry_name(graph_checksum, gpu)
    for prebuilt_name in (entry_name, _get_entry_name(graph_checksum, None)):
        if prebuilt_name in bundle.manifest.files:
            plan = cache.verify_and_strip_checksum(bundle.read(prebuilt_name))
            if engine := _try_open_plan(plan, graph_name, gpu):
                return engine
    cached_plan = cache.read_entry(entry_name)
    if engine := _try_open_plan(cached_plan, graph_name, gpu):
        return engine
    with _hold_build_lock():
        plan = cache.read_entry(entry_name)  # Another process may have built it while this one waited.
        if plan != cached_plan and (engine := _try_open_plan(plan, graph_name, gpu)):
            return engine
        plan = _build_plan(bundle.read(graph_name), graph_name, gpu)
        cache.write_entry(entry_name, plan)
    return _open_plan(plan, gpu)


def build_engines(model_directory: Path, variants: Sequence[Variant], device_index: int = 0) -> list[Path]:
    """Build the CUDA variants' engines into `model_directory`. Write the manifest afterward, to list them.

    The engines target this machine's GPU. Without one, only TensorRT-RTX can build, and they are portable.
    """
    tensorrt = library.load_library()
    graph_names = [
        name
        for variant in variants
        if variant.device == "cuda"
        for name in (variant.segmenter, variant.rld, variant.sup)
    ]
    paths = []
    with ExitStack() as resources:
        gpu: GpuInfo | None
        try:
            gpu = cuda_driver.describe_gpu(device_index)
        except DeviceError as error:
            if not tensorrt.is_rtx:
                raise DeviceError(f"{tensorrt.name} builds engines only on a GPU. {error}") from error
            gpu = None
        else:
            resources.enter_context(cuda_driver.push_context(cuda_driver.get_primary_context(device_index)))
        resources.enter_context(_hold_build_lock())
        for graph_name in dict.fromkeys(graph_names):
            graph = (model_directory / graph_name).read_bytes()
            paths.append(model_directory / _get_entry_name(compute_checksum(graph), gpu))
            cache.write_with_checksum(paths[-1], _build_plan(graph, graph_name, gpu))
    return paths
