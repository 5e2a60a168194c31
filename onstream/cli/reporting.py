"""`onstream report`: how good the model is, and what would make it better."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec
from rich import box
from rich.table import Column, Table
from rich.text import Text

from onstream import terminal
from onstream.cli.offline import (
    JudgingConfig,
    aliases,
    judge_of,
    late_labels,
    latest_snapshot,
    method_option,
)
from onstream.cli.options import given_path, of_one_classifier
from onstream_core.doubt import copies

if TYPE_CHECKING:
    from onstream_core.doubt.inspection import Inspection
    from onstream_core.doubt.report import ModelReport

LISTED = 10  # lines of each list; --json gives them all


@click.command()
@click.option(
    "--test", type=given_path, metavar="DIR", help="Score the model on these labelled photos."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, as `GET /report` gives it.")
@method_option
@of_one_classifier(JudgingConfig)
def report(config: JudgingConfig, test: Path | None, as_json: bool, own_method: str | None) -> None:
    """Say how accurate the model in --state is, and which classes need work."""
    from onstream_core.doubt.inspection import Inspection
    from onstream_core.doubt.report import ModelReport

    snapshot, counts = latest_snapshot(config, own_method), late_labels(config)
    judge, cameras = judge_of(snapshot, counts, config)
    found = ModelReport.on(judge, snapshot.version or None, counts, cameras)
    assessment = snapshot.assessment
    copy_ids = [*assessment.notes.copies] if assessment else []
    if test:
        from onstream.scoring import score_on_folder

        photos = {entry.name: entry.photos for entry in found.classes}
        trained_on = set(assessment.trained_on.tolist() if assessment else ())
        scored, tested, copy_ids = score_on_folder(
            judge, photos, trained_on, aliases(config), test, config.limits
        )
        estimates = tuple(dict.fromkeys(filter(None, (scored.accuracy, *found.estimates))))
        scored = replace(scored, progress=found.progress, typos=found.typos)
        found = replace(found, **vars(scored), estimates=estimates)
        found = replace(found, inspection=Inspection.of_judge(judge, tested))
    if found.copies:
        terminal.warn(copies.describe(copy_ids, found.copies))
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(found)))
    else:
        _show_accuracy(found)
        if found.inspection:
            _show_inspection(found.inspection)
        _show_classes(found)
        _show_advice(found)


def _show_accuracy(found: "ModelReport") -> None:
    if found.accuracy:
        terminal.say(f"Accuracy: {found.accuracy}", "bold")
    elif len(found.classes) < 2:
        terminal.say("The accuracy is not known yet. It needs two classes.", "bold")
    else:
        why = "The recent photos are unlike those that were taught. " * found.shifted
        how = f"Teach about {found.labels_needed} more photos, best through Review."
        terminal.say(f"The accuracy is not known yet. {why}{how}", "bold")
    for standing in found.cameras if len(found.cameras) > 1 else ():
        state = standing.accuracy or ("shifted" if standing.shifted else "not known")
        terminal.say(f"    {standing.camera or 'with no camera'}: {state}")


def _show_inspection(found: "Inspection") -> None:
    if needed := found.photos_needed:
        terminal.say(
            f"No photo is called abnormal yet: teach {needed} more of {found.normal!r}, "
            "which show different parts."
        )
        return
    terminal.say(f"False alarms: {found.false_alarms or 'not known'}", "bold")
    terminal.say(f"Defects missed: {found.missed or 'not known until some are labelled'}", "bold")
    if needed := found.defects_needed:
        terminal.say(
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
        terminal.show_table(table)


def _show_classes(found: "ModelReport") -> None:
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
        terminal.show_table(table)


def _show_advice(found: "ModelReport") -> None:
    lists = {
        "Confused": [f"{c.label} answered as {c.answer}: {c.count}" for c in found.confused],
        "Need photos": [*found.needs_photos],
        "Look like typos": [f"{typo.name}, for {typo.like}" for typo in found.typos],
    }
    for title, lines in lists.items():
        if lines:
            more = [f"and {len(lines) - LISTED:,} more"] if len(lines) > LISTED else []
            terminal.say("\n  ".join([f"{title}:", *lines[:LISTED], *more]))
    if progress := found.progress:
        verb = "still help" if progress.more_labels_help else "have stopped helping much"
        gain = f"{100 * progress.gain:+.1f} points"
        terminal.say(f"More labels {verb}: the last doubling gave {gain}.")
    if not found.can_find_unknown:
        terminal.say(terminal.NO_UNKNOWN)
    if not found.can_be_sure:
        terminal.say(
            f"No answer is `sure` yet, since nothing shows a precision of "
            f"{100 * found.target_precision:g}%. Label more photos."
        )
