"""Inserts int8 QuantizeLinear and DequantizeLinear nodes at the positions that each backend can fuse.

NNCF's placement is not used: it assigns signed int8 to the U-Net's skip connections, for which OpenVINO
2026.5 computes incorrect values. TensorRT accepts only signed int8 with a zero point of 0.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from reason_export.graphs.classifier_head import HEAD_NODE_NAME
from reason_export.graphs.conversion import Graphs
from reason_export.quantization.calibration import NodeExecutor, measure_ranges
from reason_export.quantization.rounding import EPSILON, fit_weights
from reason_sdk.backends.openvino.processor import PORTABLE_WEIGHT_BITS
from reason_sdk.core.enums import Device
from reason_sdk.core.types import FloatArray

MAX_INT8 = 127
MAX_UINT8 = 255
WEIGHT_BITS: dict[Device, Literal[7, 8]] = {"cpu": PORTABLE_WEIGHT_BITS, "cuda": 8}


class QuantizationParameters(NamedTuple):
    scale: np.ndarray
    zero_point: np.ndarray


class Quantizer:
    """Quantizes one fp32 graph, using the tensor ranges measured on the calibration `inputs`."""

    def __init__(self, graph: bytes, inputs: Sequence[FloatArray]) -> None:
        self._graph, self._inputs = graph, inputs
        nodes = onnx.load_from_string(graph).graph.node
        self._producers = {node.output[0]: node for node in nodes}
        self.convolutions = [node for node in nodes if _is_quantizable_convolution(node)]
        """The convolutions that can run in int8, in execution order."""
        self._batch_norms = [node for node in nodes if node.op_type == "BatchNormalization"]
        layer_inputs = [node.input[0] for node in (*self.convolutions, *self._batch_norms)]
        pooling_inputs = [node.input[0] for node in nodes if node.op_type == "AveragePool"]
        self._pooling_sources = {source for tensor in pooling_inputs for source in self._find_sources(tensor)}
        tensors = {node.input[0] for node in self.convolutions} | self._pooling_sources
        self._ranges = measure_ranges(
            graph, inputs, sorted(tensors.union(*map(self._find_sources, layer_inputs)))
        )

    def quantize(self, device: Device, float_convolutions: Collection[NodeProto] = ()) -> bytes:
        """The graph with each of `convolutions` in int8, except `float_convolutions`. Biases stay in fp32."""
        int8_convolutions = {
            node.output[0]: node for node in self.convolutions if node not in float_convolutions
        }
        input_names = [node.input[0] for node in int8_convolutions.values()]
        # TensorRT expects signed Q/DQ directly before each convolution, and propagates it upstream itself.
        parameters = (
            self._compute_source_parameters(input_names)
            if device == "cpu"
            else {name: self._compute_symmetric_parameters(name) for name in input_names}
        )
        model = onnx.load_from_string(self._graph)
        constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        fp32_executor = NodeExecutor(self._inputs, constants)
        int8_executor = NodeExecutor(self._inputs, constants)
        nodes: list[NodeProto] = []
        dequantized_names: dict[str, str] = {}
        for node_index, node in enumerate(model.graph.node):
            output_name, weight_nodes = node.output[0], []
            fp32_executor.run_nodes(node)
            accepts_int8 = output_name in int8_convolutions or (device == "cpu" and node.op_type != "Conv")
            for input_index, name in enumerate(node.input):
                if name in parameters and accepts_int8:
                    if name not in dequantized_names:
                        nodes += _create_qdq_nodes(name, *parameters[name], constants)
                        int8_executor.run_nodes(*nodes[-2:])
                        dequantized_names[name] = nodes[-1].output[0]
                    node.input[input_index] = dequantized_names[name]
            if output_name in int8_convolutions:
                weight_nodes = [
                    _quantize_weights(
                        node,
                        constants,
                        int8_executor.activations[node.input[0]],
                        fp32_executor.activations[output_name],
                        WEIGHT_BITS[device],
                    )
                ]
            int8_executor.run_nodes(*weight_nodes, node)
            nodes += [*weight_nodes, node]
            live_names = {
                name for later_node in model.graph.node[node_index + 1 :] for name in later_node.input
            }
            fp32_executor.retain_activations(live_names)
            int8_executor.retain_activations(
                {dequantized_names.get(name, name) for name in live_names} | live_names
            )
        used_names = {name for node in nodes for name in node.input}
        initializers = [
            numpy_helper.from_array(value, name) for name, value in constants.items() if name in used_names
        ]
        model.graph.CopyFrom(
            helper.make_graph(nodes, "int8", model.graph.input, model.graph.output, initializers)
        )
        return model.SerializeToString()

    def _find_sources(self, tensor: str) -> list[str]:
        """The tensors in which the values of `tensor` originate: Concat and MaxPool only copy values."""
        producer = self._producers.get(tensor)
        if producer is None or producer.op_type not in ("Concat", "MaxPool"):
            return [tensor]
        return [source for name in producer.input for source in self._find_sources(name)]

    def _compute_unsigned_parameters(self, tensors: Sequence[str]) -> QuantizationParameters:
        """One uint8 range for all `tensors`. On most processors, OpenVINO's convolutions require uint8."""
        minimum = min(0, *(float(self._ranges[name].minimum.min()) for name in tensors))
        maximum = max(EPSILON, *(float(self._ranges[name].maximum.max()) for name in tensors))
        scale = (maximum - minimum) / MAX_UINT8
        return QuantizationParameters(
            np.array(scale, np.float32), np.array(round(-minimum / scale), np.uint8)
        )

    def _compute_symmetric_parameters(self, tensor: str, per_channel: bool = False) -> QuantizationParameters:
        minimum, maximum = self._ranges[tensor]
        max_magnitude = np.maximum(np.maximum(maximum, -minimum), EPSILON)
        scale = np.array((max_magnitude if per_channel else max_magnitude.max()) / MAX_INT8, np.float32)
        return QuantizationParameters(scale, np.zeros(scale.shape, np.int8))

    def _compute_source_parameters(self, input_names: Sequence[str]) -> dict[str, QuantizationParameters]:
        """For OpenVINO, quantize each tensor at its producer, so that pooling and copies use 8 bits."""
        parameters = {name: self._compute_unsigned_parameters([name]) for name in self._pooling_sources}
        for name in {source for node in self._batch_norms for source in self._find_sources(node.input[0])}:
            # BatchNorm rescales each channel anyway, so per-channel scales cost nothing.
            parameters[name] = self._compute_symmetric_parameters(name, per_channel=True)
        # The inputs of a Concat share one scale.
        for sources in sorted(map(self._find_sources, input_names), key=len):
            parameters |= dict.fromkeys(sources, self._compute_unsigned_parameters(sources))
        return parameters


def _quantize_weights(
    convolution: NodeProto,
    constants: dict[str, np.ndarray],
    inputs: Sequence[FloatArray],
    expected_outputs: Sequence[FloatArray],
    weight_bits: int,
) -> NodeProto:
    name = convolution.output[0]
    integer_weights, scale, constants[f"{name}/bias"] = fit_weights(
        convolution, constants[convolution.input[1]], inputs, expected_outputs, weight_bits
    )
    initializers = {
        f"{name}/steps": integer_weights,
        f"{name}/weights/scale": scale,
        f"{name}/weights/zero": np.zeros(len(scale), np.int8),
    }
    constants |= initializers
    convolution.input[1:] = [f"{name}/weights", f"{name}/bias"]
    return helper.make_node("DequantizeLinear", list(initializers), [f"{name}/weights"], axis=0)


def _is_quantizable_convolution(node: NodeProto) -> bool:
    """Whether `node` is an ungrouped, undilated 2D convolution other than the classifier's head."""
    if node.name == HEAD_NODE_NAME:  # It has negligible cost, and one calibration patch per exam.
        return False
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return node.op_type == "Conv" and (attributes.get("group", 1), attributes.get("dilations")) == (1, [1, 1])


def _create_qdq_nodes(
    name: str, scale: np.ndarray, zero_point: np.ndarray, constants: dict[str, np.ndarray]
) -> list[NodeProto]:
    initializers = {f"{name}/scale": scale, f"{name}/zero": zero_point}
    constants |= initializers
    return [
        helper.make_node("QuantizeLinear", [name, *initializers], [f"{name}/int8"]),
        helper.make_node("DequantizeLinear", [f"{name}/int8", *initializers], [f"{name}/rounded"]),
    ]


def generate_int8_candidates(quantizers: dict[str, Quantizer], device: Device) -> Iterator[Graphs]:
    """Yield candidates that keep progressively more of the segmenter's first and last layers in fp32.

    Those layers have the largest effect on the contour's position.
    """
    branches = {role: quantizers[role].quantize(device) for role in ("rld", "sup")}
    layers = quantizers["segmenter"].convolutions
    for float_convolutions in ([], layers[:1] + layers[-1:], layers[:2] + layers[-3:]):
        yield branches | {"segmenter": quantizers["segmenter"].quantize(device, float_convolutions)}
