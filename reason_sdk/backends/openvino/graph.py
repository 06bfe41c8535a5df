"""Joins the segmenter, the guidance and one view's classifier into a single OpenVINO model."""

from __future__ import annotations

from functools import partialmethod
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as opset

from reason_sdk import ops
from reason_sdk.backends.openvino.rewrites import nest_concatenations, rewrite_logits_upsampling

GRAPH_REVISION = 2
"""Part of the cache key of a compiled model. Increment it when `build_view_model` changes."""


class _NodeExpression:
    """A graph node with arithmetic operators that accept Python numbers, so that `ops` can build on it."""

    def __init__(self, node: Any) -> None:
        self.node = node

    def _apply_operation(self, operation: Any, other: Any) -> _NodeExpression:
        operand = other.node if isinstance(other, _NodeExpression) else np.array(other, np.float32)
        return _NodeExpression(operation(self.node, operand))

    __add__ = partialmethod(_apply_operation, opset.add)
    __sub__ = partialmethod(_apply_operation, opset.subtract)
    __mul__ = partialmethod(_apply_operation, opset.multiply)
    __truediv__ = partialmethod(_apply_operation, opset.divide)


def _connect_network(network: ov.Model, image: _NodeExpression) -> dict[str, Any]:
    """Replace the input of `network` with `image`, and return its outputs by name."""
    for consumer in network.input("image").get_target_inputs():
        consumer.replace_source_output(image.node.output(0))
    return {name: port.node.input_value(0) for port in network.outputs for name in port.names}


def build_view_model(segmenter: ov.Model, classifier: ov.Model | None, gamma: float) -> ov.Model:
    """From a uint8 network image to logits, probabilities, features and, with a `classifier`, scores."""
    pixels = opset.parameter(segmenter.input("image").shape, np.uint8)
    image = _NodeExpression(opset.convert(pixels, "f32")) / 255
    segmentation = _connect_network(segmenter, ops.normalize(image))
    logits = rewrite_logits_upsampling(segmentation["logits"])
    probability = opset.sigmoid(logits)
    outputs = [logits, probability.output(0), segmentation["features"]]
    if classifier is not None:
        nest_concatenations(classifier)
        guided = ops.normalize(ops.guide(image, _NodeExpression(probability), gamma))
        outputs.append(_connect_network(classifier, guided)["scores"])
    return ov.Model(outputs, [pixels])
