"""Tells the user what was found in the data, before any of it is learned."""

import logging
from collections.abc import Mapping
from pathlib import Path

from onstream_core.wire.records import Split
from onstream_producer.readers import splits
from onstream_producer.readers.files import listed

NAMED_CLASSES = 10

log = logging.getLogger(__name__)


def describe(
    source: str,
    layout: str,
    classes: list[str],
    sizes: Mapping[Split, int],
    notes: Mapping[Split, str] | None = None,
) -> str:
    """`notes` says, for some splits, where they come from or what they are for."""
    samples = ", ".join(
        f"{sizes[split]:,} {split.value}"
        + (f" ({note})" if (note := (notes or {}).get(split)) else "")
        for split in Split
        if sizes.get(split)
    )
    count = "1 class" if len(classes) == 1 else f"{len(classes):,} classes"
    return (
        f"Data: {source} ({layout}). Samples: {samples}.\n{count}: {listed(classes, NAMED_CLASSES)}"
    )


def warn_of_odd_classes(trained: set[str], classes: set[str], root: Path) -> None:
    untrained = sorted(classes - trained)
    tests = [path for path in root.glob("*") if splits.of_folder(path.name) is Split.TEST]
    has_all = tests and classes <= {folder.name for folder in tests[0].glob("*")}
    if len(trained) == 1 and untrained and has_all:
        log.warning(
            "only %r has training images, as in data for anomaly detection, so that will be every "
            "answer. To learn %s too, move some to the training folder, or give --data %s",
            *(min(trained), listed(untrained), tests[0]),
        )
        return
    if len(trained) == 1:
        log.warning("the data has only one class, %r, so that will be every answer", min(trained))
    if untrained:
        message = "%r has no training images, so it cannot be learned: is it misspelt?"
        log.warning(message, untrained[0])
    first: dict[str, str] = {}
    for name in sorted(trained):
        if (twin := first.setdefault(name.casefold(), name)) != name:
            log.warning("%r and %r differ only in letter case, and are two classes", twin, name)
            break
