"""Fits a convolution's int8 weights to compensate for the quantization error of its inputs and weights.

Round-to-nearest is insufficient: the pixels of a scan's large uniform regions all round in the same
direction, so the errors accumulate and shift the contour.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx import NodeProto, helper
from scipy import linalg

from reason_sdk.core.types import FloatArray

MAX_PATCH_COUNT = 16_000
DAMPING = 0.002
ROW_BLOCK_SIZE = 64
EPSILON = 1e-8


def fit_weights(
    convolution: NodeProto,
    weights: FloatArray,
    inputs: Sequence[FloatArray],
    expected_outputs: Sequence[FloatArray],
    weight_bits: int,
) -> tuple[np.ndarray, FloatArray, FloatArray]:
    """The int8 weights, channel scales and bias that best map quantized `inputs` to `expected_outputs`."""
    max_weight = 2 ** (weight_bits - 1) - 1
    patches, targets = _sample_patches(convolution, weights.shape[2:], inputs, expected_outputs)
    mean_patch, mean_target = patches.mean(axis=0, dtype=float), targets.mean(axis=0, dtype=float)
    patches -= mean_patch
    trained_weights = weights.reshape(len(weights), -1).T.astype(float)
    hessian = (patches.T @ patches).astype(float)
    # Regularize more strongly toward the trained weights when there are few patches per weight.
    damping = DAMPING * (1 + 50 * len(hessian) / len(patches))
    hessian += np.eye(len(hessian)) * (damping * hessian.diagonal().mean() + EPSILON)
    inverse = linalg.cho_solve(linalg.cho_factor(hessian), np.eye(len(hessian)))
    residuals = targets - mean_target - patches @ trained_weights.astype(np.float32)
    fitted_weights = trained_weights + inverse @ (patches.T @ residuals)
    scale = np.maximum(np.abs(fitted_weights).max(axis=0), EPSILON) / max_weight
    integer_weights = _round_with_error_feedback(fitted_weights / scale, linalg.cholesky(inverse), max_weight)
    bias = mean_target - mean_patch @ (integer_weights * scale)
    return (
        integer_weights.T.reshape(weights.shape).astype(np.int8),
        scale.astype(np.float32),
        bias.astype(np.float32),
    )


def _sample_patches(
    convolution: NodeProto,
    kernel_shape: tuple[int, ...],
    inputs: Sequence[FloatArray],
    expected_outputs: Sequence[FloatArray],
) -> tuple[FloatArray, FloatArray]:
    """Input patches and their output pixels, at seeded random positions."""
    attributes = {
        attribute.name: helper.get_attribute_value(attribute) for attribute in convolution.attribute
    }
    top, left, bottom, right = attributes.get("pads", [0] * 4)
    row_stride, column_stride = attributes.get("strides", [1, 1])
    rng, patches, targets = np.random.default_rng(0), [], []
    for (image,), (output,) in zip(inputs, expected_outputs, strict=True):
        windows = sliding_window_view(
            np.pad(image, ((0, 0), (top, bottom), (left, right))), kernel_shape, (1, 2)
        )
        indices = rng.permutation(output[0].size)[: MAX_PATCH_COUNT // len(inputs)]
        rows, columns = np.unravel_index(indices, output.shape[1:])
        patches.append(
            windows[:, rows * row_stride, columns * column_stride].swapaxes(0, 1).reshape(len(indices), -1)
        )
        targets.append(output[:, rows, columns].T)
    return np.concatenate(patches), np.concatenate(targets)


def _round_with_error_feedback(
    values: FloatArray, cholesky_factor: FloatArray, max_weight: int
) -> FloatArray:
    """Round row by row, and propagate each error to later rows (GPTQ).

    `cholesky_factor` is the upper Cholesky factor of the inverse Hessian.
    """
    cholesky_factor = cholesky_factor / cholesky_factor.diagonal()[:, None]
    for start in range(0, len(values), ROW_BLOCK_SIZE):
        stop = min(start + ROW_BLOCK_SIZE, len(values))
        errors = np.empty_like(values[start:stop])
        for row in range(start, stop):
            value = values[row] - cholesky_factor[start:row, row] @ errors[: row - start]
            values[row] = value.round().clip(-max_weight, max_weight)
            errors[row - start] = value - values[row]
        values[stop:] -= cholesky_factor[start:stop, stop:].T @ errors
    return values
