"""`onstream produce`: publishes the data and the cameras' frames, side by side."""

import sys
import threading
from collections.abc import Callable
from functools import partial

from onstream import classifiers, terminal
from onstream.supervision.processes import INTERRUPTED, stop_on_signals
from onstream.supervision.supervisor import Supervisor
from onstream_core.wire.records import normal_form
from onstream_producer.cameras.publishing import Cameras, say_there_are_none
from onstream_producer.service import Producer
from onstream_producer.settings import ProducerConfig


def run_producer(config: ProducerConfig, classifier: str) -> None:
    own = config.of_classifier(classifiers.id_of(classifier, config))
    jobs: list[Callable[[threading.Event], None]] = []
    if config.cameras.camera:
        jobs.append(Cameras(config, normal_form(classifier)).run)
    elif config.stream.watch:  # As a service, it stands in for a reader that has been taken out.
        jobs.append(partial(say_there_are_none, config))
    if config.stream.data or config.stream.watch or not jobs:
        jobs.append(partial(_publish, Producer(own)))
    with Supervisor(stop_on_signals()) as supervisor:
        threads = [supervisor.start_thread(job) for job in jobs]
        supervisor.wait_until(lambda: all(thread.done() for thread in threads))
    for thread in threads:
        thread.result()


def _publish(producer: Producer, stop: threading.Event) -> None:
    terminal.say(producer.summary)
    with terminal.Bar(producer.train_samples) as bar:
        finished = producer.run(stop, lambda samples: bar.show(samples, "published"))
    if not finished:
        terminal.say("Stopped. The same command resumes.")
        sys.exit(INTERRUPTED)
    producer.idle_if_watching(stop)
