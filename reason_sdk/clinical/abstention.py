"""The rules that withhold a measurement or a class."""

from collections.abc import Callable, Sequence

import numpy as np

from reason_sdk.clinical.contour_metrics import ContourMetrics, compute_mahalanobis_distance
from reason_sdk.core.enums import Cause, ContentClass, View
from reason_sdk.core.patient import Patient
from reason_sdk.core.types import FloatArray
from reason_sdk.model.manifest import PostprocessingConfig
from reason_sdk.results import Reason, ViewResult

MIN_SWAP_DIFFERENCE_CM2 = 0.4
"""Two collapsed antra differ by up to this much through measurement error alone."""
MAX_FAINT_ECHOGENICITY_RATIO = 1.7
FAINT_LUMEN_AREA_RATIO = 1.12
"""An antrum that begins to fill is slightly larger than a collapsed one, and faintly echogenic."""
COLLAPSED_MASS_FRACTION_RATIO = 1.15
"""Over `min_probability_mass_fraction`. Solid content can yield a small contour inside a diffuse map."""
MIN_CLIP_DURATION_S = 8.0
"""Longer than a contraction."""


class AbstentionPolicy:
    """Decides every cause of abstention, from plain values and a model's thresholds."""

    def __init__(self, config: PostprocessingConfig) -> None:
        self.config = config
        if distribution := config.out_of_distribution:
            self._feature_mean = np.array(distribution.mean, np.float32)
            self._whitening = np.array(distribution.whitening, np.float32)

    def check_frame(self, *, is_blank: bool, has_color_doppler: bool = False) -> list[Cause]:
        """The causes that need no inference."""
        if is_blank:
            return [Cause.BLANK]
        return [Cause.COLOUR_DOPPLER] if has_color_doppler else []

    def check_segmentation(
        self,
        features: FloatArray,
        metrics: ContourMetrics,
        is_truncated: Callable[[], bool],
        area_cm2: float | None,
    ) -> list[Cause]:
        """The causes that follow from the segmenter's outputs. `is_truncated` is costly, so it is lazy."""
        config, causes = self.config, []
        if config.out_of_distribution:
            distance = compute_mahalanobis_distance(features, self._feature_mean, self._whitening)
            if distance > config.out_of_distribution.max_distance:
                causes.append(Cause.UNFAMILIAR)
        if (
            metrics.area_fraction <= config.min_area_fraction
            or metrics.probability_mass_fraction < config.min_probability_mass_fraction
        ):
            causes.append(Cause.NO_ANTRUM)
        is_cut = Cause.NO_ANTRUM not in causes and metrics.boundary_fraction > config.max_boundary_fraction
        if is_cut or (causes and is_truncated()):
            causes.insert(0, Cause.CUT_BY_EDGE)
        return causes or self._check_area(area_cm2) or self._check_appearance(metrics, area_cm2)

    def check_correction(
        self, previous_causes: Sequence[Cause], metrics: ContourMetrics, area_cm2: float | None
    ) -> list[Cause]:
        """The causes that remain after the operator replaces the contour, whose metrics are `metrics`."""
        if not previous_causes:
            return []  # The original contour already validated `spacing_cm` and the image.
        resolved = [Cause.NO_ANTRUM, Cause.IMPLAUSIBLE_SIZE]
        if (
            Cause.NO_ANTRUM in previous_causes
        ):  # The original contour was not the antrum, so test the new one.
            resolved.append(Cause.CUT_BY_EDGE)
        causes = [cause for cause in previous_causes if cause not in resolved]
        if Cause.CUT_BY_EDGE not in causes and metrics.boundary_fraction > self.config.max_boundary_fraction:
            causes.insert(0, Cause.CUT_BY_EDGE)
        return causes or self._check_area(area_cm2) or self._check_appearance(metrics, area_cm2)

    def check_clip(self, distinct_duration_s: float | None, has_plateau: bool) -> list[Cause]:
        """`distinct_duration_s` excludes repeated and abstaining frames. It is None for an untimed clip."""
        shows_rest = (
            has_plateau if distinct_duration_s is None else distinct_duration_s >= MIN_CLIP_DURATION_S
        )
        return [] if shows_rest else [Cause.CLIP_TOO_SHORT]

    def check_exam(
        self, rld: ViewResult, sup: ViewResult | None, patient: Patient | None, is_solid: bool
    ) -> list[Reason]:
        """Every reason to withhold the class that is known before grading, including the views' own."""
        reasons = [Reason(View.RLD, Cause.SOLID_CONTENT)] if is_solid else []
        reasons += rld.reasons + (sup.reasons if sup else (Reason(View.SUP, Cause.MISSING_VIEW),))
        views = [view for view in (rld, sup) if view is not None and not view.reasons]
        if self.config.requires_scale:
            reasons += [Reason(view.view, Cause.NO_SCALE) for view in views if view.spacing_cm is None]
        if sup is not None and not (rld.reasons or sup.reasons) and self._is_sup_implausibly_larger(rld, sup):
            reasons.append(Reason(View.RLD, Cause.VIEWS_SWAPPED))
        if patient is not None and not self._is_in_population(patient):
            reasons.append(Reason(View.RLD, Cause.OUTSIDE_POPULATION))
        return reasons

    def check_class(self, content_class: ContentClass, volume_ml: float | None) -> list[Reason]:
        """The reasons that follow from comparing the class with the formula's volume."""
        if self.config.safety is None or volume_ml is None:
            return []
        class_distance = abs(ContentClass.from_volume(volume_ml).rank - content_class.rank)
        return [Reason(View.RLD, Cause.CLASS_CONTRADICTS_VOLUME)] if class_distance > 1 else []

    def _check_area(self, area_cm2: float | None) -> list[Cause]:
        min_area, max_area = self.config.area_range_cm2 or (0, np.inf)
        return [] if area_cm2 is None or min_area <= area_cm2 <= max_area else [Cause.IMPLAUSIBLE_SIZE]

    def _check_appearance(self, metrics: ContourMetrics, area_cm2: float | None) -> list[Cause]:
        safety, appearance = self.config.safety, metrics.appearance
        if safety is None:
            return []
        if appearance.wall_visibility < safety.min_wall_visibility:
            return [Cause.WALL_NOT_VISIBLE]
        area = area_cm2 if self.config.requires_scale else metrics.area_fraction
        is_faint = (
            appearance.lumen_echogenicity < MAX_FAINT_ECHOGENICITY_RATIO * safety.max_fluid_echogenicity
        )
        max_area = safety.max_collapsed_area * (FAINT_LUMEN_AREA_RATIO if is_faint else 1)
        is_too_large = area is not None and area > max_area
        min_mass_fraction = COLLAPSED_MASS_FRACTION_RATIO * self.config.min_probability_mass_fraction
        is_collapsed = (
            not is_too_large
            and appearance.solidity >= safety.min_collapsed_solidity
            and metrics.probability_mass_fraction >= min_mass_fraction
        )
        if appearance.lumen_echogenicity > safety.max_fluid_echogenicity and not is_collapsed:
            return [Cause.UNFAMILIAR_LUMEN]
        return []

    def _is_sup_implausibly_larger(self, rld: ViewResult, sup: ViewResult) -> bool:
        if self.config.safety is None:
            return False
        max_ratio = self.config.safety.max_sup_to_rld_ratio
        if rld.area_cm2 is not None and sup.area_cm2 is not None:
            return sup.area_cm2 > max(max_ratio * rld.area_cm2, rld.area_cm2 + MIN_SWAP_DIFFERENCE_CM2)
        return not self.config.requires_scale and sup.normalized_size[0] > max_ratio * rld.normalized_size[0]

    def _is_in_population(self, patient: Patient) -> bool:
        if self.config.safety is None:
            return True
        population = self.config.safety.population
        if patient.pregnant and not population.includes_pregnant:
            return False
        if patient.age_years is not None:
            return population.min_age_years <= patient.age_years <= population.max_age_years
        return patient.weight_kg is None or patient.weight_kg >= population.min_weight_kg
