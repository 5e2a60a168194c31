"""Copies a library's tables and images to another library, on either kind of database."""

from collections.abc import Collection

import sqlalchemy as sa

from onstream_core.errors import DamagedImageError
from onstream_core.library import schema
from onstream_core.library.database import chunks
from onstream_core.library.files import file_name
from onstream_core.library.reading import Library

ROWS_AT_ONCE = 500
IMAGES_AT_ONCE = 32


def copy_tables(source: Library, target: Library) -> None:
    """Replace the target's rows with the source's, as they are at one moment."""
    target.database.create()
    with source.database.reading() as (reader, _), target.database.writing() as (writer, _):
        for table in schema.tables.sorted_tables:
            writer.execute(table.delete())
            rows = reader.execute(table.select().execution_options(yield_per=ROWS_AT_ONCE))
            for batch in rows.mappings().partitions():
                writer.execute(table.insert(), [*map(dict, batch)])
            target.database.renew_sequence(writer, table)


def image_names(library: Library) -> set[str]:
    """The files that its rows name."""
    with library.database.reading() as (connection, info):
        hashes = connection.scalars(sa.select(schema.images.c.sha256))
        return {file_name(info.identity, sha256) for sha256 in hashes}


def copy_images(source: Library, target: Library, names: Collection[str]) -> set[str]:
    """Returns the names of those that are missing or damaged."""
    missing = set()
    for batch in chunks(sorted(names), IMAGES_AT_ONCE):
        images = {}
        for name in batch:
            try:
                images[name] = source.files.read(name)
            except DamagedImageError:
                missing.add(name)
        target.files.write(images)
    return missing
