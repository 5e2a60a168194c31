"""Decides what a change to a watched folder means: a new sample, a new label, or a removal."""

import os
import time
from collections import deque
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from onstream_core.wire.records import Record, Relabel, Remove, Sample, Split
from onstream_producer.readers.files import Photo
from onstream_producer.watching.published import PublishedFiles, Taught, content_of, version_of

# A file counts as deleted once the same files have been missing for this long. Until then, it may
# be on its way to another class, or the whole folder may be going.
DELETED_AFTER_SECONDS = 10.0
NEW_FOR_SECONDS = 60.0  # A copy in another class takes back only a sample that is this new.


class Update(NamedTuple):
    """A record to publish, if any, and what to remember once it is on the bus."""

    version: str
    taught: Taught
    record: Record | None = None


class Follower:
    def __init__(self, root: Path, sent: PublishedFiles, *, unlearn_deleted: bool) -> None:
        self._root, self._sent, self._unlearn_deleted = root, sent, unlearn_deleted
        self._missing: set[str] = set()  # versions, at the latest scan
        self._missing_since: float | None = None  # None once they have been dealt with
        self._recent: deque[tuple[float, str]] = deque()  # times and versions of new samples
        self.updates: deque[Update] = deque()  # for deleted files

    @property
    def wants_scan(self) -> bool:
        return self._missing_since is not None

    def is_current(self, version: str, photo: Photo) -> bool:
        """Whether this file has been published, with the label that it has now."""
        taught = self._sent.taught(version)
        is_there = taught and not (taught.removed or taught.folder_gone)
        return bool(taught and is_there and taught.label == photo.label)

    def update_for(self, version: str, photo: Photo, file: bytes, image: bytes) -> Update:
        """`file` is the photo's content, and `image` is that as a record can hold it."""
        base_id, path = photo.id(file), os.fsencode(photo.name)
        if version in self._sent and not self._sent.taught(version):
            return Update(version, Taught(f"{base_id}:0", photo.label, photo.split, path))
        twins = self._sent.with_content(content_of(base_id))
        if before := self._earlier_self(version, photo, twins):
            return _relabelled(
                version, before._replace(path=path, folder_gone=False), photo.label, image
            )
        # The learner ignores an id that it knows, even if that sample has been removed.
        taken = (twin.id.rpartition(":") for twin in twins.values())
        lap = max((int(lap) + 1 for base, _, lap in taken if base == base_id), default=0)
        sample = Sample(f"{base_id}:{lap}", image, photo.label, photo.split, group=photo.group)
        self._forget_old()
        self._recent.append((time.monotonic(), version))
        return Update(version, Taught(sample.id, photo.label, photo.split, path), sample.record())

    def established(self, disputed: Collection[str]) -> dict[str, Photo]:
        """By version, the samples that stay although their files now have copies in other classes.

        Removing one would lose any correction that a person has made to it. Copies that came at
        about the same time, or were both learned, do not stay.
        """
        self._forget_old()
        recent, found = {version for _, version in self._recent}, {}
        for version, taught in self._sent.files().items() if disputed else ():
            if os.fsdecode(taught.path) in disputed and version not in recent:
                twins = self._sent.with_content(content_of(taught.id)).values()
                if all(twin.removed or twin.label == taught.label for twin in twins):
                    found[version] = self._photo(taught)
        return found

    def _forget_old(self) -> None:
        while self._recent and time.monotonic() - self._recent[0][0] >= NEW_FOR_SECONDS:
            self._recent.popleft()

    def note_scan(
        self, present: Mapping[str, Photo], withheld: Collection[str], *, is_settled: bool
    ) -> None:
        """Take every photo of the folder, by version. `is_settled` if none is still queued.

        `withheld` names the files that are there, but must not be learned.
        """
        expected, now = self._sent.files(), time.monotonic()
        missing = {version: expected[version] for version in expected.keys() - present.keys()}
        wrong = {version for version in missing if self._photo(missing[version]).name in withheld}
        if missing and not wrong and len(missing) == len(expected):  # It may not be mounted.
            self._sent.note_folder_gone()
            missing = {}
        if missing.keys() != self._missing or not is_settled:
            self._missing, self._missing_since = {*missing}, now if missing else None
        elif self._missing_since and now - self._missing_since >= DELETED_AFTER_SECONDS:
            self._missing_since = None
            updates = (
                _removed(v, taught) if v in wrong else self._for_deleted(v, taught, present)
                for v, taught in missing.items()
            )
            self.updates.extend(filter(None, updates))
        if is_settled and not (self.updates or self.wants_scan):
            self._sent.prune(present)

    def _earlier_self(
        self, version: str, photo: Photo, twins: Mapping[str, Taught]
    ) -> Taught | None:
        """The sample that this file was before it moved, or before its row changed."""
        if (own := twins.get(version)) and not own.removed:
            return own
        for twin_version, twin in twins.items():
            same_split = (twin.split or Split.TRAIN) is (photo.split or Split.TRAIN)
            if same_split and not twin.removed and version_of(self._photo(twin)) != twin_version:
                return twin
        return None

    def _for_deleted(
        self, version: str, taught: Taught, present: Mapping[str, Photo]
    ) -> Update | None:
        try:
            self._photo(taught).path.stat()
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError:  # Its folder cannot be read, so it may well be there.
            return None
        # A copy in another class may have been taught while its original could not be seen.
        copies = self._sent.with_content(content_of(taught.id))
        labels = {present[copy].label for copy in copies if copy in present}
        if self._unlearn_deleted or (labels and taught.label not in labels):
            return _removed(version, taught)
        return None

    def _photo(self, taught: Taught) -> Photo:
        name = os.fsdecode(taught.path)
        return Photo(self._root / name, name, taught.label)


def _removed(version: str, taught: Taught) -> Update:
    was = taught.label if taught.split in (None, Split.TRAIN) else ""
    return Update(version, taught._replace(removed=True), Remove(taught.id, was=was).record())


def _relabelled(version: str, taught: Taught, label: str, image: bytes) -> Update:
    """The image goes with the new label, since the sample may have left the learner's memory."""
    relabel = Relabel(taught.id, label, image, taught.label, taught.split)
    record = relabel.record() if label != taught.label else None
    return Update(version, taught._replace(label=label), record)
