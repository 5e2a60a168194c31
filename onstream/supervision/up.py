"""`onstream up`: runs the producer as a thread, and the other services as child processes."""

import threading
from contextlib import suppress
from functools import partial

from onstream import classifiers, terminal
from onstream.config import UpConfig
from onstream.fresh import prepare_learning, start_service_anew
from onstream.supervision import greeting, services
from onstream.supervision.processes import stop_on_signals
from onstream.supervision.supervisor import Supervisor
from onstream_api import address, tokens
from onstream_core import control
from onstream_core.bus import open_bus
from onstream_core.errors import BusDownError
from onstream_core.images.budget import return_freed_memory
from onstream_core.outages import retry_until_bus_returns
from onstream_core.wire.layout import DEFAULT
from onstream_core.wire.messages import Report, Topic
from onstream_core.wire.records import normal_form
from onstream_learner.recovery.files import set_aside_damaged
from onstream_producer.cameras.publishing import Cameras, say_there_are_none
from onstream_producer.service import Producer


def run_services(
    config: UpConfig, *, fresh: bool, relearn: bool = False, classifier: str = DEFAULT
) -> None:
    """`classifier` gets the data and the cameras' own sensors, and is the one that relearns."""
    with address.listen(config.server) as listener:
        cameras = Cameras(config, normal_form(classifier)) if config.cameras.camera else None
        has_data = config.stream.data or config.stream.watch
        producer = Producer(config) if has_data else None
        stream = producer.stream if producer else None
        if producer:
            terminal.say(producer.summary)
        tokens.token_for(config, listener)  # so that a failure to keep one shows at once
        set_aside_damaged(config)
        for its_id in classifiers.read_layout(config, from_bus=False).classifiers.values():
            set_aside_damaged(config.of_classifier(its_id))
        chosen = classifiers.id_of(classifier, config, creates=bool(has_data or cameras))
        config = prepare_learning(config, chosen, fresh=fresh, relearn=relearn)
        if fresh:
            _start_fresh(config)
        return_freed_memory()  # Checking a video has decoded a frame.
        with Supervisor(stop_on_signals()) as supervisor:
            terminal.say("Starting the learner and the API…", "dim")
            learner = supervisor.start_process(
                "learner", partial(services.learn, config, fresh, chosen)
            )
            # The API serves the last snapshot while the learner loads, and reports a bus outage.
            # This process holds the port, so connections queue while the API is restarted.
            api = supervisor.start_process("API", partial(services.serve, config, listener))
            # The others wait, so that on two cores the first answer does not wait for them.
            if not supervisor.wait_until(lambda: learner.report):
                return
            if cameras:  # A crash in FFmpeg must not end the other services.
                supervisor.start_process("camera reader", partial(services.read_cameras, cameras))
            else:
                supervisor.start_thread(partial(say_there_are_none, config))
            supervisor.start_process("join", partial(services.join, config))
            terminal.say()
            greeting.say_address(config, listener)
            greeting.say_next_steps(config, listener, stream, classifier)
            # Another learner may be using these topics, and must not be sent our samples.
            if not supervisor.wait_until(lambda: learner.report and learner.report.running):
                return
            own = config.of_classifier(chosen)
            sent = producer and supervisor.start_thread(partial(_produce, own, producer))
            if chosen:  # The progress bar is that of `default`.
                stream = None
            elif producer and not stream:
                terminal.say(f"Watching {config.stream.data} for new photos and changed labels.")
            with terminal.Bar(stream.train_samples if stream else None) as bar:
                while supervisor.poll():
                    if report := learner.report:
                        bar.show_report(report, api.headline)
                        if stream and sent and sent.done() and _has_learned(report, sent.result()):
                            terminal.say("The stream has ended. Still serving; Ctrl-C stops.")
                            sent = None
            terminal.say("Saving and stopping…", "dim")


def _start_fresh(config: UpConfig) -> None:
    storage = config.storage
    start_service_anew(config, "snapshots", *([] if storage.bus else ["bus"]))
    if storage.bus:  # That bus is kept, and may pin a model that was just set aside.
        with open_bus(config) as bus, suppress(BusDownError):
            control.unpin(bus)


def _produce(config: UpConfig, producer: Producer, stop: threading.Event) -> list[range]:
    """Returns the offsets that each partition of `samples` holds once the producer has ended."""
    producer.run(stop, to=config)
    with open_bus(config) as bus:
        return retry_until_bus_returns(partial(bus.offsets, Topic.SAMPLES), stop, "producer")


def _has_learned(report: Report, published: list[range]) -> bool:
    learned = dict(enumerate(report.offsets))
    return all(learned.get(n, 0) >= held.stop for n, held in enumerate(published) if held)
