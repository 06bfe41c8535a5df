"""Reads seeded truncations and corruptions of files. Runs as a subprocess, to expose native crashes."""

import collections
import faulthandler
import json
import sys
from pathlib import Path

import numpy as np

from reason_sdk.errors import ReasonError
from reason_sdk.inputs.scan import read_scan
from reason_sdk.inputs.table import read_rows
from reason_sdk.inputs.table.masks import read_mask
from reason_sdk.preprocessing.scan_area import detect_scan_area

READ_TIMEOUT_S = 60


def corrupt_bytes(content, seed):
    rng = np.random.default_rng(seed)
    if seed % 4 == 0:
        return content[: rng.integers(len(content))]
    corrupted = bytearray(content)
    max_offset = min(len(corrupted), 1200) if seed % 4 < 3 else len(corrupted)  # Mostly corrupt the header.
    for offset in rng.integers(max_offset, size=rng.integers(1, 5)):
        corrupted[offset : offset + 1] = [bytes([rng.integers(256)]), b"\xff", b"\0"][rng.integers(3)]
    if seed % 16 == 1:
        del corrupted[offset : offset + rng.integers(1, 9)]
    return bytes(corrupted)


def read_file(path):
    if path.suffix == ".csv":
        read_rows(path)
    elif "mask" in path.name:
        read_mask(path, (96, 128))
    else:
        scan = read_scan(path)
        for frame in scan.frames:
            assert (frame.shape, frame.dtype) == (scan.shape, np.uint8)
        if scan_area := detect_scan_area(scan.frames[0], scan.region):
            scan.has_color_doppler(0, scan_area)


def main(trial_count, *paths):
    outcome_counts = collections.Counter()
    for path in map(Path, paths):
        read_file(path)
        corrupted_path = path.with_name(f"damaged {path.name}")
        for seed in range(int(trial_count)):
            corrupted_path.write_bytes(corrupt_bytes(path.read_bytes(), seed))
            faulthandler.dump_traceback_later(READ_TIMEOUT_S, exit=True)
            print(path.name, seed, file=sys.stderr)
            try:
                read_file(corrupted_path)
                outcome_counts["read"] += 1
            except ReasonError as error:
                assert corrupted_path.name in str(error)
                outcome_counts["rejected"] += 1
    print(json.dumps(outcome_counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
