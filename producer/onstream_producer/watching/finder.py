"""Finds the photos of a folder that may be new, at little cost while nothing changes."""

import logging
import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from onstream_core.errors import DataError
from onstream_core.outages import OutageLog
from onstream_producer.readers import companions, conflicts
from onstream_producer.readers.class_folders import WRAPPERS, path_to_class, sort_out
from onstream_producer.readers.files import Photo, is_clutter, listed, size_and_time, walk
from onstream_producer.readers.sources import watched_labels
from onstream_producer.settings import StreamSettings
from onstream_producer.watching.polling import Pacer

SCAN_CPU_SHARE = 0.01  # of one core, while no notification asks for a scan

log = logging.getLogger(__name__)

Listed = tuple[str, tuple[int, int] | None]  # a file's path, with its size and time if it is there


class Found(NamedTuple):
    photos: list[Photo]
    complete: bool = False  # whether these are all the photos in the folder


class PhotoFinder:
    """Looks at notified files one by one, and scans the whole folder for what those miss.

    The pause between scans follows their cost, so a small folder is scanned every second.
    """

    def __init__(self, root: Path, settings: StreamSettings) -> None:
        self._root, self._settings = root, settings
        self._has_label_file = False
        self._listing: list[Listed] = []
        self._as_scanned: set[Listed] = set()  # It outlasts `forget_last_scan`.
        self._example_files: dict[Path, Path] = {}  # one for each folder, to show the layout
        self.left_out: set[str] = set()  # the names of files that are not photos to learn
        self.withheld: set[str] = set()  # those of masks, thumbnails and photos with two labels
        self.disputed: set[str] = set()  # those of the last kind
        self._wrappers: set[tuple[str, ...]] = set()  # such as `images/`, around the classes
        self._labels_by_size: defaultdict[int, set[str]] = defaultdict(set)
        self._layout_error = OutageLog("Nothing new is published until then.")
        self._scan_wanted = False
        self._pacer = Pacer(SCAN_CPU_SHARE)

    def find(self, notified: Collection[Path]) -> Found:
        """`notified` holds the paths that have been reported as changed since the last call."""
        # Only a scan can tell what a new folder holds, and whether it fits the layout.
        in_known_folders = (path for path in notified if path.parent in self._example_files)
        files = [*filterfalse(os.path.isdir, in_known_folders)]  # `Path.is_dir` can raise.
        self._scan_wanted |= len(files) < len(notified)
        if self._pacer.is_due(urgent=self._scan_wanted):
            return self._scan()
        return self._classify(files) if files else Found([])

    def forget_last_scan(self) -> None:
        """Make the next scan return every photo, even if it sees no change."""
        self._listing = []

    def note_wrappers(self, labelled: Iterable[tuple[str, str]]) -> None:
        """Takes the names and labels of photos, and remembers the folders around their classes."""
        for path in {path_to_class(name, label) for name, label in labelled}:
            depths = (n for n in range(1, len(path)) if path[n - 1].lower() in WRAPPERS)
            self._wrappers.update(path[:depth] for depth in depths)

    def _sort_out(self, files: list[Path]) -> tuple[list[Photo], list[str]]:
        """One stray photo would make a class of `images/`, and relabel every photo in it."""
        photos, left_out = sort_out(self._root, files, self._settings.class_level)
        if not self._settings.class_level:
            paths = {path_to_class(photo.name, photo.label) for photo in photos}
            if lost := paths & self._wrappers:
                raise DataError(
                    f"the class folders are in {self._root.joinpath(*min(lost))}, but now there "
                    "are photos outside them: move those into one, or set class_level=top"
                )
        return photos, left_out

    def _classify(self, files: list[Path]) -> Found:
        try:
            related = _with_same_stems(files)  # A camera's RAW file is left out beside its JPEG.
            with_examples = [*{*self._example_files.values(), *related}]
            photos, left_out = self._sort_out(with_examples)
        except (DataError, OSError):
            self._scan_wanted = True
            return Found([])
        new = [photo for photo in photos if photo.path in related]
        if self._may_be_withheld(files, new):
            self._scan_wanted = True
            return Found([])
        self._set_left_out((self.left_out | {*left_out}) - {photo.name for photo in photos})
        return Found(new)

    def _may_be_withheld(self, files: list[Path], photos: list[Photo]) -> bool:
        """Whether it takes the whole folder to tell what these files' changes mean."""
        examples = {self._example_files[file.parent] for file in files}
        return (
            any(file.relative_to(self._root).as_posix() in self.withheld for file in files)
            # The folder may have been unmounted, which a scan can tell only before these are sent.
            or not self._as_scanned.issuperset(map(_as_listed, examples))
            or bool(companions.candidates(self._root, [photo.path for photo in photos]))
            or any(len(self._note_size(photo)) > 1 for photo in photos)
        )

    def _note_size(self, photo: Photo) -> set[str]:
        """Returns the labels of the photos that are as large as this one, and so may be copies."""
        size, _ = size_and_time(photo.path) or (0, 0)
        self._labels_by_size[size].add(photo.label)
        return self._labels_by_size[size]

    def _scan(self) -> Found:
        self._scan_wanted = False
        with self._pacer.timing():
            files = [*walk(self._root)]
            listing = [*map(_as_listed, files)]
            if listing == self._listing:
                return Found([])
            self._listing, self._example_files = listing, {}
            self._as_scanned = {entry for entry in listing if entry[1]}
            files, others = companions.separate(self._root, files)
            try:
                photos = self._from_label_file(files) or self._from_class_folders(files)
            except (DataError, OSError) as error:
                self._layout_error.note(error)
                return Found([])
            photos = self._withhold(photos, others)
        self._layout_error.end()
        return Found(photos, complete=True)

    def _withhold(self, photos: list[Photo], others: dict[str, companions.Kind]) -> list[Photo]:
        """Returns the photos that can be learned. Each of the other files is named once."""
        disputed = conflicts.find(photos)
        names = {photo.name for photo in photos}
        companions.warn_of(others, but=names | self.withheld)
        if new := [copies for copies in disputed if {p.name for p in copies} - self.withheld]:
            log.warning("%s. One that was learned long before stays", conflicts.describe(new))
        self.disputed = {photo.name for copies in disputed for photo in copies}
        self.withheld = (others.keys() - names) | self.disputed
        self._labels_by_size.clear()
        for photo in photos:
            self._note_size(photo)
        return [photo for photo in photos if photo.name not in self.withheld]

    def _from_label_file(self, files: list[Path]) -> list[Photo]:
        """Once there is one, it must stay: the folders' names would relabel every photo."""
        if photos := watched_labels(self._settings, files):
            self._has_label_file, self.left_out = True, set()
        elif self._has_label_file:
            raise DataError(f"the label file of {self._root} is gone or unreadable: put it back")
        return photos

    def _from_class_folders(self, files: list[Path]) -> list[Photo]:
        photos, left_out = self._sort_out(files)
        self.note_wrappers((photo.name, photo.label) for photo in photos)
        self._set_left_out(set(left_out))
        photos_last = [*files, *(photo.path for photo in photos)]
        self._example_files = {file.parent: file for file in photos_last}
        return photos

    def _set_left_out(self, names: set[str]) -> None:
        if new := sorted(names - self.left_out):
            message = "files that are not images in a class folder are left out (%d): %s"
            log.warning(message, len(new), listed(new))
        self.left_out = names


def _as_listed(file: Path) -> Listed:
    return str(file), size_and_time(file)


def _with_same_stems(files: list[Path]) -> set[Path]:
    """The files in these files' folders whose names differ from theirs only in the suffix."""
    stems = {file.stem for file in files}
    return {
        path
        for folder in {file.parent for file in files}
        for path in folder.iterdir()
        if path.stem in stems and not is_clutter(path.name) and path.is_file()
    }
