"""Fits the PostprocessingConfig: fusion weights, the out-of-distribution model and abstention thresholds."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from reason_sdk.clinical.contour_metrics import compute_contour_metrics, compute_mahalanobis_distance
from reason_sdk.clinical.grading import EPSILON, compute_ordinal_probabilities, fuse_log_probabilities
from reason_sdk.core.contour import extract_contour, measure_contour
from reason_sdk.core.types import FloatArray
from reason_sdk.model.manifest import FusionWeights, OutOfDistributionConfig, Population, PostprocessingConfig
from reason_train.data import augmentation
from reason_train.data.tensors import ExamTensors, to_float_batch
from reason_train.models.networks import Networks
from reason_train.settings import Settings
from reason_train.stages.ordinal import compute_log_loss, fit_ordinal_model
from reason_train.stages.safety import fit_safety_thresholds

MIN_SCALED_EXAM_COUNT = 8
"""Exams with a pixel spacing that a model in cm requires, in training and in validation."""
MIN_UNSCALED_EXAM_COUNT = 2
COVARIANCE_SHRINKAGE = 0.02
QUANTIZATION_NOISE = 0.06
"""The feature error that int8 or bf16 inference can cause, as a fraction of the mean activation."""
DISTANCE_THRESHOLD_MARGIN = 1.15


class SizeSamples(NamedTuple):
    """The exams that have a class and a measurable contour in both views."""

    log_sizes: FloatArray
    """(N, 4): log area and log longest diameter, for RLD and then SUP."""
    targets: FloatArray
    exam_indices: np.ndarray


class SegmentationStatistics:
    """The segmenter's contour, contour metrics and pooled features for each view of `exams`."""

    def __init__(self, networks: Networks, exams: ExamTensors) -> None:
        self.exams, self.contours = exams, []
        features, contour_metrics = [], []
        for images, masks in zip(exams.images.split(8), exams.scan_area_masks.split(8), strict=True):
            batch_logits, batch_features, _ = networks.segment(images)
            features.append(batch_features.cpu().numpy())
            views = zip(
                batch_logits[:, 0].cpu().contiguous(), images.flatten(0, 1), masks.flatten(0, 1), strict=True
            )
            for logits, image, mask in views:
                contour = extract_contour(logits.numpy())
                self.contours.append(contour)
                contour_metrics.append(
                    compute_contour_metrics(
                        contour, float(logits.sigmoid().sum()), image.numpy(), mask.numpy()
                    )
                )
        self.features, self.contour_metrics = np.concatenate(features), contour_metrics

    def measure_areas(self, spacing: Tensor) -> FloatArray:
        """(N, 2) areas in the unit of the (N, 2, 2) `spacing`; 0 where there is no contour or no spacing."""
        pairs = zip(self.contours, spacing.flatten(0, 1).tolist(), strict=True)
        return np.array([measure_contour(*pair).area for pair in pairs]).reshape(-1, 2)

    def measure_sizes(self, spacing: Tensor) -> SizeSamples:
        """Measure the contours in the unit of the (N, 2, 2) `spacing`."""
        spacings = spacing.flatten(0, 1).tolist()
        sizes = np.array([measure_contour(*pair)[:2] for pair in zip(self.contours, spacings, strict=True)])
        sizes, targets = sizes.reshape(-1, 4), self.exams.targets.double().numpy()
        indices = np.flatnonzero((sizes > EPSILON).all(axis=1) & targets.any(axis=1))
        return SizeSamples(np.log(sizes[indices]), targets[indices], indices)


def fit_postprocessing(
    networks: Networks,
    train: ExamTensors,
    validation: ExamTensors,
    settings: Settings,
    population: Population,
) -> PostprocessingConfig:
    """Fit the ordinal and feature models on `train`, and their weights and thresholds on `validation`."""
    train_statistics = SegmentationStatistics(networks.eval(), train)
    validation_statistics = SegmentationStatistics(networks, validation)
    network_probabilities = networks.classify(validation.images).double().numpy()

    def fit_fusion(
        train_sizes: SizeSamples, validation_sizes: SizeSamples, min_exam_count: int
    ) -> FusionWeights | None:
        exam_count = min(len(train_sizes.targets), len(validation_sizes.targets))
        if not settings.use_outline or exam_count < min_exam_count:
            return None
        ordinal = fit_ordinal_model(train_sizes.log_sizes, train_sizes.targets)
        if not settings.calibrate:
            return FusionWeights(0.5, 0.5, ordinal)
        weights = _fit_fusion_weights(
            network_probabilities[validation_sizes.exam_indices],
            compute_ordinal_probabilities(validation_sizes.log_sizes, ordinal),
            validation_sizes.targets,
        )
        return FusionWeights(*weights, ordinal)

    unscaled_fusion = fit_fusion(
        train_statistics.measure_sizes(train.relative_spacing),
        validation_statistics.measure_sizes(validation.relative_spacing),
        MIN_UNSCALED_EXAM_COUNT,
    )
    if unscaled_fusion is None and settings.calibrate:
        network_weight, _ = _fit_fusion_weights(
            network_probabilities, np.ones_like(network_probabilities), validation.targets.double().numpy()
        )
        unscaled_fusion = FusionWeights(network_weight)
    train_sizes_cm = train_statistics.measure_sizes(train.spacing_cm)
    scaled_fusion = fit_fusion(
        train_sizes_cm, validation_statistics.measure_sizes(validation.spacing_cm), MIN_SCALED_EXAM_COUNT
    )

    area_fractions, mass_fractions, boundary_fractions = np.array(
        [
            (metrics.area_fraction, metrics.probability_mass_fraction, metrics.boundary_fraction)
            for metrics in validation_statistics.contour_metrics
        ]
    ).T
    has_contour = area_fractions > 0
    min_area_fraction = min_mass_fraction = 0.0
    if has_contour.any():
        # The threshold is far below the smallest validation antrum, because a small antrum is valid class I.
        min_area_fraction = float(area_fractions[has_contour].min() / 4)
        min_mass_fraction = min(0.7, float(0.8 * np.quantile(mass_fractions[has_contour], 0.01)))
    areas_cm2 = np.exp(train_sizes_cm.log_sizes[:, ::2])
    requires_scale = len(areas_cm2) >= MIN_SCALED_EXAM_COUNT
    validation_areas = validation_statistics.measure_areas(
        validation.spacing_cm if requires_scale else validation.relative_spacing
    )
    return PostprocessingConfig(
        settings.image_size,
        settings.gamma,
        settings.beta,
        unscaled_fusion or FusionWeights(),
        scaled_fusion,
        _fit_out_of_distribution_model(networks, train_statistics, validation_statistics),
        min_area_fraction=min_area_fraction,
        min_probability_mass_fraction=min_mass_fraction,
        max_boundary_fraction=float(np.clip(1.5 * np.quantile(boundary_fractions, 0.99), 0.05, 0.5)),
        area_range_cm2=_compute_area_range(areas_cm2) if requires_scale else None,
        safety=fit_safety_thresholds(
            validation_statistics.contour_metrics, validation_areas, requires_scale, population
        ),
    )


def _compute_area_range(areas: FloatArray) -> tuple[float, float]:
    """A range that admits anatomical variation but rejects the 100-fold error of a spacing in mm."""
    low, high = np.quantile(areas, [0.01, 0.99]).tolist()
    return low / 4, high * 4


def _fit_fusion_weights(
    network_probabilities: FloatArray, size_probabilities: FloatArray, targets: FloatArray
) -> tuple[float, float]:
    """Fit `network_weight` and `outline_weight` by L2-regularized maximum likelihood."""

    def compute_cost(weights: FloatArray) -> float:
        fused = fuse_log_probabilities(network_probabilities, size_probabilities, *weights)
        return compute_log_loss(fused, targets) + float((weights**2).sum())

    network_weight, outline_weight = minimize(compute_cost, [0.5, 0.5], bounds=[(0, None)] * 2).x.tolist()
    return network_weight, outline_weight


def _fit_out_of_distribution_model(
    networks: Networks, train: SegmentationStatistics, validation: SegmentationStatistics
) -> OutOfDistributionConfig:
    """Fit a Gaussian to the training features, and a Mahalanobis threshold to the validation features."""
    # Augmenting every eighth exam admits other gain settings and calipers. More would admit other organs.
    augmented_features = []
    for batch in train.exams.images[::8].split(8):
        images = augmentation.augment_intensity(to_float_batch(batch, networks.device), strong=True)
        augmented_features.append(networks.segment(images.mul(255).round().to(torch.uint8))[1].cpu().numpy())
    features = np.concatenate([train.features, *augmented_features]).astype(float)
    noise = QUANTIZATION_NOISE * np.abs(features).mean() + EPSILON
    covariance = np.cov(features, rowvar=False)
    shrinkage = max(COVARIANCE_SHRINKAGE, len(covariance) / len(features) / 10)
    covariance += np.diag(covariance.diagonal() * shrinkage + noise**2)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance))
    mean, whitening = features.mean(axis=0).round(6), whitening.round(3)
    # A small sample underestimates the 99th percentile.
    margin = DISTANCE_THRESHOLD_MARGIN + 4 / len(validation.features)
    threshold = margin * np.quantile(compute_mahalanobis_distance(validation.features, mean, whitening), 0.99)
    return OutOfDistributionConfig(mean.tolist(), whitening.tolist(), float(threshold))
