"""Brings a library of format 1 up to format 2."""

from collections import Counter
from itertools import groupby

import msgspec
import sqlalchemy as sa

from onstream_core.corrections.names import ClassNames
from onstream_core.library import schema

BATCH = 2000  # rows


def number_the_classes(connection: sa.Connection) -> None:
    """Format 1 named a sample's class in its row, and had no actions and no waiting photos."""
    namespace = connection.get_execution_options().get("schema_translate_map", {}).get(None)
    info, samples, past = (
        _set_aside(connection, name, namespace) for name in ("info", "samples", "past_labels")
    )
    schema.tables.create_all(connection)
    old_info = connection.execute(info.select()).one()._asdict()
    names, sizes, last = ClassNames.of(old_info.pop("merges")), Counter[str](), 0
    in_order = samples.select().order_by(samples.c.number).limit(BATCH)
    while batch := connection.execute(in_order.where(samples.c.number > last)).all():
        query = past.select().where(past.c.sample > last, past.c.sample <= batch[-1].number)
        earlier = connection.execute(query.order_by(past.c.sample, past.c.number))
        past_labels = {
            number: [(entry.label, entry.until) for entry in entries]
            for number, entries in groupby(earlier, lambda entry: entry.sample)
        }
        rows = [
            {name: value for name, value in row._asdict().items() if name in schema.samples.c}
            | {"label": names.number(row.label), "given": names.number(row.given_label)}
            | {"past": past_labels.get(row.number, []), "revision": row.number}
            for row in batch
        ]
        connection.execute(schema.samples.insert(), rows)
        sizes.update(str(row["label"]) for row in rows if not row["retired"])
        last = batch[-1].number
    classes = msgspec.to_builtins(names, str_keys=True)
    new = {"classes": classes, "class_sizes": dict(sizes), "partial": True}
    connection.execute(schema.info.insert(), old_info | new)
    for table in info, samples, past:
        table.drop(connection)


def _set_aside(connection: sa.Connection, name: str, namespace: str | None) -> sa.Table:
    """Rename a table, and drop its indexes, so that their names are free for the new ones."""
    quote = connection.dialect.identifier_preparer.quote_identifier
    prefix = f"{quote(namespace)}." if namespace else ""
    for index in sa.inspect(connection).get_indexes(name, namespace):
        if not index["unique"]:
            connection.execute(sa.text(f"DROP INDEX {prefix}{quote(str(index['name']))}"))
    connection.execute(sa.text(f"ALTER TABLE {prefix}{name} RENAME TO {name}_1"))
    return sa.Table(f"{name}_1", sa.MetaData(), schema=namespace, autoload_with=connection)
