"""The report on a model, as text and as plain data."""

from collections.abc import Iterator
from typing import Any

import msgspec
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from onstream.terminal import MAX_TABLE_WIDTH, NO_UNKNOWN
from onstream_core.doubt.inspection import Inspection
from onstream_core.doubt.report import ModelReport
from onstream_core.doubt.spelling import names_like

LISTED = 10  # lines of each list; the JSON has them all


class Report(ModelReport):
    """How good a model is. Its text is that of `onstream report`."""

    def to_dict(self) -> dict[str, Any]:
        """Returns the JSON of `GET /report`, as dicts, lists and plain values."""
        return msgspec.json.decode(msgspec.json.encode(self), type=dict[str, Any])

    def __str__(self) -> str:
        console = Console(width=MAX_TABLE_WIDTH, color_system=None, force_jupyter=False)
        with console.capture() as text:
            for part in paragraphs(self):
                console.print(part)
        return "\n".join(map(str.rstrip, text.get().rstrip().splitlines()))


def paragraphs(found: ModelReport) -> Iterator[Text | Table]:
    yield from _accuracy(found)
    if found.inspection:
        yield from _inspection(found.inspection, [entry.name for entry in found.classes])
    yield from _classes(found)
    yield from _advice(found)


def _accuracy(found: ModelReport) -> Iterator[Text | Table]:
    if found.accuracy:
        yield Text(f"Accuracy: {found.accuracy}", "bold")
    elif len(found.classes) < 2:
        yield Text("The accuracy is not known yet. It needs two classes.", "bold")
    else:
        why = "The recent photos are unlike those that were taught. " * found.shifted
        how = f"Teach about {found.labels_needed} more photos, best through Review."
        yield Text(f"The accuracy is not known yet. {why}{how}", "bold")
    for standing in found.cameras if len(found.cameras) > 1 else ():
        state = standing.accuracy or ("shifted" if standing.shifted else "not known")
        yield Text(f"    {standing.camera or 'with no camera'}: {state}")


def _inspection(found: Inspection, classes: list[str]) -> Iterator[Text | Table]:
    if needed := found.photos_needed:
        yield Text(
            f"No photo is called abnormal yet: teach {needed} more of {found.normal!r}, "
            "which show different parts."
        )
        for like in names_like(found.normal, classes)[: found.normal not in classes]:
            yield Text(f"There is no class {found.normal!r}. Did you mean --normal {like!r}?")
        return
    yield Text(f"False alarms: {found.false_alarms or 'not known'}", "bold")
    yield Text(f"Defects missed: {found.missed or 'not known until some are labelled'}", "bold")
    if needed := found.defects_needed:
        yield Text(
            f"Too few defects are labelled to promise --max-miss {found.max_miss:g}: "
            f"label about {needed} more, on different parts."
        )
    table = Table("--max-miss", "Missed", "False alarms", "", box=box.SIMPLE_HEAD)
    for point in found.curve:
        shares = (
            f"{share.value:.0%} ({share.low:.0%} to {share.high:.0%})" if share else ""
            for share in (point.missed, point.false_alarms)
        )
        note = f"needs {point.defects_needed} more defects" if point.defects_needed else ""
        table.add_row(f"{point.max_miss or 'default'}", *shares, note)
    if found.curve:
        yield table


def _classes(found: ModelReport) -> Iterator[Text | Table]:
    numbers = (Column(name, justify="right") for name in ("Photos", "Recall", "Interval", "Scored"))
    table = Table("Class", *numbers, box=box.SIMPLE_HEAD)
    worst_first = sorted(found.classes, key=lambda entry: entry.recall.value if entry.recall else 2)
    for entry in worst_first[: 2 * LISTED]:
        scores = ["", "", "0"]
        if recall := entry.recall:
            interval = f"{recall.low:.0%} to {recall.high:.0%}"
            scores = [f"{recall.value:.0%}", interval, f"{recall.count:,}"]
        table.add_row(Text(entry.name), f"{entry.photos:,}", *scores)
    if (left_out := len(worst_first) - 2 * LISTED) > 0:
        table.add_row(f"and {left_out:,} more")
    if found.classes:
        yield table


def _advice(found: ModelReport) -> Iterator[Text | Table]:
    lists = {
        "Confused": [f"{c.label} answered as {c.answer}: {c.count}" for c in found.confused],
        "Need photos": [*found.needs_photos],
        "Look like typos": [f"{typo.name}, for {typo.like}" for typo in found.typos],
    }
    for title, lines in lists.items():
        if lines:
            more = [f"and {len(lines) - LISTED:,} more"] if len(lines) > LISTED else []
            yield Text("\n  ".join([f"{title}:", *lines[:LISTED], *more]))
    if progress := found.progress:
        verb = "still help" if progress.more_labels_help else "have stopped helping much"
        gain = f"{100 * progress.gain:+.1f} points"
        yield Text(f"More labels {verb}: the last doubling gave {gain}.")
    if not found.can_find_unknown:
        yield Text(NO_UNKNOWN)
    if not found.can_be_sure:
        yield Text(
            f"No answer is `sure` yet, since nothing shows a precision of "
            f"{100 * found.target_precision:g}%. Label more photos."
        )
