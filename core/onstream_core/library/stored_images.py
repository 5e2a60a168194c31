"""Stores each image once, within the library's cap, and lets it go when no row needs it."""

import math
from collections.abc import Collection

import sqlalchemy as sa

from onstream_core.library import schema
from onstream_core.library.files import ImageFiles, file_name
from onstream_core.library.schema import UNLABELLED, changes, images, is_waiting, samples

BLOCK_BYTES = 4096  # A file takes whole blocks of the disk.


class StoredImages:
    """A part of one transaction. `size` is the whole library's, in bytes."""

    def __init__(self, connection: sa.Connection, identity: str, size: int, cap: float) -> None:
        self.size, self._cap = size, cap
        self._connection, self._identity = connection, identity
        self._new: dict[str, tuple[bytes, bytes]] = {}  # each file and its thumbnail, by hash
        self._thumbnails: dict[str, bool | None] = {}  # whether it has one; None if not stored
        self._released: set[str] = set()
        self._deleted: set[str] = set()

    def look_up(self, hashes: Collection[str]) -> None:
        """Ask about many images in one query."""
        if unknown := {*hashes} - self._thumbnails.keys():
            query = sa.select(images.c.sha256, sa.func.length(images.c.thumbnail) > 0)
            found = self._connection.execute(query.where(images.c.sha256.in_(unknown)))
            self._thumbnails |= dict.fromkeys(unknown) | {sha: bool(has) for sha, has in found}

    def has_thumbnail(self, sha256: str) -> bool:
        self.look_up([sha256])
        return bool(self._thumbnails[sha256])

    def has_room(self, sha256: str, image: bytes, spare: int) -> bool:
        self.look_up([sha256])
        return self.size + _blocks(image) * (self._thumbnails[sha256] is None) + spare <= self._cap

    def store(self, sha256: str, image: bytes, thumbnail: bytes = b"", spare: int = 0) -> bool:
        """Returns False, and stores nothing, unless `spare` bytes would be left under the cap."""
        if not self.has_room(sha256, image, len(thumbnail) + spare):
            return False
        is_new = self._thumbnails[sha256] is None
        added = len(thumbnail) + _blocks(image) * is_new
        if is_new or (thumbnail and sha256 in self._new):
            self._new[sha256] = image, thumbnail
        elif thumbnail:
            update = images.update().where(images.c.sha256 == sha256)
            self._connection.execute(update.values(thumbnail=thumbnail, size=images.c.size + added))
        self._thumbnails[sha256] = bool(thumbnail or self._thumbnails[sha256])
        self.size += added
        return True

    def read(self, sha256: str, files: ImageFiles) -> bytes:
        new = self._new.get(sha256)
        return new[0] if new else files.read(file_name(self._identity, sha256))

    def release(self, hashes: Collection[str | None]) -> None:
        """These may no longer be needed."""
        self._released.update(filter(None, hashes))

    def drop_undone(self) -> None:
        """Delete the images that only the history still needs."""
        sha256 = images.c.sha256
        undone = sha256.in_(sa.select(changes.c.image)), ~_is_shown(sha256)
        self._delete(self._connection.scalars(sa.select(sha256).where(*undone)).all())

    def finish(self, files: ImageFiles) -> set[str]:
        """Call once the other rows are written. Returns the images that no row needs any more.

        Files are written before the rows that name them are committed, and deleted only after.
        """
        execute, unused_files = self._connection.execute, schema.unused_files
        if self._new:
            files.write({file_name(self._identity, sha): new[0] for sha, new in self._new.items()})
            rows = [
                {"sha256": sha, "size": _blocks(image) + len(thumbnail), "thumbnail": thumbnail}
                for sha, (image, thumbnail) in self._new.items()
            ]
            execute(images.insert(), rows)
            execute(unused_files.delete().where(unused_files.c.sha256.in_(self._new)))
        self._delete([sha256 for sha256 in self._released if not self._is_needed(sha256)])
        return self._deleted

    def _is_needed(self, sha256: str) -> bool:
        in_history = sa.exists().where(changes.c.image == sha256)
        return bool(self._connection.scalar(sa.select(_is_shown(sha256) | in_history)))

    def _delete(self, hashes: Collection[str]) -> None:
        self._deleted.update(hashes)
        for sha256 in hashes:
            self._thumbnails[sha256] = None
            delete = images.delete().where(images.c.sha256 == sha256)
            if size := self._connection.scalar(delete.returning(images.c.size)):
                self.size -= size
                self._connection.execute(schema.unused_files.insert(), {"sha256": sha256})


def _is_shown(sha256: str | sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
    return sa.or_(
        sa.exists().where(samples.c.image == sha256, ~is_waiting),
        *(sa.exists().where(table.c.image == sha256) for table in UNLABELLED),
    )


def _blocks(image: bytes) -> int:
    return math.ceil(len(image) / BLOCK_BYTES) * BLOCK_BYTES
