"""Keeps each sensor's episodes, in the library of its classifier. The last one is its state."""

from collections.abc import Collection, Mapping
from itertools import groupby
from typing import NamedTuple

import sqlalchemy as sa

from onstream_core.library.files import file_name, sha256_of
from onstream_core.library.reading import Library
from onstream_core.library.schema import episodes, pictures
from onstream_core.library.transaction import Transaction
from onstream_core.wire.records import id_key

MAX_EPISODES = 100  # of each sensor


class Episode(NamedTuple):
    """A time for which a state held. It lasts until the next one begins."""

    state: str
    since: float
    frames: tuple[str, ...] = ()  # the ids of its pictures


def read_episodes(library: Library, sensor: str) -> list[Episode]:
    """Oldest first. Each replica of the API writes its own, so those of one state are joined."""
    key = id_key(sensor)
    with library.database.reading() as (connection, _):
        own = episodes.select().where(episodes.c.sensor == key).order_by(episodes.c.since)
        shown = pictures.select().where(pictures.c.sensor == key).order_by(pictures.c.frame)
        rows, frames = connection.execute(own).all(), connection.execute(shown).all()
    return [
        Episode(
            row.state.decode(),
            row.since,
            tuple(picture.frame.decode() for picture in frames if picture.since == row.since),
        )
        for row in (next(run) for _, run in groupby(rows, lambda row: row.state))
    ]


def read_picture(library: Library, sensor: str, frame: str) -> bytes | None:
    is_it = pictures.c.sensor == id_key(sensor), pictures.c.frame == frame.encode()
    with library.database.reading() as (connection, info):
        sha256 = connection.scalar(sa.select(pictures.c.image).where(*is_it))
    return library.files.read(file_name(info.identity, sha256)) if sha256 else None


def write_episode(
    transaction: Transaction, sensor: str, episode: Episode, images: Mapping[str, bytes]
) -> None:
    """It replaces one that began at the same time. `images` has those of its frames, by id."""
    execute, key = transaction.connection.execute, id_key(sensor)
    times = (
        sa.select(episodes.c.since).filter_by(sensor=key).where(episodes.c.since != episode.since)
    )
    oldest = execute(times.order_by(episodes.c.since.desc()).offset(MAX_EPISODES - 1)).scalars()
    _delete(transaction, sensor, [episode.since, *oldest])
    place = {"sensor": key, "since": episode.since}
    execute(episodes.insert(), place | {"state": episode.state.encode()})
    for frame, image in images.items():
        sha256 = sha256_of(image)
        if not transaction.is_removed(id_key(frame)) and transaction.images.store(sha256, image):
            execute(pictures.insert(), place | {"frame": frame.encode(), "image": sha256})


def delete_episodes(transaction: Transaction, sensor: str) -> None:
    times = sa.select(episodes.c.since).filter_by(sensor=id_key(sensor))
    _delete(transaction, sensor, transaction.connection.scalars(times).all())


def _delete(transaction: Transaction, sensor: str, times: Collection[float]) -> None:
    execute, key = transaction.connection.execute, id_key(sensor)
    execute(episodes.delete().where(episodes.c.sensor == key, episodes.c.since.in_(times)))
    gone = pictures.delete().where(pictures.c.sensor == key, pictures.c.since.in_(times))
    transaction.images.release(execute(gone.returning(pictures.c.image)).scalars().all())
