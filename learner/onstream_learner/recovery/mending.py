"""Finds out what a library lacks, and fetches its missing images from wherever they still are."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from onstream_core.bus import Bus
from onstream_core.config.limits import Limits
from onstream_core.errors import DamagedImageError, OffsetError, UnreadableError
from onstream_core.library.database import chunks
from onstream_core.library.files import file_name, sha256_of
from onstream_core.library.following import FETCH, Follower
from onstream_core.library.reading import Library
from onstream_core.library.schema import UNLABELLED, changes, is_waiting, samples
from onstream_core.library.settings import IMAGES
from onstream_core.library.transaction import writing
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import id_key

NEWEST_CHECKED = 20  # images. A copy that lacks any, or a lost folder, lacks the newest.


def catch_up(library: Library, follower: Follower, limits: Limits) -> None:
    """Bring the library up to where the log ends now."""
    ends, is_due = [held.stop for held in follower.bus.offsets(Topic.SAMPLES)], True
    while is_due:
        with follower.turn(library, limits) as (transaction, at_end):
            has_read = at_end or all(ends[n] <= at.offset for n, at in transaction.cursors.items())
            is_due = follower.store_waiting_images(transaction) or not has_read


def lacks_newest_images(library: Library) -> bool:
    query = samples.select().where(~is_waiting).order_by(samples.c.number.desc())
    with library.database.reading() as (connection, info):
        rows = connection.execute(query.limit(NEWEST_CHECKED)).all()
    return bool(unreadable(library, [file_name(info.identity, row.image) for row in rows]))


def unreadable(library: Library, names: Iterable[str]) -> set[str]:
    """Of these images, those that are missing or damaged, and have not just been removed."""
    missing = set()
    for name in names:
        try:
            library.files.read(name)
        except DamagedImageError:
            missing.add(name)
    return {name for name in missing if library.has_image(hash_in(name))}


def fetch_images(library: Library, names: set[str], bus: Bus, folders: Iterable[Path]) -> set[str]:
    """Look in the log, and in these folders of other libraries. Returns those still missing."""
    missing = {hash_in(name): name for name in names}
    for image in _candidates([*missing], bus, folders) if missing else ():
        if name := missing.pop(sha256_of(image), None):
            library.files.write({name: image})
        if not missing:
            break
    return {*missing.values()}


def drop_images(library: Library, names: Collection[str], limits: Limits) -> None:
    """Delete all that has one of these images. It is no removal, so they can be taught again."""
    with writing(library, limits) as transaction:
        execute = transaction.connection.execute
        for hashes in chunks([*map(hash_in, names)]):
            for row in transaction.select(samples.c.image.in_(hashes)):
                transaction.put(id_key(row.id), None)
            for table in UNLABELLED:
                execute(table.delete().where(table.c.image.in_(hashes)))
            execute(changes.update().where(changes.c.image.in_(hashes)).values(image=None))
            transaction.images.release(hashes)


def hash_in(name: str) -> str:
    return name.rpartition("/")[2]


def _candidates(hashes: list[str], bus: Bus, folders: Iterable[Path]) -> Iterator[bytes]:
    for folder in folders:
        for images in folder.glob(f"{IMAGES}/*"):
            for sha256 in hashes:
                with suppress(FileNotFoundError):
                    yield (images / sha256[:2] / sha256).read_bytes()
    for topic in Topic.SAMPLES, Topic.PREDICTIONS:
        offsets = {n: held.start for n, held in enumerate(bus.offsets(topic))}
        with suppress(OffsetError, UnreadableError):
            while (fetch := bus.read(topic, offsets, FETCH)).entries:
                yield from (entry.record.value for entry in fetch.entries)
                offsets = fetch.offsets
