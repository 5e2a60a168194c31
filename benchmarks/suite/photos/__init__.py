"""Preset `pretrained` on real photos: its accuracy, its verdicts, and the review queue.

The tables share what is dear: each set is taught once, and its test photos encoded once.
"""

from collections.abc import Iterator

from threadpoolctl import threadpool_limits

from harness import Bench, Table
from suite.photos import new_class, review, trust
from suite.photos.taught import Taught

TABLES = "accuracy", "new-class", "trust", "review"


def measure(bench: Bench) -> Iterator[Table]:
    threadpool_limits(1)  # Further threads only spin beside the services.
    sets = {"TrashNet": Taught(bench, "trashnet"), "Grocery": Taught(bench, "grocery")}
    rows = {
        "Preset `pretrained`": [each.accuracy_of(each.state) for each in sets.values()],
        "Logistic regression on the same features": [each.probe() for each in sets.values()],
        "The same on the backbone's output alone": [each.probe(blocks=1) for each in sets.values()],
    }
    cells = [(name, *(f"{share:.1%}" for share in row)) for name, row in rows.items()]
    yield Table("accuracy", ("Accuracy", *sets), cells)
    yield new_class.table(sets)
    yield trust.table(bench, sets)
    yield review.table(sets)
