"""The magnetic tiles, and how a detector is scored. Anomalib's environment imports this too."""

import csv
import random
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

GOOD, TAUGHT = "good", 200
CELLS = 16  # along each side. A map's peak is on the defect if its cell touches the mask.

Heat = NDArray[np.floating]


class Tile(NamedTuple):
    path: Path
    label: str
    group: str
    mask: Path


def read(data: Path, split: str) -> list[Tile]:
    with (data / "tile" / "labels.csv").open() as file:
        rows = {data / "tile" / r["path"]: r for r in csv.DictReader(file) if r["split"] == split}
    return [
        Tile(path, row["label"], row["group"], data / "tile-masks" / f"{path.stem}.png")
        for path, row in rows.items()
    ]


def good_ones(tiles: list[Tile], seed: int) -> list[Tile]:
    """All the photos of some good tiles, which are drawn at random."""
    good = [tile for tile in tiles if tile.label == GOOD]
    random.Random(seed).shuffle(groups := sorted({tile.group for tile in good}))
    return sorted(good, key=lambda tile: groups.index(tile.group))[:TAUGHT]


def costs(started: float, learned: float, answers: int) -> dict[str, float]:
    """From the CPU clock before and after learning, once the last answer has been given."""
    seconds = time.process_time() - learned
    return {"learning": learned - started, "answer": 1000 * seconds / answers}


def score(scores: ArrayLike, maps: dict[Tile, Heat], tiles: list[Tile]) -> dict[str, float]:
    values, is_good = np.asarray(scores), np.array([tile.label == GOOD for tile in tiles])
    return {
        "auroc": float(np.mean(np.sign(values[~is_good, None] - values[is_good]) + 1) / 2),
        "peak": float(np.mean([peak_is_on_defect(heat, tile) for tile, heat in maps.items()])),
    }


def peak_is_on_defect(heat: Heat, tile: Tile) -> bool:
    mask = np.asarray(Image.open(tile.mask).convert("L")) > 127
    cell = (np.array(np.unravel_index(heat.argmax(), heat.shape)) + 0.5) * CELLS // heat.shape
    starts, ends = np.floor(cell * mask.shape / CELLS), np.ceil((cell + 1) * mask.shape / CELLS)
    return bool(mask[tuple(map(slice, starts.astype(int), ends.astype(int)))].any())
