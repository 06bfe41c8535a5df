"""Class probabilities from the evidence of both views."""

import numpy as np

from reason_sdk import ops
from reason_sdk.core.enums import ContentClass
from reason_sdk.core.types import FloatArray
from reason_sdk.model.manifest import FusionWeights, OrdinalModel, PostprocessingConfig
from reason_sdk.results import ViewResult

EPSILON = 1e-6
"""The lower bound of a value whose logarithm is taken."""
MAX_MINOR_CORRECTION_RATIO = 1.1
# P(I) = 1 - P(> I); P(II) = P(> I) - P(> II); P(III) = P(> II).
_EXCEEDANCE_WEIGHTS, _EXCEEDANCE_OFFSETS = np.array([[-1.0, 1, 0], [0, -1, 1]]), np.array([1.0, 0, 0])


def compute_log_sizes(rld: ViewResult, sup: ViewResult, scaled: bool) -> FloatArray | None:
    """The logarithm of each view's area and longest diameter, in cm if `scaled`; None without a scale."""
    sizes: list[float] = []
    for view in (rld, sup):
        if not scaled:
            sizes += view.normalized_size
        elif view.area_cm2 is None or view.diameters_cm is None:
            return None
        else:
            sizes += view.area_cm2, view.diameters_cm[0]
    return np.log(np.maximum(sizes, EPSILON))


def compute_ordinal_probabilities(log_sizes: FloatArray, model: OrdinalModel) -> FloatArray:
    """Evaluate the cumulative logit model, over the last axis of `log_sizes`."""
    exceedance = ops.sigmoid((log_sizes @ model.weights)[..., None] - model.cuts)
    return exceedance @ _EXCEEDANCE_WEIGHTS + _EXCEEDANCE_OFFSETS


def fuse_log_probabilities(
    network: FloatArray, outline: FloatArray, network_weight: float, outline_weight: float
) -> FloatArray:
    """The normalized weighted product of two distributions. The weights also act as inverse temperature."""
    log_network, log_outline = np.log(np.maximum((network, outline), EPSILON))
    return ops.softmax(network_weight * log_network + outline_weight * log_outline)


def _select_fusion(
    rld: ViewResult, sup: ViewResult, config: PostprocessingConfig
) -> tuple[FusionWeights, FloatArray]:
    """The fusion weights for the views' unit, and the class probabilities from the contours alone."""
    weights, log_sizes = config.scaled, compute_log_sizes(rld, sup, scaled=True)
    if weights is None or log_sizes is None:
        weights, log_sizes = config.unscaled, compute_log_sizes(rld, sup, scaled=False)
    if weights.ordinal is None or log_sizes is None:
        return weights, np.ones(len(ContentClass))
    return weights, compute_ordinal_probabilities(log_sizes, weights.ordinal)


def compute_class_probabilities(rld: ViewResult, sup: ViewResult, config: PostprocessingConfig) -> FloatArray:
    """The calibrated probabilities of classes I to III. The classifier must have run on both views."""
    assert rld.branch_probabilities is not None and sup.branch_probabilities is not None
    network = ops.fuse(rld.branch_probabilities, sup.branch_probabilities, config.beta)
    weights, outline = _select_fusion(rld, sup, config)
    return fuse_log_probabilities(network, outline, weights.network, weights.outline)


def has_major_correction(view: ViewResult) -> bool:
    """Whether the contour differs so much from the model's that the classifier's evidence is invalid."""
    ratio = view.model_area_ratio
    return view.corrected and (ratio is None or max(ratio, 1 / ratio) > MAX_MINOR_CORRECTION_RATIO)


def compute_contour_probabilities(
    rld: ViewResult, sup: ViewResult, config: PostprocessingConfig
) -> FloatArray | None:
    """The class probabilities from the contours alone, or None if validation did not show them reliable."""
    weights, outline = _select_fusion(rld, sup, config)
    if weights.ordinal is None or weights.outline < weights.network:
        return None
    rld_area_weight, rld_length_weight, _, _ = weights.ordinal.weights
    grows_with_size = 2 * rld_area_weight + rld_length_weight > 0  # Area grows with the square of length.
    return fuse_log_probabilities(outline, outline, 0.0, weights.outline) if grows_with_size else None
