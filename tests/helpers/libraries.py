"""Libraries for the tests: on both databases, taken away and brought back, and compared."""

from contextlib import contextmanager
from pathlib import Path

import pytest

from onstream_core.config.limits import Limits
from onstream_core.library.following import Follower
from onstream_core.library.reading import open_library
from onstream_core.library.settings import LibraryConfig
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Record, Relabel, Remove, Retire, Sample, Split, Unmerge
from support import png, record, records

both_databases = pytest.mark.parametrize(
    "library", ["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)], indirect=True
)


def library_at(values):
    return open_library(LibraryConfig.of(values))


def feed(library, bus, *items):
    """Publish samples and corrections, and have the library follow the log to its end."""
    if items:
        bus.publish(Topic.SAMPLES, [item.record() for item in items])
    library.database.create()
    follower, at_end = Follower(bus), False
    while not at_end:
        with follower.turn(library, Limits()) as (transaction, at_end):
            follower.store_waiting_images(transaction)


def eventful_stream(count):
    """That many samples and, after every 50, each kind of correction and of bad record."""
    stream = []
    for start in range(0, count, 50):
        first, *_, last = batch = records(min(50, count - start), start)
        old, new, typo = first.key.decode(), last.key.decode(), f"typo {start}"
        fixes = (
            Relabel(old, "pink", first.value, first.headers["label"].decode(), Split.TRAIN),
            Retire(typo, "red"),
            Unmerge(typo),
            Relabel(new, typo),
            Retire(typo, "green") if start % 100 else Retire(typo),
            Remove(batch[len(batch) // 2].key.decode()),
            Remove(batch[1].key.decode(), undo=True),
            Relabel("nobody", "red"),
        )
        stream += [*batch, record("red", 10**6 + start, label=typo), first, Record(b"junk")]
        stream += [*(fix.record() for fix in fixes), batch[1]]
    return stream


def add(name, label, seed=0, split=Split.TRAIN):
    return Sample(name, png("red", seed), label, split)


def contents(library):
    """Everything that a library holds of its samples, apart from times."""
    samples = [
        (
            sample._replace(time=0, file=sample.file and library.image(sample), past_labels=()),
            thumbnail,
            [past.label for past in sample.past_labels],
        )
        for retired in (False, True)
        for sample, thumbnail in library.page(retired=retired, limit=10**6)
    ]
    return samples, library.names().aliases(), library.removed_keys(), library.totals()


def labels(library):
    return {sample.id: sample.label for sample in library.scan()}


def image_files(place):
    return [file for file in Path(place["state"], "library/images").rglob("*") if file.is_file()]


@contextmanager
def away(place, request):
    """Stops the database server, or else moves the library's folder away."""
    if "library" in place:
        server = request.getfixturevalue("postgres")
        server.stop()
        try:
            yield
        finally:
            server.start()
    else:
        folder = Path(place["state"], "library")
        moved = folder.rename(folder.with_name("moved"))
        yield
        moved.rename(folder)
