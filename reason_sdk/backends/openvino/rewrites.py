"""Mathematically equivalent rewrites for OpenVINO's CPU kernels, applied when a model is compiled."""

from typing import Any

import cv2
import numpy as np
import openvino as ov
import openvino.opset13 as opset

BILINEAR_ATTRIBUTES = {
    "mode": "linear_onnx",
    "coordinate_transformation_mode": "half_pixel",
    "antialias": False,
}


def rewrite_logits_upsampling(logits: ov.Output) -> ov.Output:
    """If `logits` is a bilinear upsampling, compute it as two matrix products.

    Interpolate vectorizes over channels, so it processes a one-channel map one pixel at a time.
    """
    node = logits.node
    if (
        node.get_type_name() != "Interpolate"
        or not BILINEAR_ATTRIBUTES.items() <= node.get_attributes().items()
    ):
        return logits
    source = node.input_value(0)
    source_size, size = source.shape[-1], logits.shape[-1]
    weights = cv2.resize(np.eye(source_size, dtype=np.float32), (size, source_size))
    rows = opset.matmul(np.ascontiguousarray(weights.T), source, False, False)
    return opset.matmul(rows, weights, False, False).output(0)


def nest_concatenations(network: ov.Model) -> None:
    """Rewrite concat(a, b, c) as concat(concat(a, b), c) where `network` already computes concat(a, b).

    A dense block then copies two runs of channels per pixel, and normalizes one tensor per layer, where
    OpenVINO would otherwise do both once for every earlier layer.
    """
    concatenations: dict[Any, ov.Output] = {}
    for node in network.get_ordered_ops():
        if node.get_type_name() != "Concat":
            continue
        axis, inputs = node.get_attributes()["axis"], node.input_values()
        key = (axis, *((port.node.get_instance_id(), port.index) for port in inputs))
        concatenations[key] = node.output(0)
        if (prefix := concatenations.get(key[:-1])) is not None:
            concatenations[key] = opset.concat([prefix, inputs[-1]], axis).output(0)
            node.output(0).replace(concatenations[key])
