"""Score scan-area detection on generated screens whose scan area is known.

pip install ".[train]"
python examples/score_scan_area.py [--tissue DIRECTORY ...]

Prints JSON: for each geometry and condition, the percentage of screens whose box reaches each IoU.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from tqdm import trange

from reason_sdk.core.overlap import compute_box_iou
from reason_sdk.preprocessing.scan_area import detect_scan_area
from reason_train.simulate.screen import CONDITIONS, generate_screen

FIRST_HELD_OUT_SEED = 100_000
"""The detector's thresholds are tuned on lower seeds."""
IOU_THRESHOLDS = (0.95, 0.8)


def measure_ious(first_seed: int, count: int, tissue_paths: list[Path]) -> dict[str, list[float]]:
    """The box IoU of each screen, listed under every group to which the screen belongs."""
    ious: dict[str, list[float]] = defaultdict(list)
    for seed in trange(first_seed, first_seed + count, disable=None):
        # The seed selects the condition, so real and simulated tissue alternate by whole cycles.
        paths = tissue_paths if seed // len(CONDITIONS) % 2 else []
        screen = generate_screen(seed, paths)
        scan_area = detect_scan_area(screen.pixels)
        iou = compute_box_iou(scan_area.box, screen.box) if scan_area else 0.0
        tissue_group = "real_tissue" if paths else "simulated_tissue"
        count_group = "one_condition" if len(screen.conditions) == 1 else "several_conditions"
        for group in ("all", tissue_group, count_group, screen.geometry, *screen.conditions):
            ious[group].append(iou)
    return ious


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=1000, help="the number of screens")
    parser.add_argument("--first-seed", type=int, default=FIRST_HELD_OUT_SEED)
    parser.add_argument(
        "--tissue",
        type=Path,
        nargs="+",
        default=[],
        help="directories of real scans to fill half of the screens",
    )
    args = parser.parse_args()
    tissue_paths = [
        path
        for directory in args.tissue
        for path in sorted(directory.glob("*"))
        if path.suffix in (".jpg", ".png")
    ]
    if args.tissue and not tissue_paths:
        parser.error("--tissue holds no .jpg or .png file.")
    report = {
        group: {"count": len(ious)}
        | {
            f"iou_{threshold}": round(100 * sum(iou >= threshold for iou in ious) / len(ious), 1)
            for threshold in IOU_THRESHOLDS
        }
        for group, ious in sorted(measure_ious(args.first_seed, args.count, tissue_paths).items())
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
