"""A thread pool over a table's rows, since decoding takes longer than inference."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

Row = TypeVar("Row")
Result = TypeVar("Result")

DEFAULT_THREAD_COUNT = 4


def resolve_thread_count(requested_count: int | None) -> int:
    """`requested_count` or the default, capped at the number of CPUs available to this process."""
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(requested_count or DEFAULT_THREAD_COUNT, cpu_count)


def map_rows(
    function: Callable[[Row], Result], rows: Sequence[Row], threads: int | None = None, **tqdm_options: Any
) -> list[Result]:
    """Apply `function` to `rows` concurrently, in order. The first exception cancels the remaining rows."""
    from concurrent.futures import ThreadPoolExecutor

    from tqdm import tqdm

    pool = ThreadPoolExecutor(resolve_thread_count(threads))
    try:
        return list(tqdm(pool.map(function, rows), total=len(rows), unit="exam", **tqdm_options))
    finally:
        pool.shutdown(cancel_futures=True)


def map_ahead(function: Callable[[Row], Result], items: Iterable[Row]) -> Iterator[Result]:
    """Like `map`, but one worker thread computes the next result while the caller consumes this one."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1, "reason-prefetch") as worker:
        previous = None
        for item in items:
            current = worker.submit(function, item)
            if previous is not None:
                yield previous.result()
            previous = current
        if previous is not None:
            yield previous.result()
