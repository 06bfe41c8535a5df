"""Soak test: frames dropped at a probe's rate, and memory and handles over many frames and many opens.

pip install ".[bench]"
python examples/soak.py [MODEL]

Prints JSON, and exits with 1 if a frame was dropped or the process grew.
"""

import argparse
import gc
import json
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil
from tqdm import trange

from reason_sdk import Assessor, View
from reason_sdk.cli.runner import add_runtime_options, run_command
from reason_sdk.errors import InputError
from reason_sdk.live import LiveSession
from reason_train.simulate import Frame, Subject, render_loop

FRAME_RATE = 30
MAX_GROWTH = {"memory_mb": 10, "handles": 0, "threads": 2}  # Thread pools start threads lazily.
WARM_UP_FRAME_COUNT = 4000  # Enough to fill both positions' traces and resting frames.
WARM_UP_OPEN_COUNT = 5
FRAMES_PER_VIEW = 2000

Loops = dict[View, list[Frame]]


def simulate_loops() -> Loops:
    """One peristaltic cycle in each position, at 800x600."""
    subject = Subject.random(0)
    options: dict[str, Any] = {"frame_time_s": subject.period_s / 20, "shape": (600, 800), "text": True}
    return {view: list(render_loop(subject, view, 20, **options)) for view in View}


def push_frame(session: LiveSession, loops: Loops, index: int, timestamp_s: float) -> None:
    view = list(View)[index // FRAMES_PER_VIEW % 2]
    frame = loops[view][index // FRAME_RATE % len(loops[view])]
    session.push(frame.pixels, timestamp_s, view, spacing_cm=frame.spacing_cm, region=frame.region)


def get_resource_usage() -> dict[str, float]:
    gc.collect()
    process = psutil.Process()
    handles = process.num_handles() if psutil.WINDOWS else process.num_fds()
    return {
        "memory_mb": process.memory_info().rss / 1e6,
        "handles": handles,
        "threads": process.num_threads(),
    }


def measure_growth(
    run_step: Callable[[int], None], warm_up_count: int, count: int, name: str
) -> dict[str, Any]:
    """Measure the growth in resource usage over `count` steps, after a warm-up that fills the caches."""
    for index in range(warm_up_count):
        run_step(index)
    indices = trange(count, desc=name, disable=None, leave=False)  # tqdm opens a handle on first use.
    before = get_resource_usage()
    for index in indices:
        run_step(warm_up_count + index)
    growth = {key: round(value - before[key], 1) for key, value in get_resource_usage().items()}
    is_within_limits = all(growth[key] <= limit for key, limit in MAX_GROWTH.items())
    return {"count": count, "before": before, "added": growth, "passed": is_within_limits}


def run_paced_test(assessor: Assessor, loops: Loops, count: int) -> dict[str, Any]:
    """Push at FRAME_RATE. Latency is measured from the push to the callback."""
    latencies_s: list[float] = []
    with LiveSession(
        assessor, lambda live: latencies_s.append(time.perf_counter() - live.timestamp_s)
    ) as session:
        start_time_s = time.perf_counter()
        for index in trange(count, desc="Paced", disable=None, leave=False):
            time.sleep(max(start_time_s + index / FRAME_RATE - time.perf_counter(), 0))
            push_frame(session, loops, index, time.perf_counter())
        session.wait()
        p50, p99 = (1000 * np.percentile(latencies_s, [50, 99])).round(2)
        dropped_count = session.dropped
    return {
        "count": count,
        "dropped": dropped_count,
        "p50_ms": p50,
        "p99_ms": p99,
        "passed": not dropped_count,
    }


def run_frame_test(assessor: Assessor, loops: Loops, count: int) -> dict[str, Any]:
    """Every frame is analyzed, as fast as the model allows, with timestamps at the probe's rate."""
    with LiveSession(assessor) as session:

        def run_step(index: int) -> None:
            push_frame(session, loops, index, index / FRAME_RATE)
            session.wait()
            if index % FRAME_RATE == 0:
                session.resting(View.RLD)

        return measure_growth(run_step, WARM_UP_FRAME_COUNT, count, "Frames")


def run_open_close_test(open_assessor: Callable[[], Assessor], loops: Loops, count: int) -> dict[str, Any]:
    def run_step(index: int) -> None:
        with open_assessor() as assessor, LiveSession(assessor) as session:
            push_frame(session, loops, index, 0.0)
            session.wait()

    return measure_growth(run_step, WARM_UP_OPEN_COUNT, count, "Opens")


def run_soak_test(arguments: argparse.Namespace) -> int:
    if min(arguments.paced, arguments.frames, arguments.opens) < 0:
        raise InputError("--paced, --frames and --opens must be 0 or more.")

    def open_assessor() -> Assessor:
        return Assessor(arguments.model, arguments.device, arguments.precision, arguments.threads)

    results = {}
    with open_assessor() as assessor:
        runtime, loops = vars(assessor.runtime), simulate_loops()
        if arguments.paced:
            results["paced"] = run_paced_test(assessor, loops, arguments.paced)
        if arguments.frames:
            results["frames"] = run_frame_test(assessor, loops, arguments.frames)
    if arguments.opens:
        results["opens"] = run_open_close_test(open_assessor, loops, arguments.opens)
    print(json.dumps({"runtime": runtime} | results, indent=2))
    return 0 if all(result["passed"] for result in results.values()) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Soak-test live mode. A count of 0 skips that part.")
    parser.add_argument(
        "model", nargs="?", default="demo", help="a model directory (default: the demo model)"
    )
    parser.add_argument(
        "--paced", type=int, default=1800, help="frames at 30 a second (default: %(default)s)"
    )
    parser.add_argument("--frames", type=int, default=100_000, help="unpaced frames (default: %(default)s)")
    parser.add_argument("--opens", type=int, default=200, help="opens and closes (default: %(default)s)")
    add_runtime_options(parser)
    parser.set_defaults(handler=run_soak_test)
    raise SystemExit(run_command(parser, None))
