"""Selection of the training device and its mixed-precision support."""

import os

import torch


def select_device() -> torch.device:
    """The GPU that `LOCAL_RANK` names, made the current device; the CPU if there is no GPU."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    torch.cuda.set_device(device)
    return device


def supports_bf16(device: torch.device) -> bool:
    """Whether `device` computes in bf16 natively. Emulation is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
