"""The command line. Each command imports what it needs as it runs, so that `--help` is quick."""

import inspect
import io
import sys

import click

from onstream import terminal
from onstream.cli import (
    correcting,
    experiments,
    offline,
    operating,
    predicting,
    recovering,
    reporting,
    services,
)
from onstream.cli.bench import bench
from onstream.supervision.processes import INTERRUPTED, ServiceDiedError, one_line, set_up_process
from onstream_core.config.settings import hide_secrets
from onstream_core.errors import OnstreamError
from onstream_core.installed import naming_missing_extras, own_version
from onstream_learner.config.settings import rank_count

COMMANDS_BY_JOB: dict[str, list[click.Command]] = {
    "Start": [services.demo, services.up],
    "Use a model": [predicting.predict, reporting.report, offline.export],
    "Correct labels": [
        correcting.relabel,
        correcting.remove,
        correcting.merge,
        correcting.unmerge,
        correcting.retire,
    ],
    "Choose the model": [operating.models, operating.pin, operating.rollback, operating.unpin],
    "Keep your work safe": [recovering.backup, recovering.repair],
    "Run one service": [
        services.produce,
        services.learn,
        services.serve,
        services.join,
        services.topics,
    ],
    "Experiment": [experiments.run, experiments.compare, experiments.reproduce, bench],
}
COMMANDS = [command for commands in COMMANDS_BY_JOB.values() for command in commands]


class GroupedByJob(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Lists each command with the whole first paragraph of its help."""
        width = max(map(len, self.commands))
        for job, commands in COMMANDS_BY_JOB.items():
            with formatter.section(job):
                formatter.write_dl([(f"{c.name:<{width}}", _summary(c)) for c in commands])


def _summary(command: click.Command) -> str:
    return inspect.cleandoc(command.help or "").partition("\n\n")[0]


@click.group(
    cls=GroupedByJob,
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(own_version(), prog_name="onstream")
@click.pass_context
def cli(context: click.Context) -> None:
    """Learn to classify images from a live stream, and answer while learning.

    Start with `onstream demo`.
    """
    if rank_count() > 1 and context.invoked_subcommand not in ("run", "learn"):
        raise click.UsageError("Only `run` and `learn` work under torchrun.")


def main() -> None:
    set_up_process(terminal.warn)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Not every terminal can show every label.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with naming_missing_extras():
            cli.main(prog_name="onstream", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.Abort:
        sys.exit(INTERRUPTED)
    except click.ClickException as error:
        terminal.warn(f"{hide_secrets(error.format_message())} See --help.")
        sys.exit(2)
    except (OnstreamError, OSError) as error:
        terminal.warn(one_line(error))
        sys.exit(1 if isinstance(error, ServiceDiedError) else 2)
