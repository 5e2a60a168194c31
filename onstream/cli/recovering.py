"""The commands `backup` and `repair`."""

import shlex
from pathlib import Path

import click

from onstream import terminal
from onstream.cli.options import configurable, given_path, of_one_classifier
from onstream_core.config.settings import Job
from onstream_core.library.settings import LibraryConfig


class BackupConfig(LibraryConfig, does=(Job.USE_SNAPSHOTS,)):
    pass


@click.command()
@click.argument("folder", metavar="DIR", type=given_path)
@configurable(BackupConfig)
def backup(config: BackupConfig, folder: Path) -> None:
    """Write a whole copy of the state, with every classifier. The services may be running."""
    from onstream_learner.recovery.backup import back_up

    samples = back_up(config, folder.expanduser())
    command = f"onstream up --state {shlex.quote(str(folder))}"
    terminal.say(f"Wrote a backup of {samples:,} samples. `{command}` opens it.")


@click.command()
@click.argument("folder", metavar="[BACKUP]", type=given_path, required=False)
@of_one_classifier(LibraryConfig)
def repair(config: LibraryConfig, folder: Path | None) -> None:
    """Mend a damaged library from the log and a backup. Stop the learner first.

    It drops the samples whose images cannot be found, and leaves the model as it is.
    """
    from onstream_learner.recovery.repair import repair

    done = repair(config, folder and folder.expanduser())
    terminal.say(f"The library is whole, with {done.samples:,} samples.")
    if done.images_lost:
        terminal.say(f"{done.images_lost:,} images could not be found, and were dropped.")
    if done.aside:
        terminal.say(f"The library as it was before is in {done.aside}")
    if done.only_in_model:
        terminal.say(f"The model has {done.only_in_model:,} more, which --relearn would lose.")
