"""The photos that wait for a label: their rows and images, and who has been asked about them."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import sqlalchemy as sa
from msgspec import msgpack
from msgspec.structs import replace

from onstream_core.library.database import chunks
from onstream_core.library.files import file_name, sha256_of
from onstream_core.library.reading import Library
from onstream_core.library.rows import SampleRow
from onstream_core.library.schema import queue, samples
from onstream_core.library.transaction import Transaction
from onstream_core.wire.feedback import Prediction, Reason
from onstream_core.wire.records import id_key

MAX_CLOSED = 5000  # photos that have left the queue, and can still be labelled or put back
SPARE_SHARE = 0.1  # of the library's cap, which waiting photos leave to samples
RESERVED_FOR = 300  # seconds

IS_OPEN = queue.c.closed.is_(None)


class WaitingPhoto(NamedTuple):
    prediction: Prediction
    image: bytes
    reason: str | None = None  # for which it was last offered


class Offer(NamedTuple):
    """The part of a waiting photo's row that changes."""

    time: float  # of its prediction, which a later one under the same id replaces
    reason: str | None = None
    reviewer: str | None = None
    reserved_at: float | None = None

    def is_free_for(self, reviewer: str, now: float) -> bool:
        return self.reviewer in (None, reviewer) or self._age(now) >= RESERVED_FOR

    def is_up_to_date(self, reason: Reason, reviewer: str, now: float) -> bool:
        """Whether offering the photo again needs no write."""
        is_reserved = self.reviewer == reviewer and self._age(now) < RESERVED_FOR / 10
        is_alike = self.reason and (self.reason == Reason.AUDIT) == (reason is Reason.AUDIT)
        return bool(is_alike) and (is_reserved or not reviewer)

    def _age(self, now: float) -> float:
        """The clock may have been set back."""
        return abs(now - (self.reserved_at or 0))


def count(library: Library) -> int:
    with library.database.reading() as (connection, _):
        return connection.scalar(sa.select(sa.func.count()).where(IS_OPEN)) or 0


def offers(connection: sa.Connection, *where: sa.ColumnElement[bool]) -> dict[int, Offer]:
    """Of the photos that wait, by key."""
    query = sa.select(queue.c.key, *(queue.c[name] for name in Offer._fields))
    return {row[0]: Offer(*row[1:]) for row in connection.execute(query.where(IS_OPEN, *where))}


def load(connection: sa.Connection, keys: Collection[int]) -> Iterator[tuple[Prediction, float]]:
    """Each photo's prediction, and its claim to stay."""
    for batch in chunks([*keys]):
        query = sa.select(queue.c.prediction, queue.c.claim).where(queue.c.key.in_(batch))
        for stored, claim in connection.execute(query).all():
            yield msgpack.decode(stored, type=Prediction), claim


def labelled(connection: sa.Connection, keys: Collection[int]) -> set[int]:
    queries = (sa.select(samples.c.key).where(samples.c.key.in_(b)) for b in chunks([*keys]))
    return {key for query in queries for key in connection.scalars(query)}


def find(library: Library, photo_id: str, *where: sa.ColumnElement[bool]) -> WaitingPhoto | None:
    """The photo may have left the queue."""
    with library.database.reading() as (connection, info):
        query = queue.select().where(queue.c.key == id_key(photo_id), *where)
        if not (row := connection.execute(query).first()):
            return None
    image = library.files.read(file_name(info.identity, row.image))
    return WaitingPhoto(msgpack.decode(row.prediction, type=Prediction), image, row.reason)


def is_closed(transaction: Transaction, key: int) -> bool | None:
    """None if the queue does not know the photo."""
    return transaction.connection.scalar(sa.select(~IS_OPEN).where(queue.c.key == key))


def shows(sample: SampleRow, prediction: Prediction, image: bytes) -> bool:
    """Whether the sample has the image that was asked about."""
    return sample.image == sha256_of(image) or bool(
        {sample.image, sample.id} & {*prediction.original}
    )


def new_ones(transaction: Transaction, photos: Collection[WaitingPhoto]) -> list[WaitingPhoto]:
    """Leaves out the predictions that the queue has had, and those under the id of a sample."""
    keys = [id_key(photo.prediction.id) for photo in photos]
    transaction.look_up(keys)
    query = sa.select(queue.c.key, queue.c.time, queue.c.image).where(queue.c.key.in_(keys))
    known, new = {*map(tuple, transaction.connection.execute(query))}, []
    for key, photo in zip(keys, photos, strict=True):
        if sample := transaction.get(key):
            is_reused = not shows(sample, photo.prediction, photo.image)
            transaction.put(key, replace(sample, id_is_reused=is_reused))
            if is_reused:  # After an undo, the next label for this id is meant for this image.
                add(transaction, {sample.id: 0}, [photo])
                closed = queue.update().values(closed=transaction.version)
                transaction.connection.execute(closed.where(queue.c.key == key))
        elif (key, photo.prediction.time, sha256_of(photo.image)) not in known:
            new += [] if transaction.is_removed(key) else [photo]
    return new


def add(transaction: Transaction, claims: Mapping[str, float], photos: list[WaitingPhoto]) -> None:
    """A photo replaces one with its id. One that the library has no room for is left out."""
    spare = int(min(SPARE_SHARE * transaction.library.settings.max_bytes, 2**62))
    transaction.images.look_up([sha256_of(photo.image) for photo in photos])
    rows = [
        {"key": id_key(name), "id": name.encode(), "image": sha256, "claim": claims[name]}
        | _columns_of(photo.prediction)
        for name, photo in {photo.prediction.id: photo for photo in photos}.items()
        if transaction.images.store(sha256 := sha256_of(photo.image), photo.image, spare=spare)
    ]
    if rows:
        _delete(transaction, queue.c.key.in_([row["key"] for row in rows]))
        transaction.connection.execute(queue.insert(), rows)


def evict(transaction: Transaction, keys: Collection[int]) -> None:
    """A photo that has been offered may be on somebody's screen, so it can still be labelled."""
    connection, is_evicted = transaction.connection, IS_OPEN & queue.c.key.in_(keys)
    if keys:
        _delete(transaction, is_evicted, queue.c.reason.is_(None))
        connection.execute(queue.update().where(is_evicted).values(closed=transaction.version))
    closed = sa.select(queue.c.key).where(~IS_OPEN).order_by(queue.c.closed.desc())
    for oldest in chunks(connection.scalars(closed.offset(MAX_CLOSED)).all()):
        _delete(transaction, queue.c.key.in_(oldest))


def offer(
    transaction: Transaction, reasons: Mapping[int, Reason], reviewer: str, now: float
) -> set[int]:
    """Reserve the photos for `reviewer`, if any. Returns those that are still free to offer."""
    found = offers(transaction.connection, queue.c.key.in_(reasons))
    free = {key for key, old in found.items() if old.is_free_for(reviewer, now)}
    reservation = {"reviewer": reviewer, "reserved_at": now} if reviewer else {}
    for reason in {reasons[key] for key in free}:
        update = queue.update().where(queue.c.key.in_([k for k in free if reasons[k] is reason]))
        transaction.connection.execute(update.values(reason=reason.value, **reservation))
    return free


def release(transaction: Transaction, reviewer: str) -> None:
    update = queue.update().where(queue.c.reviewer == reviewer)
    transaction.connection.execute(update.values(reviewer=None, reserved_at=None))


def _columns_of(prediction: Prediction) -> dict[str, object]:
    sha256, name = (*prediction.original, None, None)[:2]
    original = {"original": sha256, "original_key": id_key(name) if name else None}
    return original | {"time": prediction.time, "prediction": msgpack.encode(prediction)}


def _delete(transaction: Transaction, *where: sa.ColumnElement[bool]) -> None:
    delete = queue.delete().where(*where).returning(queue.c.image)
    transaction.images.release(transaction.connection.scalars(delete).all())
