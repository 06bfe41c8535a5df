"""Fits the cumulative logit model that maps contour sizes to class probabilities."""

import numpy as np
from scipy.optimize import minimize

from reason_sdk.clinical.grading import EPSILON, compute_ordinal_probabilities
from reason_sdk.core.types import FloatArray
from reason_sdk.model.manifest import OrdinalModel

L2_PENALTY = 0.02  # Keeps the weights finite when the sizes separate the classes completely.


def compute_log_loss(probabilities: FloatArray, targets: FloatArray) -> float:
    return float(-(targets * np.log(probabilities + EPSILON)).sum())


def fit_ordinal_model(sizes: FloatArray, targets: FloatArray) -> OrdinalModel:
    """Maximum likelihood for (N, 4) log sizes and (N, 3) class probabilities."""
    mean_sizes = sizes.mean(axis=0)

    def build_model(parameters: FloatArray) -> OrdinalModel:
        weights, (midpoint, half_gap) = parameters[:4], parameters[4:]
        cuts = weights @ mean_sizes + midpoint + np.array([-half_gap, half_gap])
        return OrdinalModel(tuple(weights.tolist()), tuple(cuts.tolist()))

    def compute_cost(parameters: FloatArray) -> float:
        penalty = L2_PENALTY * float((parameters[:4] ** 2).sum())
        return (
            compute_log_loss(compute_ordinal_probabilities(sizes, build_model(parameters)), targets) + penalty
        )

    bounds = [(None, None)] * 5 + [(0.01, None)]
    return build_model(minimize(compute_cost, [1, 0, 1, 0, 0, 1], bounds=bounds).x)
