"""Inference on the CPU with OpenVINO."""

import io
import os
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import cv2
import openvino as ov

from reason_sdk._utils.files import compute_checksum
from reason_sdk._utils.fork import SPAWN_ADVICE
from reason_sdk._utils.parallel import resolve_thread_count
from reason_sdk._utils.version import __version__
from reason_sdk.backends import cache
from reason_sdk.backends.openvino.graph import GRAPH_REVISION, build_view_model
from reason_sdk.backends.openvino.processor import check_precision_supported, describe_cpu
from reason_sdk.backends.protocol import Backend, InferenceOutput, InferenceRequest
from reason_sdk.core.enums import Precision, View
from reason_sdk.core.types import GrayImage
from reason_sdk.errors import DeviceError

MIN_STREAM_CALL_COUNT = 32
"""After this many consecutive one-view calls, a second compiled model of the view is worth its memory."""

_idle_thread_owners: set[int] = set()
"""IDs of processes that released a backend. OpenVINO reuses its threads, which a forked child lacks."""


class _Executor:
    """One OpenVINO infer request, with NumPy views of its tensors."""

    def __init__(self, model: ov.CompiledModel) -> None:
        self.request = model.create_infer_request()
        self.input = self.request.get_input_tensor().data[0, 0]
        self._outputs = [tensor.data[0] for tensor in self.request.output_tensors]

    def copy_output(self, image: GrayImage) -> InferenceOutput:
        logits, probability, features, *scores = self._outputs
        return InferenceOutput(
            image,
            logits[0].copy(),
            cv2.sumElems(probability[0])[0],
            features.copy(),
            scores[0].copy() if scores else None,
        )


class OpenVinoBackend(Backend):
    """Runs two views concurrently on half of the threads each, or a stream of one view on all threads."""

    def __init__(
        self,
        graphs: Mapping[str, bytes],
        gamma: float,
        precision: Precision,
        threads: int | None,
        use_cache: bool = False,
        int8_weight_bits: int = 8,
    ) -> None:
        """`graphs` holds the ONNX files "segmenter", "rld" and "sup"."""
        if _idle_thread_owners - {os.getpid()}:
            raise DeviceError(
                f"OpenVINO cannot run after fork if the parent closed an Assessor. {SPAWN_ADVICE}"
            )
        check_precision_supported(precision, int8_weight_bits)
        hardware, _ = describe_cpu()
        super().__init__(f"openvino {ov.get_version().partition('-')[0]}", hardware)
        self._segmenter_graph, self._gamma, self._precision = graphs["segmenter"], gamma, precision
        self._thread_count, self._use_cache = resolve_thread_count(threads), use_cache
        self._core = ov.Core()
        self._record_release = weakref.finalize(self, _idle_thread_owners.add, os.getpid())
        self._classifier_graphs = {view: graphs[view] for view in View}
        self._executors = {view: self._create_executor(graphs[view]) for view in View}
        self._segmenter_executors: dict[View, _Executor] = {}
        self._stream_executors: dict[View, Future[_Executor]] = {}
        self._one_view_call_count = 0
        self._compiler = ThreadPoolExecutor(1, "reason-compile")  # Its thread starts on first use.

    def _run(self, requests: Sequence[InferenceRequest], segmenter_only: bool) -> list[InferenceOutput]:
        executors = self._select_executors(requests, segmenter_only)
        pending, images = [], []
        try:
            for request in requests:
                executor = executors[request.view]
                images.append(request.create_host_image())
                executor.input[:] = images[-1]
                if request is requests[-1] or self._thread_count == 1:
                    executor.request.infer(share_outputs=True)  # Synchronous, to save a thread wake-up.
                else:
                    executor.request.start_async()
                    pending.append(executor)
        except RuntimeError as error:
            raise DeviceError(f"OpenVINO inference failed: {error}") from error
        finally:
            for executor in pending:
                executor.request.wait()
        return [
            executors[request.view].copy_output(image)
            for request, image in zip(requests, images, strict=True)
        ]

    def _release(self) -> None:
        self._compiler.shutdown(cancel_futures=True)
        self._record_release()
        self._executors, self._segmenter_executors, self._stream_executors = {}, {}, {}

    def _select_executors(
        self, requests: Sequence[InferenceRequest], segmenter_only: bool
    ) -> dict[View, _Executor]:
        is_one_view = len(requests) == 1 and not segmenter_only
        self._one_view_call_count = self._one_view_call_count + 1 if is_one_view else 0
        if segmenter_only:
            if not self._segmenter_executors:
                # Compiled on first use, because only cine loops need it. A compiled model has one stream.
                self._segmenter_executors = {view: self._create_executor(None) for view in View}
            return self._segmenter_executors
        if is_one_view and self._thread_count > 1:
            view = requests[0].view
            if future := self._stream_executors.get(view):
                if future.done():
                    return {view: future.result()}
            elif self._one_view_call_count >= MIN_STREAM_CALL_COUNT:
                # A compiled model's thread count is fixed. Compiling on this thread would stall the stream.
                self._stream_executors[view] = self._compiler.submit(
                    self._create_executor, self._classifier_graphs[view], use_all_threads=True
                )
        return self._executors

    def _create_executor(self, classifier_graph: bytes | None, use_all_threads: bool = False) -> _Executor:
        thread_count = self._thread_count if use_all_threads else max(1, self._thread_count // 2)
        return _Executor(self._compile(classifier_graph, thread_count))

    def _compile(self, classifier_graph: bytes | None, thread_count: int) -> ov.CompiledModel:
        config = {
            # By default, OpenVINO computes in bf16 on processors that support it.
            "INFERENCE_PRECISION_HINT": "bf16" if self._precision == "bf16" else "f32",
            "INFERENCE_NUM_THREADS": thread_count,
            "NUM_STREAMS": 1,
            "ENABLE_CPU_PINNING": False,
            "ENABLE_HYPER_THREADING": True,
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        }
        checksums = compute_checksum(self._segmenter_graph), compute_checksum(classifier_graph or b"")
        versions = __version__, GRAPH_REVISION, ov.get_version()
        key = repr((*versions, self.hardware, config, self._gamma, *checksums))
        entry_name = f"openvino/{compute_checksum(key.encode())[:32]}.blob"
        if self._use_cache and (blob := cache.read_entry(entry_name)):
            with suppress(RuntimeError):  # The blob was compiled for another machine.
                return self._core.import_model(io.BytesIO(blob), "CPU", config)
        try:
            classifier = self._core.read_model(classifier_graph) if classifier_graph else None
            model = build_view_model(self._core.read_model(self._segmenter_graph), classifier, self._gamma)
            compiled = self._core.compile_model(model, "CPU", config)
        except RuntimeError as error:
            raise DeviceError(f"OpenVINO cannot compile the {self._precision} model: {error}") from error
        if self._use_cache:
            cache.write_entry(entry_name, compiled.export_model().getvalue())
        return compiled
