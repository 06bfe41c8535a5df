"""Wall-clock time of each pipeline stage."""

import time
from collections import defaultdict


class StageTimer:
    """Records the time between consecutive calls. It is not thread-safe."""

    def __init__(self) -> None:
        self.durations_ms: defaultdict[str, list[float]] = defaultdict(list)
        self.restart()

    def restart(self) -> None:
        self._previous_time = time.perf_counter()

    def end_stage(self, stage: str) -> None:
        """Attribute the time since the previous call, or since `restart`, to `stage`."""
        self.durations_ms[stage].append((time.perf_counter() - self._previous_time) * 1e3)
        self.restart()
