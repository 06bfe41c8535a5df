"""Runs ONNX graphs with ONNX Runtime on the CPU, to verify variants whose hardware this machine lacks."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper

from reason_export.graphs.conversion import Graphs
from reason_sdk import ops
from reason_sdk.backends.protocol import Backend, InferenceOutput, InferenceRequest
from reason_sdk.core.enums import Precision
from reason_sdk.core.types import FloatArray


def create_session(
    graph: bytes, thread_count: int = 0, optimize: bool = True
) -> onnxruntime.InferenceSession:
    """A CPU session for `graph`. With `thread_count=0`, ONNX Runtime uses every core."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Fused int8 kernels round differently from the Q/DQ nodes, and saturate on some processors.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def insert_fp16_casts(graph: bytes) -> bytes:
    """Compute each node of an fp16 graph in fp32, and cast its output so that it rounds and overflows.

    ONNX Runtime removes its own automatic casts between adjacent nodes, which would hide an overflow.
    """
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(graph))
    graph_proto = model.graph
    element_types = {
        value.name: value.type.tensor_type.elem_type
        for value in (*graph_proto.input, *graph_proto.value_info, *graph_proto.output)
    }
    element_types |= {tensor.name: tensor.data_type for tensor in graph_proto.initializer}
    nodes = []
    for node in graph_proto.node:
        output_name = node.output[0]
        for index, name in enumerate(node.input):
            if element_types.get(name) == TensorProto.FLOAT16:
                node.input[index] = f"{output_name}/input{index}"
                nodes.append(helper.make_node("Cast", [name], [node.input[index]], to=TensorProto.FLOAT))
        nodes.append(node)
        if element_types.get(output_name) == TensorProto.FLOAT16:
            node.output[0] = f"{output_name}/exact"
            nodes.append(helper.make_node("Cast", [node.output[0]], [output_name], to=TensorProto.FLOAT16))
    graph_proto.CopyFrom(
        helper.make_graph(nodes, "rounded", graph_proto.input, graph_proto.output, graph_proto.initializer)
    )
    return model.SerializeToString()


def insert_bf16_casts(graph: bytes) -> bytes:
    """Round the input, the weights and every node's output in an fp32 graph to bf16.

    OpenVINO rounds the same tensors, except those inside the operations that it fuses.
    """
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(graph))
    graph_proto = model.graph
    activation_names = {
        value.name
        for value in (*graph_proto.value_info, *graph_proto.output)
        if value.type.tensor_type.elem_type == TensorProto.FLOAT
    }
    nodes = []

    def append_rounding(source: str, destination: str) -> None:
        nodes.append(helper.make_node("Cast", [source], [f"{destination}/bf16"], to=TensorProto.BFLOAT16))
        nodes.append(helper.make_node("Cast", [f"{destination}/bf16"], [destination], to=TensorProto.FLOAT))

    for node in graph_proto.node:
        output_name = node.output[0]
        for index, name in enumerate(node.input):
            if name == "image" or (index == 1 and node.op_type in ("Conv", "Gemm", "MatMul")):
                node.input[index] = f"{output_name}/input{index}"
                append_rounding(name, node.input[index])
        nodes.append(node)
        if output_name in activation_names:
            node.output[0] = f"{output_name}/exact"
            append_rounding(node.output[0], output_name)
    graph_proto.CopyFrom(
        helper.make_graph(nodes, "rounded", graph_proto.input, graph_proto.output, graph_proto.initializer)
    )
    return model.SerializeToString()


class OnnxBackend(Backend):
    """Runs a variant's graphs. It emulates fp16 and bf16 by rounding after every operation."""

    def __init__(self, graphs: Graphs, gamma: float, precision: Precision = "fp32") -> None:
        super().__init__(f"onnxruntime {onnxruntime.__version__}", "cpu")
        self._gamma, self._dtype = gamma, np.float16 if precision == "fp16" else np.float32
        insert_casts = {"fp16": insert_fp16_casts, "bf16": insert_bf16_casts}.get(precision)
        self._sessions = {
            role: create_session(insert_casts(graph), optimize=False)
            if insert_casts
            else create_session(graph)
            for role, graph in graphs.items()
        }

    def _run(self, requests: Sequence[InferenceRequest], segmenter_only: bool) -> list[InferenceOutput]:
        outputs = []
        for request in requests:
            image = request.create_host_image()
            logits, features = self._run_graph("segmenter", ops.compute_segmenter_input(image))
            classifier_input, probability_sum = ops.compute_classifier_input(image, logits[0], self._gamma)
            outputs.append(
                InferenceOutput(
                    image,
                    logits[0],
                    probability_sum,
                    features,
                    None if segmenter_only else self._run_graph(request.view, classifier_input)[0],
                )
            )
        return outputs

    def _release(self) -> None:
        self._sessions = {}

    def _run_graph(self, role: str, image: FloatArray) -> list[FloatArray]:
        results = self._sessions[role].run(None, {"image": image[None, None].astype(self._dtype)})
        return [result[0].astype(np.float32) for result in results]
