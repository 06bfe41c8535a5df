"""Expresses a classifier's linear head as a 1x1 convolution.

TensorRT-RTX 1.7 cannot build an fp32 Gemm for SM 75, but builds the equivalent Conv. The rewrite operates on
the ONNX graph because each timm architecture stores its head under a different attribute.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

HEAD_NODE_NAME = "classifier_head"


def convert_head_to_convolution(graph: bytes) -> bytes:
    """Replace the Gemm that computes the graph's output with Unsqueeze, Conv and Flatten.

    A graph whose output does not come from a single linear layer is returned unchanged.
    """
    model = onnx.load_from_string(graph)
    output_name = model.graph.output[0].name
    initializers = {tensor.name: tensor for tensor in model.graph.initializer}
    head = next(node for node in model.graph.node if output_name in node.output)
    if not _is_linear_layer(head) or head.input[1] not in initializers:
        return graph

    features_name, *parameter_names = head.input
    initializers[parameter_names[0]].dims.extend([1, 1])  # (classes, features) to (classes, features, 1, 1).
    axes_name, input_name, scores_name = (f"{HEAD_NODE_NAME}/{name}" for name in ("axes", "input", "scores"))
    model.graph.initializer.append(numpy_helper.from_array(np.array([2, 3], np.int64), axes_name))
    model.graph.node.remove(head)
    model.graph.node.extend(
        [
            helper.make_node("Unsqueeze", [features_name, axes_name], [input_name]),
            helper.make_node(
                "Conv", [input_name, *parameter_names], [scores_name], HEAD_NODE_NAME, kernel_shape=[1, 1]
            ),
            helper.make_node("Flatten", [scores_name], [output_name]),
        ]
    )
    del model.graph.value_info[:]  # It may hold the weights' previous shape.
    return onnx.shape_inference.infer_shapes(model, strict_mode=True).SerializeToString()


def _is_linear_layer(node: onnx.NodeProto) -> bool:
    """Whether `node` computes `input @ weights.T + bias`, as an exported `nn.Linear` does."""
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    defaults = {"alpha": 1.0, "beta": 1.0, "transA": 0, "transB": 0}
    return node.op_type == "Gemm" and defaults | attributes == defaults | {"transB": 1}
