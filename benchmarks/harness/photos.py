"""Reads the data sets' photos. Each one's id is its path."""

import csv
from collections.abc import Iterable, Sequence
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from onstream_bench.live import Photo

Row = dict[str, str]


def in_classes(data: Path, folder: str) -> list[Photo]:
    files = sorted((data / folder).glob("*/*"))
    if not files:
        raise FileNotFoundError(f"{data / folder} has no class folders of photos")
    return [Photo(str(f.relative_to(data)), f.read_bytes(), f.parent.name) for f in files]


def rows_of(folder: Path) -> list[Row]:
    return [*csv.DictReader((folder / "labels.csv").read_text().splitlines())]


def listed(folder: Path, rows: Iterable[Row]) -> list[Photo]:
    return [Photo(row["path"], (folder / row["path"]).read_bytes(), row["label"]) for row in rows]


def shuffled(photos: Sequence[Photo], seed: int | np.random.Generator = 0) -> list[Photo]:
    return [photos[n] for n in np.random.default_rng(seed).permutation(len(photos))]


def distinct(photos: Iterable[Photo]) -> list[Photo]:
    """TrashNet has a few identical images under two labels, and the second would be refused."""
    first: dict[bytes, Photo] = {}
    return [photo for photo in photos if first.setdefault(photo.file, photo) is photo]


def first_of_classes(photos: Iterable[Photo], classes: int, each: int) -> list[Photo]:
    groups = islice(groupby(photos, lambda photo: photo.label), classes)
    return [photo for _, group in groups for photo in islice(group, each)]
