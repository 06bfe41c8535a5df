"""Organ geometry in the sagittal epigastric plane.

Lengths are in cm. x runs from head to feet, and z downward from the center of the probe's face.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from reason_sdk.core.enums import View
from reason_sdk.core.types import FloatArray
from reason_train.simulate.subject import Subject

CONTRACTION_AREA_FRACTION = 0.5
"""The fraction of its area that the antrum loses at peak contraction."""
RESPIRATION_PERIOD_S = 4.3


@dataclass(frozen=True)
class PerturbedEllipse:
    """A rotated ellipse whose radius is modulated by angular harmonics."""

    x: float
    z: float
    semi_major: float
    semi_minor: float
    rotation: float = 0.0
    harmonics: tuple[tuple[int, float, float], ...] = ()
    """Each harmonic's (order, amplitude, phase)."""

    @property
    def area(self) -> float:
        return (
            math.pi
            * self.semi_major
            * self.semi_minor
            * (1 + sum(amplitude**2 for _, amplitude, _ in self.harmonics) / 2)
        )

    def scale_to_area(self, area: float) -> "PerturbedEllipse":
        factor = math.sqrt(area / self.area)
        return replace(self, semi_major=self.semi_major * factor, semi_minor=self.semi_minor * factor)

    def compute_contour(self, point_count: int = 180) -> FloatArray:
        """The (x, z) points of the boundary."""
        angle = np.linspace(0, 2 * np.pi, point_count, endpoint=False)
        boundary = self._compute_radius(angle) * (
            self.semi_major * np.cos(angle) + 1j * self.semi_minor * np.sin(angle)
        )
        boundary = boundary * np.exp(1j * self.rotation) + complex(self.x, self.z)
        return np.stack([boundary.real, boundary.imag], axis=1)

    def compute_signed_distance(self, x: FloatArray, z: FloatArray) -> FloatArray:
        """The distance to the boundary, positive inside. It is a first-order estimate, exact at 0."""
        cos, sin = math.cos(self.rotation), math.sin(self.rotation)
        x, z = x - self.x, z - self.z
        u, v = (x * cos + z * sin) / self.semi_major, (z * cos - x * sin) / self.semi_minor
        radius = np.sqrt(u * u + v * v) + 1e-6
        gradient_norm = np.sqrt((u / self.semi_major) ** 2 + (v / self.semi_minor) ** 2) + 1e-6
        boundary_radius = self._compute_radius(np.arctan2(v, u)) if self.harmonics else 1.0
        return (boundary_radius - radius) * radius / gradient_norm

    def _compute_radius(self, angle: FloatArray) -> FloatArray:
        terms = (amplitude * np.cos(order * angle + phase) for order, amplitude, phase in self.harmonics)
        return sum(terms, np.ones_like(angle))


@dataclass(frozen=True)
class Anatomy:
    """The organs of one subject, in one view at one time."""

    wall_cm: float
    antrum: PerturbedEllipse
    antral_wall_cm: float
    has_fluid: bool
    """False when the antrum is collapsed to a bull's-eye."""
    liver: PerturbedEllipse
    vessels: tuple[PerturbedEllipse, ...]
    """Branches of the portal and hepatic veins, then the splenic vein."""
    pancreas: PerturbedEllipse
    aorta_z: float
    aorta_slope: float
    aorta_radius: float
    sma_origin_x: float
    bowel: tuple[PerturbedEllipse, ...]


def create_anatomy(subject: Subject, view: View, contraction: float, time_s: float) -> Anatomy:
    """Position the organs around an antrum that has the subject's area in `view`."""
    # Samples from `subject_uniform` are the same in both views; those from `view_uniform` differ.
    subject_uniform = np.random.default_rng([subject.seed, 1]).uniform
    view_uniform = np.random.default_rng([subject.seed, 2, list(View).index(view)]).uniform
    respiration = math.sin(2 * math.pi * time_s / RESPIRATION_PERIOD_S)
    area = subject.area_cm2(view) * (1 - CONTRACTION_AREA_FRACTION * contraction)
    pooled_ml = subject.volume_ml * (1.0 if view is View.RLD else 0.5) * (1 - 0.7 * contraction)
    distension = 1 - math.exp(-max(pooled_ml - 12, 0) / 70)

    def sample_harmonics(amplitude: float) -> tuple[tuple[int, float, float], ...]:
        return tuple(
            (order, view_uniform(0, amplitude / order), view_uniform(0, 2 * math.pi))
            for order in (2, 3, 4, 5)
        )

    aspect = 1 + subject_uniform(0.25, 0.9) * view_uniform(0.8, 1.2) * (1 - 0.5 * distension)
    antrum = PerturbedEllipse(
        0, 0, aspect, 1, subject_uniform(-0.45, 0.3) + view_uniform(-0.2, 0.2), sample_harmonics(0.13)
    ).scale_to_area(area)
    resting_antrum = antrum.scale_to_area(subject.area_cm2(view))
    half_width, half_height = (float(side) for side in np.abs(resting_antrum.compute_contour(48)).max(axis=0))
    wall_gap = subject_uniform(0.3, 1.6) * view_uniform(0.8, 1.2) + 0.1 * half_width
    z = subject.wall_cm + wall_gap + half_height + 0.06 * respiration
    # The operator keeps the antrum inside the sector.
    max_x_offset = min(max(0.48 * (z + 4.5) - half_width - 0.9, 0), 1.8)
    x = view_uniform(-0.7, 1) * max_x_offset + 0.2 * respiration
    posterior_z = z + half_height

    # The left lobe is a wedge whose tip extends anterior to the antrum.
    tip_x, tip_z = x - half_width * subject_uniform(-0.3, 0.7), subject.wall_cm + 0.15 + 0.3 * wall_gap
    semi_major, rotation = subject_uniform(6.5, 8.0), subject_uniform(-0.42, -0.25)
    liver_x, liver_z = (
        tip_x - 0.98 * semi_major * math.cos(rotation),
        tip_z - 0.98 * semi_major * math.sin(rotation),
    )
    liver = PerturbedEllipse(
        liver_x, liver_z, semi_major, subject_uniform(3.0, 4.2), rotation, sample_harmonics(0.04)
    )
    veins = [
        PerturbedEllipse(
            tip_x - view_uniform(3, 7.5),
            tip_z + view_uniform(1, 3.6),
            view_uniform(0.2, 0.8),
            view_uniform(0.1, 0.22),
            view_uniform(-1, 1),
        )
        for _ in range(3)
    ]
    pancreas_semi_minor = subject_uniform(0.55, 0.9)
    pancreas = PerturbedEllipse(
        x - subject_uniform(0.2, 1.4),
        posterior_z + 0.25 + pancreas_semi_minor,
        subject_uniform(1.5, 2.2),
        pancreas_semi_minor,
        0,
        sample_harmonics(0.2),
    )
    splenic_vein = PerturbedEllipse(
        pancreas.x - 0.3,
        pancreas.z + pancreas_semi_minor * 0.8,
        subject_uniform(0.4, 0.6),
        subject_uniform(0.22, 0.32),
    )
    aorta_radius = subject_uniform(0.72, 1.0)
    bowel = tuple(
        PerturbedEllipse(
            x + half_width + gap,
            depth,
            view_uniform(0.9, 1.5),
            view_uniform(0.6, 1.0),
            view_uniform(-0.4, 0.4),
            sample_harmonics(0.3),
        )
        for gap, depth in (
            (view_uniform(1.9, 3.4), subject.wall_cm + view_uniform(1.3, 2.4)),
            (view_uniform(2.0, 4.5), posterior_z + view_uniform(0.0, 1.2)),
        )
    )
    return Anatomy(
        wall_cm=subject.wall_cm,
        antrum=replace(antrum, x=x, z=z),
        antral_wall_cm=min(subject_uniform(0.62, 0.74) * (1 - 0.58 * distension), 0.9 * antrum.semi_minor),
        has_fluid=distension > 0,
        liver=liver,
        vessels=(*veins, splenic_vein),
        pancreas=pancreas,
        aorta_z=pancreas.z + pancreas_semi_minor + subject_uniform(1.2, 1.6) + aorta_radius,
        aorta_slope=subject_uniform(-0.16, -0.04) + view_uniform(-0.04, 0.04),
        aorta_radius=aorta_radius * (1 + 0.025 * math.sin(2 * math.pi * time_s * 1.2)),
        sma_origin_x=pancreas.x - subject_uniform(1.2, 2.2),
        bowel=bowel,
    )
