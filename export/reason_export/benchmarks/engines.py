"""The SDK's CUDA pipeline with engines made directly from PyTorch networks, with no exported model."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reason_export.benchmarks.networks import NetworkSet
from reason_export.benchmarks.torch_cuda import TorchCuda
from reason_export.graphs.rewrites import rewrite_for_inference
from reason_sdk.backends.cuda.engine import Engine
from reason_sdk.backends.cuda.memory import TensorSpec
from reason_sdk.backends.cuda.pipeline import CudaPipeline
from reason_sdk.backends.cuda.tensorrt import library
from reason_sdk.backends.cuda.tensorrt.engine import TensorRtEngine

OUTPUT_NAMES = {"segmenter": ["logits", "features"], "rld": ["scores"], "sup": ["scores"]}


def _as_tuple(outputs: Any) -> tuple[Tensor, ...]:
    return outputs if isinstance(outputs, tuple) else (outputs,)


class TorchEngine:
    """A PyTorch network behind the pipeline's engine interface."""

    def __init__(self, network: nn.Module, output_names: list[str], image: Tensor, cuda: TorchCuda) -> None:
        self._network, self._output_names, self._cuda = network, output_names, cuda
        with torch.no_grad():
            tensors = zip(["image", *output_names], [image, *_as_tuple(network(image))], strict=True)
        dtype = np.float16 if image.dtype == torch.float16 else np.float32
        self.tensors = {name: TensorSpec(tuple(tensor.shape), dtype) for name, tensor in tensors}
        self._bindings: list[Callable[[], None]] = []  # Each keeps its memory pool allocated.

    def bind(self, stream: int, **addresses: int) -> Callable[[], None]:
        tensors = {
            name: self._cuda.wrap_address(address, self.tensors[name]) for name, address in addresses.items()
        }

        @torch.no_grad()
        def infer() -> None:
            for name, output in zip(
                self._output_names, _as_tuple(self._network(tensors["image"])), strict=True
            ):
                tensors[name].copy_(output)

        self._bindings.append(self._cuda.bind_to_stream(stream, infer))
        return self._bindings[-1]

    def close(self) -> None:
        self._bindings.clear()


def create_pipeline(networks: NetworkSet, engine_kind: str, precision: str, cuda: TorchCuda) -> CudaPipeline:
    """`engine_kind` is "cudnn" (eager), "inductor" (rewritten as for export, and compiled) or "tensorrt"."""
    size, dtype = networks.image_size, torch.float16 if precision == "fp16" else torch.float32

    def load_engine(role: str) -> Engine:
        network: Any = copy.deepcopy(networks.modules[role]).eval()
        if engine_kind != "cudnn":
            network = rewrite_for_inference(network)
        if engine_kind == "tensorrt":
            from reason_export.graphs.conversion import convert_to_fp16, convert_to_onnx, export_branch

            graph = (
                convert_to_onnx(network, size, OUTPUT_NAMES[role])
                if role == "segmenter"
                else export_branch(network, size)
            )
            graph = convert_to_fp16(graph) if precision == "fp16" else graph
            return TensorRtEngine(library.load_library().build_plan(graph, b"", for_current_gpu=True)[0])
        network = network.to(cuda.device, dtype, memory_format=torch.channels_last)
        if engine_kind == "inductor":
            network = cuda.compile_network(network)
        return TorchEngine(
            network, OUTPUT_NAMES[role], torch.zeros(1, 1, size, size, dtype=dtype, device=cuda.device), cuda
        )

    return CudaPipeline(f"{engine_kind} engines", load_engine, size, networks.gamma)
