"""Each stock runtime, set up as its own documentation recommends. Their packages are imported on use."""

import contextlib
import copy
import sys
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
import torch

from reason_export.benchmarks.networks import NetworkSet, PairNetwork
from reason_sdk.core.types import FloatArray, GrayImage

Baseline = Callable[[FloatArray], Sequence[Any]]
"""From a (2, 1, S, S) pair in host memory to the maps and the fused probabilities, in host memory."""


def export_plain_graph(networks: NetworkSet) -> bytes:
    from reason_export.graphs.conversion import convert_to_onnx

    return convert_to_onnx(PairNetwork(networks), networks.image_size, ["maps", "probabilities"], 2)


def create_torch_baseline(
    networks: NetworkSet, device: str, use_fp16: bool = False, compiled: bool = False
) -> Baseline:
    """On a GPU, the weights are channels-last, and a `compiled` network uses CUDA graphs."""
    dtype = torch.float16 if use_fp16 else torch.float32
    network: Any = copy.deepcopy(PairNetwork(networks)).to(device, dtype)
    if device == "cuda":
        network = network.to(memory_format=torch.channels_last)
    if compiled:
        network = torch.compile(network, mode="reduce-overhead" if device == "cuda" else None)

    @torch.no_grad()
    def infer(pair: FloatArray) -> list[FloatArray]:
        return [
            output.float().cpu().numpy() for output in network(torch.from_numpy(pair).to(device).to(dtype))
        ]

    return infer


def create_onnxruntime_baseline(graph: bytes) -> Baseline:
    import onnxruntime

    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    return lambda pair: session.run(None, {"image": pair})


def create_openvino_baseline(graph: bytes, calibration_pairs: Sequence[FloatArray] = ()) -> Baseline:
    """With `calibration_pairs`, NNCF quantizes the graph to int8."""
    import openvino as ov

    core = ov.Core()
    model = core.read_model(graph)
    if calibration_pairs:
        with contextlib.redirect_stdout(sys.stderr):  # NNCF writes its progress to standard output.
            import nncf

            model = nncf.quantize(model, nncf.Dataset(calibration_pairs), subset_size=len(calibration_pairs))
    request = core.compile_model(model, "CPU").create_infer_request()
    return lambda pair: request.infer([pair]).to_tuple()


def run_stock_script(
    baseline: Baseline, frames: Sequence[GrayImage], image_size: int
) -> tuple[FloatArray, list[np.ndarray | None]]:
    """A minimal deployment: resize `frames`, infer, and return the probabilities and each largest contour."""
    images = np.stack([cv2.resize(frame, (image_size, image_size)) for frame in frames])
    maps, probabilities = baseline(images[:, None] / np.float32(255))
    largest_contours = []
    for (probability_map,) in maps:
        mask = (probability_map > 0.5).astype(np.uint8)
        contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        largest_contours.append(max(contours, key=cv2.contourArea, default=None))
    return probabilities, largest_contours


def create_tensorrt_baseline(graph: bytes) -> Baseline:
    """One fp16 engine for the pair, on PyTorch's current GPU."""
    from reason_export.graphs.conversion import convert_to_fp16
    from reason_sdk.backends.cuda.tensorrt.engine import TensorRtEngine
    from reason_sdk.backends.cuda.tensorrt.library import load_library

    stream = torch.cuda.Stream()  # This also makes the primary context current.
    plan, _ = load_library().build_plan(convert_to_fp16(graph), b"", for_current_gpu=True)
    engine = TensorRtEngine(plan)
    tensors = {name: torch.from_numpy(np.zeros(*spec)).cuda() for name, spec in engine.tensors.items()}
    enqueue = engine.bind(stream.cuda_stream, **{name: tensor.data_ptr() for name, tensor in tensors.items()})

    def infer(pair: FloatArray) -> list[FloatArray]:
        with torch.cuda.stream(stream):
            tensors["image"].copy_(torch.from_numpy(pair))
            enqueue()
            return [tensors[name].float().cpu().numpy() for name in ("maps", "probabilities")]

    return infer
