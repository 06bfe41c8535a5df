"""Latency measurement. Calls are interleaved, so that a change in system load affects all of them equally."""

import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np

Call = Callable[[], object]

CALLS_PER_ROUND = 10
SPIN_DOWN_S = 0.05  # Other runtimes' threads spin for a while after their last call.


def time_call(call: Call) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e3


def summarize_times(times_ms: Sequence[float]) -> dict[str, float]:
    p50, p95, p99 = np.percentile(times_ms, [50, 95, 99]).tolist()
    return {"p50_ms": p50, "p95_ms": p95, "p99_ms": p99, "per_second": 1e3 / float(np.mean(times_ms))}


def time_interleaved(calls: Mapping[str, Call], call_count: int) -> dict[str, dict[str, float]]:
    """Back-to-back times of at least `call_count` calls each. Every round starts with two warm-up calls."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(0, call_count, CALLS_PER_ROUND):
        for name, call in calls.items():
            time.sleep(SPIN_DOWN_S)
            times[name] += [time_call(call) for _ in range(2 + CALLS_PER_ROUND)][2:]
    return {name: summarize_times(times_ms) for name, times_ms in times.items()}


def time_back_to_back(call: Call, call_count: int) -> dict[str, float]:
    """Times of consecutive calls, after two warm-up calls."""
    time.sleep(SPIN_DOWN_S)
    return summarize_times([time_call(call) for _ in range(2 + call_count)][2:])


def time_paced(call: Call, call_count: int, rate_hz: float = 30.0) -> dict[str, float]:
    """Times at a probe's frame rate, at which clocks drop and caches are evicted between calls."""
    times, start = [], time.perf_counter()
    for call_index in range(call_count):
        time.sleep(max(0.0, start + call_index / rate_hz - time.perf_counter()))
        times.append(time_call(call))
    return summarize_times(times) | {"per_second": min(rate_hz, call_count / (time.perf_counter() - start))}
