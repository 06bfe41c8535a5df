"""Times the guidance kernel against the same operations in PyTorch."""

from typing import Any

import torch
from torch import Tensor

from reason_export.benchmarks.torch_cuda import TorchCuda
from reason_sdk import ops
from reason_sdk.backends.cuda.kernels import get_partial_sum_count, launch_kernel


def benchmark_guidance(image_size: int, gamma: float, cuda: TorchCuda) -> dict[str, Any]:
    pixel_count = image_size**2
    image = torch.randint(256, (pixel_count,), dtype=torch.uint8, device=cuda.device)
    logits = torch.randn(pixel_count, device=cuda.device).half()
    tensors = {
        "image": image,
        "logits": logits,
        "input": logits.clone(),
        "logits_fp32": logits.float(),
        "partial_sums": torch.zeros(get_partial_sum_count(pixel_count), device=cuda.device),
    }

    def run_kernel() -> None:
        launch_kernel(
            "guide",
            **{name: tensor.data_ptr() for name, tensor in tensors.items()},
            pixel_count=pixel_count,
            use_fp16=True,
            gamma=gamma,
            mean=ops.MEAN,
            std=ops.STD,
            stream=cuda.get_current_stream(),
        )

    def run_torch() -> tuple[Tensor, Tensor]:
        probability = logits.sigmoid()
        return ops.normalize(ops.guide(image.half() / 255, probability, gamma)), probability.float().sum()

    kernel_us = cuda.measure_device_time_us(run_kernel)
    torch.testing.assert_close(tensors["input"], run_torch()[0], rtol=0, atol=1e-2)
    torch_us = cuda.measure_device_time_us(run_torch)
    return {"kernel_us": kernel_us, "torch_us": torch_us, "speedup": torch_us / kernel_us}
