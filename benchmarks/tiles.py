"""The magnetic tiles as `inspection.py` and `patchcore.py` use them, and how both are scored."""

import csv
import random
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

GOOD, TAUGHT = "good", 200
CELLS = 16  # along each side. A map's peak is on the defect if its cell touches the mask.


class Tile(NamedTuple):
    path: Path
    label: str
    group: str | None


def read(folder: Path, split: str) -> list[Tile]:
    with (folder / "labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == split]
    return [Tile(folder / row["path"], row["label"], row["group"]) for row in rows]


def good_ones(tiles: list[Tile], seed: int) -> list[Tile]:
    """All the photos of some good tiles, which are drawn at random."""
    good = [tile for tile in tiles if tile.label == GOOD]
    random.Random(seed).shuffle(groups := sorted({tile.group for tile in good}))
    return sorted(good, key=lambda tile: groups.index(tile.group))[:TAUGHT]


def auroc(scores: ArrayLike, tiles: list[Tile]) -> float:
    values, is_good = np.asarray(scores), np.array([tile.label == GOOD for tile in tiles])
    return float(np.mean(np.sign(values[~is_good, None] - values[is_good]) + 1) / 2)


def peak_is_on_defect(heat: NDArray[np.floating], tile: Tile, masks: Path) -> bool:
    mask = np.asarray(Image.open(masks / f"{tile.path.stem}.png").convert("L")) > 127
    cell = (np.array(np.unravel_index(heat.argmax(), heat.shape)) + 0.5) * CELLS // heat.shape
    starts, ends = np.floor(cell * mask.shape / CELLS), np.ceil((cell + 1) * mask.shape / CELLS)
    return bool(mask[tuple(map(slice, starts.astype(int), ends.astype(int)))].any())
