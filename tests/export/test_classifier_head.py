"""The classifier's head as a 1x1 convolution, which TensorRT-RTX requires for fp32 on SM 75."""

import numpy as np
import onnx
import pytest
import torch

from reason_export.graphs.classifier_head import convert_head_to_convolution
from reason_export.graphs.conversion import convert_to_fp16, export_branch
from reason_export.graphs.rewrites import rewrite_for_inference
from reason_export.verification.onnx_backend import create_session
from reason_sdk.backends.cuda.tensorrt.library import load_library
from reason_train.models.classifier import create_branch

IMAGE_SIZE = 64


@pytest.fixture(scope="module", params=["compact", "densenet121"])
def branch(request):
    torch.manual_seed(0)
    return rewrite_for_inference(create_branch(request.param, "random", IMAGE_SIZE).eval())


@pytest.fixture(scope="module")
def graph(branch):
    return export_branch(branch, IMAGE_SIZE)


def test_branch_has_no_matrix_multiplication_and_matches_pytorch(branch, graph):
    model = onnx.load_from_string(graph)
    onnx.checker.check_model(model, full_check=True)
    assert not {node.op_type for node in model.graph.node} & {"Gemm", "MatMul"}
    image = torch.randn(1, 1, IMAGE_SIZE, IMAGE_SIZE)
    (scores,) = create_session(graph).run(None, {"image": image.numpy()})
    np.testing.assert_allclose(scores, branch(image).detach().numpy(), atol=1e-5, strict=True)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_tensorrt_rtx_builds_branch_for_sm_75(graph, precision):
    trt = pytest.importorskip("tensorrt_rtx")
    builder = trt.Builder(logger := load_library().logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    assert parser.parse(convert_to_fp16(graph) if precision == "fp16" else graph)
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)
    config.num_compute_capabilities = 1
    assert config.set_compute_capability(trt.ComputeCapability.SM75, 0)
    assert builder.build_serialized_network(network, config) is not None


@pytest.mark.parametrize(
    "operation", ["Mul(image, weights)", "Gemm(image, weights)", "Gemm<transB=1, alpha=2.0>(image, weights)"]
)
def test_graph_without_a_linear_head_is_unchanged(operation):
    text = f"""<ir_version: 9, opset_import: ["": 18]>
        g (float[2,2] image) => (float[2,2] scores) <float[2,2] weights = {{1, 2, 3, 4}}>
        {{ scores = {operation} }}"""
    graph = onnx.parser.parse_model(text).SerializeToString()
    assert convert_head_to_convolution(graph) == graph
