"""Reads Parquet files with embedded images, as Hugging Face, pandas and Spark write them."""

import hashlib
import json
import logging
import math
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from onstream_core.errors import DataError
from onstream_core.wire.records import Split
from onstream_producer.readers import parquet_layout, splits
from onstream_producer.readers.datasets import Dataset
from onstream_producer.readers.labels import several_labels, single_label

BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())
OTHER_LABEL_NAMES = ("class", "class_name", "label_name", "category", "target")

log = logging.getLogger(__name__)


class Row(NamedTuple):
    image: bytes
    label: str
    split: Split
    bucket: Any
    cells: dict[str, str]  # of the columns that may state a split


def read(
    path: Path,
    label_column: str | None,
    bucket_column: str | None = None,
    split_column: str | None = None,
) -> Dataset:
    """Reads a file or a folder into memory. Rows without a label are left out."""
    rows = [
        row
        for split, files in parquet_layout.find_files(path).items()
        for file in files
        for row in _read_rows(path, file, split, label_column, bucket_column, split_column)
    ]
    rows = _with_split_column(path, rows, split_column)
    if not any(row.split is Split.TRAIN for row in rows):
        raise DataError(f"{path} has no labelled training images: add a train-*.parquet file")
    if bucket_column and any(_is_null(row.bucket) for row in rows if row.split is Split.TRAIN):
        raise DataError(f"{path} has rows with no {bucket_column}: give each its time bucket")
    images, names, row_splits, buckets, _ = zip(*rows, strict=True)
    sha = hashlib.sha256(json.dumps([names, row_splits]).encode())
    for image in images:
        sha.update(image)
    name = sha.hexdigest()[:12]
    return Dataset.of(
        name,
        labels=names,
        splits=row_splits,
        buckets=buckets,
        times=[None] * len(rows),
        groups=[""] * len(rows),
        image=images.__getitem__,
        id=lambda item, _: f"{name}:{item}",
    )


def holds_images(file: Path) -> bool:
    """Whether a file embeds its images. True for a damaged file, so that `read` reports it."""
    try:
        fields = pq.read_schema(file).empty_table().flatten().schema
    except (pa.ArrowException, OSError):
        return True
    return any(field.type in BINARY or field.name.endswith(".bytes") for field in fields)


def load(file: Path) -> tuple[pa.Table, dict[str, list[str]]]:
    """Returns the table, and the class names that the Hub's metadata has for its columns."""
    try:
        table = pq.ParquetFile(file).read()
        info = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{file} is not a whole Parquet file: fetch it again") from error
    class_names = {}
    for column, feature in info.get("info", {}).get("features", {}).items():
        match feature:
            case {"names": names} | {"feature": {"names": names}} | [{"names": names}]:
                class_names[column] = names
    return table, class_names


def _read_rows(
    root: Path,
    file: Path,
    split: Split,
    label_column: str | None,
    bucket_column: str | None,
    split_column: str | None,
) -> list[Row]:
    table, class_names = load(file)
    for key, cell in parquet_layout.partitions(root, file).items():
        if key not in table.column_names:
            table = table.append_column(key, pa.array([cell] * len(table), pa.string()))
    column = label_column or _label_column(file, table.column_names, class_names)
    labels = label_names(
        file, _column(file, table, column, "label_column"), class_names.get(column)
    )
    if unlabelled := labels.count(None):
        log.warning("%s has %d rows without a label, which are left out", file, unlabelled)
    buckets, cells = [None] * len(labels), {}
    if split is Split.TRAIN:
        if bucket_column:
            buckets = _column(file, table, bucket_column, "bucket_column")
        for name in [split_column] if split_column else _possible_split_columns(table, column):
            values = _column(file, table, name, "split_column")
            if name in class_names:
                values = label_names(file, values, class_names[name])
            cells[name] = ["" if _is_null(value) else str(value).strip() for value in values]
    # A row without an image is still sent, so that the learner counts it as rejected.
    return [
        Row(image or b"", label, split, buckets[n], {name: cells[name][n] for name in cells})
        for n, (image, label) in enumerate(zip(_images(file, table), labels, strict=True))
        if label is not None
    ]


def _possible_split_columns(table: pa.Table, label_column: str) -> list[str]:
    return [
        field.name
        for field in table.schema
        if field.name != label_column
        and (
            _plain(field.name) in (*splits.SPLIT_COLUMNS, *splits.FLAG_COLUMNS)
            or _is_text(field.type)
        )
    ]


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view()) or pa.types.is_dictionary(
        kind
    )


def _plain(column: str) -> str:
    return "".join(splits.words(column))


def _with_split_column(path: Path, rows: list[Row], given: str | None) -> list[Row]:
    """Moves training rows to the split that a column states, unless that split has files too."""
    training = [row for row in rows if row.split is Split.TRAIN]
    column = given or _split_column(path, training)
    if not column:
        return rows
    try:
        stated = [splits.of_cell(_plain(column), row.cells.get(column, "")) for row in training]
    except DataError as error:
        raise DataError(f"{path}, column {column}: {error}") from None
    held_out = rows[len(training) :]
    if not given and {*stated} & {row.split for row in held_out}:
        log.warning(
            "%s: the files' names give the splits; set split_column to use %s", path, column
        )
        return rows
    return [row._replace(split=s) for row, s in zip(training, stated, strict=True)] + held_out


def _split_column(path: Path, rows: list[Row]) -> str | None:
    found = []
    for column in dict.fromkeys(name for row in rows for name in row.cells):
        cells = [*{row.cells.get(column, "") for row in rows}]
        is_mixed = len({*map(splits.of_folder, cells)} - {None}) > 1
        if splits.states_splits(_plain(column), cells) or (is_mixed and _plain(column) == "split"):
            found.append(column)
    return splits.choose_column(found, lambda warning: log.warning("%s: %s", path, warning))


def _column(file: Path, table: pa.Table, name: str, setting: str) -> list[Any]:
    if name not in table.column_names:
        raise DataError(
            f"{file} has no column {name!r}: "
            f"set {setting} to one of {', '.join(table.column_names)}"
        )
    values: list[Any] = table[name].to_pylist()
    return values


def _label_column(file: Path, columns: list[str], class_names: dict[str, list[str]]) -> str:
    candidates = (
        [column for column in columns if column.lower() in ("label", "labels")]
        or [c for c in columns if c in class_names and c not in splits.SPLIT_COLUMNS]
        or [column for column in columns if column.lower() in OTHER_LABEL_NAMES]
    )
    if len(candidates) > 1:
        raise DataError(
            f"{file} has several label columns: set label_column to one of {', '.join(candidates)}"
        )
    return candidates[0] if candidates else "label"


def label_names(file: Path, labels: list[Any], names: list[str] | None) -> list[str | None]:
    """Returns each row's class name. Where the Hub names the classes, −1 means no label."""
    lookup: dict[int, str | None] = {-1: None, **dict(enumerate(names or []))}

    def name(label: object) -> str | None:
        if isinstance(label, list):
            if len(label) > 1:
                raise several_labels([str(name(item)) for item in label])
            return name(label[0]) if label else None
        if _is_null(label):
            return None
        if isinstance(label, float) and label.is_integer():  # pandas, if a label is missing
            label = int(label)
        if isinstance(label, str):
            return label and (single_label(label) or None)
        if not isinstance(label, int):
            raise DataError(
                f"the label {label!r:.40} is not a class name: use text or whole numbers"
            )
        if names and label not in lookup:
            raise DataError(f"it has the label {label}, but names {len(names)} classes")
        return lookup[label] if names else str(label)

    found: list[str | None] = []
    try:
        found.extend(map(name, labels))
    except DataError as error:
        raise DataError(f"{file}, row {len(found) + 1}: {error}") from None
    return found


def _is_null(value: object) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _images(file: Path, table: pa.Table) -> list[bytes | None]:
    flat = table.flatten()  # the Hub's images are structs of `bytes` and `path`
    columns = [
        column
        for column in flat.columns
        if column.type in BINARY and (column.null_count < len(column) or not len(column))
    ]
    if len(columns) != 1:
        raise DataError(f"{file} has {len(columns)} columns of embedded images: it needs just one")
    images: list[bytes | None] = columns[0].to_pylist()
    return images
