"""All the services on one machine: the learner and the API as processes, the producer a thread."""

import shlex
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from onstream import terminal
from onstream.config import Values
from onstream.processes import Service, stop_on_signals
from onstream_api import address
from onstream_api.settings import ServerSettings
from onstream_core.bus import Bus, open_bus
from onstream_core.messages import Report, Topic
from onstream_core.settings import Limits, Storage
from onstream_learner import folder
from onstream_producer.publishing import publish
from onstream_producer.settings import StreamSettings
from onstream_producer.stream import Stream

POLL = 0.1  # seconds


def up(values: Values, *, fresh: bool) -> None:
    storage, settings = Storage.pick(values), StreamSettings.pick(values)
    with ExitStack() as running:
        listener = running.enter_context(address.listen(ServerSettings.pick(values)))
        stream = Stream(settings, Limits.pick(values)) if settings.data else None
        if fresh:
            names = (*folder.LEARNED, "snapshots", *(() if storage.bus else ("bus",)))
            terminal.say_set_aside(folder.set_aside(storage.state_folder, names))
        bus = running.enter_context(open_bus(storage))
        old_reports = bus.offsets(Topic.REPORTS).stop

        stop = stop_on_signals()
        terminal.say("Starting the learner and the API…", "dim")
        checks: list[Callable[[], object]] = []

        def start(service: Service) -> None:
            running.callback(service.stop)
            checks.append(service.check)

        def still_running() -> bool:
            time.sleep(POLL)
            if stop.is_set():
                return False
            for check in checks:
                check()
            return True

        # Nothing is published or served until the learner has accepted its settings and state.
        start(Service("learner", "onstream_learner.service:learn", values))
        while bus.offsets(Topic.REPORTS).stop == old_reports:
            if not still_running():
                return
        start(Service("API", "onstream_api.service:serve", values, listener))
        _introduce(address.url(listener), stream, storage.state_folder)
        if stream:
            producer, done = running.enter_context(ThreadPoolExecutor()), threading.Event()
            running.callback(done.set)
            publishing = producer.submit(publish, stream, bus, done)
            checks.append(lambda: publishing.done() and publishing.result())

        with terminal.Bar(stream.train_samples if stream else None) as bar:
            ending = stream is not None
            while still_running():
                report = _report(bus)
                bar.show_report(report)
                if (
                    ending
                    and publishing.done()
                    and report.offset == bus.offsets(Topic.SAMPLES).stop
                ):
                    terminal.say("The stream has ended. Still serving; Ctrl-C stops.")
                    ending = False
    terminal.say("Stopped.", "dim")


def _report(bus: Bus) -> Report:
    return bus.latest(Report) or Report()


def _introduce(url: str, stream: Stream | None, state: Path) -> None:
    terminal.say(f"\nonstream is at {url}, with its routes at {url}/docs. Ctrl-C stops it.", "bold")
    curl = "curl -g" if "[" in url else "curl"
    if stream:
        sample, example = stream.sample(0), state.absolute() / "example-image"
        example.write_bytes(sample.image)
        terminal.say(f"\nIn another terminal, ask about an image labelled {sample.label!r}:")
        upload = shlex.quote(f"@{example}")
        # --retry follows Retry-After, so the line also works before the first model is out.
        terminal.say(f"  {curl} -sf --retry 30 --data-binary {upload} {url}/predict\n", "cyan")
    else:
        terminal.say("\nIn another terminal, see where it stands:")
        terminal.say(f"  {curl} {url}/status", "cyan")
        terminal.say("POST your images to /learn?label=NAME to teach it, and to /predict to ask.\n")
