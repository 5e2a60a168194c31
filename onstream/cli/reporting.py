"""`onstream report`: how good the model is, and what would make it better."""

from dataclasses import replace
from pathlib import Path

import click
import msgspec
from rich.table import Table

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


@click.command()
@click.option(
    "--test", type=given_path, metavar="DIR", help="Score the model on these labelled photos."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, as `GET /report` gives it.")
@method_option
@of_one_classifier(JudgingConfig)
def report(config: JudgingConfig, test: Path | None, as_json: bool, own_method: str | None) -> None:
    """Say how accurate the model in --state is, and which classes need work."""
    from onstream.report import paragraphs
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
        for part in paragraphs(found):
            if isinstance(part, Table):
                terminal.show_table(part)
            else:
                terminal.console.print(part)
