"""The learner as a service on a bus."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from onstream_core.background import BackgroundJob
from onstream_core.bus import open_bus
from onstream_core.errors import BusDownError
from onstream_core.library.following import Follower
from onstream_core.library.reading import open_library, require
from onstream_core.outages import StoppedError, retry_until_bus_returns
from onstream_core.snapshots.store import SnapshotStore
from onstream_core.wire.messages import Report
from onstream_learner.config.service import LearnerConfig
from onstream_learner.library.keeper import LibraryKeeper
from onstream_learner.library.relearning import RelearningReader
from onstream_learner.persistence import folder
from onstream_learner.publishing import results
from onstream_learner.publishing.lease import Lease
from onstream_learner.publishing.publisher import Publisher
from onstream_learner.recovery.settings import saved_settings
from onstream_learner.recovery.starting import Start
from onstream_learner.resolving import describe, resolve_relearning
from onstream_learner.runtime import restoring
from onstream_learner.runtime.loop import Loop
from onstream_learner.runtime.reader import SamplesLog


def learn(
    config: LearnerConfig,
    stop: threading.Event,
    on_report: Callable[[Report], None] = lambda report: None,
    say: Callable[[str], None] = lambda line: None,
    *,
    until_end: bool = False,
    fresh: bool = False,
) -> dict[str, Any] | None:
    """Learn until `stop`. With `until_end`, return the result if the stream's end is reached.

    Once the settings and the saved state are accepted, `say` receives a line that describes the
    learner, and `on_report` a first report. Reports say `running` once this learner has the lease.
    With `fresh`, a learner that has no checkpoint recovers nothing from the library.
    """
    state, store = config.storage.state_folder, SnapshotStore(config.storage)
    library = open_library(config)
    with open_bus(config) as bus, folder.claim(state), ExitStack() as threads:
        decide = partial(Start(config, bus).decide, fresh=fresh)
        try:
            loaded = decide()
        except BusDownError:
            on_report(Report())  # so that `up` shows the API, which explains the outage
            try:
                loaded = retry_until_bus_returns(decide, stop, "learner")
            except StoppedError:
                return None
        new_reader = partial(RelearningReader, library, state)
        loop = Loop(SamplesLog(bus), state, config, new_reader=new_reader, loaded=loaded)
        del decide, loaded  # The checkpoint may be large.
        say(describe(loop.learner.settings))
        on_report(results.report(loop, running=False))
        keeper = None
        if library:  # On Kafka, two readers of one client would throw away what the other fetched.
            follower = Follower(threads.enter_context(open_bus(config)), config.loop.skipped)
            keeper = threads.enter_context(LibraryKeeper(library, follower, config.limits))
        job = threads.enter_context(BackgroundJob(threaded=True))
        publisher = Publisher(bus, store, keeper, Lease(bus, state), on_report, job)
        finished = loop.run(publisher, stop, until_end=until_end)
        result = results.write_result(loop, {}) if finished else None
        with suppress(BusDownError):  # The state is saved, and the next start publishes it.
            publisher.sign_off(loop)
        return result


def restore(config: LearnerConfig, date: str, offset: int | None) -> None:
    with open_bus(config) as bus, folder.claim(config.storage.state_folder):
        restoring.restore(SamplesLog(bus), config, date, offset)


def relearn(config: LearnerConfig) -> Path | None:
    """Replace the learner with a new one that starts from the library. Returns where the old is."""
    require(open_library(config))
    with open_bus(config) as bus, folder.claim(config.storage.state_folder):
        settings = resolve_relearning(config.given, saved_settings(config))
        (start := Start(config, bus)).check_library()
        return start.relearn(settings, folder.LEARNED)
