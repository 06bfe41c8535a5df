"""The GPU benchmark's use of CUDA through PyTorch. A test substitutes a simulated device for this class."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reason_sdk.backends.cuda.memory import TensorSpec

REPLAY_COUNT, TIMING_COUNT = 100, 20


class TorchCuda:
    device = "cuda"

    def wrap_address(self, address: int, spec: TensorSpec) -> Tensor:
        interface = {
            "shape": spec.shape,
            "typestr": np.dtype(spec.dtype).str,
            "data": (address, False),
            "version": 2,
        }
        return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=self.device)

    def compile_network(self, network: nn.Module) -> Any:
        return torch.compile(network)

    def bind_to_stream(self, stream: int, work: Callable[[], None]) -> Callable[[], None]:
        """Return a function that enqueues `work` on `stream`, and that a CUDA graph can capture."""
        # The graph stores the intermediate tensors' addresses, so they need a private memory pool.
        pool, external_stream = torch.cuda.MemPool(), torch.cuda.ExternalStream(stream)
        torch.cuda.synchronize()
        with torch.cuda.stream(external_stream):
            work()  # cuDNN and cuBLAS select their kernels and workspaces for this stream.

        def enqueue() -> None:
            with torch.cuda.stream(external_stream), torch.cuda.use_mem_pool(pool):
                work()

        for _ in range(3):  # Fill the pool, since allocation is illegal during capture.
            enqueue()
        torch.cuda.synchronize()
        return enqueue

    def get_current_stream(self) -> int:
        return int(torch.cuda.current_stream().cuda_stream)

    def measure_device_time_us(self, work: Callable[[], object]) -> float:
        """The GPU time of `work`, replayed from a graph to exclude Python's overhead."""
        work()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(REPLAY_COUNT):
                work()
        times_us = []
        for _ in range(TIMING_COUNT):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            times_us.append(start.elapsed_time(end) * 1000 / REPLAY_COUNT)
        return float(np.median(times_us))
