"""Reads image data sets in the Parquet layout of the Hugging Face Hub."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from onstream_core.errors import DataError
from onstream_core.records import Split
from onstream_producer.datasets import Dataset

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), Split.TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), Split.VAL),
    **dict.fromkeys(("test", "testing"), Split.TEST),
}


def read(path: Path, label_column: str | None) -> Dataset:
    """Read a file or a folder, whole. Validation files and rows without a label are left out."""
    images: list[bytes] = []
    names: list[str] = []
    splits: list[Split] = []
    for split, files in _find_files(path).items():
        for file in files:
            for image, name in _read_rows(file, label_column):
                images.append(image)
                names.append(name)
                splits.append(split)
    if Split.TRAIN not in splits:
        raise DataError(f"{path} has no labelled training images: add a train-*.parquet file")
    sha = hashlib.sha256(json.dumps([names, splits]).encode())
    for image in images:
        sha.update(image)
    classes, labels = np.unique(np.array(names, object), return_inverse=True)
    is_train = np.array([split is Split.TRAIN for split in splits])
    train, test = np.flatnonzero(is_train), np.flatnonzero(~is_train)
    return Dataset(sha.hexdigest()[:12], list(classes), labels, images.__getitem__, train, test)


def _find_files(path: Path) -> dict[Split, list[Path]]:
    if path.is_file():
        return {Split.TRAIN: [path]}
    found: dict[Split | None, list[Path]] = {}
    for file in sorted(path.rglob("*")):
        parts = file.relative_to(path).parts
        hidden = any(part.startswith((".", "__")) for part in parts)
        if file.suffix.lower() == ".parquet" and file.is_file() and not hidden:
            found.setdefault(_split_of(parts), []).append(file)
    if not found:
        raise DataError(f"{path} holds no .parquet files: give --data a folder that does")
    # Files that name no split are the training data, unless others claim to be.
    train = found.get(Split.TRAIN, found.get(None, []))
    if len(folders := sorted({str(file.parent) for file in train})) > 1:
        raise DataError(f"{path} holds several data sets: choose one, such as {folders[0]}")
    return {Split.TRAIN: train, Split.TEST: found.get(Split.TEST, [])}


def _split_of(parts: tuple[str, ...]) -> Split | None:
    """By a word of the file's name (train-00000.parquet), or by its folder's (train/0.parquet)."""
    words = re.findall(r"[a-z]+", parts[-1].lower()) + [part.lower() for part in parts[-2:-1]]
    return next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), None)


def _read_rows(file: Path, label_column: str | None) -> list[tuple[bytes, str]]:
    try:
        table = pq.ParquetFile(file).read()
        info = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{file} is not a whole Parquet file: fetch it again") from error
    features = info.get("info", {}).get("features", {})
    column = label_column or _label_column(file, table.column_names, features)
    if column not in table.column_names:
        raise DataError(
            f"{file} has no column {column!r}: "
            f"set label_column to one of {', '.join(table.column_names)}"
        )
    names = _names(file, table[column].to_pylist(), features.get(column, {}).get("names"))
    rows = zip(_images(file, table), names, strict=True)
    # A row without an image still goes out, so that the learner counts it as rejected.
    return [(image or b"", name) for image, name in rows if name is not None]


def _label_column(file: Path, columns: list[str], features: dict[str, Any]) -> str:
    named = [column for column in columns if column.lower() in ("label", "labels")]
    candidates = named or [column for column in columns if "names" in features.get(column, ())]
    if len(candidates) > 1:
        raise DataError(
            f"{file} has several label columns: set label_column to one of {', '.join(candidates)}"
        )
    return candidates[0] if candidates else "label"


def _names(file: Path, labels: list[Any], names: list[str] | None) -> list[str | None]:
    """Each row's class name. The Hub marks a row without one by null or by −1."""
    lookup: dict[object, str | None] = {None: None, -1: None, **dict(enumerate(names or []))}
    for label in labels:
        if isinstance(label, float) and label.is_integer():  # pandas, once a column has a null
            label = int(label)
        if not isinstance(label, str | int | None):
            raise DataError(f"{file} has the label {label!r:.40}: use text or whole numbers")
        if label not in lookup:
            if names and isinstance(label, int):
                raise DataError(f"{file} has the label {label}, but names {len(names)} classes")
            lookup[label] = str(label)
    return [lookup[label] for label in labels]


def _images(file: Path, table: pa.Table) -> list[bytes | None]:
    flat = table.flatten()  # the Hub's images are structs of `bytes` and `path`
    columns = [
        column
        for column in flat.columns
        if column.type in (pa.binary(), pa.large_binary(), pa.binary_view())
        and (column.null_count < len(column) or not len(column))
    ]
    if len(columns) != 1:
        raise DataError(f"{file} has {len(columns)} columns of embedded images: it needs just one")
    images: list[bytes | None] = columns[0].to_pylist()
    return images
