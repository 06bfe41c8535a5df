"""Each ordinary mistake that could lower the class, with the demo model on simulated exams."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from reason_sdk import Assessor, ContentClass, ContentType, Patient, Severity
from reason_sdk.clinical.appearance import Appearance
from reason_sdk.clinical.contour_metrics import ContourMetrics
from reason_sdk.errors import InputError
from reason_sdk.model.manifest import FusionWeights, Population
from reason_sdk.pipeline.frame_analyzer import FrameAnalyzer
from reason_train.evaluation import perturbations
from reason_train.simulate import render
from simulated_exams import create_scan, get_causes, get_warning_codes, render_exam

ADULT = Patient(50, 70)
SEEDS = range(20, 26)


@pytest.fixture(scope="module")
def assessor():
    with Assessor.demo(device="cpu", precision="fp32") as assessor:
        yield assessor


def assess(assessor, seed=20, volume_ml=160, **options):
    _, rld, sup = render_exam(seed, volume_ml)
    return assessor.assess(**{"rld": create_scan(rld), "sup": create_scan(sup), "patient": ADULT} | options)


def reconfigure(assessor, **changes):
    analyzer = assessor._analyzer
    config = msgspec.structs.replace(analyzer.config, **changes)
    return Assessor(FrameAnalyzer(analyzer.backend, config, analyzer.runtime))


@pytest.mark.parametrize("volume_ml", [5, 80, 160])
def test_clean_exams_are_graded(assessor, volume_ml):
    assert [get_causes(assess(assessor, seed, volume_ml)) for seed in SEEDS] == [[]] * len(SEEDS)


@pytest.mark.parametrize("volume_ml", [70, 160])
def test_swapped_views_get_no_class_and_no_volume(assessor, volume_ml):
    for seed in SEEDS:
        _, rld, sup = render_exam(seed, volume_ml)
        result = assess(assessor, rld=create_scan(sup), sup=create_scan(rld))
        assert (get_causes(result), result.content_class, result.volume) == (["views_swapped"], None, None)


@pytest.mark.parametrize(
    ("perturbation", "expected_cause"),
    [
        (perturbations.add_thick_fluid, "unfamiliar_lumen"),
        (perturbations.add_solid_content, "unfamiliar_lumen"),
        (perturbations.add_shadow, "wall_not_visible"),
        (perturbations.crop_antrum, "antrum_cut_by_edge"),
    ],
)
def test_perturbed_view_abstains_with_its_cause(assessor, perturbation, expected_cause):
    causes = set()
    for seed in SEEDS:
        _, rld, _ = render_exam(seed, 160)
        pixels = perturbation(rld.pixels, rld.mask, np.random.default_rng(seed))
        result = assess(assessor, seed, rld=create_scan(rld, pixels))
        causes.add(get_causes(result)[0])
        assert (result.content_class, result.volume, result.rld.area_cm2) == (None, None, None)
    assert expected_cause in causes
    assert causes <= {expected_cause, "no_antrum", "unfamiliar_image"}


@pytest.mark.parametrize(
    ("mass_fraction", "solidity", "expected_causes"),
    [(0.85, 1.0, []), (0.7, 1.0, ["unfamiliar_lumen"]), (0.85, 0.9, ["unfamiliar_lumen"])],
)
def test_diffuse_or_ragged_bright_contour_is_not_collapsed(
    assessor, mass_fraction, solidity, expected_causes
):
    policy = assessor._analyzer.policy
    features = np.array(policy.config.out_of_distribution.mean, np.float32)
    appearance = Appearance(lumen_echogenicity=0.9, solidity=solidity)
    metrics = ContourMetrics(0.01, mass_fraction, appearance=appearance)
    assert policy.check_segmentation(features, metrics, lambda: False, area_cm2=3.0) == expected_causes


def test_depth_setting_that_halves_the_antrum_is_named(assessor):
    for seed in SEEDS:
        subject, rld, _ = render_exam(seed, 160)
        depth_cm = (rld.contour[:, 1].mean() - rld.region[1]) * rld.spacing_cm[0] - 0.8
        result = assessor.analyze(create_scan(render(subject, "rld", depth_cm=np.float64(depth_cm))), "rld")
        assert get_causes(result)[0] == "antrum_cut_by_edge"


def test_correction_does_not_make_solid_content_gradable(assessor):
    for seed in SEEDS:
        _, rld, _ = render_exam(seed, 160)
        pixels = perturbations.add_solid_content(rld.pixels, rld.mask, np.random.default_rng(seed))
        corrected = assessor.correct(assessor.analyze(create_scan(rld, pixels), "rld"), rld.contour)
        assert get_causes(corrected) == ["unfamiliar_lumen"]


@pytest.mark.parametrize("view", ["rld", "sup"])
def test_missing_scale_gives_the_outline_and_no_class(assessor, view):
    frame = render_exam(20, 160)[1 if view == "rld" else 2]
    result = assess(assessor, **{view: frame.pixels})
    assert [(reason.view, reason.cause) for reason in result.reasons] == [(view, "no_scale")]
    assert "spacing_cm" in result.reasons[0].message
    assert (getattr(result, view).mask & frame.mask).sum() > 0.9 * frame.mask.sum()


def test_model_trained_without_a_scale_grades_unscaled_images(assessor):
    _, rld, sup = render_exam(20, 160)
    unscaled = reconfigure(assessor, scaled=None, area_range_cm2=None)
    assert assess(unscaled, rld=rld.pixels, sup=sup.pixels).content_class is ContentClass.III


def enlarge_contour(view, factor):
    center = view.contour.mean(axis=0)
    return center + (view.contour - center) * factor


def test_class_follows_an_enlarged_contour(assessor):
    for seed in SEEDS:
        before = assess(assessor, seed, 5)
        corrected = assessor.correct(
            before.rld, enlarge_contour(before.rld, np.sqrt(16 / before.rld.area_cm2))
        )
        recorrected = assessor.correct(corrected, corrected.contour)
        assert before.content_class is ContentClass.I
        for view in (corrected, recorrected):
            assert assess(assessor, rld=view, sup=before.sup).content_class is ContentClass.III


def test_model_that_ignores_contours_gives_no_class_after_a_major_correction(assessor):
    networks_only = reconfigure(assessor, scaled=None, unscaled=FusionWeights())
    before = assess(networks_only, volume_ml=5)
    minor, major = (
        networks_only.correct(before.rld, enlarge_contour(before.rld, factor)) for factor in (1.02, 2)
    )
    assert assess(networks_only, rld=minor, sup=before.sup).content_class is ContentClass.I
    assert get_causes(assess(networks_only, rld=major, sup=before.sup)) == ["correction_not_gradable"]


@pytest.mark.parametrize(
    ("create_contour", "message"),
    [
        (lambda frame: frame.contour[::60], "triangle"),
        (
            lambda frame: frame.contour.mean(axis=0) + np.array([(0, 0), (5, 0), (5, 4), (0, 5)]),
            "less than half",
        ),
        (lambda frame: frame.contour * frame.spacing_cm[0], "not in cm"),
        (lambda frame: frame.contour - frame.contour.min(axis=0), "outside the scan area"),
    ],
)
def test_implausible_correction_is_refused(assessor, create_contour, message):
    with pytest.raises(InputError, match=message):
        assessor.correct(assess(assessor).rld, create_contour(render_exam(20, 160)[1]))


@pytest.mark.parametrize(("bias", "volume_ml", "keeps_volume"), [(100, 200, True), (-100, 5, False)])
def test_class_two_apart_from_the_formula_is_withheld(assessor, bias, volume_ml, keeps_volume):
    scaled = assessor._analyzer.config.scaled
    ordinal = msgspec.structs.replace(scaled.ordinal, cuts=tuple(cut + bias for cut in scaled.ordinal.cuts))
    result = assess(reconfigure(assessor, scaled=FusionWeights(0, 1, ordinal)), volume_ml=volume_ml)
    assert (get_causes(result), result.content_class) == (["class_contradicts_volume"], None)
    assert (result.volume is not None, result.is_high_risk) == (keeps_volume, keeps_volume)


@pytest.mark.parametrize(
    ("probabilities", "expected"),
    [
        ((0.52, 0.47, 0.01), ("I", "II")),
        ((0.05, 0.4, 0.55), ("II", "III")),
        ((0.7, 0.29, 0.01), ("I", "II")),
        ((0.29, 0.7, 0.01), ("II",)),
        ((0.8, 0.19, 0.01), ("I",)),
    ],
)
def test_nearly_equal_classes_are_both_likely(assessor, probabilities, expected):
    assert replace(assess(assessor), probabilities=probabilities).likely_classes == expected


@pytest.mark.parametrize(
    ("patient", "formula"),
    [
        (Patient(0.5, 7), None),
        (Patient(6, 20), "Spencer"),
        (Patient(weight_kg=7), None),
        (Patient(30, 70, pregnant=True), None),
    ],
)
def test_patient_outside_the_population_gets_the_area_and_no_class(assessor, patient, formula):
    result = assess(assessor, patient=patient)
    assert (get_causes(result), result.content_class) == (["outside_population"], None)
    assert result.rld.area_cm2 > 10 and result.is_high_risk
    assert (result.volume and result.volume.formula) == formula


def test_model_trained_on_children_grades_only_children(assessor):
    safety = msgspec.structs.replace(assessor._analyzer.config.safety, population=Population(2, 16, 10))
    pediatric = reconfigure(assessor, safety=safety)
    assert get_causes(assess(pediatric, volume_ml=5, patient=Patient(6, 20))) == []
    assert get_causes(assess(pediatric, volume_ml=5)) == ["outside_population"]


@pytest.mark.parametrize(
    ("sup", "cause"), [(None, "missing_view"), (np.zeros((240, 320), np.uint8), "blank_frame")]
)
def test_rld_alone_gives_the_volume_and_its_warning(assessor, sup, cause):
    result = assess(assessor, sup=sup)
    assert (get_causes(result), result.content_class, result.formula_disagrees) == ([cause], None, False)
    assert result.volume == assess(assessor).volume
    assert get_warning_codes(result)[:2] == ["high_risk_volume", "above_fasting_area"]


@pytest.mark.parametrize("finding", ["solid", ContentType.SOLID, {"rld": "clear_fluid", "sup": "solid"}])
def test_solid_finding_gives_no_class_and_no_volume(assessor, finding):
    result = assess(assessor, volume_ml=5, content_type=finding)
    assert (result.content_type, result.content_class, result.volume) == ("solid", None, None)
    assert [(warning.code, warning.severity) for warning in result.warnings] == [
        ("solid_content", "high_risk")
    ]


@pytest.mark.parametrize(
    ("finding", "grade", "code"),
    [
        ({"rld": "empty", "sup": "empty"}, 0, None),
        ({"rld": "clear_fluid", "sup": "empty"}, 1, None),
        ({"rld": "clear_fluid", "sup": "clear_fluid"}, 2, "perlas_grade_2"),
        ({"rld": "empty", "sup": "clear_fluid"}, None, "inconsistent_content_types"),
        ({"rld": "empty"}, None, None),
        ("clear_fluid", None, None),
    ],
)
def test_perlas_grade_needs_both_views(assessor, finding, grade, code):
    result = assess(assessor, volume_ml=20, content_type=finding)
    added_codes = set(get_warning_codes(result)) - set(get_warning_codes(assess(assessor, volume_ml=20)))
    assert (result.perlas_grade, added_codes) == (grade, {code} - {None})


@pytest.mark.parametrize("finding", ["milk", {"left": "empty"}, True])
def test_invalid_finding_is_refused(assessor, finding):
    with pytest.raises(InputError, match="must be"):
        assess(assessor, content_type=finding)


@pytest.mark.parametrize(
    ("patient", "volume_ml", "code", "text"),
    [
        (ADULT, 20, "rest_not_confirmed", "contraction"),
        (ADULT, 20, "clear_fluid_only", "Solids"),
        (ADULT, 160, "high_risk_volume", "1.5 mL/kg"),
        (None, 160, "above_fasting_area", "10 cm2"),
        (Patient(50), 160, "risk_not_checked", "weight"),
        (None, 20, "risk_not_checked", "age and weight"),
        (Patient(30, 70, True), 160, "high_risk_area_in_pregnancy", "9.6 cm2"),
        (Patient(96, 25), 20, "unlikely_patient", "Check"),
        (Patient(4, 16), 160, "volume_out_of_range", "children"),
        (Patient(20, 70), 80, "formula_disagrees", "class III"),
    ],
)
def test_warning(assessor, patient, volume_ml, code, text):
    warnings = assess(assessor, volume_ml=volume_ml, patient=patient).warnings
    assert text in {warning.code.value: warning.message for warning in warnings}[code]
    severities = [warning.severity for warning in warnings]
    assert severities == sorted(severities, key=list(Severity).index)


def test_small_volume_has_no_high_risk_warning(assessor):
    assert get_warning_codes(assess(assessor, volume_ml=30)) == ["rest_not_confirmed", "clear_fluid_only"]


@pytest.mark.parametrize(
    "values",
    [(1, 90), (40, 7), (3, 14, True), (30, 70, "no"), (30, 70, 1), (True, 9), ("50", 70), (float("nan"), 70)],
)
def test_impossible_patient_is_refused(values):
    with pytest.raises(InputError):
        Patient(*values)
