"""Upgrades the content of earlier stored formats in memory. The stored files are never changed."""

from msgspec.structs import replace

from reason_sdk.model.manifest import PostprocessingConfig, SafetyThresholds

# Format 1 stores a quarter of the smallest antrum, from which the size of a collapsed one is estimated.
_FORMAT_1_SIZE_MARGIN = 4
_COLLAPSED_TO_SMALLEST_AREA_CM2 = 1.55
_COLLAPSED_TO_SMALLEST_AREA_FRACTION = 2.5


def migrate_postprocessing(config: PostprocessingConfig, format_version: int) -> PostprocessingConfig:
    """Give a format-1 configuration default safety thresholds, and a population of non-pregnant adults."""
    if format_version >= 2:
        return config
    if config.area_range_cm2 is not None:
        smallest_area_cm2 = _FORMAT_1_SIZE_MARGIN * config.area_range_cm2[0]
        safety = SafetyThresholds(
            max_fluid_echogenicity=0.5,
            max_collapsed_area=_COLLAPSED_TO_SMALLEST_AREA_CM2 * smallest_area_cm2,
            min_collapsed_solidity=0.97,
            min_wall_visibility=0.47,
            max_sup_to_rld_ratio=1.1,
        )
    else:
        # Without a scale, sizes vary with the depth setting, so only gross deviations are evidence.
        smallest_area_fraction = _FORMAT_1_SIZE_MARGIN * config.min_area_fraction
        safety = SafetyThresholds(
            max_fluid_echogenicity=0.9,
            max_collapsed_area=_COLLAPSED_TO_SMALLEST_AREA_FRACTION * smallest_area_fraction,
            min_collapsed_solidity=0.9,
            min_wall_visibility=0.14,
            max_sup_to_rld_ratio=2.0,
        )
    return replace(config, safety=safety)
