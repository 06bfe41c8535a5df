"""Training settings, presets and overrides. The defaults are the paper's.

The field names are the keys of `--set` and run.json, including their British spelling.
"""

import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from reason_sdk.errors import InputError
from reason_sdk.model.manifest import StoredStruct, UnitInterval

NonNegativeInt = Annotated[int, Meta(ge=0)]
PositiveInt = Annotated[int, Meta(ge=1)]
NonNegativeFloat = Annotated[float, Meta(ge=0, le=1000)]
FusionMethod = Literal["weighted", "none", "concat", "sum", "gated", "se", "attention"]


class OptimizerSettings(StoredStruct, frozen=True):
    kind: Literal["sgd", "adamw"] = "sgd"
    learning_rate: NonNegativeFloat = 0.01
    weight_decay: NonNegativeFloat = 1e-4
    schedule: Literal["constant", "cosine"] = "constant"


class SegmenterSettings(StoredStruct, frozen=True):
    architecture: Literal["unet", "compact"] = "unet"
    method: Literal["bcp", "mean_teacher", "supervised", "size_guided"] = "bcp"
    pretrain_steps: NonNegativeInt = 10_000
    steps: NonNegativeInt = 30_000
    batch_size: PositiveInt = 12
    """Images with masks per step. Semi-supervised methods add an equal number without masks."""
    patch_area: UnitInterval = 0.25
    unlabelled_weight: NonNegativeFloat = 1.0
    ema: UnitInterval = 0.99
    strong_augmentation: bool = False
    size_weight: NonNegativeFloat = 0.5
    """For "size_guided": the weight of the size loss."""
    optimiser: OptimizerSettings = OptimizerSettings()


class ClassifierSettings(StoredStruct, frozen=True):
    backbone: str = "densenet121.tv_in1k"
    """A timm model's name, or "compact"."""
    weights: str = "imagenet"
    """A timm backbone's initial weights: "imagenet" (downloaded), "random", or the path of a weights file."""
    fusion: FusionMethod = "weighted"
    u: NonNegativeFloat = 0.3
    epochs: PositiveInt = 120
    batch_size: Annotated[int, Meta(ge=2)] = 16
    optimiser: OptimizerSettings = OptimizerSettings()


class Settings(StoredStruct, frozen=True):
    seed: NonNegativeInt = 0
    image_size: Annotated[int, Meta(ge=64, le=1024, multiple_of=32)] = 256
    gamma: UnitInterval = 0.5
    beta: UnitInterval = 0.7
    labelled_fraction: Annotated[float, Meta(gt=0, le=1)] = 0.1
    folds: NonNegativeInt = 0
    """0 for a 7:2:1 split; otherwise the number of folds, of which `fold` is the test part."""
    fold: NonNegativeInt = 0
    use_outline: bool = False
    """Fuse the networks' probabilities with those of an ordinal model of the contour sizes."""
    calibrate: bool = False
    mixed_precision: bool = True
    checkpoint_every: PositiveInt = 200
    segmenter: SegmenterSettings = SegmenterSettings()
    classifier: ClassifierSettings = ClassifierSettings()

    def __post_init__(self) -> None:
        if self.folds == 1 or self.fold >= max(self.folds, 1):
            raise ValueError(
                f"folds={self.folds}, fold={self.fold}: "
                "folds must be 0 or at least 2, and fold less than folds"
            )
        if self.segmenter.pretrain_steps + self.segmenter.steps == 0:
            raise ValueError("segmenter.pretrain_steps and segmenter.steps cannot both be 0")


def _create_adamw_settings(learning_rate: float) -> OptimizerSettings:
    return OptimizerSettings("adamw", learning_rate, 0.05, "cosine")


def _create_size_guided_preset(
    image_size: int, segmenter: SegmenterSettings, classifier: ClassifierSettings
) -> Settings:
    return Settings(
        image_size=image_size,
        labelled_fraction=1.0,
        use_outline=True,
        calibrate=True,
        segmenter=msgspec.structs.replace(
            segmenter,
            method="size_guided",
            batch_size=8,
            ema=0.997,
            strong_augmentation=True,
            optimiser=_create_adamw_settings(2.5e-3),
        ),
        classifier=classifier,
    )


PRESETS = {
    "paper": Settings(),
    "best": _create_size_guided_preset(
        256,
        SegmenterSettings(pretrain_steps=4000, steps=16_000),
        ClassifierSettings(epochs=40, optimiser=_create_adamw_settings(5e-4)),
    ),
    "quick": _create_size_guided_preset(
        128,
        SegmenterSettings("compact", pretrain_steps=3500, steps=4000),
        ClassifierSettings("compact", "random", epochs=40, optimiser=_create_adamw_settings(3e-3)),
    ),
}


def resolve_settings(preset: str, overrides: Sequence[str] = ()) -> Settings:
    """A preset with each "dotted.key=value" applied."""
    if preset not in PRESETS:
        raise InputError(f"preset={preset!r} is unknown. Choose from {', '.join(PRESETS)}.")
    return apply_overrides(PRESETS[preset], overrides)


def apply_overrides(settings: Settings, overrides: Sequence[str]) -> Settings:
    tree: dict[str, Any] = json.loads(msgspec.json.encode(settings))
    for item in overrides:
        key, separator, value = (part.strip() for part in item.partition("="))
        if not separator or key not in flatten_settings(settings):
            raise InputError(
                f"{item!r} is not KEY=VALUE for a setting. "
                f"Valid keys: {', '.join(flatten_settings(settings))}."
            )
        *parents, leaf = key.split(".")
        node = tree
        for parent in parents:
            node = node[parent]
        node[leaf] = value
    try:
        return msgspec.convert(tree, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"Invalid setting: {error}") from error


def flatten_settings(record: StoredStruct, prefix: str = "") -> dict[str, Any]:
    """Every setting by its dotted key."""
    values_by_key: dict[str, Any] = {}
    for name, value in msgspec.structs.asdict(record).items():
        values_by_key |= (
            flatten_settings(value, f"{prefix}{name}.")
            if isinstance(value, StoredStruct)
            else {prefix + name: value}
        )
    return values_by_key
