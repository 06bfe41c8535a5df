"""The CUDA pipeline with a model's TensorRT engines."""

from reason_sdk._utils.cuda_driver import describe_gpu
from reason_sdk.backends.cuda.pipeline import CudaPipeline
from reason_sdk.backends.cuda.requirements import check_gpu_usable
from reason_sdk.backends.cuda.tensorrt import library
from reason_sdk.backends.cuda.tensorrt.engine_cache import load_engine
from reason_sdk.model.bundle import ModelBundle
from reason_sdk.model.manifest import Variant


def create_tensorrt_backend(bundle: ModelBundle, variant: Variant, device_index: int = 0) -> CudaPipeline:
    """Load `variant` on a GPU. The first use of a model builds its engines."""
    check_gpu_usable(device_index)  # TensorRT can crash the process when there is no driver.
    gpu, config = describe_gpu(device_index), bundle.manifest.postprocessing
    return CudaPipeline(
        library.load_library().name,
        lambda role: load_engine(bundle, getattr(variant, role), gpu),
        config.image_size,
        config.gamma,
        device_index,
    )
