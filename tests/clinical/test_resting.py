import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reason_sdk.clinical.resting import resting_frames
from reason_train.simulate import Subject


def simulate_area_trace(duration_s, rate, start_s=0.0, seed=0):
    """A trace whose resting area is 10, and each frame's time in cycles."""
    subject = Subject.random(seed)
    times = start_s + np.arange(round(duration_s * rate)) / rate
    return np.array([10 - 5 * subject.contraction(time) for time in times]), times / subject.period_s


@pytest.mark.parametrize("rate", [1, 5, 30])
@pytest.mark.parametrize("time_known", [True, False])
def test_frames_come_from_three_different_rest_periods(rate, time_known):
    areas, cycles = simulate_area_trace(60, rate)
    indices = list(resting_frames(areas, 1 / rate if time_known else None))
    assert areas[indices] == pytest.approx(10, rel=0.005)
    assert cycles[indices].astype(int).tolist() == [0, 1, 2]


@pytest.mark.parametrize("noise", [0.01, 0.05, 0.1])
def test_noise_does_not_bias_resting_area(noise):
    rng = np.random.default_rng(0)
    means = []
    for seed in range(60):
        areas = simulate_area_trace(30, 10, rng.uniform(0, 20), seed)[0] * rng.normal(1, noise, 300)
        means.append(areas[list(resting_frames(areas, 0.1))].mean())
    assert np.mean(means) == pytest.approx(10, rel=0.01)
    assert means == pytest.approx([10] * 60, rel=0.01 + noise / 2)


@pytest.mark.parametrize("seed", range(10))
def test_outliers_and_gaps_are_ignored(seed):
    rng = np.random.default_rng(seed)
    true_areas, _ = simulate_area_trace(30, 10, rng.uniform(0, 20))
    areas = true_areas * rng.normal(1, 0.02, 300)
    areas[rng.choice(300, 30)] *= rng.choice([0.2, 1.5, 4], 30)
    areas[rng.choice(300, 60)] = np.nan
    start = rng.integers(270)
    areas[start : start + 30] = 25  # The segmenter includes the gallbladder for three seconds.
    indices = list(resting_frames(areas, 0.1))
    assert len(indices) == 3
    assert areas[indices] == pytest.approx(10, rel=0.03)
    assert true_areas[indices].min() > 9.5


def test_resting_frames_are_found_in_mostly_contracted_cine():
    areas, _ = simulate_area_trace(9, 10, start_s=Subject.random(0).period_s * 0.65 - 2)
    assert np.median(areas) < 9.2
    assert areas[list(resting_frames(areas, 0.1))] == pytest.approx(10, rel=0.02)


@pytest.mark.parametrize(
    ("areas", "expected"),
    [
        ([], ()),
        ([np.nan, np.nan], ()),
        ([0, np.inf], ()),
        ([np.nan, 4, np.nan], (1,)),
        ([5, 10], (1,)),
        ([7, 7, 7], (0, 1, 2)),
        ([10, 10, 5], (0, 1)),
        ([10, 40, 10, 10], (0, 2, 3)),
    ],
)
def test_short_traces_return_expected_indices(areas, expected):
    assert resting_frames(np.array(areas), 0.033) == expected


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.floats(1e-3, 1e3) | st.just(np.nan), max_size=40), st.none() | st.floats(0, 5))
def test_indices_are_valid_unique_and_sorted_for_any_trace(areas, frame_time_s):
    indices = resting_frames(np.array(areas), frame_time_s)
    assert list(indices) == sorted(set(indices)) and len(indices) <= 3
    assert np.isfinite([areas[index] for index in indices]).all()
    assert bool(indices) == np.isfinite(areas).any()
