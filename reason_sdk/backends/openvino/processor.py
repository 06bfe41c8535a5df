"""The precisions that this processor supports."""

import functools
from typing import Final

import numpy as np
import openvino as ov
import openvino.opset13 as opset

from reason_sdk.core.enums import PRECISIONS, Precision
from reason_sdk.errors import DeviceError

PROBE_CHANNEL_COUNT = 16
PORTABLE_WEIGHT_BITS: Final = 7
"""Two products of such a weight and a uint8 activation sum to less than 2**15, so they cannot saturate."""


@functools.cache
def describe_cpu() -> tuple[str, tuple[str, ...]]:
    """The processor's name, and the precisions that it computes natively."""
    core = ov.Core()
    # OpenVINO lists fp16 for some processors, but no CPU variant is exported in it.
    capabilities = core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    precisions = [name for name in PRECISIONS if name != "fp16" and name.upper() in capabilities]
    return core.get_property("CPU", "FULL_DEVICE_NAME").strip(), tuple(precisions)


def check_precision_supported(precision: Precision, int8_weight_bits: int) -> None:
    """Raise DeviceError unless this processor computes `precision` natively and without saturation."""
    hardware, precisions = describe_cpu()
    if precision not in precisions:
        raise DeviceError(f"This processor ({hardware}) lacks the instructions for {precision}.")
    can_saturate = precision == "int8" and int8_weight_bits > PORTABLE_WEIGHT_BITS
    if can_saturate and not has_exact_int8_accumulation(int8_weight_bits):
        raise DeviceError(
            f"This processor ({hardware}) lacks the instructions for int8 with {int8_weight_bits}-bit "
            "weights. Export the run again with this SDK, whose int8 does not need them."
        )


@functools.cache
def has_exact_int8_accumulation(weight_bits: int) -> bool:
    """Whether an int8 convolution of maximal activations with maximal weights of `weight_bits` is exact.

    Without VNNI, x86 adds pairs of products in 16 bits with saturation. OpenVINO still lists int8,
    and the error depends on the image, so a self-test on other images does not bound it.
    """
    weight = 2 ** (weight_bits - 1) - 1
    image = opset.parameter([1, PROBE_CHANNEL_COUNT, 4, 4], np.float32)
    low, high = np.float32(0), np.float32(255)
    pixels = opset.fake_quantize(image, low, high, low, high, 256)
    quantized_weights = opset.constant(
        np.full((PROBE_CHANNEL_COUNT, PROBE_CHANNEL_COUNT, 1, 1), weight, np.int8)
    )
    weights = opset.multiply(opset.convert(quantized_weights, "f32"), np.float32(0.5))
    sums = opset.convolution(pixels, weights, [1, 1], [0, 0], [0, 0], [1, 1])
    config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
    actual = ov.Core().compile_model(ov.Model([sums], [image]), "CPU", config)(np.full(image.shape, high))[0]
    return bool(np.allclose(actual, PROBE_CHANNEL_COUNT * 255 * weight * 0.5))
