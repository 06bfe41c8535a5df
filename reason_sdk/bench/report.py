"""A benchmark's results as text and as a plot."""

from collections.abc import Iterator
from typing import Any

from reason_sdk._utils.files import StrPath, write_atomically
from reason_sdk._utils.imports import import_optional_dependency

TIMES_FORMAT = "{p50_ms:8.2f}{p95_ms:8.2f}{p99_ms:8.2f}{per_second:9.1f}"
TIMES_HEADER = "  p50 ms  p95 ms  p99 ms  a second"


def format_results(results: dict[str, Any]) -> Iterator[str]:
    for name, ratios in results["like_for_like"].items():
        for baseline, ratio in ratios.items():
            yield f"Like for like: {name} is {ratio:.2f}x as fast as {baseline}, on the same networks."
    yield ", ".join(f"{name} {value}" for name, value in results["machine"].items())
    yield "\nBoth views, interleaved. Models: all of assess on {}x{} frames.".format(*results["frame"])
    yield "The stock script starts from the same frames. Other peers: networks only."
    yield f"{'':28}{TIMES_HEADER}  x stock  same class  mask Dice"
    for name, row in results["both_views"].items():
        ratio = f"{row['times_stock']:8.2f}" if row["times_stock"] else " " * 8
        has_other_networks = row["times_stock"] and not row["same_networks"]
        yield (
            f"{name:28}{TIMES_FORMAT.format(**row)}  {ratio}"
            + "{class_agreement:12.1%}{mask_dice:11.4f}".format(**row["agreement"])
            + ("  not like for like: exported from another run" if has_other_networks else "")
        )
    for name, model in results["models"].items():
        yield f"\n{name:28}{TIMES_HEADER}"
        titles = {
            "one_view": "one view",
            "both_views": "both views",
            "one_view_paced": "one view, at 30 a second",
            "both_views_paced": "both, at 30 a second",
        }
        yield from (f"  {title:26}{TIMES_FORMAT.format(**model[key])}" for key, title in titles.items())
        yield f"  {'host work alone':26}{model['host_ms']:8.2f}"
        yield f"  {'added by inference':26}{model['inference_ms']:8.2f}"
        yield "  stages of both views:"
        yield from (f"    {stage.replace('_', ' '):24}{ms:8.2f}" for stage, ms in model["stages_ms"].items())
        seconds, memory = model["start"].values()
        yield f"  process start to first result: {seconds:.2f} s" + (
            f", peak memory {memory:.0f} MB" if memory else ""
        )


def save_plot(results: dict[str, Any], path: StrPath, force: bool) -> None:
    rows = dict(sorted(results["both_views"].items(), key=lambda item: -item[1]["p50_ms"]))
    figure = import_optional_dependency("matplotlib.figure", "bench").Figure(
        figsize=(8, 1.4 + 0.4 * len(rows)), layout="constrained"
    )
    axes = figure.subplots()
    medians = [row["p50_ms"] for row in rows.values()]
    error_bars = [[0] * len(rows), [row["p99_ms"] - row["p50_ms"] for row in rows.values()]]
    colors = ["#0b6e99" if name in results["models"] else "#a5adb3" for name in rows]
    bars = axes.barh([name.replace("$", r"\$") for name in rows], medians, xerr=error_bars, color=colors)
    axes.bar_label(bars, [f"{median:.1f}" for median in medians], padding=4)
    axes.set(xlabel="Both views, ms: median, with a line to p99", title=results["machine"]["hardware"])
    axes.margins(x=0.1)
    with write_atomically(path, force=force) as draft:
        figure.savefig(draft, format="png", dpi=110)
