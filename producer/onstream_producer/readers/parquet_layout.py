"""Finds the Parquet files of each split in a folder, and the columns that its paths hold."""

import logging
import re
from pathlib import Path
from urllib.parse import unquote

from onstream_core.errors import DataError
from onstream_core.wire.records import Split
from onstream_producer.readers import splits
from onstream_producer.readers.files import is_clutter

SPARK_FOLDERS = ("_temporary", "_delta_log", "_spark_metadata")
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"

log = logging.getLogger(__name__)


def find_files(path: Path) -> dict[Split, list[Path]]:
    if path.is_file():
        return {Split.TRAIN: [path]}
    found: dict[Split | None, list[Path]] = {}
    for file in sorted(path.rglob("*")):
        parts = file.relative_to(path).parts
        hidden = any(is_clutter(p) or p.startswith("__") or p in SPARK_FOLDERS for p in parts)
        if file.suffix.lower() == ".parquet" and file.is_file() and not hidden:
            found.setdefault(_split_of(file.relative_to(path)), []).append(file)
    if not found:
        raise DataError(f"{path} holds no .parquet files: give --data a folder that does")
    train = found.get(Split.TRAIN) or found.pop(None, [])
    for file in found.get(None, []):
        log.warning("%s is left out, since its name has no `train` or `test` in it", file)
    if len(folders := sorted({str(_above_partitions(path, file)) for file in train})) > 1:
        raise DataError(f"{path} holds several data sets: choose one, such as {folders[0]}")
    return {Split.TRAIN: train} | {split: found.get(split, []) for split in (Split.TEST, Split.VAL)}


def partitions(root: Path, file: Path) -> dict[str, str | None]:
    """Returns the columns that Spark keeps in the names of folders, such as `label=cat/`."""
    pairs = [folder.split("=", 1) for folder in file.relative_to(root).parts[:-1] if "=" in folder]
    return {key: None if value == NULL_PARTITION else unquote(value) for key, value in pairs}


def _above_partitions(root: Path, file: Path) -> Path:
    """Returns a file's folder, leaving out the partitions."""
    return root.joinpath(*(part for part in file.relative_to(root).parts[:-1] if "=" not in part))


def _split_of(file: Path) -> Split | None:
    """Goes by a folder (`train/`, `train.parquet/`, `split=train/`), or else by the file's name."""
    for folder in reversed(file.parts[:-1]):
        if split := splits.of_folder(folder.removesuffix(".parquet")):
            return split
        if "=" not in folder:
            break
    words = re.findall(r"[a-z]+", file.stem.lower())
    found = {splits.SPLIT_WORDS[word] for word in words if word in splits.SPLIT_WORDS}
    if len(found) > 1:
        raise DataError(
            f"{file} names more than one split: rename it, or put it in train/ or test/"
        )
    return found.pop() if found else None
