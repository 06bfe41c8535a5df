"""A contact sheet: each mask's outline on its image, for visual review."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from reason_sdk.core.enums import View
from reason_sdk.core.scan_area import ScanArea
from reason_sdk.core.types import GrayImage, Mask
from reason_sdk.preprocessing.resampling import resample

TILE, CAPTION, COLUMN_COUNT = 160, 18, 10
MAX_TILE_COUNT = 600
OUTLINE, TEXT_COLOR = (255, 200, 0), (255, 255, 255)


class ContactSheet:
    """A grid of at most MAX_TILE_COUNT tiles, sampled at regular intervals from `mask_count` masks."""

    def __init__(self, mask_count: int) -> None:
        self.tiles: list[np.ndarray] = []
        self._sampling_rate, self._seen_count = min(MAX_TILE_COUNT / max(mask_count, 1), 1), 0

    def add_tile(self, row: int, view: View, frame: GrayImage, scan_area: ScanArea, mask: Mask) -> None:
        self._seen_count += 1
        if len(self.tiles) >= self._seen_count * self._sampling_rate:
            return
        tile = np.zeros((CAPTION + TILE, TILE, 3), np.uint8)
        scan_area_mask = scan_area.get_mask(TILE)
        tile[CAPTION:] = np.minimum(resample(frame, scan_area.box, TILE), scan_area_mask)[..., None]
        resampled_mask = resample(mask * np.uint8(255), scan_area.box, TILE) > 127
        contours, _ = cv2.findContours(resampled_mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        cv2.drawContours(tile, contours, -1, OUTLINE, offset=(0, CAPTION))
        cv2.putText(
            tile,
            f"row {row} {view.name}",
            (4, 14),
            cv2.FONT_HERSHEY_SIMPLEX,
            0.45,
            TEXT_COLOR,
            1,
            cv2.LINE_AA,
        )
        self.tiles.append(tile)

    def save(self, path: Path) -> None:
        column_count = min(COLUMN_COUNT, len(self.tiles))
        tiles = self.tiles + [np.zeros_like(self.tiles[0])] * (-len(self.tiles) % column_count)
        rows = [
            np.hstack(tiles[start : start + column_count]) for start in range(0, len(tiles), column_count)
        ]
        Image.fromarray(np.vstack(rows)).save(path, "PNG", compress_level=1)
