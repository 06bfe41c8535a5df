"""int8 quantization of a network with U-Net skip connections, and of one with DenseNet blocks."""

from functools import partial

import numpy as np
import onnx
import openvino as ov
import pytest
import torch
from timm.models.densenet import DenseNet

from reason_export.graphs.classifier_head import HEAD_NODE_NAME
from reason_export.graphs.conversion import convert_to_onnx, export_branch
from reason_export.graphs.rewrites import rewrite_for_inference
from reason_export.quantization.quantizer import Quantizer
from reason_export.verification.onnx_backend import create_session
from reason_train.models.unet import UNet


@pytest.fixture(scope="module", params=["unet", "densenet"])
def calibrated_network(request):
    torch.manual_seed(0)
    images = torch.nn.functional.interpolate(torch.randn(8, 1, 8, 8), size=64, mode="bilinear")
    if request.param == "unet":
        module = UNet((16, 32, 32), (0, 0, 0), negative_slope=0.01, half_resolution=False)
        export_graph = partial(convert_to_onnx, outputs=["logits", "features"])
    else:
        module, export_graph = DenseNet(16, (3, 3), in_chans=1, num_classes=32), export_branch
    with torch.no_grad():
        for _ in range(40):  # Converges BatchNorm's running statistics.
            module(images)
    graph, inputs = export_graph(rewrite_for_inference(module.eval()), 64), list(images[:, None].numpy())
    return Quantizer(graph, inputs), inputs[0], create_session(graph).run(None, {"image": inputs[0]})


def assert_close(actual, expected, relative_tolerance=0.2):
    """Untrained weights amplify quantization error. Export's thresholds for trained ones are stricter."""
    for actual_output, expected_output in zip(actual, expected, strict=True):
        assert 0 < np.abs(actual_output - expected_output).mean() < relative_tolerance * expected_output.std()


def test_openvino_runs_all_convolutions_except_the_classifier_head_in_int8(calibrated_network):
    quantizer, image, expected = calibrated_network
    core, graph = ov.Core(), quantizer.quantize("cpu")
    compiled = core.compile_model(core.read_model(graph), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    assert_close(compiled(image).to_tuple(), expected)
    assert_close(compiled(image).to_tuple(), create_session(graph).run(None, {"image": image}), 0.03)
    layers = [node.get_rt_info() for node in compiled.get_runtime_model().get_ops()]
    convolutions = [layer for layer in layers if layer["layerType"].astype(str) == "Convolution"]
    precisions = [layer["runtimePrecision"].astype(str) for layer in convolutions]
    head_count = sum(node.name == HEAD_NODE_NAME for node in onnx.load_from_string(graph).graph.node)
    # Without VNNI, oneDNN halves the weights of a convolution with signed input, which rounds them again.
    assert [precision for precision in precisions if precision != "u8"] == ["f32"] * head_count
    assert len(convolutions) == len(quantizer.convolutions) + head_count


@pytest.mark.parametrize(("device", "expected_max_weight"), [("cpu", 63), ("cuda", 127)])
def test_weights_fill_the_range_of_their_device(calibrated_network, device, expected_max_weight):
    initializers = onnx.load_from_string(calibrated_network[0].quantize(device)).graph.initializer
    weights = [
        onnx.numpy_helper.to_array(tensor) for tensor in initializers if tensor.name.endswith("/steps")
    ]
    assert max(np.abs(layer.astype(int)).max() for layer in weights) == expected_max_weight


def test_cuda_graph_is_symmetric_and_builds_with_tensorrt(calibrated_network):
    quantizer, image, expected = calibrated_network
    graph = quantizer.quantize("cuda")
    assert_close(create_session(graph).run(None, {"image": image}), expected)
    zero_points = [
        tensor for tensor in onnx.load_from_string(graph).graph.initializer if tensor.name.endswith("/zero")
    ]
    assert zero_points and not any(onnx.numpy_helper.to_array(tensor).any() for tensor in zero_points)
    pytest.importorskip("tensorrt_rtx")
    from reason_sdk.backends.cuda.tensorrt import library

    assert library.load_library().build_plan(graph, b"", for_current_gpu=False)[0]


def test_float_convolutions_keep_their_fp32_weights(calibrated_network):
    quantizer, *_ = calibrated_network
    first, second = quantizer.convolutions[:2]
    initializer_names = {
        tensor.name for tensor in onnx.load_from_string(quantizer.quantize("cpu", [first])).graph.initializer
    }
    assert first.input[1] in initializer_names and second.input[1] not in initializer_names
