"""The CPU backend's graph rewrites change the nodes and preserve the outputs."""

import numpy as np
import openvino as ov
import openvino.opset13 as opset
import pytest

from reason_sdk.backends.openvino.graph import build_view_model
from reason_sdk.backends.openvino.rewrites import nest_concatenations, rewrite_logits_upsampling
from reason_sdk.model.bundle import ModelBundle


def infer(model):
    image = np.random.default_rng(0).normal(size=model.input().shape).astype(np.float32)
    return ov.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(image)[0]


@pytest.mark.parametrize(
    ("mode", "coordinates", "expected_type"),
    [
        ("linear_onnx", "half_pixel", "MatMul"),
        ("linear_onnx", "align_corners", "Interpolate"),
        ("nearest", "half_pixel", "Interpolate"),
    ],
)
def test_only_half_pixel_bilinear_upsampling_becomes_a_matrix_product(mode, coordinates, expected_type):
    image = opset.parameter([1, 1, 16, 16], np.float32)
    logits = opset.interpolate(
        image, np.array([1, 1, 32, 32]), mode, "sizes", coordinate_transformation_mode=coordinates
    ).output(0)
    expected = infer(ov.Model([logits], [image]))
    rewritten = rewrite_logits_upsampling(logits)
    assert rewritten.node.get_type_name() == expected_type
    np.testing.assert_allclose(infer(ov.Model([rewritten], [image])), expected, atol=1e-6)


def test_exported_compact_segmenter_has_its_upsampling_rewritten():
    bundle = ModelBundle("demo")
    segmenter = ov.Core().read_model(bundle.read("segmenter.fp32.onnx"))
    logits = build_view_model(segmenter, None, 0.5).output(0).node.input_value(0)
    assert logits.node.get_type_name() == "MatMul"


def test_only_concatenations_that_extend_an_earlier_one_are_nested():
    image = opset.parameter([1, 2, 4, 4], np.float32)
    features = [image]
    for _ in range(4):
        block_input = opset.concat(features, 1) if len(features) > 1 else image
        features.append(opset.tanh(opset.reduce_sum(block_input, [1], True)))
    model = ov.Model([opset.concat(features[::-1], 1)], [image])
    expected = infer(model)
    nest_concatenations(model)
    concatenations = [node for node in model.get_ordered_ops() if node.get_type_name() == "Concat"]
    assert [node.get_input_size() for node in concatenations] == [2, 2, 2, 5]
    np.testing.assert_array_equal(infer(model), expected)
