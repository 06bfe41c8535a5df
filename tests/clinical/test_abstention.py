"""Each abstention rule, triggered alone through `Assessor` by a backend with fixed outputs."""

import cv2
import numpy as np
import pytest

from reason_sdk import Assessor, Cause, ScanArea, read_scan
from reason_sdk.backends.protocol import Backend, InferenceOutput
from reason_sdk.model.manifest import OutOfDistributionConfig, PostprocessingConfig
from reason_sdk.ops import sigmoid
from reason_sdk.pipeline.frame_analyzer import FrameAnalyzer
from result_factories import create_runtime

SIZE = 128
SPACING_CM = 0.1
FULL_FRAME = ScanArea.from_polygon([(0, 0), (SIZE - 1, 0), (SIZE - 1, SIZE - 1), (0, SIZE - 1)])
CONFIG = PostprocessingConfig(
    image_size=SIZE,
    gamma=0.5,
    beta=0.7,
    out_of_distribution=OutOfDistributionConfig([1.0, 1.0], [[2.0, 0.0], [0.0, 1.0]], max_distance=3.0),
    min_area_fraction=0.008,
    min_probability_mass_fraction=0.8,
    max_boundary_fraction=0.2,
    area_range_cm2=(3.0, 30.0),
)
OUTLIER_FEATURES = (2.6, 1.0)  # A Mahalanobis distance of 3.2.


def create_disk_logits(radius, x=64, y=64):
    rows, columns = np.mgrid[:SIZE, :SIZE]
    return (radius - np.hypot(columns - x, rows - y)).astype(np.float32) * 4


VALID_LOGITS = create_disk_logits(20)  # 12.6 cm2.
EMPTY_LOGITS = np.full((SIZE, SIZE), -10, np.float32)
FRAGMENTED_LOGITS = np.maximum(create_disk_logits(20, x=35), create_disk_logits(18, x=95))
BOUNDARY_LOGITS = create_disk_logits(25, y=SIZE - 1)
OVERSIZED_LOGITS = create_disk_logits(40)  # 50.3 cm2.


class FixedOutputBackend(Backend):
    def __init__(self, logits=VALID_LOGITS, features=(1.0, 1.0)):
        super().__init__("fixed", "none")
        self.logits, self.features = logits, np.array(features, np.float32)
        self.inferred_views = []

    def _run(self, requests, segmenter_only):
        self.inferred_views += [request.view for request in requests]
        is_mirrored = requests[0].frame.shape != (SIZE, SIZE)  # The search for a truncated antrum.
        logits = EMPTY_LOGITS if is_mirrored else self.logits
        probability_sum, scores = float(sigmoid(logits).sum()), np.array([0, 2, 0], np.float32)
        return [
            InferenceOutput(request.create_host_image(), logits, probability_sum, self.features, scores)
            for request in requests
        ]

    def _release(self):
        pass


def create_assessor(backend):
    return Assessor(FrameAnalyzer(backend, CONFIG, create_runtime()))


def create_tissue_frame(seed=0):
    return np.random.default_rng(seed).integers(40, 120, (SIZE, SIZE), np.uint8)


def create_doppler_frame():
    frame = cv2.cvtColor(create_tissue_frame(), cv2.COLOR_GRAY2RGB)
    return cv2.circle(frame, (64, 64), 20, (230, 40, 20), -1)


def create_scan(frame=None, spacing_cm=SPACING_CM, scan_area=FULL_FRAME):
    frame = create_tissue_frame() if frame is None else frame
    return read_scan(frame, spacing_cm=spacing_cm, scan_area=scan_area)


def create_square_contour(area_cm2):
    half_side = np.sqrt(area_cm2) / SPACING_CM / 2
    return 64 + half_side * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])


def get_causes(result):
    return [reason.cause for reason in result.reasons]


def test_outputs_within_all_thresholds_are_graded():
    assessor = create_assessor(FixedOutputBackend(features=(2.4, 1.0)))
    result = assessor.assess(rld=create_scan(), sup=create_scan(create_tissue_frame(1)))
    assert (result.reasons, result.content_class) == ((), "II")
    assert result.rld.area_cm2 == pytest.approx(4 * np.pi, rel=0.01)


@pytest.mark.parametrize(
    ("frame", "scan_area", "cause"),
    [
        pytest.param(np.zeros((SIZE, SIZE), np.uint8), None, Cause.BLANK, id="blank-detected"),
        pytest.param(np.zeros((SIZE, SIZE), np.uint8), FULL_FRAME, Cause.BLANK, id="blank-stated"),
        pytest.param(create_doppler_frame(), None, Cause.COLOUR_DOPPLER, id="doppler-detected"),
        pytest.param(create_doppler_frame(), FULL_FRAME, Cause.COLOUR_DOPPLER, id="doppler-stated"),
    ],
)
def test_frame_check_abstains_without_inference(frame, scan_area, cause):
    backend = FixedOutputBackend()
    result = create_assessor(backend).assess(rld=create_scan(frame, scan_area=scan_area), sup=create_scan())
    assert (get_causes(result), result.content_class) == ([cause], None)
    assert backend.inferred_views == ["sup"]
    view = result.rld
    assert view.logits is None and view.image is None and view.branch_probabilities is None
    assert (view.area_cm2, len(view.contour), view.probability_map.any()) == (None, 0, False)


@pytest.mark.parametrize(
    ("outputs", "spacing_cm", "expected"),
    [
        pytest.param({"features": OUTLIER_FEATURES}, None, [Cause.UNFAMILIAR], id="mahalanobis-distance"),
        pytest.param({"logits": EMPTY_LOGITS}, None, [Cause.NO_ANTRUM], id="no-contour"),
        pytest.param({"logits": create_disk_logits(6)}, None, [Cause.NO_ANTRUM], id="area-fraction"),
        pytest.param({"logits": FRAGMENTED_LOGITS}, None, [Cause.NO_ANTRUM], id="probability-mass-fraction"),
        pytest.param({"logits": BOUNDARY_LOGITS}, None, [Cause.CUT_BY_EDGE], id="boundary-fraction"),
        pytest.param({"logits": create_disk_logits(9)}, SPACING_CM, [Cause.IMPLAUSIBLE_SIZE], id="min-area"),
        pytest.param({"logits": OVERSIZED_LOGITS}, SPACING_CM, [Cause.IMPLAUSIBLE_SIZE], id="max-area"),
        pytest.param({"logits": EMPTY_LOGITS}, SPACING_CM, [Cause.NO_ANTRUM], id="area-is-checked-last"),
        pytest.param(
            {"logits": create_disk_logits(8, y=SIZE - 1)},
            None,
            [Cause.NO_ANTRUM],
            id="small-contour-on-boundary",
        ),
        pytest.param(
            {"logits": BOUNDARY_LOGITS, "features": OUTLIER_FEATURES},
            None,
            [Cause.CUT_BY_EDGE, Cause.UNFAMILIAR],
            id="two-causes",
        ),
    ],
)
def test_segmentation_check_abstains(outputs, spacing_cm, expected):
    assessor = create_assessor(FixedOutputBackend(**outputs))
    rld, sup = (create_scan(create_tissue_frame(seed), spacing_cm) for seed in range(2))
    result = assessor.assess(rld=rld, sup=sup)
    assert get_causes(result.rld) == get_causes(result.sup) == expected
    assert (result.content_class, result.probabilities, result.rld.area_cm2) == (None, None, None)


def test_area_range_is_not_checked_without_spacing():
    assessor = create_assessor(FixedOutputBackend(OVERSIZED_LOGITS))
    assert get_causes(assessor.analyze(create_scan(spacing_cm=None), "rld")) == []


@pytest.mark.parametrize(
    ("outputs", "original_causes", "area_cm2", "expected"),
    [
        ({}, [], 64, []),
        ({"logits": EMPTY_LOGITS}, [Cause.NO_ANTRUM], 16, []),
        ({"logits": EMPTY_LOGITS}, [Cause.NO_ANTRUM], 64, [Cause.IMPLAUSIBLE_SIZE]),
        ({"logits": OVERSIZED_LOGITS}, [Cause.IMPLAUSIBLE_SIZE], 16, []),
        ({"logits": OVERSIZED_LOGITS}, [Cause.IMPLAUSIBLE_SIZE], 2.8, [Cause.IMPLAUSIBLE_SIZE]),
        ({"logits": BOUNDARY_LOGITS}, [Cause.CUT_BY_EDGE], 16, [Cause.CUT_BY_EDGE]),
        ({"features": OUTLIER_FEATURES}, [Cause.UNFAMILIAR], 16, [Cause.UNFAMILIAR]),
    ],
)
def test_correction_resolves_only_no_antrum_and_implausible_size(
    outputs, original_causes, area_cm2, expected
):
    assessor = create_assessor(FixedOutputBackend(**outputs))
    original = assessor.analyze(create_scan(), "rld")
    assert get_causes(original) == original_causes
    corrected = assessor.correct(original, create_square_contour(area_cm2))
    assert get_causes(corrected) == expected
    assert corrected.area_cm2 == (None if expected else pytest.approx(area_cm2, rel=1e-4))


@pytest.mark.parametrize(
    ("frame", "cause"),
    [(np.zeros((SIZE, SIZE), np.uint8), Cause.BLANK), (create_doppler_frame(), Cause.COLOUR_DOPPLER)],
    ids=["blank", "doppler"],
)
def test_correction_does_not_resolve_frame_checks(frame, cause):
    assessor = create_assessor(FixedOutputBackend())
    original = assessor.analyze(create_scan(frame, scan_area=None), "rld")
    corrected = assessor.correct(original, create_square_contour(16))
    assert (get_causes(corrected), corrected.area_cm2) == ([cause], None)
