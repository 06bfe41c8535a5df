"""The CUDA kernels, as csrc/kernels.h describes them. A launch that fails raises RuntimeError."""

CUDA_VERSION: int
ARCHITECTURES: str

def get_partial_sum_count(pixel_count: int) -> int: ...
def crop_resize(
    crop: int,
    coordinates: int,
    mask: int,
    image: int,
    input: int,
    size: int,
    use_fp16: bool,
    mean: float,
    std: float,
    stream: int,
) -> None: ...
def sample_planes(crop: int, indices: int, samples: int, size: int, stream: int) -> None: ...
def guide(
    image: int,
    logits: int,
    input: int,
    logits_fp32: int,
    partial_sums: int,
    pixel_count: int,
    use_fp16: bool,
    gamma: float,
    mean: float,
    std: float,
    stream: int,
) -> None: ...
