"""Both views on two streams, and the lifetime of their GPU resources."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from typing import Any

import numpy as np

from reason_sdk._utils import cuda_driver
from reason_sdk._utils.cuda_driver import push_context, synchronize_on_exit
from reason_sdk.backends.cuda.engine import Engine
from reason_sdk.backends.cuda.frame_uploader import FrameUploader
from reason_sdk.backends.cuda.memory import HostDeviceBuffer, TensorSpec
from reason_sdk.backends.cuda.view_graph import ViewGraph
from reason_sdk.backends.protocol import Backend, InferenceOutput, InferenceRequest
from reason_sdk.core.enums import View
from reason_sdk.core.frames import DeviceFrame
from reason_sdk.core.types import Box, GrayImage
from reason_sdk.errors import DeviceError
from reason_sdk.preprocessing.scan_area import THUMBNAIL_SIZE


def _release_resources(lock: AbstractContextManager[Any], context: int, resources: ExitStack) -> None:
    with lock, push_context(context):
        resources.close()


class CudaPipeline(Backend):
    """A backend on an NVIDIA GPU, for any kind of engine."""

    def __init__(
        self, name: str, load_engine: Callable[[str], Engine], size: int, gamma: float, device_index: int = 0
    ) -> None:
        """`load_engine` takes "segmenter", "rld" or "sup", and is called with the primary context current."""
        super().__init__(name, cuda_driver.describe_gpu(device_index).name)
        self._device_index, self._context = device_index, cuda_driver.get_primary_context(device_index)
        with push_context(self._context), ExitStack() as resources:
            engines = {
                role: resources.enter_context(closing(load_engine(str(role))))
                for role in ("segmenter", *View)
            }
            self._views = {
                view: ViewGraph(resources, engines["segmenter"], engines[view], size, gamma, device_index)
                for view in View
            }
            self._resample_stream = cuda_driver.create_stream(resources)
            self._resamplers = {THUMBNAIL_SIZE: self._create_resampler(resources, THUMBNAIL_SIZE)}
            self._resources = resources.pop_all()
        # Runs once: on close, on garbage collection or at exit. The lock makes it wait for a running call.
        self._finalizer = weakref.finalize(
            self, _release_resources, self._lock, self._context, self._resources
        )

    def _run(self, requests: Sequence[InferenceRequest], segmenter_only: bool) -> list[InferenceOutput]:
        graphs = [self._views[request.view] for request in requests]
        with push_context(self._context), synchronize_on_exit(*(graph.stream for graph in graphs)):
            for graph, request in zip(graphs, requests, strict=True):
                graph.launch(request, segmenter_only)
        return [graph.copy_output(segmenter_only) for graph in graphs]

    def _resample_on_device(self, frame: DeviceFrame, box: Box, size: int, nearest: bool) -> GrayImage:
        with push_context(self._context):
            if size not in self._resamplers:
                self._resamplers[size] = self._create_resampler(self._resources, size)
            uploader, output = self._resamplers[size]
            with synchronize_on_exit(self._resample_stream):
                uploader.set_frame(frame, box, mask=255, nearest=nearest)
                uploader.enqueue_crop_resize(output.device["image"])
                output.download(self._resample_stream)
        return output.host["image"].copy()

    def _release(self) -> None:
        self._finalizer()

    def _detach_from_parent(self) -> None:
        super()._detach_from_parent()
        if hasattr(self, "_finalizer"):  # Another thread may have been running the constructor.
            self._finalizer.detach()

    def _check_open(self) -> None:
        super()._check_open()
        if not self._finalizer.alive:  # A daemon thread can call in after the exit handlers have run.
            raise DeviceError("The GPU backend was closed at interpreter exit.")

    def _create_resampler(self, resources: ExitStack, size: int) -> tuple[FrameUploader, HostDeviceBuffer]:
        uploader = FrameUploader(resources, self._resample_stream, size, self._device_index)
        return uploader, HostDeviceBuffer(resources, image=TensorSpec((size, size), np.uint8))
