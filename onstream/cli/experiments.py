"""The commands for experiments: `run` learns one stream; `compare` and `reproduce` run a recipe."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from onstream import defaults, terminal
from onstream.cli.options import Command, configurable, fresh_option, given_path
from onstream.cli.torchrun import follow_rank_0
from onstream.comparison.recipe import SEEDS, Recipe, bundled
from onstream.config import DECLARED, GROUPS, RunConfig, as_toml, field_name
from onstream.fresh import start_experiment_anew
from onstream.supervision.processes import INTERRUPTED, stop_on_signals
from onstream_core.config.settings import Values, declarations
from onstream_core.errors import SettingError
from onstream_learner.config.presets import with_preset
from onstream_learner.persistence.folder import RESULT, safe_name


@click.command()
@configurable(RunConfig, prints_config=True)
@click.option(
    "--out", type=given_path, metavar="DIR", help="For the result. Default: runs/METHOD-SEED."
)
@fresh_option
def run(config: RunConfig, out: Path | None, fresh: bool, print_config: bool) -> None:
    """Learn one stream to its end, and write result.json.

    There is no server. If it is interrupted, the same command resumes.
    """
    from onstream_producer.stream import Stream

    follow_rank_0()
    if print_config:
        config, _ = defaults.for_experiment(config, out, None, fresh=fresh)
        click.echo(as_toml([group for group in GROUPS if group in config.groups()], config.given))
        return
    stream = Stream(config.stream, config.limits)
    terminal.say(stream.summary())
    config, out = defaults.for_experiment(config, out, stream, fresh=fresh)
    if fresh:
        start_experiment_anew(config, out)

    from onstream.run import run as run_stream

    with terminal.Bar(stream.train_samples) as bar:
        result = run_stream(stream, config, out, stop_on_signals(), bar.show_report, terminal.say)
    if not result:
        terminal.say("Stopped and saved. The same command, without --fresh, resumes.")
        sys.exit(INTERRUPTED)
    terminal.say_result(result, out / RESULT)


def run_settings(values: Values) -> Values:
    """Drops the services' settings, which may hold secrets that must not reach a table."""
    others = DECLARED.keys() - {n for group in RunConfig.groups() for n in declarations(group)}
    return {name: value for name, value in values.items() if name not in others}


def split_list(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def list_option(name: str, doc: str, kind: Any = click.STRING) -> Callable[[Command], Command]:
    """An option that takes a comma-separated list, and may be repeated."""

    def parse(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[Any]:
        return [kind.convert(item, option, context) for item in split_list(",".join(texts))]

    return click.option(name, multiple=True, metavar="A,B,…", callback=parse, help=doc)


def shared_options(command: Command) -> Command:
    """Adds the options that `compare` and `reproduce` share."""
    for option in (
        click.option("--dry-run", is_flag=True, help="Estimate the cost, and run nothing."),
        click.option(
            "--fresh", is_flag=True, help="Redo outdated or unfinished runs from the start."
        ),
        click.option(
            "--jobs", type=click.IntRange(1), metavar="N", help="How many runs go at a time."
        ),
        click.option(
            "--out", type=given_path, metavar="DIR", help="Where to write runs, tables and plots."
        ),
        list_option(
            "--seeds", "With one seed, all methods get the same stream. [1,2,3]", click.IntRange(0)
        ),
        configurable(RunConfig, prints_config=True),
    ):
        command = option(command)
    return command


@click.command()
@list_option("--methods", "Methods to compare. The first is the baseline. [er,sdp,ucl-sdp]")
@list_option("--streams", "Arrival orders. [gaussian]")
@click.option("--vary", metavar="KEY=A,B,…", help="Run each method with each of these values.")
@shared_options
def compare(
    config: RunConfig,
    methods: list[str],
    streams: list[str],
    vary: str | None,
    seeds: list[int],
    out: Path | None,
    **options: Any,
) -> None:
    """Compare methods on the same streams, in tables and plots.

    Finished runs are reused, and interrupted ones resume.
    """
    values = config.given
    chosen = with_preset(values).get("method")
    methods = methods or ([chosen] if chosen else ["er", "sdp", "ucl-sdp"])
    rows: dict[str, Values] = {method: {"method": method} for method in methods}
    key, _, choices = (vary or "").partition("=")
    if sweep := field_name(key) if vary else None:
        if not split_list(choices) or sweep in ("method", "stream", "seed"):
            raise SettingError(
                "--vary takes KEY=A,B,…, where KEY is any setting but method, stream or seed"
            )
        rows = {
            f"{method}, {sweep}={choice}": {"method": method, sweep: choice}
            for method in methods
            for choice in split_list(choices)
        }
    recipe = Recipe(
        title=f"Comparison on {Path(values.get('data') or '').name}",
        seeds=seeds or ([values["seed"]] if "seed" in values else SEEDS),
        settings=run_settings(values),
        rows=rows,
        columns={name: {"stream": name} for name in streams or [config.stream.stream]},
        sweep=sweep,
        notes=["Evaluated on the validation split."] if values.get("eval_split") == "val" else [],
    )
    run_recipe(recipe, out or Path("runs", "compare"), **options)


@click.command()
@click.argument("name", required=False)
@click.option("--small", is_flag=True, help="Scale the recipe down to a CPU.")
@click.option(
    "--only", multiple=True, metavar="NAME", help="Run only this row or column. Repeatable."
)
@shared_options
def reproduce(
    config: RunConfig,
    name: str | None,
    small: bool,
    only: tuple[str, ...],
    seeds: list[int],
    out: Path | None,
    **options: Any,
) -> None:
    """Repeat a paper's experiment, and compare the figures.

    NAME is a bundled recipe, or a TOML file. Without it, the recipes are listed.
    """
    if name is None:
        for name in bundled():
            terminal.say(f"{name:<14}{Recipe.load(name).title}")
        return
    recipe = Recipe.load(name)
    recipe = (
        (recipe.scaled_down() if small else recipe)
        .only(only)
        .with_overrides(run_settings(config.given))
    )
    recipe.seeds = seeds or recipe.seeds
    run_recipe(
        recipe, out or Path("runs", safe_name(Path(name).stem) + "-small" * small), **options
    )


def run_recipe(
    recipe: Recipe, out: Path, *, jobs: int | None, fresh: bool, dry_run: bool, print_config: bool
) -> None:
    from onstream.comparison import cost, runner, runs, summary, tables

    out = out.expanduser()
    planned = runs.plan(recipe, out)
    if print_config:
        for run in planned[: len(recipe.rows) * len(recipe.columns)]:
            terminal.say(f"## {run}\n{as_toml(RunConfig.groups(), run.values)}\n")
        return
    if dry_run:
        terminal.say(recipe.title, "bold")
        cost.show(planned)
        return

    from onstream.comparison import plots

    streams = runs.open_streams(planned)
    missing = {run: streams[run] for run in runner.unfinished(streams, fresh=fresh)}
    if missing and not runner.execute(missing, jobs, stop_on_signals()):
        terminal.say("Stopped and saved. The same command, without --fresh, resumes.")
        sys.exit(INTERRUPTED)
    # This raises if a resumed run was started with another version of its method's file.
    runner.unfinished(missing, fresh=False)

    results: dict[str, dict[str, list[Any]]] = {column: {} for column in recipe.columns}
    for run in planned:
        results[run.column].setdefault(run.row, []).append(run.result())
    figures = summary.summarise(recipe, results)
    tables.show(figures)
    for file, render in tables.FILES.items():
        (out / file).write_text(render(figures), encoding="utf-8")
    plots.draw(recipe, results, {run.column: streams[run] for run in reversed(planned)}, out)
    terminal.say(f"The tables and plots are in {out}")
