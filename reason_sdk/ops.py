"""Reference definitions of the operations between the networks, for training and the CUDA kernels' tests.

`normalize`, `guide` and `fuse` use operators only, so they take NumPy arrays, torch tensors and
OpenVINO nodes alike.
"""

from typing import Any, TypeVar

import numpy as np

from reason_sdk.core.types import FloatArray, GrayImage

Tensor = TypeVar("Tensor", bound=Any)

MEAN = 0.449
STD = 0.226


def normalize(image: Tensor) -> Tensor:
    """Standardize intensities in [0, 1] with ImageNet's mean and standard deviation, averaged over RGB."""
    return (image - MEAN) / STD


def guide(image: Tensor, probability: Tensor, gamma: float) -> Tensor:
    """Equation 10: attenuate each pixel by `gamma` x (1 - its antrum probability)."""
    return image * (1.0 - gamma) + image * probability * gamma


def fuse(rld: Tensor, sup: Tensor, beta: float) -> Tensor:
    """Equation 12: the weighted sum of the two branches' probabilities."""
    return rld * beta + sup * (1.0 - beta)


def sigmoid(logits: FloatArray) -> FloatArray:
    """The logistic function, in a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def softmax(scores: FloatArray) -> FloatArray:
    """Equation 11, over the last axis."""
    exponentials = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def compute_segmenter_input(image: GrayImage) -> FloatArray:
    """Convert a uint8 network image to the segmenter's input."""
    return normalize(image / np.float32(255))


def compute_classifier_input(image: GrayImage, logits: FloatArray, gamma: float) -> tuple[FloatArray, float]:
    """Return the classifier's input and the probability map's sum, as the guidance kernel does."""
    probability = sigmoid(logits.astype(np.float32))
    return normalize(guide(image / np.float32(255), probability, gamma)), float(probability.sum())
