"""The commands that start services: all of them together, or one at a time."""

import tempfile
from dataclasses import asdict

import click

from onstream import classifiers, defaults, terminal
from onstream.cli.options import classifier_option, configurable, fresh_option
from onstream.cli.torchrun import follow_rank_0
from onstream.config import GROUPS, UpConfig, as_toml
from onstream.fresh import prepare_learning, start_service_anew
from onstream.supervision import greeting
from onstream.supervision.processes import stop_on_signals
from onstream_api import address
from onstream_api.settings import ApiConfig
from onstream_core.bus import BusConfig
from onstream_core.config.settings import Values
from onstream_core.installed import has_torch, not_installed
from onstream_core.wire.layout import DEFAULT
from onstream_core.wire.messages import SHARED, Topic
from onstream_join.settings import JoinConfig
from onstream_learner.config.service import LearnerConfig
from onstream_learner.persistence import folder
from onstream_learner.recovery.files import set_aside_damaged
from onstream_producer.settings import ProducerConfig

# Five periods in 200 seconds.
DEMO: Values = {"data": "demo", "stream": "periodic", "rate": 30.0, "preset": "demo"}
DEMO |= {"hold_seconds": 0.0}  # Its camera shows a new image every second.

relearn_option = click.option(
    "--relearn",
    is_flag=True,
    help="Teach the library to a new learner, with the saved settings unless others are given.",
)


@click.command()
@configurable(UpConfig, defaults=DEMO)
@fresh_option
def demo(config: UpConfig, fresh: bool) -> None:
    """Watch a model learn the bundled images, and ask it questions.

    Other images arrive as a camera's frames. It works offline, and keeps nothing without --state.
    """
    from onstream.supervision.up import run_services

    if config.given["preset"] == "demo" and not has_torch():
        raise not_installed("torch")  # That extra also has what reads the images.
    camera = "demo" if config.stream.data == "demo" else None
    with tempfile.TemporaryDirectory(prefix="onstream-demo-") as scratch:
        run_services(UpConfig.of({"state": scratch, "camera": camera} | config.given), fresh=fresh)


@click.command()
@configurable(UpConfig, prints_config=True)
@fresh_option
@relearn_option
@classifier_option("The classifier for --data, --camera and --relearn. It is made if need be.")
def up(config: UpConfig, fresh: bool, relearn: bool, classifier: str, print_config: bool) -> None:
    """Run the producer, the learner, the API and the join until Ctrl-C.

    Resumes from --state. With no --data, it learns what you label on its page or post to /learn.
    """
    from onstream.supervision.up import run_services

    if fresh and relearn:
        raise click.UsageError("Give --fresh or --relearn, and not both.")
    _refuse_fresh_for_one(fresh, classifier)
    if print_config:
        _print_config(config, classifier, fresh=fresh, relearn=relearn)
    else:
        run_services(config, fresh=fresh, relearn=relearn, classifier=classifier)


@click.command()
@configurable(ProducerConfig)
@classifier_option("The classifier for --data, and for each camera's own sensor.")
def produce(config: ProducerConfig, classifier: str) -> None:
    """Publish a data set in arrival order, or a camera's frames, to the bus."""
    from onstream.supervision.produce import run_producer

    run_producer(config, classifier)


@click.command()
@configurable(LearnerConfig, prints_config=True)
@click.option("--until-end", is_flag=True, help="Stop at the stream's end, and write result.json.")
@fresh_option
@relearn_option
@click.option("--restore", metavar="DATE", help="Go back to a daily checkpoint, or to `latest`.")
@click.option(
    "--from-offset", type=int, metavar="N", help="Then go on from here, not from the end."
)
@classifier_option("The classifier for --relearn, --restore and --skip-record. All of them learn.")
def learn(
    config: LearnerConfig,
    until_end: bool,
    fresh: bool,
    relearn: bool,
    restore: str | None,
    from_offset: int | None,
    classifier: str,
    print_config: bool,
) -> None:
    """Learn from the bus, and publish models and reports."""
    from onstream_learner import service

    follow_rank_0()
    if sum(map(bool, (fresh, relearn, restore))) > 1:
        raise click.UsageError("Give only one of --fresh, --relearn and --restore.")
    if from_offset is not None and not restore:
        raise click.UsageError("--from-offset goes with --restore.")
    _refuse_fresh_for_one(fresh, classifier)
    if print_config:
        _print_config(config, classifier, fresh=fresh, relearn=relearn)
        return
    set_aside_damaged(config)
    chosen = classifiers.id_of(classifier, config)
    if restore:
        service.restore(config.of_classifier(chosen), restore, from_offset)
    config = prepare_learning(config, chosen, fresh=fresh, relearn=relearn)
    if fresh:
        start_service_anew(config)
    stop = stop_on_signals()
    with terminal.Bar() as bar:
        result = service.learn(
            config,
            stop,
            bar.show_report,
            terminal.say,
            until_end=until_end,
            fresh=fresh,
            chosen=chosen,
        )
    if result:
        terminal.say_result(result, config.storage.state_folder / folder.RESULT)
    else:
        terminal.say("Stopped and saved.")


@click.command()
@configurable(ApiConfig)
def serve(config: ApiConfig) -> None:
    """Serve the model over HTTP. Start as many as you need."""
    with address.listen(config.server) as listener:
        from onstream_api import service

        stop = stop_on_signals()
        greeting.say_address(config, listener)
        service.serve(config, stop, listener)


@click.command()
@configurable(JoinConfig)
def join(config: JoinConfig) -> None:
    """Match late labels with their predictions, and teach them."""
    from onstream_join import service

    stop = stop_on_signals()
    terminal.say("Joining labels to predictions. Ctrl-C stops it.")
    service.join(config, stop)


@click.command()
@configurable(BusConfig)
@classifier_option("The classifier whose topics to list.")
def topics(config: BusConfig, classifier: str) -> None:
    """List the Kafka topics that the services need.

    They create any that is missing, with the settings shown. `predictions`, `labels` and `pending`
    need equally many partitions, `frames` one for each replica of the API, and the others one.
    """
    config = config.of_classifier(its_id := classifiers.id_of(classifier, config))
    for topic in (each for each in Topic if not (its_id and each in SHARED)):
        settings = config.kafka.topic_config(topic, config.storage).items()
        terminal.say(" ".join([config.storage.topic(topic), *(f"{k}={v}" for k, v in settings)]))


def _refuse_fresh_for_one(fresh: bool, classifier: str) -> None:
    if fresh and classifier != DEFAULT:
        raise click.UsageError("--fresh sets every classifier aside: to start one anew, delete it.")


def _print_config(config: LearnerConfig, classifier: str, *, fresh: bool, relearn: bool) -> None:
    """Shows the settings that the learner would use, which depend on its state and its data."""
    from onstream_learner.recovery.settings import saved_settings
    from onstream_learner.resolving import resolve_relearning, resume

    config = config.of_classifier(classifiers.id_of(classifier, config))
    given = defaults.for_service(config, fresh=fresh, relearn=relearn).given
    state = config.storage.state_folder
    if not fresh and (saved := saved_settings(config)):
        if relearn or not folder.has_checkpoint(state):
            given = given | asdict(resolve_relearning(given, saved))
        else:
            given = given | asdict(resume(given, saved, state, keep_saved=config.loop.unattended))
    click.echo(as_toml([group for group in GROUPS if group in config.groups()], given))
