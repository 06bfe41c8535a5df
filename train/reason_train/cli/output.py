"""Text output that several commands share."""

import json
from collections.abc import Sequence
from pathlib import Path


def format_interval(metric: dict[str, float]) -> str:
    if metric["low"] == metric["high"]:
        return "no spread"  # A zero-width interval from a small sample would imply certainty.
    return f"{metric['low']:.3f} to {metric['high']:.3f}"


def print_metric_table(headers: Sequence[str], cells_by_metric: dict[str, list[str]]) -> None:
    from reason_train.evaluation.metrics import METRIC_TITLES

    rows = [["", *headers], *([METRIC_TITLES[name], *cells] for name, cells in cells_by_metric.items())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for title, *cells in rows:
        print("  ".join([title.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip())


def print_validation_metrics(run_directory: Path) -> None:
    from reason_train.run import METRICS_FILE

    metrics = json.loads((run_directory / METRICS_FILE).read_bytes())
    values = [f"{name} {metrics[name]['value']:.3f}" for name in ("dice", "accuracy") if metrics[name]]
    print(f"{run_directory}: on validation patients, {', '.join(values)}")
