"""Remembers which files have been published, and as which samples, across restarts."""

import base64
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import json

from onstream_core.outages import OutageLog
from onstream_core.wire.records import Split
from onstream_producer.readers.files import Photo, size_and_time

# A version, an offset and a sample, among whatever a power cut has left. Release 0.1 wrote only
# the version.
ENTRY = re.compile(rb"([0-9a-f]{24})(?![0-9a-f])(?: (\d{1,20})(?: ([A-Za-z0-9+/=]+))?)?")
MOST_REMOVED = 200_000  # ids that are remembered, as many as the learner ignores by default


class Taught(NamedTuple):
    """The sample that a file stands for. It keeps its id when the file moves."""

    id: str
    label: str
    split: Split | None
    path: bytes  # from the watched folder
    removed: bool = False
    folder_gone: bool = False  # It went with the whole folder, so it does not count as deleted.


def content_of(sample_id: str) -> str:
    """The part of a photo's id that depends only on its bytes."""
    return sample_id.partition(":")[0]


def version_of(photo: Photo) -> str | None:
    """A hash of the file's name, size and time of modification, or None if it is gone."""
    if not (facts := size_and_time(photo.path)):
        return None
    return hashlib.sha256(ascii((photo.name, *facts)).encode()).hexdigest()[:24]


class PublishedFiles:
    """A text file with a line for each published file: its version, offset and sample.

    Losing a line does little harm, since the photo is sent again under the same id. So damaged
    lines are skipped, and a failed write only logs a warning and is tried again.
    """

    def __init__(self, state: Path, root: Path, bus_identity: str, *, resume: bool) -> None:
        name = hashlib.sha256(bytes(root.resolve()) + bus_identity.encode()).hexdigest()[:16]
        self._path = state / "watched" / name
        text = self._path.read_bytes() if resume and self._path.exists() else b""
        self._offsets: dict[str, int] = {}  # by version
        self._taught: dict[str, Taught] = {}  # by version
        self._versions: defaultdict[str, dict[str, str]] = defaultdict(dict)  # by content, and id
        for version, offset, sample in ENTRY.findall(text):
            self._set(version.decode(), int(offset or 0), _decode(sample))
        self._unsaved: list[str] = []
        self._must_rewrite = False
        self._write_error = OutageLog("A restart before that is fixed may send some photos again.")

    def __contains__(self, version: str) -> bool:
        return version in self._offsets

    def taught(self, version: str) -> Taught | None:
        """None also for a file that release 0.1 published."""
        return self._taught.get(version)

    def with_content(self, content: str) -> dict[str, Taught]:
        """By version, the samples that have these bytes."""
        versions = self._versions.get(content, {}).values()
        return {version: self._taught[version] for version in versions}

    def files(self) -> dict[str, Taught]:
        """By version, the samples whose files should still be in the folder."""
        return {v: t for v, t in self._taught.items() if not (t.removed or t.folder_gone)}

    def note_folder_gone(self) -> None:
        self._taught |= {v: taught._replace(folder_gone=True) for v, taught in self.files().items()}
        self._must_rewrite = True
        self.save()

    def add(self, version: str, offset: int | None, taught: Taught) -> None:
        """It replaces any earlier version of that sample. `offset` is None if nothing was sent."""
        if offset is None:
            earlier = self._versions[content_of(taught.id)].get(taught.id, version)
            offset = self._offsets.get(earlier, 0)
        self._set(version, offset, taught)
        self._unsaved.append(version)
        self.save()

    def forget_from(self, offset: int) -> int:
        """Forget the files at this offset and later, and return how many there were."""
        lost = {version for version, at in self._offsets.items() if at >= offset}
        if lost:
            self._keep(self._offsets.keys() - lost)
        return len(lost)

    def prune(self, present: Collection[str]) -> None:
        """Forget deleted files once they are the majority. A folder that went may come back."""
        removed = [version for version, taught in self._taught.items() if taught.removed]
        away = [version for version, taught in self._taught.items() if taught.folder_gone]
        kept = {*present, *removed[-MOST_REMOVED:], *away[-MOST_REMOVED:]}
        if present and len(self._offsets) > 2 * len(kept):
            self._keep(kept)

    def save(self) -> None:
        """Write whatever has not been written yet."""
        if not (self._unsaved or self._must_rewrite):
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if self._must_rewrite:
                self._rewrite()
            else:
                with self._path.open("ab") as file:
                    file.write(self._lines(self._unsaved))
        except OSError as error:
            self._write_error.note(OSError(f"cannot write {self._path}: {error.strerror}"))
        else:
            self._write_error.end()
            self._unsaved, self._must_rewrite = [], False

    def _set(self, version: str, offset: int, taught: Taught | None) -> None:
        self._forget(version)
        if taught:
            versions = self._versions[content_of(taught.id)]
            self._forget(versions.get(taught.id, version))
            self._versions[content_of(taught.id)][taught.id] = version
            self._taught[version] = taught
        self._offsets[version] = offset

    def _forget(self, version: str) -> None:
        self._offsets.pop(version, None)
        if taught := self._taught.pop(version, None):
            del self._versions[content := content_of(taught.id)][taught.id]
            if not self._versions[content]:
                del self._versions[content]

    def _keep(self, versions: Collection[str]) -> None:
        for version in [version for version in self._offsets if version not in versions]:
            self._forget(version)
        self._must_rewrite = True
        self.save()

    def _rewrite(self) -> None:
        draft = self._path.with_suffix(".tmp")
        with draft.open("wb") as file:
            file.write(self._lines(self._offsets))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path)

    def _lines(self, versions: Collection[str]) -> bytes:
        """Each line starts with its line break, so it never joins one that was cut short."""
        return b"".join(
            b"\n%s %d %s" % (version.encode(), self._offsets[version], self._encode(version))
            for version in versions
            if version in self._offsets
        )

    def _encode(self, version: str) -> bytes:
        taught = self._taught.get(version)
        return base64.b64encode(json.encode(taught)) if taught else b""


def _decode(text: bytes) -> Taught | None:
    with suppress(ValueError):
        return json.decode(base64.b64decode(text), type=Taught)
    return None
