"""Reads a label file: a table of paths and labels, with an optional split, group and time."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from onstream_core.errors import DataError
from onstream_core.wire.records import Split, normal_form
from onstream_producer.readers import columns, labels, splits
from onstream_producer.readers.columns import Columns
from onstream_producer.readers.dates import DateColumn
from onstream_producer.readers.files import Photo, has_image_suffix, is_clutter
from onstream_producer.readers.paths import Finder, exists, join
from onstream_producer.readers.tables import READERS
from onstream_producer.readers.tables.table import NoLabelsError, Source, Table
from onstream_producer.settings import StreamSettings

log = logging.getLogger(__name__)


class Entry(NamedTuple):
    """A labelled row. Its photo's split is None if nothing states one."""

    file: Path
    unit: str
    number: int
    photo: Photo


class LabelFile:
    """One file's entries. Its warnings wait, since a folder's label files are read on trial."""

    def __init__(
        self, file: Path, finder: Finder, settings: StreamSettings, split: Split | None = None
    ) -> None:
        """`split` is for the rows that state none."""
        if file.suffix.lower() not in READERS:
            raise NoLabelsError(
                f"{file} is in no format that can be read: save it as CSV, or give --data a folder"
            )
        self.file, self._finder, self._settings = file, finder, settings
        self._folder = Path(os.path.normpath(file.absolute().parent))
        self.guessed_column: str | None = None
        self.is_export = False
        self._warnings: list[str] = []
        source = Source(
            file,
            settings.encoding,
            partial(columns.is_header, settings=settings),
            partial(finder.is_image, self._folder),
            self._warnings.append,
        )
        try:
            tables = READERS[file.suffix.lower()](source)
        except OSError as error:
            raise DataError(f"cannot read {file}: {error.strerror}") from None
        self.entries: list[Entry] = []
        for table in tables:
            named = splits.mentioned_in([table.name]) if len(tables) > 1 else None
            try:
                self.entries += self._entries(
                    table, Columns(source, table, settings), named or split
                )
            except NoLabelsError as error:
                if len(tables) == 1:
                    raise
                self._warnings.append(f"{table.name!r} is left out, since {error}")
        if not self.entries:
            raise NoLabelsError(f"{file} has no row with both a path and a label: fill them in")
        if not self.is_export:
            self._check_for_joined_labels()

    def log_warnings(self) -> None:
        for warning in self._warnings:
            log.warning("%s: %s", self.file, warning)

    def _entries(self, table: Table, where: Columns, split: Split | None) -> list[Entry]:
        self.guessed_column, self.is_export = where.guessed, where.is_export
        rows = table.rows
        if any(has_image_suffix(row[where.path]) for row in rows.values()):
            rows = where.image_rows
        times = [row[where.time] for row in rows.values()] if where.time is not None else []
        dates = DateColumn(times, self._warnings.append)
        photos = {}
        for number, row in rows.items():
            with self._naming(table.unit, number):
                if photo := _photo(row, where, dates, split):
                    photos[number] = photo
        if not photos:
            raise NoLabelsError(
                f"{self.file} has no row with both a path and a label: fill them in"
            )
        self._warn_of("without a path or a label are left out", table, table.rows.keys() - photos)
        return [
            Entry(self.file, table.unit, number, photo)
            for number, photo in self._located(table, photos).items()
            if self.is_export or not any(map(is_clutter, photo.name.split("/")[-2:]))
        ]

    def _located(self, table: Table, photos: dict[int, Photo]) -> dict[int, Photo]:
        """Replaces each written path by the file's own. A missing image is kept, to be counted."""
        for moved in False, True:
            found = {}
            for number, photo in photos.items():
                with self._naming(table.unit, number):
                    prefer = partial(self._suits, photo)
                    if path := self._finder.find(
                        self._folder, photo.name, moved=moved, prefer=prefer
                    ):
                        found[number] = path
            if found:
                break
        else:
            example = str(join(self._folder, next(iter(photos.values())).name))
            raise NoLabelsError(
                f"{self.file} names no image that exists, such as {example!r}: "
                "give paths from its own folder"
            )
        missing = {
            n: join(self._folder, photo.name) for n, photo in photos.items() if n not in found
        }
        self._warn_of("that name no existing file will be rejected", table, missing)
        return {
            number: photos[number]._replace(path=path, name=self._finder.name(path))
            for number, path in sorted((found | missing).items())
        }

    def _suits(self, photo: Photo, path: Path) -> bool:
        """Whether a file's folders agree with a row's split or, if they name none, its label."""
        folders = self._finder.name(path).split("/")[:-1]
        split = splits.mentioned_in(folders)
        return split is photo.split if split and photo.split else photo.label in folders

    def _check_for_joined_labels(self) -> None:
        firsts = {entry.photo.label: entry for entry in reversed(self.entries)}
        for label, entry in reversed(firsts.items()):
            with self._naming(entry.unit, entry.number):
                if parts := labels.joined_classes(label, firsts, ",;|"):
                    raise labels.several_labels(parts)
        if spaced := [label for label in firsts if labels.joined_classes(label, firsts, " +/&")]:
            self._warnings.append(f"{spaced[-1]!r} is read as one class, and not as several labels")

    def _warn_of(self, what: str, table: Table, numbers: Iterable[int]) -> None:
        if numbers := sorted(numbers):
            first = f"the first at {table.unit} {numbers[0]}"
            self._warnings.append(f"rows {what} ({len(numbers)}), {first}")

    @contextmanager
    def _naming(self, unit: str, number: int) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            raise DataError(f"{self.file}, {unit} {number}: {error}") from None


def _photo(row: list[str], where: Columns, dates: DateColumn, split: Split | None) -> Photo | None:
    """Reads a row, with its path still as it is written."""
    path, label = row[where.path], normal_form(where.label(row))
    group = normal_form(where.group(row))
    if not (path and label):
        return None
    if len((path + label).splitlines()) > 1:
        raise DataError("the path or the label runs over several lines: check its quotes")
    if re.search("[\ud800-\udfff]", path + label):
        raise DataError(f"{path!r} or {label!r} has half of a character: correct its \\u escape")
    if re.search("[\n\r\ud800-\udfff]", group):
        raise DataError(f"the group {group!r:.40} has a line break or half of a character: mend it")
    if where.split is not None and (row[where.split] or not split):
        split = splits.of_cell(where.names[where.split], row[where.split])
    is_trained = split in (None, Split.TRAIN)
    bucket = row[where.bucket] if where.bucket is not None else None
    if is_trained and bucket == "":
        raise DataError("there is no time bucket: give one")
    time = dates.seconds(row[where.time]) if where.time is not None and is_trained else None
    return Photo(Path(path), path, label, split, time, bucket or None, group=group)


def read(file: Path, settings: StreamSettings) -> list[Photo]:
    label_file = LabelFile(file, Finder(file.parent), settings)
    photos = merge([label_file])
    label_file.log_warnings()
    return [photo._replace(split=photo.split or Split.TRAIN) for photo in photos]


def merge(files: list[LabelFile]) -> list[Photo]:
    """Returns each listed image once. Two rows for one image must agree."""
    merged: dict[Path, Entry] = {}
    for entry in (entry for file in files for entry in file.entries):
        first = merged.setdefault(entry.photo.path, entry)
        stated = {first.photo.split, entry.photo.split} - {None}
        groups = {first.photo.group, entry.photo.group} - {""}
        if first.photo.label != entry.photo.label or len(stated) > 1 or len(groups) > 1:
            raise _disagreement(first, entry)
        if entry.photo.split and not first.photo.split:
            first = merged[entry.photo.path] = entry
        if groups and not first.photo.group:
            merged[entry.photo.path] = first._replace(photo=first.photo._replace(group=min(groups)))
    return _with_splits_of_folders([entry.photo for entry in merged.values()])


def _disagreement(first: Entry, second: Entry) -> DataError:
    if first.file != second.file:
        return DataError(
            f"{first.file} and {second.file} disagree on {first.photo.name!r}: "
            "correct one, or give --data just one of them"
        )
    rows = f"{first.unit}s {first.number} and {second.number}"
    if first.unit != second.unit:
        rows = f"{first.unit} {first.number} and {second.unit} {second.number}"
    return DataError(f"{first.file}: {rows} disagree on {first.photo.name!r}: keep one")


def _with_splits_of_folders(photos: list[Photo]) -> list[Photo]:
    """If no row states a split, but all images lie in folders such as `train/`, those count."""
    if any(photo.split for photo in photos):
        return photos
    found = [_split_of_folders(photo) for photo in photos]
    known = {
        split for photo, split in zip(photos, found, strict=True) if split or exists(photo.path)
    }
    if None in known or Split.TRAIN not in known:
        return photos
    return [photo._replace(split=split) for photo, split in zip(photos, found, strict=True)]


def _split_of_folders(photo: Photo) -> Split | None:
    folders = reversed(photo.name.split("/")[:-1])
    return splits.mentioned_in(f for f in folders if f.casefold() != photo.label.casefold())
