"""Keeps a recent frame of each camera and sensor, with its answer."""

from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from msgspec import msgpack

from onstream_core.errors import DamagedImageError
from onstream_core.library.files import file_name, sha256_of
from onstream_core.library.reading import Library
from onstream_core.library.schema import cameras
from onstream_core.library.transaction import Transaction
from onstream_core.wire.feedback import Answer
from onstream_core.wire.records import id_key


class View(NamedTuple):
    answer: Answer
    image: bytes

    @property
    def name(self) -> str:
        return self.answer.sensor or self.answer.camera or ""


def read_views(library: Library) -> list[View]:
    """Oldest first."""
    with library.database.reading() as (connection, info):
        rows = connection.execute(cameras.select()).all()
    views = []
    for row in rows:
        with suppress(DamagedImageError):
            image = library.files.read(file_name(info.identity, row.image))
            views.append(View(msgpack.decode(row.answer, type=Answer), image))
    return sorted(views, key=lambda view: view.answer.time)


def write_views(transaction: Transaction, views: Collection[View]) -> None:
    """They replace all that were kept."""
    connection, images = transaction.connection, transaction.images
    images.release(connection.scalars(cameras.delete().returning(cameras.c.image)).all())
    for view in views:
        answer, image = view
        sha256 = sha256_of(image)
        if not transaction.is_removed(id_key(answer.id)) and images.store(sha256, image):
            row = {"key": id_key(view.name), "answer": msgpack.encode(answer)}
            connection.execute(cameras.insert(), row | {"image": sha256})
