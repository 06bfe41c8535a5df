"""The schema of a model's manifest.json."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from reason_sdk.core.age import ADULT_AGE_YEARS, AGE_RANGE_YEARS
from reason_sdk.core.enums import Device, Precision

FORMAT_VERSION = 2

UnitInterval = Annotated[float, Meta(ge=0, le=1)]


class StoredStruct(Struct, frozen=True, forbid_unknown_fields=True):
    """An immutable section of a stored file, validated when it is decoded."""


class Variant(StoredStruct, frozen=True):
    """Graphs that passed verification for one device at one precision.

    Every graph takes `image`, (1, 1, size, size). The segmenter outputs `logits`, of the same shape, and
    `features`, (1, F); a branch outputs `scores`, (1, 3). All are float16 in fp16 graphs, else float32.
    """

    device: Device
    precision: Precision
    segmenter: str
    rld: str
    sup: str
    agreement: dict[str, float] = {}
    """Metrics of agreement with the trained networks on validation exams."""
    self_test_tolerance: float = 0.0
    int8_weight_bits: Literal[7, 8] = 8
    """For int8: the weights' width, including the sign. On x86, 8 bits are exact only with VNNI."""


class OrdinalModel(StoredStruct, frozen=True):
    """Class probabilities from contour sizes: P(class > k) = sigmoid(weights . sizes - cuts[k]).

    `sizes` holds the logarithms of the RLD area, RLD diameter, SUP area and SUP diameter.
    """

    weights: tuple[float, float, float, float]
    cuts: tuple[float, float]


class FusionWeights(StoredStruct, frozen=True):
    """Calibrated log odds = network x log(equation 12) + outline x log(`ordinal`'s probabilities)."""

    network: float = 1.0
    outline: float = 0.0
    ordinal: OrdinalModel | None = None


class OutOfDistributionConfig(StoredStruct, frozen=True):
    """The distribution of the segmenter's training features, and the maximum Mahalanobis distance."""

    mean: list[float]
    whitening: list[list[float]]
    max_distance: float = field(name="limit")


class Population(StoredStruct, frozen=True):
    """The patients that the classes apply to. The default is non-pregnant adults."""

    min_age_years: float = ADULT_AGE_YEARS
    max_age_years: float = AGE_RANGE_YEARS[1]
    min_weight_kg: float = 30.0
    """It applies only if the age is unknown."""
    includes_pregnant: bool = False


class SafetyThresholds(StoredStruct, frozen=True):
    """Limits beyond which the class may be too low. Sizes are in cm2 for a model trained with a scale."""

    max_fluid_echogenicity: float
    """A brighter lumen is not clear fluid, and must be that of a collapsed antrum."""
    max_collapsed_area: float
    """In cm2, or as a fraction of the network image."""
    min_collapsed_solidity: UnitInterval
    min_wall_visibility: UnitInterval
    max_sup_to_rld_ratio: float
    """The largest plausible ratio of the supine area to the RLD area."""
    population: Population = Population()


class PostprocessingConfig(StoredStruct, frozen=True):
    """Parameters fitted after the networks are trained. A run and its exported model share them."""

    image_size: Annotated[int, Meta(ge=32, le=1024)]
    gamma: UnitInterval
    beta: UnitInterval
    unscaled: FusionWeights = FusionWeights()
    scaled: FusionWeights | None = None
    """Replaces `unscaled` when both views have `spacing_cm`."""
    out_of_distribution: OutOfDistributionConfig | None = field(default=None, name="familiarity")
    min_area_fraction: UnitInterval = field(default=0.0, name="smallest_antrum")
    """The contour's area divided by the network image's must exceed this."""
    min_probability_mass_fraction: UnitInterval = field(default=0.0, name="least_focus")
    """The minimum of the contour's area divided by the probability map's sum."""
    max_boundary_fraction: UnitInterval = field(default=1.0, name="most_edge")
    """The maximum fraction of the contour's points on the scan area's boundary."""
    area_range_cm2: tuple[float, float] | None = None
    """The range of plausible antral areas. None for a model trained without `spacing_cm`."""
    safety: SafetyThresholds | None = None
    """None only in an ablation, which scores the networks alone."""

    @property
    def requires_scale(self) -> bool:
        return self.area_range_cm2 is not None


class Manifest(StoredStruct, frozen=True):
    format_version: int
    postprocessing: PostprocessingConfig = field(name="decision")
    variants: list[Variant]
    """For each device, the fastest first."""
    files: dict[str, str]
    """Each file's SHA-256, by its path relative to the model directory."""
    provenance: dict[str, str | int | float]
    demo: bool = False
