"""An engine that only copies its input, so that the pipeline can be checked without TensorRT."""

from collections.abc import Callable

import numpy as np

from reason_sdk import ops
from reason_sdk._utils.cuda_driver import call_driver
from reason_sdk.backends.cuda.memory import TensorSpec
from reason_sdk.backends.cuda.pipeline import CudaPipeline
from reason_sdk.backends.protocol import InferenceOutput, InferenceRequest

IMAGE_SIZE, GAMMA = 64, 0.5
FEATURE_COUNT, CLASS_COUNT = 8, 3


class _CopyEngine:
    """Each output is a copy of the first elements of the input."""

    def __init__(self, role: str) -> None:
        image = TensorSpec((1, 1, IMAGE_SIZE, IMAGE_SIZE), np.float32)
        self.tensors = {"image": image}
        if role == "segmenter":
            self.tensors |= {"logits": image, "features": TensorSpec((1, FEATURE_COUNT), np.float32)}
        else:
            self.tensors |= {"scores": TensorSpec((1, CLASS_COUNT), np.float32)}

    def bind(self, stream: int, **addresses: int) -> Callable[[], None]:
        source = addresses.pop("image")

        def enqueue_copies() -> None:
            for name, target in addresses.items():
                call_driver("cuMemcpyDtoDAsync", target, source, self.tensors[name].byte_count, stream)

        return enqueue_copies

    def close(self) -> None:
        """The engine owns no resources."""


def create_copy_pipeline(device_index: int) -> CudaPipeline:
    return CudaPipeline("copy engines", _CopyEngine, IMAGE_SIZE, GAMMA, device_index)


def compute_expected_output(request: InferenceRequest) -> InferenceOutput:
    """The output of the copy pipeline, computed on the CPU."""
    image = request.create_host_image()
    logits = ops.compute_segmenter_input(image)
    guided, probability_sum = ops.compute_classifier_input(image, logits, GAMMA)
    return InferenceOutput(
        image, logits, probability_sum, logits.ravel()[:FEATURE_COUNT], guided.ravel()[:CLASS_COUNT]
    )
