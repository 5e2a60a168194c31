"""Chooses the reader for what `--data` names."""

import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path

from onstream_core.errors import DataError, SettingError
from onstream_core.library.label_file import DRAFT_FILE, LABEL_FILE
from onstream_core.wire.records import Split
from onstream_producer.readers import (
    class_folders,
    companions,
    conflicts,
    folders,
    label_files,
    libraries,
    summaries,
)
from onstream_producer.readers.datasets import Dataset
from onstream_producer.readers.downloads import DOWNLOADS, download
from onstream_producer.readers.files import Photo, as_dataset, has_image_suffix, walk
from onstream_producer.readers.label_files import LabelFile
from onstream_producer.readers.paths import Finder
from onstream_producer.readers.splits import HELD_OUT
from onstream_producer.settings import StreamSettings

DEMO = Path(__file__).parents[1] / "demo"
NAMED_DATA = ("demo", *DOWNLOADS)

log = logging.getLogger(__name__)


def open_data(settings: StreamSettings) -> Dataset:
    """A data set's name wins over a folder of that name, which is written ./NAME."""
    name, label_column = settings.data, settings.label_column
    if not name:
        raise SettingError("no data was given: add --data FOLDER, or --data demo")
    if name in DOWNLOADS:
        path, label_column = download(name), label_column or DOWNLOADS[name].label_column
    else:
        path = DEMO if name == "demo" else Path(name).expanduser()
    if not path.exists():
        raise DataError(
            f"{path} does not exist: give --data a folder or a label file, "
            f"or one of {', '.join(NAMED_DATA)}"
        )
    if (path / DRAFT_FILE).exists() and not (path / LABEL_FILE).exists():
        raise DataError(
            f"{path} is an unfinished export: finish it with `onstream export --samples {path}`"
        )
    files = [*walk(path)] if path.is_dir() else [path]
    if library := libraries.find(path, files):
        return libraries.read(library)
    if _is_parquet(path, files):
        from onstream_producer.readers import parquet

        bucket_column = settings.bucket_column if settings.stream == "buckets" else None
        data = parquet.read(path, label_column, bucket_column, settings.split_column)
        layout = "a named data set" if name in NAMED_DATA else "Parquet"
    elif path.is_dir():
        photos, layout = _read_folder(path, files, settings)
        data = as_dataset(conflicts.without(photos))
    else:
        photos, layout = label_files.read(path, settings), "a label file"
        data = as_dataset(conflicts.without(photos))
    trained = {data.classes[n] for n in {*data.labels[data.train].tolist()}}
    summaries.warn_of_odd_classes(trained, {*data.classes}, path)
    return replace(data, layout=layout)


def _read_folder(
    root: Path, files: list[Path], settings: StreamSettings
) -> tuple[list[Photo], str]:
    files, others = companions.separate(root, files)
    photos: list[Photo] = []
    try:
        photos, layout = folders.read(root, files, settings)
    finally:  # They may be why the folder is refused.
        companions.warn_of(others, {photo.name for photo in photos})
    return photos, layout


def can_watch(settings: StreamSettings) -> bool:
    """Whether `--data` is image files with readable labels, or a folder that has none yet."""
    path = Path(settings.data or "").expanduser()
    if not settings.data or settings.data in NAMED_DATA:
        return False
    files = [*walk(path)] if path.is_dir() else [path]
    if _is_parquet(path, files) or libraries.find(path, files):
        return False
    if path.is_dir():
        files, _ = companions.separate(path, files)
    try:
        if not watched_labels(settings, files):
            photos, _ = class_folders.sort_out(path, files, settings.class_level)
            if not settings.class_level and len({photo.path.parent for photo in photos}) > 1:
                class_folders.refuse_if_not_classes(path, photos)
    except DataError:
        return False
    return True


def watched_labels(settings: StreamSettings, files: list[Path]) -> list[Photo]:
    """The photos that the label files of `--data` list, if it has any. `files` are its files."""
    if (path := Path(settings.data or "").expanduser()).is_dir():
        photos = folders.find_layout(path, files, settings).photos
    else:
        photos = label_files.merge([LabelFile(path, Finder(path.parent), settings)])
    if any(photo.split in HELD_OUT for photo in photos):
        return [photo._replace(split=photo.split or Split.TRAIN) for photo in photos]
    return [photo._replace(split=None) for photo in photos]  # The learner holds some out.


def watched_summary(settings: StreamSettings) -> str:
    """Describes data that can be watched, as `Stream.summary` describes a stream."""
    path = Path(settings.data or "").expanduser()
    files, _ = companions.separate(path, [*walk(path)])
    if photos := watched_labels(settings, files):
        open_data(settings)  # for its warnings
        layout = "a label file, watched"
    else:
        for warning in folders.find_layout(path, files, settings).warnings:
            log.warning("%s", warning)
        photos, left_out = class_folders.sort_out(path, files, settings.class_level)
        if not photos:
            return f"Data: {path} has no photos yet. Put them in a folder for each class."
        class_folders.warn_of_doubts(photos, left_out, settings.class_level)
        trained = {photo.label for photo in photos if photo.split not in HELD_OUT}
        summaries.warn_of_odd_classes(trained, {photo.label for photo in photos}, path)
        layout = "class folders, watched"
    sizes = Counter(photo.split or Split.TRAIN for photo in photos)
    return summaries.describe(str(path), layout, sorted({photo.label for photo in photos}), sizes)


def _is_parquet(path: Path, files: list[Path]) -> bool:
    """A few stray images do not make class folders of a Parquet data set, nor the reverse."""
    tables = [file for file in files if file.suffix.lower() == ".parquet"]
    images = sum(file.parent != path and has_image_suffix(file.name) for file in files)
    if len(tables) <= images:
        return False
    from onstream_producer.readers import parquet  # Only Parquet files need pyarrow.

    return any(map(parquet.holds_images, tables))
