"""The patient's attributes, and their plausibility."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np

from reason_sdk.core.age import ADULT_AGE_YEARS, AGE_RANGE_YEARS
from reason_sdk.errors import InputError

WEIGHT_RANGE_KG = (0.3, 650)

# Weight bounds in kg at each age, interpolated linearly. They detect entry errors, and are not growth curves.
_AGES_YEARS = (0, 1, 2, 10, ADULT_AGE_YEARS)
_POSSIBLE_WEIGHTS_KG = ((0.3, 1.5, 3, 7, 12), (12, 32, 50, 220, 650))
_LIKELY_WEIGHTS_KG = ((0.4, 5, 7, 17, 35), (7, 16, 22, 90, 250))
_POSSIBLE_PREGNANCY_AGES_YEARS = (5, 80)
_LIKELY_PREGNANCY_AGES_YEARS = (12, 58)


@dataclass(frozen=True)
class Patient:
    """The inputs of the volume formulas. `assess` takes a value that is None from the DICOM header.

    Args:
        age_years: From 0 to 125. Without it, there is no volume.
        weight_kg: From 0.3 to 650. Without it, there is no volume per kg.
        pregnant: True omits the volume, because no formula applies.

    Raises:
        InputError: A value has the wrong type or is out of range, or the combination is impossible.
    """

    age_years: float | None = None
    weight_kg: float | None = None
    pregnant: bool | None = None

    def __post_init__(self) -> None:
        for name, (minimum, maximum) in (("age_years", AGE_RANGE_YEARS), ("weight_kg", WEIGHT_RANGE_KG)):
            value = getattr(self, name)
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            if value is not None and not (is_number and minimum <= float(value) <= maximum):
                raise InputError(f"{name} must be a number from {minimum} to {maximum}, not {value!r}.")
        if not isinstance(self.pregnant, bool | np.bool_ | None):
            raise InputError(f"pregnant must be True, False or None, not {self.pregnant!r}.")
        if conflict := self._find_conflict(_POSSIBLE_WEIGHTS_KG, _POSSIBLE_PREGNANCY_AGES_YEARS):
            raise InputError(f"{conflict} is impossible. Check the values and their units.")

    @cached_property
    def is_unlikely(self) -> bool:
        """Whether the combination of values is possible but more probably an entry error."""
        return self._find_conflict(_LIKELY_WEIGHTS_KG, _LIKELY_PREGNANCY_AGES_YEARS) is not None

    def _find_conflict(
        self, weight_bounds_kg: tuple[tuple[float, ...], ...], pregnancy_ages_years: tuple[int, int]
    ) -> str | None:
        if self.age_years is None:
            return None
        age_years = float(self.age_years)
        min_weight, max_weight = (np.interp(age_years, _AGES_YEARS, bound) for bound in weight_bounds_kg)
        if self.weight_kg is not None and not min_weight <= self.weight_kg <= max_weight:
            return f"weight_kg={float(self.weight_kg):g} at age_years={age_years:g}"
        if self.pregnant and not pregnancy_ages_years[0] <= age_years <= pregnancy_ages_years[1]:
            return f"pregnant=True at age_years={age_years:g}"
        return None
