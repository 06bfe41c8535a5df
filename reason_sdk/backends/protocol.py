"""The interface between the frame pipeline and an inference runtime."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from reason_sdk._utils.fork import ProcessBound
from reason_sdk.core.enums import View
from reason_sdk.core.frames import DeviceFrame, Frame, HostFrame
from reason_sdk.core.types import Box, FloatArray, GrayImage, Pixels
from reason_sdk.errors import DeviceError, InputError
from reason_sdk.preprocessing.resampling import create_network_image, resample

_DEVICE_FRAME_ERROR = 'The frame is in GPU memory, but this Assessor runs on the CPU. Use device="cuda".'


@dataclass(frozen=True, eq=False)
class InferenceRequest:
    """One frame to run through the networks of `view`."""

    view: View
    frame: Frame
    box: Box
    mask: GrayImage
    """The scan area's mask over `box`, at the networks' input size."""

    def create_host_image(self) -> GrayImage:
        """The network image, computed on the CPU."""
        if not isinstance(self.frame, HostFrame):
            raise InputError(_DEVICE_FRAME_ERROR)
        return create_network_image(self.frame.gray, self.box, self.mask)


@dataclass(frozen=True, eq=False)
class InferenceOutput:
    """The networks' outputs for one request, in host arrays that no later call overwrites."""

    image: GrayImage
    """(size, size): the network image."""
    logits: FloatArray
    """(size, size) float32: the segmenter's antrum logits."""
    probability_sum: float
    """The sum of the probability map: the antrum's soft area in network pixels."""
    features: FloatArray
    """(F,) float32: pooled segmenter activations, for out-of-distribution detection."""
    scores: FloatArray | None
    """(3,) float32: the view's classifier before softmax. None if only the segmenter ran."""
    color_sample: Pixels | None = None
    """For a color frame in GPU memory: the RGB sample of the box that the Doppler check takes."""


class Backend(ProcessBound, ABC):
    """Validates arguments and serializes calls, from any thread, for every runtime."""

    def __init__(self, name: str, hardware: str) -> None:
        super().__init__()
        self.name = name
        """The runtime and its version, such as "openvino 2026.5"."""
        self.hardware = hardware
        """The name of the processor or GPU."""
        self._lock = threading.RLock()
        self._is_closed = False

    def run(
        self, requests: Sequence[InferenceRequest], *, segmenter_only: bool = False
    ) -> list[InferenceOutput]:
        """Run one request, or two of different views concurrently."""
        if len({request.view for request in requests}) < len(requests):
            raise InputError("Concurrent requests must have different views.")
        for request in requests:
            _validate_box(request.box, request.frame.shape)
        if not requests:
            return []
        self._check_process()
        with self._lock:
            self._check_open()
            return self._run(requests, segmenter_only)

    def resample(self, frame: Frame, box: Box, size: int, nearest: bool) -> GrayImage:
        """Compute `preprocessing.resampling.resample` on the processor that holds `frame`."""
        _validate_box(box, frame.shape)
        if isinstance(frame, HostFrame):
            return resample(frame.gray, box, size, nearest)
        self._check_process()
        with self._lock:
            self._check_open()
            return self._resample_on_device(frame, box, size, nearest)

    def close(self) -> None:
        """Wait for a running call, then release all resources. Closing is idempotent."""
        if self._is_inherited:
            return
        with self._lock:
            self._is_closed = True
            self._release()

    @abstractmethod
    def _run(self, requests: Sequence[InferenceRequest], segmenter_only: bool) -> list[InferenceOutput]:
        """Run one or two validated requests."""

    @abstractmethod
    def _release(self) -> None:
        """Release the runtime's resources. It may be called more than once."""

    def _resample_on_device(self, frame: DeviceFrame, box: Box, size: int, nearest: bool) -> GrayImage:
        raise InputError(_DEVICE_FRAME_ERROR)

    def _check_open(self) -> None:
        if self._is_closed:
            raise DeviceError("This Assessor is closed.")


def _validate_box(box: Box, shape: tuple[int, int]) -> None:
    """The CUDA kernels do not check addresses, so no box may extend outside its frame."""
    x0, y0, x1, y1 = box
    if not (0 <= x0 <= x1 < shape[1] and 0 <= y0 <= y1 < shape[0]):
        raise InputError(f"box={box} does not lie inside the {shape[1]}x{shape[0]} frame.")
