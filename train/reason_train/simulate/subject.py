"""A simulated patient: body habitus, gastric content and peristalsis."""

import math
from dataclasses import dataclass

import numpy as np

from reason_sdk.core.enums import CLASS_LIMITS_ML, ContentClass, View
from reason_sdk.core.patient import Patient

CLASS_PROBABILITIES = (0.4, 0.3, 0.3)
MAX_VOLUME_ML = 320.0
MIN_AREA_CM2 = 2.6
CONTRACTION_DUTY_CYCLE = 0.35
"""The fraction of each peristaltic cycle in which the antrum contracts."""


@dataclass(frozen=True)
class Subject:
    """A simulated patient. `seed` also determines the anatomy and the scanner settings of each view."""

    seed: int
    age_years: float
    weight_kg: float
    volume_ml: float
    rld_area_cm2: float
    """The antrum's area at rest, measured at the serosa."""
    sup_area_cm2: float
    wall_cm: float
    """The abdominal wall's thickness, from the skin to the peritoneum."""
    period_s: float
    """The period of peristalsis."""

    @classmethod
    def random(cls, seed: int, *, volume_ml: float | None = None) -> "Subject":
        """Sample an adult whose RLD area follows Perlas's formula, with 5% log-normal noise.

        Args:
            seed: A non-negative random seed. The same arguments always give the same subject.
            volume_ml: The gastric volume. None samples it, up to 320 mL.

        Returns:
            The subject.

        Raises:
            ValueError: `seed` is negative.
        """
        rng = np.random.default_rng(seed)
        class_index = rng.choice(3, p=CLASS_PROBABILITIES)
        min_volume, max_volume = (0.0, *CLASS_LIMITS_ML, MAX_VOLUME_ML)[class_index : class_index + 2]
        sampled_volume = round(
            min_volume + (max_volume - min_volume) * rng.random() ** (1.4 if class_index == 2 else 1.0), 1
        )
        volume = sampled_volume if volume_ml is None else volume_ml
        age = round(float(np.clip(rng.normal(50, 9), 20, 85)))
        habitus = rng.beta(2, 3)
        min_area = MIN_AREA_CM2 * rng.uniform(1, 1.2)
        rld_area = max((volume - 27.0 + 1.28 * age) / 14.6 * rng.lognormal(0, 0.05), min_area)
        # In the supine position, part of the fluid drains back to the fundus.
        sup_area = min_area + (rld_area - min_area) * rng.uniform(0.45, 0.7)
        weight = round(48 + 62 * habitus + rng.normal(0, 3))
        return cls(seed, age, weight, volume, rld_area, sup_area, 1.0 + 2.8 * habitus, rng.uniform(18, 22))

    @property
    def patient_id(self) -> str:
        return f"SIM-{self.seed}"

    @property
    def patient(self) -> Patient:
        return Patient(self.age_years, self.weight_kg)

    @property
    def content_class(self) -> ContentClass:
        return ContentClass.from_volume(self.volume_ml)

    def area_cm2(self, view: View | str) -> float:
        """Get the antrum's area at rest.

        Args:
            view: "rld" or "sup".

        Returns:
            The area in cm2, measured at the serosa.

        Raises:
            ValueError: `view` is not a view.
        """
        return self.rld_area_cm2 if View(view) is View.RLD else self.sup_area_cm2

    def contraction(self, time_s: float) -> float:
        """Compute the strength of the peristaltic contraction.

        Args:
            time_s: The time in seconds. Each cycle of `period_s` starts at rest.

        Returns:
            A value from 0 at rest to 1 at peak contraction.
        """
        progress = (time_s / self.period_s % 1 - 1) / CONTRACTION_DUTY_CYCLE + 1
        return math.sin(math.pi * progress) ** 2 if progress > 0 else 0.0
