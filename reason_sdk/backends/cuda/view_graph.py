"""One view's work on one stream, captured as a CUDA graph."""

from contextlib import ExitStack
from functools import partial

import numpy as np

from reason_sdk import ops
from reason_sdk._utils.cuda_driver import create_stream, synchronize_on_exit
from reason_sdk.backends.cuda.color_sampler import ColorSampler
from reason_sdk.backends.cuda.engine import Engine
from reason_sdk.backends.cuda.frame_uploader import FrameUploader
from reason_sdk.backends.cuda.graph_capture import capture_graph
from reason_sdk.backends.cuda.kernels import get_partial_sum_count, launch_kernel
from reason_sdk.backends.cuda.memory import HostDeviceBuffer, TensorSpec, allocate_device_memory
from reason_sdk.backends.protocol import InferenceOutput, InferenceRequest
from reason_sdk.core.frames import DeviceFrame, HostFrame, SampleEncoding
from reason_sdk.errors import ModelError


def _validate_tensors(segmenter: Engine, classifier: Engine, size: int) -> None:
    """The kernels write to these tensors without bounds checks, so they must match the manifest exactly."""
    dtype = np.float16 if any(spec.dtype == np.float16 for spec in segmenter.tensors.values()) else np.float32
    image = TensorSpec((1, 1, size, size), dtype)
    feature_count = max(1, *segmenter.tensors.get("features", image).shape)
    actual = (dict(segmenter.tensors), dict(classifier.tensors))
    expected = (
        {"image": image, "logits": image, "features": TensorSpec((1, feature_count), dtype)},
        {"image": image, "scores": TensorSpec((1, 3), dtype)},
    )
    if actual != expected:
        raise ModelError(f"The model's graphs have the tensors {actual}; expected {expected}.")


class ViewGraph:
    """Crop and resize, segmenter, guidance, classifier, and one download of the outputs."""

    def __init__(
        self,
        resources: ExitStack,
        segmenter: Engine,
        classifier: Engine,
        size: int,
        gamma: float,
        device_index: int,
    ) -> None:
        _validate_tensors(segmenter, classifier, size)
        self.stream = stream = create_stream(resources)
        self._uploader = uploader = FrameUploader(resources, stream, size, device_index)
        self._color_sampler = ColorSampler(resources, stream, uploader.crop_address)
        self._sample_encoding: SampleEncoding | None = None
        self._outputs = outputs = HostDeviceBuffer(
            resources,
            image=TensorSpec((size, size), np.uint8),
            logits=TensorSpec((size, size), np.float32),
            partial_sums=TensorSpec((get_partial_sum_count(size * size),), np.float32),
            features=segmenter.tensors["features"],
            scores=classifier.tensors["scores"],
        )
        image_spec = segmenter.tensors["image"]
        use_fp16 = image_spec.dtype == np.float16
        segmenter_input, logits, classifier_input = (
            allocate_device_memory(resources, image_spec.byte_count) for _ in range(3)
        )
        enqueue_segmenter = segmenter.bind(
            stream, image=segmenter_input, logits=logits, features=outputs.device["features"]
        )
        enqueue_classifier = classifier.bind(stream, image=classifier_input, scores=outputs.device["scores"])

        def enqueue_view(segmenter_only: bool) -> None:
            uploader.enqueue_crop_resize(outputs.device["image"], segmenter_input, use_fp16)
            enqueue_segmenter()
            launch_kernel(
                "guide",
                image=outputs.device["image"],
                logits=logits,
                input=classifier_input,
                logits_fp32=outputs.device["logits"],
                partial_sums=outputs.device["partial_sums"],
                pixel_count=size * size,
                use_fp16=use_fp16,
                gamma=gamma,
                mean=ops.MEAN,
                std=ops.STD,
                stream=stream,
            )
            if not segmenter_only:
                enqueue_classifier()
            outputs.download(stream)

        # TensorRT and the CUDA runtime initialize lazily on their first launch, which cannot be captured.
        with synchronize_on_exit(stream):
            uploader.set_frame(HostFrame(np.zeros((1, 1), np.uint8)), (0, 0, 0, 0), mask=0)
            enqueue_view(segmenter_only=False)
        self._launchers = {
            segmenter_only: capture_graph(resources, stream, partial(enqueue_view, segmenter_only))
            for segmenter_only in (False, True)
        }

    def launch(self, request: InferenceRequest, segmenter_only: bool) -> None:
        self._uploader.set_frame(request.frame, request.box, request.mask)
        self._launchers[segmenter_only]()
        self._sample_encoding = None
        if isinstance(request.frame, DeviceFrame) and request.frame.has_color:
            self._color_sampler.enqueue_sample(request.frame, request.box)
            self._sample_encoding = request.frame.encoding

    def copy_output(self, segmenter_only: bool) -> InferenceOutput:
        """Copy the outputs out of pinned memory. The stream must be synchronized first."""
        outputs = self._outputs.host
        encoding = self._sample_encoding
        return InferenceOutput(
            image=outputs["image"].copy(),
            logits=outputs["logits"].copy(),
            probability_sum=float(outputs["partial_sums"].sum()),
            features=outputs["features"][0].astype(np.float32),
            scores=None if segmenter_only else outputs["scores"][0].astype(np.float32),
            color_sample=None if encoding is None else self._color_sampler.copy_sample(encoding),
        )
